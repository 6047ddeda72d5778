"""The whole graph's adjacency, in shards: shard i has the entities with id % shards = i."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyspark import RDD

from sparkrel.engine.blocks import EdgePayload, directed
from sparkrel.engine.lookup import ShardedTable
from sparkrel.graph.adjacency import GROUP_EDGES, INT32_MAX, Adjacency, Prefix, group_key, of_group_key
from sparkrel.graph.encoded import Shape
from sparkrel.numeric.arrays import Array, Columns, distinct, draw, parts_needed, select, stack
from sparkrel.numeric.packing import Packed
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import (
    RESULT_BYTES,
    Cluster,
    collect_values,
    map_blocks,
    map_messages,
    materialize,
    split,
    tree_reduce,
    zip_blocks,
)

# Behind the broadcast adjacency, for what a batch fetches. A batch that needs more makes its worker copy the broadcast.
ROOM_BYTES = 256 << 20
# One task counts the groups of so many entities that could have a huge one.
HEAVY_ENTITIES = 500


def build_shards(cluster: Cluster, shape: Shape, links: RDD, count: int, base: RDD | None = None) -> RDD:
    """Of columns s, p and o, and a `base` that lacks them. p counts on past the predicates, as `Adjacency` says.

    A huge group keeps a sample of its edges, and those to better-connected entities. So every edge is kept at its
    less connected end, and no known triple is ever lost.
    """
    with portion(0.15):
        huge, class_slice, entities = _huge_groups(cluster, shape, links), 2 * shape.slices, shape.entities

    def deal(triples: Columns) -> Iterator[tuple[int, EdgePayload]]:
        edges = directed(triples)
        kept = edges["slice"] <= class_slice
        if len(huge):
            heavy = np.flatnonzero(
                (edges["entity"] <= of_group_key(huge[-1, 0])[0]) & (edges["answer"] > edges["entity"])
            )
            keys = group_key(edges["entity"][heavy], edges["slice"][heavy])
            groups, sizes = huge[np.searchsorted(huge[:-1, 0], keys)].T
            kept[heavy] &= (groups != keys) | (draw(keys, edges["answer"][heavy]) * sizes < GROUP_EDGES)
        edges = select(edges, kept)
        rows, owners = np.divmod(edges["entity"].astype(np.int64), count)
        return EdgePayload.dealt(edges | {"entity": rows}, owners)

    def assemble(number: int, earlier: Adjacency | None, payloads: list[EdgePayload]) -> Packed:
        ids, edges = np.arange(number, entities, count), EdgePayload.edges(payloads)
        shard = Adjacency.of(ids, edges | {"entity": ids[edges["entity"]]})
        groups = shard.groups(*of_group_key(huge[:, 0]))
        shard.counts[groups[groups >= 0]] = np.minimum(huge[groups >= 0, 1], INT32_MAX)
        return Packed.of(Adjacency, earlier.union(shard) if earlier else shard)

    with cluster.scope() as scratch:
        dealt = scratch.shuffle(links.values().flatMap(deal), count)
        anew = map_messages(dealt, lambda number, payloads: assemble(number, None, payloads))
        shards: RDD = cluster.persist(zip_blocks(base, [dealt], assemble) if base else anew)
        materialize(shards)
    return shards


def adjacency_table(cluster: Cluster, shards: RDD, entities: int, budget_mb: float) -> ShardedTable[Prefix]:
    cuts = distinct(np.geomspace(1, entities + 1, 200).round().astype(np.int64) - 1)

    def bytes_below_cuts(_: int, shard: Adjacency) -> Array:
        return np.append(0, np.cumsum(shard.row_bytes()))[np.searchsorted(shard.ids, cuts)]

    def piece(_: int, shard: Adjacency) -> Packed:
        return Packed.of(Adjacency, shard.take(np.flatnonzero(shard.ids < cut)))

    with portion(0.2):
        sizes = tree_reduce(map_blocks(shards, bytes_below_cuts), np.add)
    cut, size = (column[sizes <= budget_mb * 2**20][-1] for column in (cuts, sizes))
    room = min(1, ROOM_BYTES / max(size, 1)) * (cut < entities)
    with cluster.scope() as scratch:
        pieces: RDD = map_blocks(shards, piece)
        if size > RESULT_BYTES:
            # They come twice, as the driver has no room to keep them beside the whole.
            prefix = Adjacency.merged(_Streamed(scratch, scratch.persist(pieces), size), room)
        else:
            prefix = Adjacency.merged(collect_values(pieces), room)
    return ShardedTable(cluster.broadcast(Prefix(prefix, cut)), shards if cut < entities else None)


@dataclass(frozen=True)
class _Streamed:
    cluster: Cluster
    pieces: RDD
    size: float

    def __iter__(self) -> Iterator[Adjacency]:
        with portion(0.5):
            yield from self.cluster.stream(self.pieces, self.size)


def _huge_groups(cluster: Cluster, shape: Shape, links: RDD) -> Array:
    """Sorted rows of (group key, edges). There is at most one for every GROUP_EDGES edges of the graph."""
    if not (heavy := shape.entities_above(GROUP_EDGES)):
        return np.empty((0, 2), np.int64)
    tasks = parts_needed(heavy, HEAVY_ENTITIES)

    def count(triples: Columns) -> Iterator[tuple[int, Columns]]:
        edges = directed(triples)
        edges = select(edges, np.flatnonzero(edges["entity"] < heavy))
        keys, sizes = np.unique(group_key(edges["entity"], edges["slice"]), return_counts=True)
        return split({"key": keys, "size": sizes}, of_group_key(keys)[0] % tasks)

    def add_up(_: int, parts: list[Columns]) -> Array:
        found = stack([dict.fromkeys(("key", "size"), np.empty(0, np.int64)), *parts])
        keys, which = np.unique(found["key"], return_inverse=True)
        sizes = np.bincount(which, found["size"]).astype(np.int64)
        return np.column_stack((keys, sizes))[sizes > GROUP_EDGES]

    with cluster.scope() as scratch:
        counted = scratch.shuffle(links.values().flatMap(count), tasks)
        huge = np.concatenate(collect_values(map_messages(counted, add_up)))
    return huge[np.argsort(huge[:, 0])]
