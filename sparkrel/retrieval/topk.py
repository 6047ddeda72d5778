"""The best-scoring entities for query vectors: tiled matrix products with a running selection."""

from typing import NamedTuple

import numpy as np

from sparkrel.numeric.arrays import Array, kernel, offer, position, sort_rows, spans, starts_of, windows
from sparkrel.numeric.bfloat16 import widened

TILE_QUERIES = 256
TILE_ENTITIES = 2048
STRIDE = 32


class SearchRequest(NamedTuple):
    """Query vectors, each with a sorted list of entities that it doesn't want, and a score to beat."""

    numbers: Array
    vectors: Array
    skip_starts: Array
    skipped: Array
    floors: Array

    @classmethod
    def of(cls, vectors: Array, queries: Array, skipped: Array) -> "SearchRequest":
        queries, skipped = sort_rows(queries, skipped)
        numbers = np.arange(len(vectors))
        starts = np.searchsorted(queries, np.arange(len(vectors) + 1))
        return cls(numbers, vectors, starts, skipped, np.full(len(vectors), -np.inf, np.float32))

    def take(self, rows: Array) -> "SearchRequest":
        sizes = np.diff(self.skip_starts)[rows]
        skipped = self.skipped[spans(self.skip_starts[rows], sizes)]
        return SearchRequest(self.numbers[rows], self.vectors[rows], starts_of(sizes), skipped, self.floors[rows])


class Hits(NamedTuple):
    """What a shard found, flat: only entries that beat their query's floor."""

    numbers: Array
    ids: Array
    scores: Array


class TopK(NamedTuple):
    """A min-heap for each query, so column 0 is the score to beat. Unfilled places have id -1."""

    ids: Array
    scores: Array

    @classmethod
    def above(cls, floors: Array, depth: int) -> "TopK":
        return cls(np.full((len(floors), depth), -1), np.repeat(floors[:, None], depth, axis=1))

    def scan(self, request: SearchRequest, ids: Array, rows: Array, queries: Array | None = None) -> "TopK":
        """Offers these entities to all queries, or to the chosen ones."""
        queries = np.arange(len(request.vectors)) if queries is None else queries
        buffer = np.empty(TILE_QUERIES * TILE_ENTITIES, np.float32)
        tiles = [(queries[some], request.vectors[queries[some]]) for some in windows(len(queries), TILE_QUERIES)]
        for window in windows(len(ids), TILE_ENTITIES):
            columns = widened(rows[window]).T
            for some, vectors in tiles:
                scores = buffer[: len(vectors) * columns.shape[1]].reshape(len(vectors), -1)
                np.matmul(vectors, columns, out=scores)
                _select(scores, ids[window], some, request.skip_starts, request.skipped, *self)
        return self

    def hits(self, request: SearchRequest) -> Hits:
        queries, places = np.nonzero(self.ids >= 0)
        return Hits(request.numbers[queries].astype(np.int32), self.ids[queries, places], self.scores[queries, places])

    def merged(self, found: list[Hits]) -> "TopK":
        """With the shards' hits, and each row sorted from the best down."""
        ids, scores = self.ids.copy(), self.scores.copy()
        for hits in found:
            _merge(*hits, ids, scores)
        order = np.argsort(-scores, axis=1)
        return TopK(np.take_along_axis(ids, order, 1), np.take_along_axis(scores, order, 1))


@kernel
def _select(
    scores: Array, ids: Array, queries: Array, skip_starts: Array, skipped: Array, best_ids: Array, best: Array
) -> None:
    for i in range(len(queries)):
        query, row = queries[i], scores[i]
        floor = best[query, 0]
        for start in range(0, len(row), STRIDE):
            # Nearly every stride holds nothing better, and this count compiles to a few vector instructions.
            if start + STRIDE <= len(row):
                better = 0
                for j in range(STRIDE):
                    better |= row[np.uint64(start + j)] > floor
                if not better:
                    continue
            for j in range(start, min(start + STRIDE, len(row))):
                if row[j] > floor and position(skipped, skip_starts[query], skip_starts[query + 1], ids[j]) < 0:
                    offer(best[query], best_ids[query], row[j], ids[j])
                    floor = best[query, 0]


@kernel
def _merge(numbers: Array, ids: Array, scores: Array, best_ids: Array, best: Array) -> None:
    for i in range(len(numbers)):
        if scores[i] > best[numbers[i], 0]:
            offer(best[numbers[i]], best_ids[numbers[i]], scores[i], ids[i])
