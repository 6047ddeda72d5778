"""Runs a model's steps over the blocks, and exchanges the rows between them.

              broadcast: shared rows, R, moments
     driver ─────────────────────────────────────────────┐
        ▲                                                ▼
        │    routed rows ── one shuffle ──▶ delivery ─▶ relation pass ─▶ R ─▶ row pass ─▶ new routed rows
        └────────────────────── R, new shared rows, sums ◀────────────────────────┘

Both passes read the same delivery. When every row is shared there is none, and an iteration has no shuffle.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from pyspark import RDD
from threadpoolctl import threadpool_limits

from sparkrel.engine.blocks import Block, Change, build_blocks, step_size
from sparkrel.engine.factors import Factors, Vectors
from sparkrel.engine.layout import SPREAD, Layout
from sparkrel.errors import ModelError
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.models.base import Model, OwnRows, Parameters, RowStep
from sparkrel.numeric.arrays import Array, parts_needed
from sparkrel.numeric.bfloat16 import narrowed, widened
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import RESULT_BYTES, Cluster, coalesced, flatten, map_blocks, tree_reduce, zip_blocks
from sparkrel.training.passes import (
    Delivery,
    RelationReport,
    RowReport,
    RowResult,
    moved,
    relation_pass,
    requested_rows,
    row_pass,
    visible_rows,
)

# After each small solve on the driver, idle BLAS threads would spin on cores that the tasks need.
one_blas_thread = threadpool_limits.wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class State:
    factors: Factors
    relations: Array
    row_sums: Array
    watched_rows: Array
    storage: Cluster
    """Closing it frees the rows."""
    iteration: int
    totals: Any = None
    loss: float = np.nan


class Trainer:
    def __init__(
        self, cluster: Cluster, graph: Graph, model: Model, layout: Layout, watched: Array, change: Change | None = None
    ) -> None:
        """The blocks last as long as `cluster`, and the states as long as the graph."""
        self.model, self.layout, self.watched = model, layout, watched
        self._cluster = graph.cluster
        self._triples = np.array([model.triples]) if model.ties_predicates else graph.shape.counts[:, Part.TRAIN]
        self._blocks = build_blocks(cluster, graph.columns(Part.TRAIN), layout, change)
        self._change = change
        self._exchange, self._relation_scope = cluster.scope(), cluster.scope()
        self._delivery: list[RDD] = []
        self._shared: Broadcast[Vectors]
        self._relations: Broadcast[Array]

    @one_blas_thread
    @np.errstate(all="ignore")
    def start(
        self,
        factors: Factors,
        relations: Array,
        opening: Sequence[RowStep] = (),
        totals: Any = None,
        iteration: int = 0,
    ) -> State:
        """The state to iterate from. Given `totals`, the relations already belong to these factors."""
        self._deliver(factors)
        self._broadcast(relations)
        state = State(factors, relations, np.empty(0), np.empty(0), self._cluster.scope(), iteration, totals)
        for step, then in zip([None, *opening], [*opening, self.model.at(iteration)], strict=True):
            earlier, state = state, self._row_step(state, step, then)
            earlier.storage.close()
        return self._relation_step(state) if totals is None else state

    @one_blas_thread
    @np.errstate(all="ignore")
    def iterate(self, state: State) -> State:
        """Follows the state that this trainer returned last."""
        with portion(0.7):
            after = self._row_step(state, self.model.at(state.iteration), self.model.at(state.iteration + 1))
        return self._relation_step(replace(after, iteration=state.iteration + 1))

    @one_blas_thread
    def settle(self, state: State) -> State:
        """A row step that leaves all else as it is, also the sums over all rows."""
        return replace(self._row_step(state, self.model, self.model), row_sums=state.row_sums)

    def _deliver(self, factors: Factors) -> None:
        self._exchange.close()
        self._shared, self._delivery = factors.broadcast, []
        if factors.routed is not None and self._blocks.routes is not None:
            sent = flatten(zip_blocks(self._blocks.routes, [factors.routed], requested_rows))
            self._delivery = [self._exchange.shuffle(sent, self.layout.blocks)]

    def _broadcast(self, relations: Array) -> None:
        self._relation_scope.close()
        self._relations = self._relation_scope.broadcast(relations)

    def _row_step(self, state: State, step: RowStep | None, then: RowStep) -> State:
        layout, watched, shared, relations = self.layout, self.watched, self._shared, self._relations
        moments, totals, warm = step and step.moments(state.row_sums), state.totals, self._change is not None

        def work(_: int, block: Block, delivered: list[Delivery]) -> RowResult:
            rows, parameters = visible_rows(shared.value.rows, delivered), Parameters(relations.value, moments, totals)
            return row_pass(block, rows, layout, step, parameters, then, watched, warm)

        storage, results = self._cluster.scope(), zip_blocks(self._blocks.blocks, self._delivery, work)
        if layout.routes_rows:
            results = storage.checkpoint(results)
        new_shared = np.empty_like(state.factors.shared) if step else state.factors.shared.copy()
        watched_rows = np.empty((len(watched), layout.rank), layout.dtype)
        with self._cluster.scope() as scratch:
            reports, size = map_blocks(results, lambda _, result: result.report), new_shared.nbytes * bool(step)
            sums_size = layout.blocks * (layout.hubs + 1) * 8 * layout.rank**2
            summed = []
            if sums_size > RESULT_BYTES:
                summed = [tree_reduce(scratch.persist(reports).mapValues(RowReport.without_rows), RowReport.merged)]
                reports, sums_size = reports.mapValues(RowReport.without_sums), 0
            for piece in scratch.stream(reports, size + sums_size):
                for ids, rows in zip(piece.ids, piece.rows, strict=True):
                    if len(ids) and ids[0] < layout.shared:
                        new_shared[ids] = rows
                    else:
                        watched_rows[np.searchsorted(watched, ids)] = rows
                summed = [reduce(RowReport.merged, summed, piece.without_rows())]
        (report,) = summed
        hubs = OwnRows(np.arange(layout.hubs), widened(state.factors.shared[: layout.hubs]), self._blocks.hub_degrees)
        if step:
            parameters = Parameters(state.relations, moments, totals)
            hubs = moved(
                hubs, step.new_hub_rows(hubs, report.hub_sums, parameters), self._blocks.hub_changes if warm else None
            )
        new_shared[: layout.hubs] = narrowed(hubs.rows.astype(np.float32), layout.dtype)
        row_sums = report.row_sums + then.row_sums(hubs._replace(rows=widened(new_shared[: layout.hubs])))
        _require_finite(row_sums)

        watched_shared = watched[watched < layout.shared]
        watched_rows[: len(watched_shared)] = new_shared[watched_shared]

        routed = map_blocks(results, lambda _, result: result.routed) if layout.routes_rows else None
        factors = Factors.sharing(storage, layout, new_shared, routed)
        self._shared = factors.broadcast
        if step:
            self._deliver(factors)
        return State(factors, state.relations, row_sums, widened(watched_rows), storage, state.iteration, totals)

    def _relation_step(self, state: State) -> State:
        layout, triples, shared, relations = self.layout, self._triples, self._shared, self._relations
        model = self.model.at(state.iteration)
        moments = model.moments(state.row_sums)

        def parameters() -> Parameters:
            return Parameters(relations.value, moments, np.empty(0))

        def solve(reports: Iterable[tuple[int, RelationReport]]) -> list[tuple[int, RelationReport]]:
            total = reduce(RelationReport.merged, (report for _, report in reports), RelationReport.of(iter(()), {}))
            return [(0, total.with_spread_solved(model, parameters(), triples))]

        def work(_: int, block: Block, delivered: list[Delivery]) -> RelationReport:
            rows = visible_rows(shared.value.rows, delivered)
            return relation_pass(block, rows, layout, model, parameters(), triples)

        reports = coalesced(zip_blocks(self._blocks.blocks, self._delivery, work), RelationReport.merged)
        # A model's sums for a predicate take up to about four times the bytes of its parameters.
        spread = state.relations[0].nbytes * np.count_nonzero(layout.homes[: len(triples)] == SPREAD)
        size = 4 * spread * reports.getNumPartitions() + state.relations.nbytes
        with self._cluster.scope() as scratch:
            if size > RESULT_BYTES:
                tasks = min(len(triples), parts_needed(size, RESULT_BYTES, scratch.cores))
                dealt = scratch.shuffle(reports.flatMap(lambda pair: pair[1].dealt(tasks)), tasks)
                reports, size = dealt.mapPartitions(solve), state.relations.nbytes
            ((_, report),) = solve(enumerate(scratch.stream(reports, size)))
        # A predicate whose triples are all held out keeps zeros, and so scores nothing.
        nothing = np.zeros_like(state.relations[0])
        solved = np.array([report.solved.get(p, nothing) for p in range(len(triples))])
        if self._change and not model.ties_predicates:
            for p, share in enumerate(step_size(self._change.predicates, triples)):
                solved[p] += (1 - share) * (state.relations[p] - solved[p])
        _require_finite(np.append(report.totals, report.loss))
        self._broadcast(solved)
        return replace(
            state, relations=solved, totals=report.totals, loss=report.loss + model.row_penalty(state.row_sums)
        )


def _require_finite(sums: Array) -> None:
    if not np.isfinite(sums).all():
        raise ModelError(
            "Training diverged: the factors are no longer finite. "
            "Raise model.entity_ridge and model.relation_ridge, or go back to the default model settings."
        )
