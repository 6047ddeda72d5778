"""Iterates until the model stops improving, and keeps its best state."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from sparkrel.engine.blocks import Change
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import Layout
from sparkrel.errors import ModelError
from sparkrel.graph.encoded import Graph
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array
from sparkrel.spark.progress import portion
from sparkrel.training.stopping import ValidationSample
from sparkrel.training.trainer import State, Trainer

log = logging.getLogger(__name__)

MRR_GAIN = 0.002
LOSS_GAIN = 0.005
PATIENCE = 2
# On larger graphs quality rises smoothly to one peak, and a second look past it costs minutes.
IMPATIENT_TRIPLES = 20_000_000
WARM_ITERATIONS = 2


class Step(NamedTuple):
    loss: float
    held_out_mrr: float
    seconds: float


@dataclass(frozen=True)
class Start:
    """Where training begins: afresh, from an earlier run's model, or from a checkpoint of this run."""

    relations: Array
    rows: DataFrame | None = None
    change: Change | None = None
    """A warm start has one."""
    totals: Array | None = None
    """A checkpoint has these, and its history."""
    history: tuple[Step, ...] = ()


def fit(
    graph: Graph, model: Model, layout: Layout, start: Start, on_best: Callable[[State, list[Step]], None]
) -> tuple[State, list[Step], int]:
    """The state to keep, every iteration's figures, and how many iterations that state has had."""
    with portion(0.02):
        sample, cluster = None if model.judged_by == "loss" else ValidationSample.of(graph), graph.cluster
    with cluster.scope() as training:
        watched = sample.watched if sample else np.arange(min(layout.entities, 100))
        with portion(0.15):
            trainer, cold = Trainer(training, graph, model, layout, watched, start.change), start.rows is None
        history, kept = list(start.history), len(start.history)
        with portion(0.05), training.scope() as first:
            factors = Factors.of(first, layout, start.rows, model.initial_rows if cold else model.new_entity_rows)
            opening = model.opening_steps() if cold else ()
            best = state = trainer.start(factors, start.relations, opening, start.totals, kept)
        while not _finished(history, model, start.change is not None):
            began, earlier = time.perf_counter(), state
            with portion(1 / _iterations_left(len(history), model, start.change is not None)):
                state = trainer.iterate(state)
            seconds = time.perf_counter() - began
            quality = sample.mean_reciprocal_rank(model, state.watched_rows, state.relations) if sample else np.nan
            history.append(Step(float(state.loss), quality, seconds))
            log.info(
                "iteration %d: loss %.6g%s, %.1f s",
                len(history),
                state.loss,
                f", held-out MRR {quality:.4f}" if sample else "",
                seconds,
            )
            if model.settings.iterations or not kept or _merit(history)[-1] > _merit(history)[kept - 1]:
                best.storage.close()
                best, kept = state, len(history)
                _require_signal(best, model)
                on_best(best, history)
            if earlier is not best:
                earlier.storage.close()
    return best, history, kept


def usual_iterations(model: Model) -> int:
    return max(5 if model.triples > IMPATIENT_TRIPLES else 7, model.min_iterations)


def _iterations_left(done: int, model: Model, warm: bool) -> int:
    """A guess, unless their number is set."""
    usual = WARM_ITERATIONS if warm else usual_iterations(model)
    return (model.settings.iterations or min(max(usual, done + PATIENCE), model.settings.max_iterations)) - done


def _merit(history: list[Step]) -> Array:
    """Higher is better, in units of the least gain that is worth another iteration."""
    losses, qualities, _ = np.array(history).T
    return -np.log(np.maximum(losses, 1e-12)) / LOSS_GAIN if np.isnan(qualities[0]) else qualities / MRR_GAIN


def _finished(history: list[Step], model: Model, warm: bool) -> bool:
    settings, done = model.settings, len(history)
    if settings.iterations or done >= settings.max_iterations:
        return done >= (settings.iterations or 0)
    if done < (WARM_ITERATIONS if warm else model.min_iterations):
        return False
    merit, patience = _merit(history), 1 if warm or model.triples > IMPATIENT_TRIPLES else PATIENCE
    return bool(merit[-patience:].max() < merit[:-patience].max() + (2 if warm else 1))


def _require_signal(state: State, model: Model) -> None:
    """In a large sparse graph, scores that tell nothing yet are rightly as small as the share of true cells."""
    density = model.triples / model.predicates / model.entities**2
    longest = np.linalg.norm(state.watched_rows, axis=1).max()
    if longest**2 * max(state.relations.max(), -state.relations.min()) < min(1e-7, 1e-3 * density):
        raise ModelError("Training collapsed: every score is zero. Lower model.entity_ridge and model.relation_ridge.")
