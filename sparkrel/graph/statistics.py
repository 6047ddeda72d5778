"""Counts by directed slice, and which slices occur together on an entity."""

from typing import NamedTuple

import numpy as np
from pyspark import RDD
from scipy import sparse

from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import Array, Columns, places_in_runs, run_starts, select, sort_rows, stack
from sparkrel.spark.transport import map_blocks, tree_reduce

FREQUENT_ANSWERS = 1000
FREQUENT_BUDGET = 2_000_000
ROLES = 2048
ROLE_RIDGE = 3.0
# An entity plausibly has a role that its other roles rate at least this high.
MIN_PLAUSIBILITY = 0.2
MAX_COUNT = 4096


class Statistics(NamedTuple):
    edges: Array
    queries: Array
    several: Array
    """Queries with more than one answer."""
    reflexive: Array
    answer_counts: Array
    """How many queries, of any slice, have 0, 1, ... MAX_COUNT or more answers."""
    frequent_starts: Array
    frequent: Array
    """Each slice's most frequent answers, most frequent first."""
    frequent_counts: Array
    roles: Array
    """The slice's place among the ROLES commonest, or -1."""
    role_weights: Array
    """Row k, summed over an entity's other roles, estimates the chance that it has role k."""

    @property
    def reflexive_share(self) -> Array:
        return self.reflexive / np.maximum(self.queries, 1)

    @property
    def several_share(self) -> Array:
        return self.several / (self.queries + 1)


def measure(shards: RDD, slices: int) -> Statistics:
    depth = min(FREQUENT_ANSWERS, FREQUENT_BUDGET // slices)

    def count(_: int, shard: Adjacency) -> tuple[Array, Array, Columns]:
        queries, sizes = shard.queries(slices), np.diff(shard.edge_starts)
        loops = np.repeat(shard.slices, sizes)[
            shard.neighbours == np.repeat(shard.ids, np.diff(shard.edge_starts[shard.group_starts]))
        ]
        weights = (queries["count"], None, queries["count"] > 1)
        by_slice = [np.bincount(queries["slice"], weight, slices) for weight in weights]
        by_slice.append(np.bincount(loops, minlength=slices))
        histogram = np.bincount(np.minimum(queries["count"], MAX_COUNT), minlength=MAX_COUNT + 1)
        return np.array(by_slice, np.int64), histogram, _largest(queries | {"slice": queries["slice"] ^ 1}, depth)

    by_slice, histogram, top = tree_reduce(
        map_blocks(shards, count), lambda a, b: (a[0] + b[0], a[1] + b[1], _largest(stack((a[2], b[2])), depth))
    )
    commonest = np.argsort(-by_slice[1], kind="stable")[:ROLES]
    roles = np.full(slices, -1)
    roles[commonest] = np.arange(len(commonest))

    def cooccur(_: int, shard: Adjacency) -> Array:
        has = role_matrix(shard, roles, len(commonest))
        return (has.T @ has).toarray().astype(np.float64)

    # Ridge regression of each role on all the others has this closed form (Steck 2019).
    precision = np.linalg.inv(tree_reduce(map_blocks(shards, cooccur), np.add) + ROLE_RIDGE * np.eye(len(commonest)))
    weights = (np.eye(len(commonest)) - precision / np.diag(precision)[:, None]).astype(np.float32)
    starts = np.searchsorted(top["slice"], np.arange(slices + 1))
    edges, queries, several, reflexive = by_slice
    return Statistics(
        edges, queries, several, reflexive, histogram, starts, top["entity"], top["count"], roles, weights
    )


def role_matrix(shard: Adjacency, roles: Array, count: int) -> sparse.csr_array:
    """Entities × roles, with a one where the entity has the role."""
    queries = shard.queries(len(roles))
    queries = select(queries, roles[queries["slice"]] >= 0)
    places = (np.searchsorted(shard.ids, queries["entity"]), roles[queries["slice"]])
    return sparse.csr_array((np.ones(len(places[0]), np.float32), places), shape=(len(shard.ids), count))


def _largest(queries: Columns, depth: int) -> Columns:
    most = queries["count"].max(initial=0)
    slices, shortfall, entities = sort_rows(queries["slice"], most - queries["count"], queries["entity"])
    kept = places_in_runs(run_starts(slices)) < depth
    return {"slice": slices[kept], "count": most - shortfall[kept], "entity": entities[kept]}
