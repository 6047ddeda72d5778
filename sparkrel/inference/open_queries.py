"""The queries that may lack an answer: those that are observed, and the roles that an entity plausibly lacks."""

from collections.abc import Iterator

import numpy as np
from pyspark import RDD

from sparkrel.graph.adjacency import GROUP_EDGES, Adjacency
from sparkrel.graph.statistics import Statistics
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.numeric.arrays import Array, Columns, draw, kernel, select, windows
from sparkrel.numeric.simd import add_scaled
from sparkrel.spark.transport import Cluster, flatten, map_blocks, tree_reduce

# A typical share of missing facts. It only weighs observed queries against gaps.
MISSING = 0.1
SAMPLED_ENTITIES = 200_000
WINDOW_GAPS = 4_000_000


def open_queries(shard: Adjacency, statistics: Statistics, floor: float) -> Iterator[Columns]:
    """The shard's observed queries, and its gaps above a floor, each with the `chance` that it lacks an answer."""
    observed = shard.queries(len(statistics.edges))
    several = statistics.several_share[observed["slice"]]
    observed["chance"] = 1 - (1 - MISSING * several) ** observed["count"]
    # So many known answers leave no room among the candidates. Such a query's triples are found from their other end.
    yield select(observed, observed["count"] <= GROUP_EDGES)

    slices = np.argsort(statistics.roles)[-len(statistics.role_weights) :]
    weights = np.ascontiguousarray(statistics.role_weights.T)
    places, values, fits = np.empty(WINDOW_GAPS, np.int64), np.empty(WINDOW_GAPS, np.float32), np.empty_like(weights[0])
    for window in windows(len(shard.ids), WINDOW_GAPS // len(slices)):
        count = _find_gaps(shard, statistics.roles, weights, floor, window.start, window.stop, fits, places, values)
        rows, roles = np.divmod(places[:count], len(slices))
        yield {
            "entity": shard.ids[rows],
            "slice": slices[roles],
            "count": np.zeros(count, np.int64),
            "chance": np.clip(values[:count], 0, 1),
        }


@kernel
def _find_gaps(
    shard: Adjacency,
    roles: Array,
    weights: Array,
    floor: float,
    start: int,
    end: int,
    fits: Array,
    places: Array,
    values: Array,
) -> int:
    """Lists the cells of rows × roles that the row lacks, and whose plausibility is above the floor."""
    count = 0
    for row in range(start, end):
        for role in range(len(fits)):
            fits[role] = 0
        for group in range(shard.group_starts[row], shard.group_starts[row + 1]):
            if shard.slices[group] < len(roles) and roles[shard.slices[group]] >= 0:
                add_scaled(fits, 1, weights[roles[shard.slices[group]]])
                fits[roles[shard.slices[group]]] = -np.inf
        for role in range(len(fits)):
            if fits[role] > floor:
                places[count], values[count] = row * len(fits) + role, fits[role]
                count += 1
    return count


def sample_queries(cluster: Cluster, shards: RDD, model: ScoringModel, weights: Array, floor: float, count: int) -> RDD:
    """About `count` open queries, each with the `weight` of those that it stands for. `weights` favour slices."""
    thinning, statistics = min(1, SAMPLED_ENTITIES / model.factorization.entities), cluster.broadcast(model.statistics)

    def with_appeal(shard: Adjacency) -> Iterator[tuple[Columns, Array]]:
        some = shard.take(np.flatnonzero(draw(2, shard.ids) < thinning))
        for queries in open_queries(some, statistics.value, floor):
            queries = select(queries, weights[queries["slice"]] > 0)
            yield queries, (np.where(queries["count"] > 0, 0.3, 0.003) + queries["chance"]) * weights[queries["slice"]]

    totals = map_blocks(shards, lambda _, shard: sum(appeal.sum() for _, appeal in with_appeal(shard)))
    total = tree_reduce(totals, np.add)

    def choose(_: int, shard: Adjacency) -> Iterator[tuple[int, Columns]]:
        for queries, appeal in with_appeal(shard):
            rates = np.minimum(appeal * count / total, 1)
            drawn = draw(1, queries["entity"], queries["slice"]) < rates
            yield 0, select(queries | {"weight": 1 / (rates * thinning)}, drawn)

    return flatten(map_blocks(shards, choose))
