"""The default queries: those that are observed, and those that an entity plausibly lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD

from sparkrel.arrays import Array, Columns, draw, select, windows
from sparkrel.engine.lookup import GROUP_EDGES
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.encoded import Graph, both_ways, joinable
from sparkrel.graph.holdout import Part
from sparkrel.graph.statistics import Statistics
from sparkrel.ranking.scorer import Scorer
from sparkrel.transport import Cluster, combine, each, messages

MIN_PLAUSIBILITY = 0.2
LEVELS = 1 << 16
# A typical share of missing facts. It only weighs observed queries against gaps when the budget binds.
MISSING = 0.1


class Chosen(NamedTuple):
    rows: RDD
    kept: int
    left_out: int


def open_queries(shard: Adjacency, statistics: Statistics, floor: float) -> Iterator[Columns]:
    """The shard's observed queries, and its gaps above a floor, each with the `chance` that it lacks an answer."""
    observed = shard.queries(len(statistics.edges))
    several = statistics.several_share[observed["slice"]]
    observed["chance"] = 1 - (1 - MISSING * several) ** observed["count"]
    # So many known answers leave no room among the candidates. Such a query's triples are found from their other end.
    yield select(observed, observed["count"] <= GROUP_EDGES)

    has = statistics.role_matrix(shard)
    slices = np.argsort(statistics.roles)[-len(statistics.role_weights) :]
    weights = np.ascontiguousarray(statistics.role_weights.T)
    for window in windows(len(shard.ids), 1_000_000 // len(slices)):
        held = has[window]
        plausibility = held @ weights
        plausibility[held.nonzero()] = -np.inf
        rows, roles = np.divmod(np.flatnonzero(plausibility > floor), len(slices))
        chance = np.clip(plausibility[rows, roles], 0, 1)
        yield {
            "entity": shard.ids[window][rows],
            "slice": slices[roles],
            "count": np.zeros(len(rows), np.int64),
            "chance": chance,
        }


def default_queries(cluster: Cluster, shards: RDD, statistics: Statistics, wanted: Array, budget: int) -> Chosen:
    """At most `budget` queries of the `wanted` slices, likeliest to lack an answer first."""
    shared = cluster.share(statistics)

    def levelled(shard: Adjacency) -> Iterator[tuple[Columns, Array]]:
        for queries in open_queries(shard, shared.value, MIN_PLAUSIBILITY):
            queries = select(queries, wanted[queries["slice"]])
            # The jitter spreads out equal chances, so that the budget can cut through them.
            level = 0.99 * queries["chance"] + 0.01 * draw(queries["entity"], queries["slice"])
            yield queries, (level * (LEVELS - 1)).astype(np.int64)

    def histogram(_: int, parts: list[Adjacency]) -> Array:
        return sum(np.bincount(levels, minlength=LEVELS) for _, levels in levelled(parts[0]))  # type: ignore[return-value]

    at_least = np.append(np.cumsum(combine(each(shards, histogram), np.add)[::-1])[::-1], 0)
    lowest = int(np.argmax(at_least <= budget))

    def choose(_: int, parts: list[Adjacency]) -> Iterator[tuple[int, Columns]]:
        for queries, levels in levelled(parts[0]):
            yield 0, {name: queries[name][levels >= lowest] for name in ("entity", "slice")}

    return Chosen(cluster.keep(messages(shards, choose)), int(at_least[lowest]), int(at_least[0] - at_least[lowest]))


def coverage(scorer: Scorer, graph: Graph, wanted: Array, budget: int) -> float | None:
    """The share of the report's triples, of wanted predicates, that a default query asks for from either end."""
    total = graph.shape.counts[wanted[::2], Part.REPORT].sum()
    if not total:
        return None
    with graph.cluster.scope() as scratch:
        chosen = default_queries(scratch, scorer.shards, scorer.knowledge.statistics, wanted, budget)
        asked = scratch.frame(chosen.rows, pa.schema({"entity": pa.int64(), "slice": pa.int32()}))
        edges = joinable(both_ways(graph.part(Part.REPORT), "s", "p", "o"), 2 * total)
        return float(asked.join(edges, ["entity", "slice"]).select("s", "p", "o").distinct().count() / total)
