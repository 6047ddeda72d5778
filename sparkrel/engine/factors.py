"""The entity factors: the best-connected rows on the driver, and the others spread over the blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame

from sparkrel.arrays import Array, Columns, windows
from sparkrel.engine.layout import Layout
from sparkrel.transport import PARCEL_BYTES, Cluster, columns_of, each, lists, split

SCHEMA = pa.schema({"id": pa.int64(), "factors": pa.list_(pa.float32())})


@dataclass(frozen=True)
class Factors:
    layout: Layout
    shared: Array
    routed: RDD | None
    """For each block, the rows of its ids from `layout.shared` on."""

    @classmethod
    def of(cls, cluster: Cluster, layout: Layout, known: DataFrame | None, fill: Callable[[Array], Array]) -> "Factors":
        """Takes the rows that a frame of (id, factors) has, and the others from `fill`."""
        if known is None:
            return cls.placed(cluster, layout, None, fill)
        rows = known.select(*SCHEMA.names)
        return cls.placed(
            cluster, layout, lambda start, end: columns_of(rows.where(rows.id.between(start, end - 1))), fill
        )

    @classmethod
    def placed(
        cls, cluster: Cluster, layout: Layout, within: Callable[[int, int], RDD] | None, fill: Callable[[Array], Array]
    ) -> "Factors":
        """`within` gives the columns id and factors for a range of ids."""
        shared = fill(np.arange(layout.shared))
        for part in cluster.stream(within(0, layout.shared), shared.nbytes) if within else ():
            shared[part["id"]] = part["factors"]
        if not layout.routes_rows:
            return cls(layout, shared, None)

        def place(block: int, parts: list[Columns]) -> Array:
            rows = fill(layout.owned(block, layout.shared, layout.entities))
            for part in parts:
                rows[(part["id"] - layout.shared) // layout.blocks] = part["factors"]
            return rows

        if within is None:
            return cls(layout, shared, each(cluster.partitions(layout.blocks), place))
        rest = within(layout.shared, layout.entities).flatMap(
            lambda pair: split(pair[1], pair[1]["id"] % layout.blocks)
        )
        dealt = cluster.send(rest, layout.blocks)
        return cls(layout, shared, cluster.keep(each(dealt, place)))

    def to_frame(self, cluster: Cluster) -> DataFrame:
        """id, factors"""
        layout = self.layout

        def tables(ids: Array, rows: Array) -> Iterator[tuple[int, pa.Table]]:
            for window in windows(len(ids), PARCEL_BYTES // 16 // layout.rank):
                yield 0, pa.table({"id": ids[window], "factors": lists(rows[window])})

        shared, pieces = cluster.share(self.shared), np.linspace(0, layout.shared, cluster.cores + 1).astype(int)
        rows = cluster.context.parallelize(pairwise(pieces), cluster.cores).flatMap(
            lambda piece: tables(np.arange(*piece), shared.value[piece[0] : piece[1]])
        )
        if self.routed is not None:
            rows += self.routed.flatMap(
                lambda pair: tables(layout.owned(pair[0], layout.shared, layout.entities), pair[1])
            )
        return cluster.frame(rows, SCHEMA)
