"""Some entities' edges, grouped by slice, for looking things up by id.

With S directed slices, slices below S are evidence. Slice S + k holds edges of slice k that are known and so never
predicted, but that no rule may use. Slice 2S leads from an entity to its classes.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparkrel.arrays import Array, Columns, inlined, kernel, position, row_of, run_starts, sort_rows, spans, starts_of

INT32_MAX = 2**31 - 1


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
    def joined(cls, parts: Sequence["Adjacency"]) -> "Adjacency":
        return cls._narrow(*map(np.concatenate, _end_to_end(parts)))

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

    def __init__(self, rows: Adjacency, room: float = 0) -> None:
        """`room` is a share of the rows' own size."""
        self._lengths = [len(column) for column in rows]
        self._room = Adjacency._make(np.pad(column, (0, int(room * len(column)))) for column in rows) if room else rows

    @property
    def rows(self) -> Adjacency:
        return self._room_up_to(self._lengths)

    def followed_by(self, later: Adjacency) -> Adjacency:
        """Valid until the next call."""
        tails = [tail for _, tail in _end_to_end([self.rows, later])]
        ends = [len(head) + len(tail) for head, tail in zip(self.rows, tails, strict=True)]
        if any(
            end > len(room) or tail.itemsize > room.itemsize
            for end, tail, room in zip(ends, tails, self._room, strict=True)
        ):
            self._room = Adjacency.joined([self.rows, later, later])
        whole = self._room_up_to(ends)
        for column, head, tail in zip(whole, self.rows, tails, strict=True):
            column[len(head) :] = tail
        return whole

    def _room_up_to(self, ends: Iterable[int]) -> Adjacency:
        return Adjacency._make(room[:end] for room, end in zip(self._room, ends, strict=True))


def _end_to_end(parts: Sequence[Adjacency]) -> Iterator[list[Array]]:
    """For each field, the pieces that make up the parts' joined column."""
    for field, *columns in zip(Adjacency._fields, *parts, strict=True):
        if field.endswith("_starts"):
            offsets = starts_of(np.array([column[-1] for column in columns])).tolist()
            columns[1:] = (column[1:] + offset for column, offset in zip(columns[1:], offsets[1:], strict=False))
        yield columns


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
def _find_groups(graph: Adjacency, entities: Array, slices: Array, groups: Array) -> None:
    for i in range(len(groups)):
        groups[i] = group_in(graph, row_of(graph.ids, entities[i]), slices[i])
