"""Cuts any number of rows into batches, and works through a few batches at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from pyspark import RDD

from sparkrel.engine.lookup import Batches, ShardedTable
from sparkrel.numeric.arrays import Array, Columns, draw, parts_needed, select, starts_of
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster, map_messages, materialize, split, tree_reduce

BATCH_ROWS = 8_000
# A wave has at least this many batches a core, and its shuffle files are freed before the next.
WAVE_BATCHES = 16
SHARDS_PER_BATCH = 2
FEW_BATCHES = 4


def count_waves(rows: float, cores: int, shards: int) -> int:
    """Each wave reads all shards. With batches in proportion, that takes the same time per row on any size of graph."""
    return parts_needed(rows, BATCH_ROWS * max(WAVE_BATCHES * cores, shards // SHARDS_PER_BATCH))


def in_waves(
    cluster: Cluster,
    rows: RDD,
    count: int,
    tables: tuple[ShardedTable, ...],
    work: Callable[[Batches[Columns]], Batches],
    cost: float = 1,
    slices: int = 0,
) -> RDD:
    """The results for about `count` rows, given as columns with an `entity`. A higher `cost` makes smaller batches.

    If the rows have one of so many `slices`, a batch gets few of those: its queries then share candidates and lists.
    """
    shards = max(table.shards.getNumPartitions() if table.shards else 0 for table in tables)
    waves, results = count_waves(count, cluster.cores, shards), []
    batches = parts_needed(count * cost / waves, BATCH_ROWS, cluster.cores)
    bounds = _slice_bounds(rows, slices) if slices and waves * batches > FEW_BATCHES else None

    def deal(some: Columns, wave: int) -> Iterator[tuple[int, Columns]]:
        """An entity's rows go together, as they look up the same neighbours, or else those of one query."""
        shares = draw(some["entity"], some.get("forced", 0))
        if bounds is not None:
            shares = bounds[some["slice"]] + shares * np.diff(bounds)[some["slice"]]
        places = np.minimum(shares * waves * batches, waves * batches - 1).astype(np.int64)
        chosen = places % waves == wave
        return split(select(some, chosen), places[chosen] // waves)

    for wave in range(waves):
        with portion(1 / (waves - wave)), cluster.scope() as scratch:
            dealt = rows.values().flatMap(partial(deal, wave=wave))
            results.append(cluster.checkpoint(work(Batches.of(scratch, dealt, batches, *tables)).results()))
            materialize(results[-1])
    # Without their partitioner the waves line up one after another.
    return cluster.context.union([*results, cluster.context.parallelize([], 1)] if waves > 1 else results)


def _slice_bounds(rows: RDD, slices: int) -> Array:
    """The share of the rows that lies before each slice."""
    counts = map_messages(
        rows, lambda _, parts: sum((np.bincount(some["slice"], None, slices) for some in parts), np.zeros(slices))
    )
    starts = starts_of(tree_reduce(counts, np.add))
    return starts / max(starts[-1], 1)
