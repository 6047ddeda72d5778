"""A trained run in memory, and the scorers that it gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import Settings
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import Layout
from sparkrel.engine.lookup import vector_table
from sparkrel.engine.shards import adjacency_table, build_shards
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.graph.ontology import type_constraints
from sparkrel.inference.candidate_lists import CandidateLists
from sparkrel.inference.scorer import Scorer
from sparkrel.inference.scoring_model import Constraints, ScoringModel
from sparkrel.numeric.arrays import Array
from sparkrel.retrieval.index import Clustering, cluster_entities
from sparkrel.retrieval.search import Search
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import columns_of


class Trained(NamedTuple):
    graph: Graph
    factors: Factors
    model: ScoringModel
    shards: Callable[[], RDD]
    """The adjacency of the early evidence. Like the clustering, it is opened or built at its first use."""
    clustering: Callable[[], Clustering]
    erased: Array = np.empty(0, np.int64)

    @classmethod
    def of(cls, graph: Graph, factors: Factors, model: ScoringModel) -> "Trained":
        """With nothing stored yet."""
        clustering = partial(cluster_entities, graph.cluster, vector_table(factors), factors.layout)
        return cls(graph, factors, model, cache(partial(early_shards, graph, factors.layout)), cache(clustering))

    def with_model(self, **changes: Any) -> "Trained":
        return self._replace(model=self.model._replace(**changes))


class Restrictions(NamedTuple):
    """Triples of keys."""

    excluded: DataFrame | None = None
    """Never to be predicted."""
    candidates: DataFrame | None = None
    """Their subjects are the only answers to give, for their predicate if they have one."""
    confirmed: DataFrame | None = None
    """Facts, which a run may have been trained without."""


UNRESTRICTED = Restrictions()


def early_shards(graph: Graph, layout: Layout) -> RDD:
    return build_shards(graph.cluster, graph.shape, graph.columns(*graph.early_evidence), layout.blocks)


def training_scorer(trained: Trained, settings: Settings) -> Scorer:
    """Knows neither the ranker's triples nor the report's, so that it can be fitted and judged on them.

    Those come from the input, so it leaves out the reviews' discounts, which may contradict the input.
    """
    return _scorer(trained.with_model(feedback=None), settings, trained.graph.early_evidence, [])


def full_scorer(trained: Trained, settings: Settings, restrictions: Restrictions = UNRESTRICTED) -> Scorer:
    """Knows every triple of the run, and predicts none of them."""
    graph, hidden, added = trained.graph, F.col("p") + len(trained.graph.shape.predicates), []
    if graph.shape.triples(*graph.unseen):
        added.append(graph.part(*graph.unseen).select("s", "p" if Part.REPORT in graph.evidence else hidden, "o"))
    for triples, p in ((restrictions.excluded, hidden), (restrictions.confirmed, F.col("p"))):
        if triples is not None:
            new = graph.lacking(graph.encode(triples).select("s", "p", "o").dropna().distinct())
            added.append(new.select("s", p, "o"))
    candidates = restrictions.candidates
    lists = None if candidates is None else CandidateLists.of(graph, trained.factors, candidates)
    with portion(0.2):
        return replace(_scorer(trained, settings, graph.evidence, added), lists=lists)


def _scorer(trained: Trained, settings: Settings, evidence: tuple[Part, ...], added: list[DataFrame]) -> Scorer:
    """`added` are links beyond the early evidence."""
    graph, layout, cluster = trained.graph, trained.factors.layout, trained.graph.cluster.scope()
    predicates, required = len(graph.shape.predicates), np.empty((0, 2), np.int64)
    with portion(0.7 * (not added)):
        shards = trained.shards()
    if settings.ontology.constrain_types:
        required, types = type_constraints(graph, settings.ontology, evidence)
        added = [*added, types.select("s", F.lit(2 * predicates), "o")]
    constraints = Constraints(
        np.searchsorted(required[:, 0], np.arange(2 * predicates + 1)), required[:, 1].copy(), trained.erased
    )
    tables = cluster.scope()
    if added:
        links = columns_of(reduce(DataFrame.union, added).toDF("s", "p", "o"))
        with portion(0.5):
            shards = build_shards(tables, graph.shape, links, shards.getNumPartitions(), shards)
    edges = adjacency_table(tables, shards, layout.entities, settings.engine.broadcast_mb)
    vectors = vector_table(trained.factors)
    search = Search(tables, vectors, layout, settings.engine.search, trained.clustering)
    return Scorer(cluster, tables, trained.model, shards, edges, vectors, search, constraints)
