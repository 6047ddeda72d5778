"""The entity factors: the best-connected rows in a broadcast, and the others spread over the blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType, StructField, StructType

from sparkrel.engine.layout import Layout
from sparkrel.graph.encoded import joinable
from sparkrel.numeric.arrays import Array, Columns, parts_needed, windows
from sparkrel.numeric.bfloat16 import narrowed, widened
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import (
    PAYLOAD_BYTES,
    Cluster,
    Partitioned,
    columns_of,
    lists,
    map_batches,
    map_blocks,
    map_messages,
    split,
)

SCHEMA = pa.schema({"id": pa.int64(), "factors": pa.list_(pa.float32())})
FILLED_ROWS = 1 << 16


class Vectors(NamedTuple):
    ids: Array
    rows: Array

    @classmethod
    def joined(cls, parts: Sequence["Vectors"]) -> "Vectors":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array | slice) -> "Vectors":
        return Vectors(self.ids[rows], self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows, axis=0))


@dataclass(frozen=True)
class Factors:
    """The rows have the layout's type."""

    layout: Layout
    broadcast: Broadcast[Vectors]
    routed: Partitioned[Array] | None
    """For each block, the rows of its ids from `layout.shared` on."""

    @property
    def shared(self) -> Array:
        return self.broadcast.value.rows

    @classmethod
    def sharing(cls, cluster: Cluster, layout: Layout, shared: Array, routed: RDD | None) -> "Factors":
        return cls(layout, cluster.broadcast(Vectors(np.arange(len(shared)), shared)), routed)

    @classmethod
    def of(
        cls,
        cluster: Cluster,
        layout: Layout,
        known: DataFrame | None,
        fill: Callable[[Array], Array],
        change: Callable[[Array], Array] = np.asarray,
    ) -> "Factors":
        """Takes the rows that a frame of (id, factors) has, after a `change`, and the others from `fill`."""

        def converted(part: Columns) -> list[tuple[int, Columns]]:
            return [(0, part | {"factors": narrowed(change(part["factors"]), layout.dtype)})]

        def within(start: int, end: int) -> RDD:
            assert known
            return columns_of(known.select(*SCHEMA.names).where(F.col("id").between(start, end - 1)), converted)

        return cls.placed(cluster, layout, within if known else None, lambda ids: narrowed(fill(ids), layout.dtype))

    @classmethod
    def placed(
        cls, cluster: Cluster, layout: Layout, within: Callable[[int, int], RDD] | None, fill: Callable[[Array], Array]
    ) -> "Factors":
        """`within` gives the columns id and factors for a range of ids."""
        nothing = fill(np.arange(0))
        shared = np.empty((layout.shared, nothing.shape[1]), nothing.dtype)
        lacking = np.ones(layout.shared, bool)
        for part in cluster.stream(within(0, layout.shared), shared.nbytes) if within else ():
            shared[part["id"]], lacking[part["id"]] = part["factors"], False
        for window in windows(layout.shared, FILLED_ROWS):
            ids = window.start + np.flatnonzero(lacking[window])
            shared[ids] = fill(ids)

        def place(block: int, parts: list[Columns]) -> Array:
            rows = fill(layout.owned(block, layout.shared, layout.entities))
            for part in parts:
                rows[(part["id"] - layout.shared) // layout.blocks] = part["factors"]
            return rows

        routed = None
        if layout.routes_rows and within:
            rest = within(layout.shared, layout.entities).flatMap(
                lambda pair: split(pair[1], pair[1]["id"] % layout.blocks)
            )
            routed = cluster.persist(map_messages(cluster.shuffle(rest, layout.blocks), place))
        elif layout.routes_rows:
            routed = map_messages(cluster.partitions(layout.blocks), place)
        return cls.sharing(cluster, layout, shared, routed)

    def to_frame(self, cluster: Cluster) -> DataFrame:
        """id, factors"""
        return cluster.frame(_tables(pieces_of(cluster, self.broadcast, self.routed_vectors())), SCHEMA)

    def beside(self, cluster: Cluster, entities: DataFrame) -> DataFrame:
        """Adds `factors` to rows with an `id`. Only the routed ones take a join."""
        shared, count = self.broadcast, self.layout.shared

        def attach(batch: pa.RecordBatch) -> pa.RecordBatch:
            rows = widened(shared.value.rows.take(batch["id"].to_numpy(), axis=0))
            return pa.record_batch([*batch.columns, lists(rows)], [*batch.schema.names, "factors"])

        schema = StructType([*entities.schema, StructField("factors", ArrayType(FloatType()))])
        at_hand = map_batches(entities.where(F.col("id") < count), attach, schema)
        if (routed := self.routed_vectors()) is None:
            return at_hand
        others = joinable(entities.where(F.col("id") >= count), self.layout.entities - count)
        return at_hand.unionByName(cluster.frame(_tables(routed), SCHEMA).join(others, "id"))

    def routed_vectors(self) -> RDD | None:
        layout = self.layout
        return self.routed and map_blocks(
            self.routed, lambda block, rows: Vectors(layout.owned(block, layout.shared, layout.entities), rows)
        )


def pieces_of(cluster: Cluster, shared: Broadcast[Vectors], routed: RDD | None) -> RDD:
    """All rows as `Vectors`, of which a partition has one."""
    count = len(shared.value.ids)
    pieces = parts_needed(shared.value.rows.nbytes, PAYLOAD_BYTES, cluster.cores)
    bounds = (slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces))
    at_hand = cluster.context.parallelize(enumerate(bounds), pieces).mapValues(lambda some: shared.value.take(some))
    return at_hand if routed is None else at_hand + routed


def _tables(vectors: RDD) -> RDD:
    def tables(some: Vectors) -> Iterator[pa.Table]:
        for window in windows(len(some.ids), PAYLOAD_BYTES // 16 // some.rows.shape[1]):
            yield pa.table({"id": some.ids[window], "factors": lists(widened(some.rows[window]))})

    return vectors.flatMapValues(tables)
