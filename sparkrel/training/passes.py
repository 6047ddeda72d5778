"""What one task does in each pass over its block."""

import operator
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sparkrel.engine.blocks import Block, step_size
from sparkrel.engine.layout import SPREAD, Layout
from sparkrel.models.base import Model, OwnRows, Parameters, Relation, RowStep
from sparkrel.models.edges import Rows
from sparkrel.numeric.arrays import Array, distinct
from sparkrel.numeric.bfloat16 import narrowed, widened

# The block that sent some routed rows, and those rows.
Delivery = tuple[int, Array]


class RowReport(NamedTuple):
    """What a block tells the driver of its new rows."""

    ids: list[Array]
    rows: list[Array]
    """The rows to broadcast, and the few others that the stopping test watches."""
    row_sums: Array
    hub_sums: Any

    def without_rows(self) -> "RowReport":
        return self._replace(ids=[], rows=[])

    def without_sums(self) -> "RowReport":
        return self._replace(row_sums=np.zeros(()), hub_sums=0)

    def merged(self, other: "RowReport") -> "RowReport":
        return RowReport(*map(operator.add, self, other))


class RowResult(NamedTuple):
    routed: Array
    report: RowReport


class RelationReport(NamedTuple):
    """The predicates that a block solved, and its sums for those that are spread."""

    solved: dict[int, Array]
    totals: Any
    loss: float
    sums: dict[int, Array]

    def merged(self, other: "RelationReport") -> "RelationReport":
        sums = self.sums | {p: self.sums.get(p, 0) + theirs for p, theirs in other.sums.items()}
        return RelationReport(self.solved | other.solved, self.totals + other.totals, self.loss + other.loss, sums)

    def with_spread_solved(self, model: Model, parameters: Parameters, triples: Array) -> "RelationReport":
        """Once the sums are those of all blocks."""
        relations, moments, _ = parameters
        solved = (
            (p, model.new_relation(sums, int(triples[p]), relations[p], moments)) for p, sums in self.sums.items()
        )
        return self._replace(sums={}).merged(RelationReport.of(solved, {}))

    def dealt(self, parts: int) -> Iterator[tuple[int, "RelationReport"]]:
        """Each predicate's sums to one of so many tasks."""
        yield 0, self._replace(sums={})
        for part in {p % parts for p in self.sums}:
            yield part, RelationReport.of(iter(()), {p: sums for p, sums in self.sums.items() if p % parts == part})

    @classmethod
    def of(cls, relations: Iterator[tuple[int, Relation]], sums: dict[int, Array]) -> "RelationReport":
        solved, totals, loss = {}, np.zeros(()), 0.0
        for predicate, relation in relations:
            solved[predicate] = relation.parameters.astype(np.float32, copy=False)
            totals, loss = totals + relation.totals, loss + relation.loss
        return cls(solved, totals, loss, sums)


def requested_rows(block: int, routes: list[tuple[int, Array]], routed: list[Array]) -> Iterator[tuple[int, Delivery]]:
    return ((to, (block, rows.take(which, axis=0))) for rows in routed for to, which in routes)


def visible_rows(shared: Array, deliveries: list[Delivery]) -> Rows:
    in_order = [rows for _, rows in sorted(deliveries, key=lambda delivery: delivery[0])]
    return Rows(shared, np.concatenate([shared[:0], *in_order]))


def moved(own: OwnRows, rows: Array, changes: Array | None) -> OwnRows:
    """After a change, each row goes only as far as its share of changed triples allows."""
    if changes is not None:
        rows = own.rows + step_size(changes, own.degrees)[:, None] * (rows - own.rows)
    return own._replace(rows=rows)


def row_pass(
    block: Block,
    rows: Rows,
    layout: Layout,
    step: RowStep | None,
    parameters: Parameters,
    then: RowStep,
    watched: Array,
    warm: bool,
) -> RowResult:
    """Takes a row step, if there is one, and sums the rows for the step that follows."""
    own, hub_sums = OwnRows(block.own_ids, rows.take(block.own_numbers), block.degrees), np.zeros(())
    if step:
        changes = block.changes[len(block.changes) - len(block.own_ids) :] if warm else None
        own = moved(own, step.new_rows(own, block.edges, rows, parameters), changes)
        hub_sums = step.hub_sums(layout.hubs, block.hub_edges, rows, parameters)
    held = narrowed(own.rows, layout.dtype)
    shared = np.searchsorted(block.own_ids, layout.shared)
    reported = shared + np.flatnonzero(np.isin(block.own_ids[shared:], watched))
    parts = (slice(shared), reported) if step else (reported,)
    row_sums = then.row_sums(own._replace(rows=widened(held)))
    report = RowReport([block.own_ids[p] for p in parts], [held[p] for p in parts], row_sums, hub_sums)
    return RowResult(held[shared:], report)


def relation_pass(
    block: Block, rows: Rows, layout: Layout, model: Model, parameters: Parameters, triples: Array
) -> RelationReport:
    relations, moments, _ = parameters

    def solve(p: int) -> tuple[int, Relation]:
        sums = model.predicate_sums(block.home_edges.tiles(p), rows, relations[p], moments)
        if layout.sampled is not None and layout.sampled[p] < 1:
            sums *= 2 * triples[p] / sum(tile.counts.sum(dtype=float) for tile in block.home_edges.tiles(p))
        return p, model.new_relation(sums, int(triples[p]), relations[p], moments)

    def partial_sums(p: int | None) -> Array:
        own = (tile._replace(entities=block.own_numbers[tile.entities]) for tile in block.edges.tiles(p))
        return model.predicate_sums(chain(own, block.hub_edges.tiles(p)), rows, relations[p or 0], moments)

    if model.ties_predicates:
        return RelationReport.of(iter(()), {0: partial_sums(None)})
    present = distinct(np.concatenate((block.edges.slices, block.hub_edges.slices)) >> 1)
    spread = {int(p): partial_sums(p) for p in present[layout.homes[present] == SPREAD]}
    return RelationReport.of(map(solve, distinct(block.home_edges.slices >> 1).tolist()), spread)
