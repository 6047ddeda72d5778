"""The stage `train`: fits the factors, afresh, from an earlier run or from a checkpoint."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparkrel.engine.layout import plan_layout
from sparkrel.graph.encoded import Graph
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.trained import Trained
from sparkrel.models.base import Model
from sparkrel.pipeline.history import History
from sparkrel.pipeline.job import Job
from sparkrel.store.details import Details, Iteration
from sparkrel.store.models import load_checkpoint, load_model, model_of, save_checkpoint
from sparkrel.store.runs import COMPLETE, Run
from sparkrel.training.loop import Start, Step, fit
from sparkrel.training.trainer import State
from sparkrel.training.warm_start import warm_start

log = logging.getLogger(__name__)


def fit_factors(job: Job, run: Run, graph: Graph, history: History, resumable: bool) -> tuple[Run, Trained]:
    graph, model, sizes = replace(graph, evidence=run.evidence), model_of(run, graph.shape), run.details
    layout = plan_layout(graph.shape, model, job.settings.engine, job.cluster.cores)
    counts = (f"{count:,}" for count in (sizes.triples, sizes.entities, sizes.predicates, sizes.rank))
    log.info("%s triples, %s entities, %s predicates, rank %s", *counts)
    with job.stage("train"):
        start = _warm_start(job, run, graph, model, history.runs) or Start(model.initial_relations())
        if history.attempt and (saved := load_checkpoint(job.store, run)):
            steps = tuple(Step(*step) for step in saved.arrays["history"].tolist())
            log.info("Resuming run %s after iteration %d", run.run_id, len(steps))
            start = Start(saved.arrays["relations"], saved.factors, start.change, saved.arrays["totals"], steps)
        state, done, kept = fit(graph, model, layout, start, checkpointer(job, run) if resumable else lambda *_: None)
    curve = [Iteration(loss=loss, held_out_mrr=None if np.isnan(mrr) else mrr, seconds=s) for loss, mrr, s in done]
    details = Details(iterations=len(done), kept_iteration=kept, loss=done[kept - 1].loss, curve=curve)
    details |= Details(factor_bits=layout.bits, warm_start=run.details.warm_start if start.change else None)
    scoring_model = ScoringModel.of_factors(model, state.relations, graph.shape, not job.settings.ranker.enabled)
    return run.having(details), Trained.of(graph, state.factors, scoring_model)


def _warm_start(job: Job, run: Run, graph: Graph, model: Model, runs: list[Run]) -> Start | None:
    if not (earlier := next((r for r in runs if r.run_id == run.details.warm_start and r.status in COMPLETE), None)):
        return None
    old_graph, old = load_model(job.cluster, job.store, earlier)
    job.sizing.expect(old_graph.shape.triples())
    start = warm_start(graph, model, old_graph, old.factorization, old.relations)
    log.info("Starting from run %s" if start else "Starting afresh: too much has changed since run %s", earlier.run_id)
    return start


def checkpointer(job: Job, run: Run) -> Callable[[State, list[Step]], None]:
    """Saves only states that are the best so far. Those are all that a resumed run needs to end the same way."""
    last = time.monotonic()

    def save(state: State, history: list[Step]) -> None:
        nonlocal last
        if time.monotonic() - last >= job.settings.store.checkpoint_seconds:
            arrays = {"relations": state.relations, "totals": state.totals, "history": np.array(history)}
            save_checkpoint(job.cluster, job.store, run, state.factors, arrays)
            log.info("checkpoint after iteration %d", len(history))
            last = time.monotonic()

    return save
