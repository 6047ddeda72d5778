"""Sparse frontal slices in compressed rows, and the gathers that models run over them.

Predicate p has two directed slices: 2p leads from subjects to objects and 2p + 1 back, so `k ^ 1` inverts slice k.
A query is an (entity, slice) pair, and its answers are the entities that its edges lead to.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkrel.numeric.arrays import Array, inlined, kernel, run_starts, sort_rows, spans, starts_of, windows
from sparkrel.numeric.bfloat16 import widen, widened
from sparkrel.numeric.prefetching import ahead, prefetch

# Small enough that a tile's rows stay in the processor's cache between the gather and the product.
TILE_QUERIES = 512
WINDOW_EDGES = 1024


class Rows(NamedTuple):
    """The factor rows that a task can see, numbered through `shared` and on through `routed`. `take` widens them."""

    shared: Array
    routed: Array

    def take(self, numbers: Array) -> Array:
        taken = np.empty((len(numbers), self.shared.shape[1]), widened(self.shared[:0]).dtype)
        _take(self.shared, self.routed, numbers, taken)
        return taken


class Tile(NamedTuple):
    """Some queries of one slice. Query i asks about `entities[i]` and has `answers[starts[i]:starts[i + 1]]`."""

    slice: int
    entities: Array
    starts: Array
    answers: Array

    @property
    def counts(self) -> Array:
        """Each query's number of answers, as a column."""
        return (self.starts[1:] - self.starts[:-1]).astype(np.float32)[:, None]

    def answer_sums(self, rows: Rows) -> Array:
        """Σ_o a_o for each query."""
        sums = np.zeros((len(self.entities), rows.shared.shape[1]), np.float32)
        _sum_answers(rows.shared, rows.routed, self.starts, self.answers, sums)
        return sums

    def edge_windows(self) -> Iterator[tuple[Array, Array]]:
        """The edges, a few at a time, as their queries' places in the tile and their answers."""
        queries = np.repeat(np.arange(len(self.entities)), np.diff(self.starts))
        answers = self.answers[self.starts[0] : self.starts[-1]]
        return ((queries[window], answers[window]) for window in windows(len(answers), WINDOW_EDGES))

    def add_to(self, totals: Array, values: Array) -> None:
        """Adds each query's row of values to its entity's total."""
        add_rows(totals, self.entities, values)


@dataclass(frozen=True)
class Edges:
    """Edges sorted by slice, entity and answer. Answers are numbers in `Rows`."""

    slices: Array
    slice_starts: Array
    entities: Array
    query_starts: Array
    answers: Array

    @classmethod
    def of(cls, slices: Array, entities: Array, answers: Array) -> "Edges":
        slices, entities, answers = sort_rows(slices, entities, answers)
        query_starts = run_starts(slices, entities)
        return cls._of_queries(slices[query_starts[:-1]], entities[query_starts[:-1]], query_starts, answers)

    @classmethod
    def _of_queries(cls, slices: Array, *columns: Array) -> "Edges":
        slice_starts = run_starts(slices)
        return cls(slices[slice_starts[:-1]], slice_starts, *(column.astype(np.int32) for column in columns))

    def select(self, queries: Array, first: int = 0) -> "Edges":
        """Some queries, by their sorted places, with the entities numbered from `first`."""
        starts, sizes = self.query_starts[queries], self.query_starts[queries + 1] - self.query_starts[queries]
        slices = np.repeat(self.slices, np.diff(np.searchsorted(queries, self.slice_starts)))
        answers = self.answers[spans(starts, sizes)]
        return self._of_queries(slices, self.entities[queries] - first, starts_of(sizes), answers)

    def tiles(self, predicate: int | None = None) -> Iterator[Tile]:
        first, last = 0, len(self.slices)
        if predicate is not None:
            first, last = np.searchsorted(self.slices, (2 * predicate, 2 * predicate + 2))
        bounds = self.slice_starts[first : last + 1].tolist()
        for k, start, end in zip(self.slices[first:last].tolist(), bounds, bounds[1:], strict=False):
            for low in range(start, end, TILE_QUERIES):
                high = min(low + TILE_QUERIES, end)
                yield Tile(k, self.entities[low:high], self.query_starts[low : high + 1], self.answers)


@inlined
def row(shared: Array, routed: Array, number: int) -> Array:
    return shared[number] if number < len(shared) else routed[number - len(shared)]


@kernel
def _take(shared: Array, routed: Array, numbers: Array, taken: Array) -> None:
    for i in range(len(numbers)):
        prefetch(row(shared, routed, ahead(numbers, i)))
        source = row(shared, routed, numbers[i])
        for j in range(len(source)):
            taken[i, j] = widen(source[j])


@kernel
def _sum_answers(shared: Array, routed: Array, starts: Array, answers: Array, sums: Array) -> None:
    for query in range(len(sums)):
        for edge in range(starts[query], starts[query + 1]):
            prefetch(row(shared, routed, ahead(answers, edge)))
            answer = row(shared, routed, answers[edge])
            for j in range(len(answer)):
                sums[query, j] += widen(answer[j])


@kernel
def add_rows(totals: Array, numbers: Array, values: Array) -> None:
    for i in range(len(numbers)):
        prefetch(totals[ahead(numbers, i)])
        total = totals[numbers[i]]
        for j in range(len(total)):
            total[j] += values[i, j]
