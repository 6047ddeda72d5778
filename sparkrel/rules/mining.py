"""Mines the rules on Spark, from a bounded sample of queries."""

from collections.abc import Callable, Iterator

import numpy as np
from pyspark import RDD

from sparkrel.config import RuleSettings
from sparkrel.engine.lookup import Batches, ShardedTable
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.statistics import Statistics
from sparkrel.numeric.arrays import Array, Columns, draw, parts_needed, select
from sparkrel.rules import constants, paths
from sparkrel.rules.ruleset import Rules
from sparkrel.rules.walk import unseen_stops
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster, collect_values, flatten, map_blocks, split

SAMPLED_QUERIES = 200_000
QUERIES_PER_HEAD = 4_000
PATH_RULES = 300_000
RULES_PER_HEAD = 200
CONSTANT_HEADS = 40_000
BATCH_QUERIES = 4_000
# Denser graphs have too many paths of three edges for what they add.
THREE_STEP_DEGREE = 16


def mine(
    cluster: Cluster, shards: RDD, table: ShardedTable, statistics: Statistics, degree: float, settings: RuleSettings
) -> Rules:
    """`degree` is the entities' mean."""
    max_length = settings.max_length
    if max_length is None:
        max_length = 3 if degree <= THREE_STEP_DEGREE else 2
    with cluster.scope() as scratch:
        miner = _Miner(scratch, shards, table, statistics)
        with portion(0.6):
            found = miner.paths(max_length) if max_length else []
        return Rules.joined(found + (miner.constants() if settings.constants else []))


class _Miner:
    def __init__(self, cluster: Cluster, shards: RDD, table: ShardedTable, statistics: Statistics) -> None:
        self._cluster, self._shards, self._table, self._statistics = cluster, shards, table, statistics
        self._slices = len(statistics.queries)

    def paths(self, max_length: int) -> list[Rules]:
        queries, table = self._statistics.queries, self._table
        quotas = np.arange(20, QUERIES_PER_HEAD + 1, 20)
        affordable = np.minimum(queries, quotas[:, None]).sum(axis=1) <= SAMPLED_QUERIES
        quota = quotas[affordable].max(initial=quotas[0])
        per_head = min(RULES_PER_HEAD, PATH_RULES // self._slices)
        rates = quota / np.maximum(queries, 1)
        batches = self._sample(lambda found: rates[found["slice"]], "slice", int(np.minimum(queries, quota).sum()))
        batches = batches.fetch(table, lambda batch, view: paths.neighbourhood(batch, view.graph, max_length))
        batches = batches.map(lambda batch, view: paths.find_bodies(batch, view.graph, max_length, 2 * per_head))
        for _ in range(max_length - 1):
            batches = batches.fetch(
                table,
                lambda found, view: unseen_stops(
                    view.graph, found.queries["entity"], found.ranges(), found.bodies, 2**62
                ),
            )
        return collect_values(
            batches.map(lambda found, view: paths.count_bodies(found, view.graph, per_head)).results()
        )

    def constants(self) -> list[Rules]:
        """The heads are the queries with the most answers."""
        histogram, table = self._statistics.answer_counts, self._table
        with_more = np.cumsum(histogram[::-1])[::-1] - histogram
        rates = np.clip((CONSTANT_HEADS - with_more) / np.maximum(histogram, 1), 0, 1)
        rates[:3] = 0
        batches = self._sample(
            lambda found: rates[np.minimum(found["count"], len(rates) - 1)], "entity", int(rates @ histogram)
        )
        batches = batches.fetch(table, lambda batch, view: constants.members(batch, view.graph))
        batches = batches.map(lambda batch, view: constants.find_shared(batch, view.graph))
        batches = batches.fetch(table, lambda shared, _: shared.constants)
        return collect_values(batches.map(lambda shared, view: constants.count_shared(shared, view.graph)).results())

    def _sample(self, rate: Callable[[Columns], Array], together_by: str, expected: int) -> Batches:
        count, slices = parts_needed(expected, BATCH_QUERIES, self._cluster.cores), self._slices

        def choose(_: int, shard: Adjacency) -> Iterator[tuple[int, Columns]]:
            queries = shard.queries(slices)
            queries = select(queries, draw(queries["entity"], queries["slice"]) < rate(queries))
            return split(queries, queries[together_by] % count)

        batches = Batches.of(self._cluster, flatten(map_blocks(self._shards, choose)), count, self._table)
        return batches.fetch(self._table, lambda batch, _: batch["entity"])
