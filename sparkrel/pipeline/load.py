"""The stage `load`: a stored run, back in memory."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from pyspark import RDD

from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import Layout, plan_layout
from sparkrel.engine.shards import build_shards
from sparkrel.graph.encoded import Graph
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.trained import Trained, early_shards
from sparkrel.pipeline.job import Job
from sparkrel.store import lookups
from sparkrel.store.forgetting import erased_ids
from sparkrel.store.models import load_model
from sparkrel.store.runs import Run


class StoredRun(NamedTuple):
    """Its factors are still in their table, as a column of the graph's entities."""

    run: Run
    graph: Graph
    model: ScoringModel
    layout: Layout

    def predicates(self) -> Collection[str]:
        return self.graph.shape.numbers


def open_run(job: Job, run: Run) -> StoredRun:
    (graph, model), engine = load_model(job.cluster, job.store, run), job.settings.engine
    job.sizing.expect(graph.shape.triples())
    if model.calibration:
        rates = job.settings.ranker.missing_rate, run.settings.ranker.missing_rate
        model = model._replace(calibration=model.calibration.assuming(*rates))
    layout = plan_layout(graph.shape, model.factorization, engine, job.cluster.cores, run.details.factor_bits)
    return StoredRun(run, replace(graph, budget_mb=engine.broadcast_mb), model, layout)


def load_trained(job: Job, stored: StoredRun) -> Trained:
    run, graph, model, layout = stored
    with job.stage("load"):
        built = Trained.of(graph, Factors.of(job.cluster, layout, graph.entities, layout.zeros), model)
    return built._replace(
        shards=cache(partial(_stored_shards, job, stored)),
        clustering=cache(lambda: lookups.load_index(job.cluster, job.store, run, layout.rank) or built.clustering()),
        erased=erased_ids(job.store, graph.entities),
    )


def all_shards(job: Job, stored: StoredRun) -> RDD:
    """Every triple as evidence."""
    graph, early = stored.graph, _stored_shards(job, stored)
    return build_shards(job.cluster, graph.shape, graph.columns(*graph.unseen), early.getNumPartitions(), early)


def _stored_shards(job: Job, stored: StoredRun) -> RDD:
    return lookups.load_adjacency(job.cluster, job.store, stored.run) or early_shards(stored.graph, stored.layout)
