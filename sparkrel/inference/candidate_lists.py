"""The entities that a user allows as answers, for all predicates or for some."""

import logging
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.engine.factors import Factors, Vectors
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph
from sparkrel.numeric.arrays import Array, group_by, stack
from sparkrel.retrieval.topk import SearchRequest, TopK
from sparkrel.spark.transport import collect_columns

log = logging.getLogger(__name__)

# The number of the list that holds for every predicate. The list of predicate p has the number p + 1.
GENERAL = 0


class CandidateLists(NamedTuple):
    limited: Array
    """By predicate: whether some list holds for it."""
    starts: Array
    members: Vectors
    """List after list, each sorted by id."""

    @classmethod
    def of(cls, graph: Graph, factors: Factors, candidates: DataFrame) -> "CandidateLists":
        listed, numbers = encode_candidates(graph, candidates)
        rows = stack(collect_columns(factors.beside(graph.cluster, listed)))
        order, predicates = np.lexsort((rows["id"], rows["list"])), len(graph.shape.predicates)
        limited = np.isin(np.arange(predicates) + 1, numbers) | (GENERAL in numbers)
        starts = np.searchsorted(rows["list"][order], np.arange(predicates + 2))
        return cls(limited, starts, Vectors(rows["id"], rows["factors"]).take(order))

    def best(self, request: SearchRequest, slices: Array, depth: int) -> Array:
        """The ids of each query's best members by latent score."""
        best = TopK.above(request.floors, depth).scan(request, *self._list(GENERAL))
        for p, queries in group_by(slices >> 1):
            best.scan(request, *self._list(p + 1), queries)
        return best.merged([]).ids

    def allows(self, slices: Array, ids: Array) -> Array:
        """`ids` has a row for each query."""
        allowed = _among(ids, self._list(GENERAL).ids) | ~self.limited[slices >> 1, None]
        for p, queries in group_by(slices >> 1):
            allowed[queries] |= _among(ids[queries], self._list(p + 1).ids)
        return allowed

    def _list(self, number: int) -> Vectors:
        return self.members.take(slice(self.starts[number], self.starts[number + 1]))


def encode_candidates(graph: Graph, candidates: DataFrame) -> tuple[DataFrame, list[int]]:
    """Rows of `id` and `list` for those that the graph has, and the numbers of all lists that are given."""
    rows = graph.with_ids(candidates, id="subject").join(graph.predicates, "predicate", "left")
    rows = graph.cluster.persist(
        rows.withColumn("list", F.when(F.isnull("predicate"), GENERAL).otherwise(F.col("p") + 1))
    )
    lacking = F.min(F.when(F.isnull("id"), F.col("subject")))
    lists = rows.groupBy("list").agg(F.min("predicate"), lacking, F.count("id"), F.count("*")).collect()
    numbers, predicates, examples, known, given = ([row[column] for row in lists] for column in range(5))
    if None in numbers:
        raise InputError(
            f"--candidates names the predicate {predicates[numbers.index(None)]!r}, which the graph lacks. "
            f"Its predicates include: {', '.join(graph.shape.names[:12])}."
        )
    example = next((f", such as {key!r}" for key in examples if key), "")
    if not sum(known):
        raise InputError(f"The graph has none of the entities of --candidates{example}.")
    if example:
        log.warning("The graph lacks %s of the candidates%s", f"{sum(given) - sum(known):,}", example)
    return rows.select("id", "list").dropna().distinct(), numbers


def _among(ids: Array, members: Array) -> Array:
    return np.searchsorted(members, ids, "right") > np.searchsorted(members, ids)
