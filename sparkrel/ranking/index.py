"""A partitioned inner-product index. Faiss clusters the entities into lists, and a query scans the few nearest.

The best-connected entities stay out of the lists. Every query scans those exactly, which also gives it a high score
for the lists to beat.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pyspark import RDD

from sparkrel.arrays import Array, Columns, draw, group_by, parts_needed, select, sort_rows, stack
from sparkrel.broadcasts import Shared
from sparkrel.engine.layout import Layout
from sparkrel.engine.lookup import Table, Vectors
from sparkrel.ranking.topk import Best, Hits, Question
from sparkrel.transport import Cluster, each, gather, messages, split

HEAD = 8_192
MAX_LISTS = 16_384
# For searches that have no probabilities to choose their effort by.
PROBES = 24
SAMPLE_PER_LIST = 48
SHARD_BYTES = 128 << 20


class Directory(NamedTuple):
    head: Vectors
    centroids: Array
    starts: Array
    members: Array
    """The broadcast entities beyond the head, sorted by list. Their rows stay where they are."""
    shards: int

    def probed(self, question: Question, probes: int) -> Array:
        import faiss

        return faiss.knn(
            question.vectors, self.centroids, min(probes, len(self.centroids)), faiss.METRIC_INNER_PRODUCT
        )[1]

    def scan(self, best: Best, question: Question, rows: Array, probes: int) -> Best:
        """Offers each query the head, and the broadcast members of its lists."""
        best.scan(question, *self.head)
        if len(self.members):
            probed = self.probed(question, probes)
            for number, places in group_by(probed.ravel()):
                ids = self.members[self.starts[number] : self.starts[number + 1]]
                best.scan(question, ids, rows.take(ids, axis=0), places // probed.shape[1])
        return best

    def route(self, question: Question, probes: int) -> Iterator[tuple[int, tuple[Question, Array, Array]]]:
        """For each shard: the queries that probe its lists, and the (query, list) pairs."""
        probed = self.probed(question, probes)
        for shard, places in group_by(probed.ravel() % self.shards):
            asking, queries = np.unique(places // probed.shape[1], return_inverse=True)
            yield shard, (question.take(asking), queries.astype(np.int32), probed.ravel()[places].astype(np.int32))


class Lists(NamedTuple):
    """One shard's entities, sorted by list."""

    lists: Array
    vectors: Vectors

    def search(self, question: Question, queries: Array, lists: Array, depth: int) -> Hits:
        best = Best.above(question.floors, depth)
        for number, pairs in group_by(lists):
            members = slice(*np.searchsorted(self.lists, np.array([number, number + 1], self.lists.dtype)))
            best.scan(question, self.vectors.ids[members], self.vectors.rows[members], queries[pairs])
        return best.hits(question)


class Index(NamedTuple):
    directory: Shared[Directory]
    shards: RDD | None
    """The lists' members that are not broadcast."""


def count_lists(entities: int) -> int:
    return min(MAX_LISTS, int(entities**0.5))


def scanned_entities(entities: int) -> float:
    """By one query, on average."""
    return min(entities, HEAD + PROBES * entities / count_lists(entities))


def build_index(cluster: Cluster, vectors: Table, layout: Layout) -> Index:
    import faiss

    shared, cores, entities = vectors.shared, cluster.cores, layout.entities
    head, lists = min(HEAD, entities // 8), count_lists(entities)
    windows = cluster.context.parallelize(
        enumerate(pairwise(np.linspace(0, layout.shared, cores + 1).astype(int))), cores
    )
    at_hand = windows.mapValues(lambda ends: Vectors(*(part[slice(*ends)] for part in shared.value)))

    def for_driver(_: int, parts: list[Vectors]) -> Vectors:
        ids = parts[0].ids
        return parts[0].take(np.flatnonzero((ids < head) | (draw(ids) * (entities - head) < SAMPLE_PER_LIST * lists)))

    sample = Vectors.joined(gather(each(at_hand if vectors.shards is None else at_hand + vectors.shards, for_driver)))
    sample = sample.take(np.argsort(sample.ids))
    means = faiss.Kmeans(layout.rank, lists, niter=8, seed=0, min_points_per_centroid=1)
    means.train(sample.rows[head:])
    centroids = np.asarray(means.centroids)
    shared_centroids = cluster.share(centroids)
    shards = parts_needed((entities - layout.shared) * 4 * layout.rank, SHARD_BYTES, cores)

    def listed(some: Vectors) -> Columns:
        import faiss

        ids, rows = (part[np.searchsorted(some.ids, head) :] for part in some)
        return {"list": faiss.knn(rows, shared_centroids.value, 1)[1][:, 0].astype(np.int32), "id": ids, "row": rows}

    def deal(_: int, parts: list[Vectors]) -> Iterator[tuple[int, Columns]]:
        members = listed(parts[0])
        return split(members, members["list"] % shards)

    def assemble(_: int, parts: list[Columns]) -> Lists:
        nothing: Columns = {
            "list": np.empty(0, np.int32),
            "id": np.empty(0, np.int64),
            "row": shared_centroids.value[:0],
        }
        members = stack([nothing, *parts])
        members = select(members, np.lexsort((members["id"], members["list"])))
        return Lists(members["list"], Vectors(members["id"], members["row"]))

    nearest = np.concatenate(gather(each(at_hand, lambda _, parts: listed(parts[0])["list"])))
    numbers, members = sort_rows(nearest, head + np.arange(len(nearest)))
    starts = np.searchsorted(numbers, np.arange(lists + 1))
    directory = cluster.share(Directory(sample.take(np.arange(head)), centroids, starts, members, shards))
    if vectors.shards is None:
        return Index(directory, None)
    return Index(directory, cluster.keep(each(cluster.send(messages(vectors.shards, deal), shards), assemble)))
