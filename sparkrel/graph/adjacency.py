"""Some entities' edges, grouped by slice, for looking things up by id.

With S directed slices, slices below S are evidence. Slice S + k holds edges of slice k that are known and so never
predicted, but that no rule may use. Slice 2S leads from an entity to its classes.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkrel.numeric.arrays import (
    Array,
    Columns,
    inlined,
    kernel,
    position,
    row_of,
    run_starts,
    sort_rows,
    spans,
    stack,
    starts_of,
)

INT32_MAX = 2**31 - 1
# A group with more edges is huge.
GROUP_EDGES = 16_384
SLICE_BITS = 17


class Adjacency(NamedTuple):
    ids: Array
    group_starts: Array
    slices: Array
    counts: Array
    """How many edges a group has in the graph. Of a huge group, `neighbours` holds a sample."""
    edge_starts: Array
    neighbours: Array

    @classmethod
    def of(cls, ids: Array, edges: Columns) -> "Adjacency":
        entities, slices, neighbours = sort_rows(edges["entity"], edges["slice"], edges["answer"])
        edge_starts = run_starts(entities, slices)
        firsts = edge_starts[:-1]
        group_starts = np.append(np.searchsorted(entities[firsts], ids), len(firsts))
        neighbours = neighbours.astype(np.int32) if neighbours.max(initial=0) <= INT32_MAX else neighbours
        return cls._narrow(ids, group_starts, slices[firsts], np.diff(edge_starts), edge_starts, neighbours)

    @classmethod
    def _narrow(cls, ids: Array, *columns: Array) -> "Adjacency":
        """These bytes are most of what scoring shuffles."""
        *numbers, neighbours = columns
        return cls._make((ids, *(column.astype(np.int32, copy=False) for column in numbers), neighbours))

    @classmethod
    def merged(cls, parts: Iterable["Adjacency"], room: float = 0) -> "Adjacency":
        """Their rows in the order of the ids. `parts` is gone through twice, and needn't hold them all at once.

        `room` is a share by which each column is longer than it need be.
        """
        sizes = [(part.ids, np.diff(part.group_starts), part.degrees(), part.neighbours[:0].copy()) for part in parts]
        bounds = starts_of(np.array([len(ids) for ids, *_ in sizes]))
        ids, groups, edges, neighbours = map(np.concatenate, zip(*sizes, strict=True))
        order = np.argsort(ids, kind="stable")
        places, group_starts, edge_starts = np.empty_like(order), starts_of(groups[order]), starts_of(edges[order])
        places[order] = np.arange(len(order))
        lengths = len(ids), len(ids) + 1, *[group_starts[-1]] * 2, group_starts[-1] + 1, edge_starts[-1]
        kinds = np.int64, *[np.int32] * 4, neighbours.dtype
        whole = cls._make(np.zeros(n + int(room * n), kind) for n, kind in zip(lengths, kinds, strict=True))
        whole.ids[: len(ids)], whole.group_starts[: len(ids) + 1] = ids[order], group_starts
        whole.edge_starts[group_starts[-1]] = edge_starts[-1]
        for part, (start, end) in zip(parts, pairwise(bounds), strict=True):
            _copy_rows(part, places[start:end], edge_starts, whole)
        return whole

    def union(self, other: "Adjacency") -> "Adjacency":
        """The other has these rows, perhaps followed by more, and none of these edges."""
        changed = np.diff(other.group_starts) > 0
        changed[len(self.ids) :] = True
        parts = [some.take(np.flatnonzero(changed[: len(some.ids)])) for some in (self, other)]
        rebuilt = Adjacency.of(other.ids[changed], stack(part.edges() for part in parts))
        for part in parts:
            left_out = part.counts - np.diff(part.edge_starts)
            rebuilt.counts[rebuilt.groups(np.repeat(part.ids, np.diff(part.group_starts)), part.slices)] += left_out
        return self.merged([self.take(np.flatnonzero(~changed[: len(self.ids)])), rebuilt])

    def edges(self) -> Columns:
        slices = np.repeat(self.slices, np.diff(self.edge_starts))
        return {"entity": np.repeat(self.ids, self.degrees()), "slice": slices, "answer": self.neighbours}

    def take(self, rows: Array) -> "Adjacency":
        firsts, ends = self.group_starts[rows], self.group_starts[rows + 1]
        return self._part(rows, starts_of(ends - firsts), firsts, ends)

    def take_groups(self, groups: Array) -> "Adjacency":
        """The rows of these sorted groups, without their other groups."""
        groups = groups.astype(np.int32)
        rows = np.searchsorted(self.group_starts, groups, "right") - 1
        group_starts = run_starts(rows)
        return self._part(rows[group_starts[:-1]], group_starts, groups, groups + 1)

    def _part(self, rows: Array, group_starts: Array, firsts: Array, ends: Array) -> "Adjacency":
        """The rows, with the groups in the ranges [first, end)."""
        groups, edges = group_starts[-1], (self.edge_starts[ends] - self.edge_starts[firsts]).sum()
        by_group = (np.empty(size, np.int32) for size in (groups, groups, groups + 1))
        part = self._narrow(self.ids[rows], group_starts, *by_group, np.empty(edges, self.neighbours.dtype))
        _copy_groups(self, firsts, ends, part)
        return part

    def degrees(self) -> Array:
        return np.diff(self.edge_starts[self.group_starts])

    def row_bytes(self) -> Array:
        return 12 + 12 * np.diff(self.group_starts) + self.neighbours.itemsize * self.degrees()

    def queries(self, slices: int) -> Columns:
        """The observed queries, and how many answers each has as evidence."""
        observed = self.slices < slices
        entities = np.repeat(self.ids, np.diff(self.group_starts))
        return {"entity": entities[observed], "slice": self.slices[observed], "count": self.counts[observed]}

    def groups(self, entities: Array, slices: Array) -> Array:
        """Each query's group, or -1."""
        groups = np.empty(len(entities), np.int64)
        _find_groups(self, entities.astype(np.int64), slices.astype(np.int64), groups)
        return groups

    def answer_counts(self, entities: Array, slices: Array) -> Array:
        groups = self.groups(entities, slices)
        counts = np.zeros(len(groups), np.int64)
        counts[groups >= 0] = self.counts[groups[groups >= 0]]
        return counts

    def answers(self, entities: Array, slices: Array) -> tuple[Array, Array]:
        """All the queries' answers, as where each query's start, and their ids."""
        groups = self.groups(entities, slices)
        sizes = np.where(groups >= 0, self.edge_starts[groups + 1] - self.edge_starts[groups], 0)
        return starts_of(sizes), self.neighbours[spans(self.edge_starts[groups], sizes)]

    def sample_answers(self, entities: Array, slices: Array, limit: int) -> Array:
        """Up to `limit` evenly spaced answers of each query, padded with -1."""
        groups = self.groups(entities, slices)[:, None]
        sizes = np.where(groups >= 0, self.edge_starts[groups + 1] - self.edge_starts[groups], 0)
        places = np.arange(limit) * np.maximum(sizes, limit) // limit
        answers = np.full(places.shape, -1)
        answers[places < sizes] = self.neighbours[(self.edge_starts[groups] + places)[places < sizes]]
        return answers


class Prefix:
    """Rows with room behind them, so that others can follow without a copy of these."""

    def __init__(self, room: Adjacency, rows: int) -> None:
        """So many rows stand at the start of `room`."""
        groups = room.group_starts[rows]
        self._lengths, self._room = (rows, rows + 1, groups, groups, groups + 1, room.edge_starts[groups]), room

    @property
    def rows(self) -> Adjacency:
        return self._room_up_to(self._lengths)

    def followed_by(self, later: Adjacency) -> Adjacency:
        """Valid until the next call."""
        groups, edges = len(self.rows.slices), len(self.rows.neighbours)
        tails = later._replace(group_starts=later.group_starts[1:] + groups, edge_starts=later.edge_starts[1:] + edges)
        ends = [len(head) + len(tail) for head, tail in zip(self.rows, tails, strict=True)]
        if any(
            end > len(room) or tail.itemsize > room.itemsize
            for end, tail, room in zip(ends, tails, self._room, strict=True)
        ):
            self._room = Adjacency.merged([self.rows, later, later])
        whole = self._room_up_to(ends)
        for column, head, tail in zip(whole, self.rows, tails, strict=True):
            column[len(head) :] = tail
        return whole

    def _room_up_to(self, ends: Iterable[int]) -> Adjacency:
        return Adjacency._make(room[:end] for room, end in zip(self._room, ends, strict=True))


def group_key(entities: Array, slices: Array, bits: int = SLICE_BITS) -> Array:
    return (entities.astype(np.int64) << bits) + slices


def of_group_key(keys: Array, bits: int = SLICE_BITS) -> tuple[Array, Array]:
    return keys >> bits, keys & ((1 << bits) - 1)


@inlined
def group_in(graph: Adjacency, row: int, k: int) -> int:
    """The group of slice k in a row, or -1, also where the row is -1."""
    return -1 if row < 0 else position(graph.slices, graph.group_starts[row], graph.group_starts[row + 1], k)


@kernel
def holds(graph: Adjacency, row: int, k: int, neighbour: int) -> bool:
    group = group_in(graph, row, k)
    if group < 0:
        return False
    return position(graph.neighbours, graph.edge_starts[group], graph.edge_starts[group + 1], neighbour) >= 0


@kernel
def is_known(graph: Adjacency, row: int, k: int, neighbour: int, slices: int) -> bool:
    return holds(graph, row, k, neighbour) or holds(graph, row, slices + k, neighbour)


@kernel
def is_value(graph: Adjacency, row: int, link_slices: int, slices: int) -> bool:
    """Whether the row is an attribute, all of whose edges lead back along the slices of attributes."""
    first = graph.group_starts[row]
    return (
        first < graph.group_starts[row + 1]
        and link_slices <= graph.slices[first] < slices
        and graph.slices[first] % 2 == 1
    )


@kernel
def _copy_groups(graph: Adjacency, firsts: Array, ends: Array, part: Adjacency) -> None:
    groups = edges = 0
    for i in range(len(firsts)):
        low, high = graph.edge_starts[firsts[i]], graph.edge_starts[ends[i]]
        for group in range(firsts[i], ends[i]):
            part.slices[groups], part.counts[groups] = graph.slices[group], graph.counts[group]
            part.edge_starts[groups] = edges + graph.edge_starts[group] - low
            groups += 1
        for edge in range(low, high):
            part.neighbours[edges] = graph.neighbours[edge]
            edges += 1
    part.edge_starts[groups] = edges


@kernel
def _copy_rows(part: Adjacency, places: Array, edge_starts: Array, whole: Adjacency) -> None:
    for row in range(len(places)):
        first, end = part.group_starts[row], part.group_starts[row + 1]
        groups, edges = whole.group_starts[places[row]] - first, edge_starts[places[row]] - part.edge_starts[first]
        for group in range(first, end):
            whole.slices[groups + group], whole.counts[groups + group] = part.slices[group], part.counts[group]
            whole.edge_starts[groups + group] = edges + part.edge_starts[group]
        for edge in range(part.edge_starts[first], part.edge_starts[end]):
            whole.neighbours[edges + edge] = part.neighbours[edge]


@kernel
def _find_groups(graph: Adjacency, entities: Array, slices: Array, groups: Array) -> None:
    for i in range(len(groups)):
        groups[i] = group_in(graph, row_of(graph.ids, entities[i]), slices[i])
