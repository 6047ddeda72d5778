"""Sets up the scoring path for a run."""

from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.arrays import Array
from sparkrel.config import Settings
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import Layout, plan_layout
from sparkrel.engine.lookup import adjacency_shards, adjacency_table, vector_table
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.graph.ontology import type_constraints
from sparkrel.pipeline.job import Job
from sparkrel.ranking.fitting import Unseen
from sparkrel.ranking.knowledge import Knowledge
from sparkrel.ranking.metrics import Metric, evaluate
from sparkrel.ranking.profiles import Constraints
from sparkrel.ranking.scorer import Scorer
from sparkrel.ranking.search import Search
from sparkrel.sources.reader import Triples
from sparkrel.store.forgetting import erased_ids
from sparkrel.store.models import load_model
from sparkrel.store.runs import Run


class Trained(NamedTuple):
    run: Run
    graph: Graph
    factors: Factors
    knowledge: Knowledge
    erased: Array = np.empty(0, np.int64)

    @property
    def evidence(self) -> tuple[Part, ...]:
        """Triples that sparkrel held out come back as evidence. Those that the user held out never do."""
        return (Part.TRAIN,) if self.run.details["valid"] else tuple(Part)

    @property
    def early_evidence(self) -> tuple[Part, ...]:
        """What the ranker is fitted on. Like the published graph, it has some evidence that the factors lack."""
        return self.evidence[: Part.RANKER]

    @property
    def unseen(self) -> list[Part]:
        return [part for part in Part if part not in self.early_evidence]

    def unseen_edges(self) -> Unseen:
        return Unseen.of(self.graph.part(*self.unseen), self.unseen[0] in self.evidence)

    def missing(self, settings: Settings) -> float:
        """How many true facts the input is assumed to lack."""
        return self.graph.shape.links * settings.ranker.missing_rate / (1 - settings.ranker.missing_rate)


class Opened(NamedTuple):
    """A stored run whose factors are still in their table, as a column of the graph's entities."""

    graph: Graph
    knowledge: Knowledge
    layout: Layout


def open_run(job: Job, run: Run) -> Opened:
    graph, knowledge = load_model(job.cluster, job.store, run)
    job.sizing.expect(graph.shape.triples())
    if knowledge.calibration:
        rates = job.settings.ranker.missing_rate, run.settings["ranker"]["missing_rate"]
        knowledge = knowledge._replace(calibration=knowledge.calibration.assuming(*rates))
    return Opened(graph, knowledge, plan_layout(graph.shape, knowledge.model, job.settings.engine, job.cluster.cores))


def load(job: Job, run: Run) -> Trained:
    with job.stage("load"):
        graph, knowledge, layout = open_run(job, run)
        factors = Factors.of(job.cluster, layout, graph.entities, layout.zeros)
    return Trained(run, graph, factors, knowledge, erased_ids(job.store, graph.entities))


def training_scorer(trained: Trained, settings: Settings) -> Scorer:
    """Knows neither the ranker's triples nor the report's, so that it can be fitted and judged on them."""
    return _scorer(trained, settings, trained.early_evidence, None)


def full_scorer(trained: Trained, settings: Settings, excluded: DataFrame | None = None) -> Scorer:
    """Knows every triple of the run, and predicts none of them, nor any `excluded` triple of keys."""
    graph = trained.graph
    hidden = graph.part(*(part for part in Part if part not in trained.evidence)).select("s", "p", "o")
    if excluded is not None:
        hidden = hidden.union(graph.lacking(graph.encode(excluded).select("s", "p", "o").dropna().distinct()))
    return _scorer(trained, settings, trained.evidence, hidden)


def _scorer(trained: Trained, settings: Settings, evidence: tuple[Part, ...], hidden: DataFrame | None) -> Scorer:
    graph, layout, cluster = trained.graph, trained.factors.layout, trained.graph.cluster.scope()
    predicates, links = len(graph.shape.predicates), graph.part(*evidence).select("s", "p", "o")
    if hidden is not None:
        links = links.union(hidden.withColumn("p", F.col("p") + predicates))
    required = np.empty((0, 2), np.int64)
    if settings.ontology.constrain_types:
        required, types = type_constraints(graph, settings.ontology, evidence)
        links = links.union(types.select("s", F.lit(2 * predicates), "o"))
    constraints = Constraints(
        np.searchsorted(required[:, 0], np.arange(2 * predicates + 1)), required[:, 1].copy(), trained.erased
    )
    shards = adjacency_shards(cluster, graph, layout, links)
    edges = adjacency_table(cluster, shards, layout.entities, settings.engine.broadcast_mb)
    vectors = vector_table(cluster, trained.factors)
    search = Search(cluster, vectors, layout, settings.engine.search)
    return Scorer(cluster, trained.knowledge, shards, edges, vectors, search, constraints)


def held_out(trained: Trained) -> DataFrame:
    """The triples that `training_scorer` doesn't know, of which the report's part is `judged`."""
    return trained.graph.part(*trained.unseen).select(
        "s", "p", "o", (F.col("part") == Part.REPORT.value).alias("judged")
    )


def evaluate_test(scorer: Scorer, graph: Graph, test: Triples) -> list[Metric]:
    """A test triple that the graph already has can't be predicted, so it is counted apart."""
    with graph.cluster.scope() as scratch:
        encoded = graph.encode(test.links.distinct()).select("s", "p", "o")
        # Aliases of one entity would otherwise count its triples twice.
        encoded = encoded.dropna().distinct().union(encoded.where("s IS NULL OR p IS NULL OR o IS NULL"))
        new = scratch.keep(graph.lacking(encoded))
        known = encoded.count() - new.count()
        metrics = evaluate(scorer, graph, new.withColumn("judged", F.lit(True)), "test")
    return [*metrics, Metric("test", "model", None, "already_known_triples", float(known))]
