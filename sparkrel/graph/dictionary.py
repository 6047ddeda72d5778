"""Numbers the entities by falling degree, knowing them only by 64-bit hashes of their keys.

Beside its id, an entity has a witness: the least of the last 16 bits of its neighbours' hashes. A later scan can tell
by it which one row should hand over the entity's key, so that no other copy of the key is ever shuffled.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.numeric.arrays import Array, Columns, compact, kernel, run_starts, select, spans, stack, starts_of
from sparkrel.numeric.prefetching import AHEAD, prefetch
from sparkrel.spark.transport import (
    Cluster,
    Partitioned,
    collect_values,
    columns_of,
    map_blocks,
    map_messages,
    split,
    zip_blocks,
)

WITNESS_BITS = 16
WITNESS_MASK = (1 << WITNESS_BITS) - 1
ENTRIES = pa.schema({"hash": pa.int64(), "entry": pa.int64()})
ENTRY_BYTES = 18
SLOT = np.dtype([("hash", np.int64), ("degree", np.int64), ("witness", np.uint16), ("check", np.uint16)], align=True)
NO_ENDS = {name: np.empty(0, SLOT[name]) for name in ("hash", "degree", "witness", "check")} | {
    "clashes": np.empty(0, bool)
}


class Dictionary(NamedTuple):
    """Sorted hashes. An entry is the id, followed by the bits of the witness."""

    hashes: Array
    entries: Array
    bucket_starts: Array

    def look_up(self, hashes: Array) -> Array:
        entries, buckets = np.empty_like(hashes), _ranges(hashes, len(self.bucket_starts) - 1)
        _look_up(self, hashes, self.bucket_starts[buckets], entries)
        return entries


@dataclass(frozen=True)
class DegreeCounts:
    cluster: Cluster
    shards: Partitioned[Columns]
    """Each has a range of hashes, in order."""
    sizes: Array
    """Rows of (degree, shard, entities), in the order of the ids."""
    clashes: bool
    """Whether two keys have one hash."""

    @classmethod
    def of(cls, cluster: Cluster, rows: DataFrame, parts: int) -> "DegreeCounts":
        """From rows with each end's hash, hs and ho, and 16 bits of another hash of it, cs and co."""

        def deal(some: Columns) -> Iterator[tuple[int, Columns]]:
            ends = _added_up(
                {
                    "hash": np.concatenate((some["hs"], some["ho"])),
                    "degree": np.ones(2 * len(some["hs"]), np.int8),
                    "witness": np.concatenate((some["ho"], some["hs"]), dtype=np.uint16, casting="unsafe"),
                    "check": np.concatenate((some["cs"], some["co"])).view(np.uint16),
                    "clashes": np.zeros(2 * len(some["hs"]), bool),
                }
            )
            for shard, part in split(ends, _ranges(ends["hash"], parts)):
                yield shard, part | {"degree": compact(part["degree"])}

        with cluster.scope() as scratch:
            return cls._counted(cluster, scratch.shuffle(columns_of(rows.select("hs", "ho", "cs", "co"), deal), parts))

    @classmethod
    def _counted(cls, cluster: Cluster, dealt: RDD) -> "DegreeCounts":
        def in_order(_: int, parts: list[Columns]) -> Columns:
            ends = _added_up(stack([NO_ENDS, *parts]))
            return select(ends, np.argsort(ends["hash"]))

        def count(shard: int, ends: Columns) -> tuple[Array, bool]:
            degrees, sizes = np.unique(ends["degree"], return_counts=True)
            return np.column_stack((degrees, np.full_like(sizes, shard), sizes)), bool(ends["clashes"].any())

        shards = cluster.persist(map_messages(dealt, in_order))
        pieces, clashes = zip(*collect_values(map_blocks(shards, count)), strict=True)
        sizes = np.concatenate(pieces)
        return cls(cluster, shards, sizes[np.lexsort((sizes[:, 1], -sizes[:, 0]))], any(clashes))

    @property
    def degrees(self) -> Array:
        """As in `Shape`."""
        firsts = run_starts(self.sizes[:, 0])[:-1]
        return np.column_stack((self.sizes[firsts, 0], np.add.reduceat(self.sizes[:, 2], firsts)))

    def without(self, repeats: DataFrame) -> "DegreeCounts":
        """Takes each `id`'s `times` off its degree."""
        entries = self.frame().withColumn("id", F.shiftright("entry", WITNESS_BITS))
        parts = self.shards.getNumPartitions()

        def deal(some: Columns) -> Iterator[tuple[int, Columns]]:
            return split(some, _ranges(some["hash"], parts))

        def corrected(_: int, ends: Columns, repeated: list[Columns]) -> Columns:
            degrees = ends["degree"].copy()
            for some in repeated:
                np.subtract.at(degrees, np.searchsorted(ends["hash"], some["hash"]), some["times"])
            return ends | {"degree": degrees}

        dealt = self.cluster.shuffle(columns_of(repeats.join(entries, "id").select("hash", "times"), deal), parts)
        return replace(self._counted(self.cluster, zip_blocks(self.shards, [dealt], corrected)), clashes=self.clashes)

    def frame(self) -> DataFrame:
        return self.cluster.frame(self._entries(), ENTRIES)

    def dictionary(self) -> Dictionary:
        count = int(self.sizes[:, 2].sum())
        hashes, entries, filled = np.empty(count, np.int64), np.empty(count, np.int64), 0
        for part in self.cluster.stream(self._entries(), count * ENTRY_BYTES):
            places = slice(filled, filled := filled + len(part["hash"]))
            hashes[places], entries[places] = part["hash"], part["entry"]
        buckets = count // 2 + 1
        return Dictionary(
            hashes, entries, starts_of(np.bincount(_ranges(hashes, buckets), None, buckets)).astype(np.int32)
        )

    def _entries(self) -> RDD:
        firsts = np.column_stack((self.sizes, starts_of(self.sizes[:, 2])[:-1]))

        def number(shard: int, ends: Columns) -> Columns:
            _, _, sizes, starts = firsts[firsts[:, 1] == shard].T
            ids = np.empty(sizes.sum(), np.int64)
            ids[np.argsort(-ends["degree"], kind="stable")] = spans(starts, sizes)
            return {"hash": ends["hash"], "entry": ids << WITNESS_BITS | ends["witness"]}

        return map_blocks(self.shards, number)


def _ranges(hashes: Array, count: int) -> Array:
    """Which of so many equal ranges each hash is in."""
    return ((hashes >> 32) + 2**31) * count >> 32


def _added_up(ends: Columns) -> Columns:
    """One row for each hash. An open-addressed table takes a fraction of the time of sorting."""
    slots = np.zeros(1 << (len(ends["hash"]) * 5 // 4).bit_length(), SLOT)
    clashes = _add_up(ends["hash"], ends["degree"], ends["witness"], ends["check"], slots) or ends["clashes"].any()
    used = slots[slots["degree"] > 0]
    return {name: used[name].copy() for name in SLOT.names or ()} | {"clashes": np.full(len(used), clashes)}


@kernel
def _add_up(hashes: Array, degrees: Array, witnesses: Array, checks: Array, slots: Array) -> bool:
    mask, clashes = len(slots) - 1, False
    for i in range(len(hashes)):
        coming = hashes[min(i + AHEAD, len(hashes) - 1)] & mask
        prefetch(slots[coming : coming + 1])
        place = hashes[i] & mask
        while slots[place].degree and slots[place].hash != hashes[i]:
            place = (place + 1) & mask
        slot = slots[place]
        if not slot.degree:
            slot.hash, slot.witness, slot.check = hashes[i], witnesses[i], checks[i]
        slot.degree += degrees[i]
        slot.witness = min(slot.witness, witnesses[i])
        clashes |= slot.check != checks[i]
    return clashes


@kernel
def _look_up(dictionary: Dictionary, hashes: Array, starts: Array, entries: Array) -> None:
    for i in range(len(hashes)):
        coming = starts[min(i + AHEAD, len(hashes) - 1)]
        prefetch(dictionary.hashes[coming : coming + 1])
        prefetch(dictionary.entries[coming : coming + 1])
        place = starts[i]
        while place < len(dictionary.hashes) - 1 and dictionary.hashes[place] < hashes[i]:
            place += 1
        entries[i] = dictionary.entries[place] if dictionary.hashes[place] == hashes[i] else -1
