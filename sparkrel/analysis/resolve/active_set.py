"""The active set: the entities that another round may find a duplicate for. Most of a large graph has none."""

from collections.abc import Iterator

import numpy as np
from pyspark import RDD

from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import Columns, select
from sparkrel.spark.transport import Cluster, flatten, materialize, split, zip_blocks

# Learning which predicates to trust can raise a score too, so an active entity need not reach the score of a match.
ACTIVE_SHARE = 0.5


def split_active(cluster: Cluster, shards: RDD, rows: RDD, match_score: float) -> tuple[RDD, RDD, int]:
    """The rows to score again, the others, and how many the first are.

    An entity stays active by its best score, plus the share of its edges that lead to entities with a match.
    """
    count = shards.getNumPartitions()

    def tell_neighbours(_: int, shard: Adjacency, scored: list[Columns]) -> Iterator[tuple[int, Columns]]:
        matched = [some["entity"][some["scores"][:, 0] > match_score] for some in scored]
        ends = shard.take(np.concatenate([np.arange(0), *matched]) // count).neighbours
        ids, edges = np.unique(ends, return_counts=True)
        return split({"id": ids, "edges": edges}, ids % count)

    def sort_out(_: int, shard: Adjacency, messages: list[Columns]) -> Iterator[tuple[bool, Columns]]:
        told = np.zeros(len(shard.ids))
        for news in (part for part in messages if "edges" in part):
            told[news["id"] // count] += news["edges"]
        shares = told / np.maximum(shard.degrees(), 1)
        for some in (part for part in messages if "entity" in part):
            active = some["scores"][:, 0] + shares[some["entity"] // count] >= ACTIVE_SHARE * match_score
            yield from ((True, select(some, active)), (False, select(some, ~active)))

    with cluster.scope() as scratch:
        scored = scratch.shuffle(rows.flatMap(lambda pair: split(pair[1], pair[1]["entity"] % count)), count)
        news = scratch.shuffle(flatten(zip_blocks(shards, [scored], tell_neighbours)), count)
        sorted_out = flatten(zip_blocks(shards, [scored, news], sort_out))
        active = cluster.checkpoint(sorted_out.filter(lambda pair: pair[0]))
        settled = cluster.checkpoint(sorted_out.filter(lambda pair: not pair[0]))
        materialize(settled)
        return active, settled, active.map(lambda pair: len(pair[1]["entity"])).sum()
