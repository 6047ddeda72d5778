"""A partitioned inner-product index. Faiss clusters the entities into lists, and a query scans the few nearest.

The best-connected entities stay out of the lists. Every query scans those exactly, which also gives it a high score
for the lists to beat.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark import RDD, Broadcast

from sparkrel.arrays import Array, Columns, draw, group_by, parts_needed, select, stack
from sparkrel.engine.lookup import Table, Vectors
from sparkrel.ranking.topk import Best, Hits, Question
from sparkrel.transport import Cluster, each, gather, messages, split

HEAD = 8_192
MAX_LISTS = 16_384
PROBES = 24
SAMPLE_PER_LIST = 48
SHARD_BYTES = 128 << 20


class Directory(NamedTuple):
    head: Vectors
    centroids: Array
    shards: int

    def route(self, question: Question) -> Iterator[tuple[int, tuple[Question, Array, Array]]]:
        """For each shard: the queries that probe its lists, and the (query, list) pairs."""
        import faiss

        _, probed = faiss.knn(
            question.vectors, self.centroids, min(PROBES, len(self.centroids)), faiss.METRIC_INNER_PRODUCT
        )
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
    directory: Broadcast[Directory]
    shards: RDD


def count_lists(entities: int) -> int:
    return min(MAX_LISTS, int(entities**0.5))


def scanned_entities(entities: int) -> float:
    """By one query, on average."""
    return min(entities, HEAD + PROBES * entities / count_lists(entities))


def build_index(cluster: Cluster, vectors: Table, entities: int) -> Index:
    import faiss

    shared, cores = vectors.shared, cluster.cores
    head, lists = min(HEAD, entities // 8), count_lists(entities)
    pieces = cluster.context.parallelize(range(cores), cores).map(
        lambda n: (n, Vectors(*(part[n::cores] for part in shared.value)))
    )
    pieces = pieces if vectors.shards is None else pieces + vectors.shards

    def for_driver(_: int, parts: list[Vectors]) -> Vectors:
        ids = parts[0].ids
        return parts[0].take(np.flatnonzero((ids < head) | (draw(ids) * (entities - head) < SAMPLE_PER_LIST * lists)))

    sample = Vectors.joined(gather(each(pieces, for_driver)))
    sample = sample.take(np.argsort(sample.ids))
    means = faiss.Kmeans(sample.rows.shape[1], lists, niter=8, seed=0, min_points_per_centroid=1)
    means.train(sample.rows[head:])
    shards = parts_needed(entities * sample.rows[0].nbytes, SHARD_BYTES, cores)
    directory = cluster.share(Directory(sample.take(np.arange(head)), np.asarray(means.centroids), shards))

    def deal(_: int, parts: list[Vectors]) -> Iterator[tuple[int, Columns]]:
        import faiss

        ids, rows = parts[0].take(np.flatnonzero(parts[0].ids >= head))
        nearest = faiss.knn(rows, directory.value.centroids, 1)[1][:, 0].astype(np.int32)
        return split({"list": nearest, "id": ids, "row": rows}, nearest % shards)

    def assemble(_: int, parts: list[Columns]) -> Lists:
        nothing: Columns = {
            "list": np.empty(0, np.int32),
            "id": np.empty(0, np.int64),
            "row": directory.value.centroids[:0],
        }
        members = stack([nothing, *parts])
        members = select(members, np.lexsort((members["id"], members["list"])))
        return Lists(members["list"], Vectors(members["id"], members["row"]))

    return Index(directory, cluster.keep(each(cluster.send(messages(pieces, deal), shards), assemble)))
