"""A partitioned inner-product index. Faiss clusters the entities into lists, and a query scans the few nearest.

The best-connected entities stay out of the lists. Every query scans those exactly, which also gives it a high score
for the lists of other executors to beat.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark import RDD

from sparkrel.engine.factors import Vectors, pieces_of
from sparkrel.engine.layout import Layout
from sparkrel.engine.lookup import ShardedTable
from sparkrel.numeric.arrays import Array, Columns, draw, group_by, parts_needed, select, stack, starts_of
from sparkrel.numeric.bfloat16 import widened
from sparkrel.numeric.packing import Packed
from sparkrel.retrieval.topk import Hits, SearchRequest, TopK
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import Cluster, collect_values, flatten, map_messages, split, zip_blocks

HEAD = 8_192
MAX_LISTS = 16_384
# For searches that have no probabilities to choose their effort by.
PROBES = 24
SAMPLE_PER_LIST = 48
SHARD_BYTES = 128 << 20


class Probe(NamedTuple):
    """The queries that probe a shard's lists, and the (query, list) pairs."""

    request: SearchRequest
    queries: Array
    lists: Array


class LocalIndex(NamedTuple):
    head: Vectors
    centroids: Array
    starts: Array
    members: Array
    """The broadcast entities beyond the head, sorted by list. Their rows stay where they are."""
    shards: int

    def probed(self, request: SearchRequest, probes: int) -> Array:
        import faiss

        count = min(probes, len(self.centroids))
        return faiss.knn(request.vectors, self.centroids, count, faiss.METRIC_INNER_PRODUCT)[1]

    def scan(self, best: TopK, request: SearchRequest, rows: Array, probed: Array) -> TopK:
        """Offers each query the broadcast members of its lists, and then the head, of which few will beat those."""
        if len(self.members):
            for number, places in group_by(probed.ravel()):
                ids = self.members[self.starts[number] : self.starts[number + 1]]
                best.scan(request, ids, rows.take(ids, axis=0), places // probed.shape[1])
        return best.scan(request, *self.head)

    def route(self, request: SearchRequest, probed: Array) -> Iterator[tuple[int, Probe]]:
        for shard, places in group_by(probed.ravel() % self.shards):
            asking, queries = np.unique(places // probed.shape[1], return_inverse=True)
            yield shard, Probe(request.take(asking), queries.astype(np.int32), probed.ravel()[places].astype(np.int32))


class Lists(NamedTuple):
    """One shard's entities, sorted by list."""

    lists: Array
    vectors: Vectors

    def search(self, probe: Probe, depth: int) -> Hits:
        request, queries, lists = probe
        best = TopK.above(request.floors, depth)
        for number, pairs in group_by(lists):
            members = slice(*np.searchsorted(self.lists, np.array([number, number + 1], self.lists.dtype)))
            best.scan(request, self.vectors.ids[members], self.vectors.rows[members], queries[pairs])
        return best.hits(request)


class Members(NamedTuple):
    ids: Array
    lists: Array


class Clustering(NamedTuple):
    """The part of an index that takes long to find, and that depends on no budget."""

    centroids: Array
    members: RDD
    """All entities beyond the head, as `Members`."""


class Index(NamedTuple):
    local: Broadcast[LocalIndex]
    shards: RDD | None
    """The lists' members that are not broadcast."""


def count_lists(entities: int) -> int:
    return min(MAX_LISTS, int(entities**0.5))


def scanned_entities(entities: int, probes: int = PROBES) -> float:
    """By one query, on average."""
    return min(entities, HEAD + probes * entities / count_lists(entities))


def cluster_entities(cluster: Cluster, vectors: ShardedTable, layout: Layout) -> Clustering:
    import faiss

    entities, pieces = layout.entities, pieces_of(cluster, vectors.shared, vectors.shards)
    head, lists = _head_size(entities), count_lists(entities)

    def sampled(some: Vectors) -> Vectors:
        drawn = draw(some.ids) * (entities - head) < SAMPLE_PER_LIST * lists
        return some.take(np.flatnonzero(drawn & (some.ids >= head)))

    def listed(some: Vectors) -> Packed:
        import faiss

        ids, rows = some.take(slice(np.searchsorted(some.ids, head), None))
        nearest = faiss.knn(widened(rows), shared.value, 1)[1][:, 0]
        return Packed.of(Members, (ids, nearest.astype(np.int16)))

    sample = Vectors.joined(list(cluster.stream(pieces.mapValues(sampled), SAMPLE_PER_LIST * lists * layout.row_bytes)))
    means = faiss.Kmeans(layout.rank, lists, niter=8, seed=0, min_points_per_centroid=1)
    means.train(widened(sample.take(np.argsort(sample.ids)).rows))
    shared = cluster.broadcast(np.asarray(means.centroids))
    return Clustering(shared.value, cluster.persist(pieces.mapValues(listed)))


def build_index(cluster: Cluster, vectors: ShardedTable, layout: Layout, clustering: Clustering) -> Index:
    head, first = _head_size(layout.entities), layout.shared
    shards = parts_needed((layout.entities - first) * layout.row_bytes, SHARD_BYTES, cluster.cores)

    def to_blocks(some: Members) -> Iterator[tuple[int, Columns]]:
        routed = select(some._asdict(), some.ids >= first)
        return split(routed, routed["ids"] % layout.blocks)

    def to_shards(_: int, block: Vectors, members: list[Columns]) -> Iterator[tuple[int, Columns]]:
        for some in [stack(members)] if members else ():
            rows = block.rows[(some["ids"] - first) // layout.blocks]
            yield from split(some | {"rows": rows}, some["lists"].astype(np.int32) % shards)

    def assemble(_: int, parts: list[Columns]) -> Lists:
        nothing = Members(np.empty(0, np.int64), np.empty(0, np.int16))._asdict()
        members = stack([nothing | {"rows": np.empty((0, layout.rank), layout.dtype)}, *parts])
        members = select(members, np.lexsort((members["ids"], members["lists"])))
        return Lists(members["lists"], Vectors(members["ids"], members["rows"]))

    nearest = np.empty(max(first - head, 0), np.int16)
    at_hand = clustering.members.mapValues(lambda some: Members(*(column[some.ids < first] for column in some)))
    for some in cluster.stream(at_hand, 10 * len(nearest)):
        nearest[some.ids - head] = some.lists
    members = (head + np.argsort(nearest, kind="stable")).astype(np.int32)
    starts = starts_of(np.bincount(nearest, minlength=len(clustering.centroids)))
    pieces = pieces_of(cluster, vectors.shared, vectors.shards)
    heads = pieces.mapValues(lambda some: some.take(np.flatnonzero(some.ids < head)))
    best_connected = Vectors.joined(collect_values(heads)) if first < head else vectors.shared.value.take(slice(head))
    local = LocalIndex(
        best_connected.take(np.argsort(best_connected.ids)), clustering.centroids, starts, members, shards
    )
    if vectors.shards is None:
        return Index(cluster.broadcast(local), None)
    dealt = cluster.shuffle(clustering.members.values().flatMap(to_blocks), layout.blocks)
    listed = cluster.shuffle(flatten(zip_blocks(vectors.shards, [dealt], to_shards)), shards)
    return Index(cluster.broadcast(local), cluster.persist(map_messages(listed, assemble)))


def _head_size(entities: int) -> int:
    return min(HEAD, entities // 8)
