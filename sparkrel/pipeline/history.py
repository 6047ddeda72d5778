"""How a run stands to those that the store has: it may repeat an attempt, or start from the published run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from sparkrel.config import Settings, flatten_settings
from sparkrel.errors import InputError, first_line
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import CHECKSUMS, Inputs
from sparkrel.store.details import Details
from sparkrel.store.forgetting import erased_ids
from sparkrel.store.retention import delete_runs
from sparkrel.store.runs import UNFINISHED, Run, all_runs, now, published_run, record
from sparkrel.store.tables import RUN_DATA, Store

# These say how a run is carried out, so a repeat may change them. It keeps the start that it recorded.
OPERATIONAL = ("engine.", "store.", "model.warm_start")


class History(NamedTuple):
    run_id: str
    started_at: int
    runs: list[Run]
    attempt: Run | None
    """An earlier run with the same id."""
    published: Run | None

    @classmethod
    def of(cls, store: Store, run_id: str) -> "History":
        store.require_ours("metrics", *RUN_DATA)
        started, runs = now(), all_runs(store)
        attempt = next((run for run in runs if run.run_id == run_id), None)
        return cls(run_id, started, runs, attempt, published_run(store, runs))

    def pinned_version(self, to_publish: bool) -> int | None:
        """Until the whole command has ended, it goes on with that version, however the input has grown since."""
        going_on = (*UNFINISHED, "trained") if to_publish else UNFINISHED
        return self.attempt.input_version if self.attempt and self.attempt.status in going_on else None

    def finished_attempt(self, settings: Settings, inputs: Inputs) -> Run | None:
        """Refuses to repeat any attempt with other settings or sources."""
        if not (attempt := self.attempt):
            return None
        before, after = (flatten_settings(some.model_dump(mode="json")) for some in (attempt.settings, settings))
        changed = [
            f"{name} ({before[name]!r}, now {value!r})"
            for name, value in after.items()
            if before[name] != value and not name.startswith(OPERATIONAL)
        ]
        then, checksums = attempt.details, inputs.checksums()
        changed += [source for source, name in CHECKSUMS.items() if getattr(then, name) != getattr(checksums, name)]
        if changed:
            raise InputError(
                f"Run {attempt.run_id!r} exists, and differs in: {', '.join(sorted(changed))}. "
                "Give this run another --run-id."
            )
        return None if attempt.status in UNFINISHED else attempt

    def begin(self, job: Job, inputs: Inputs, details: Details, resumable: bool) -> Run:
        """A run that nobody can resume leaves no trace until it has a model."""
        source, details = inputs.input, inputs.checksums() | details | Details(warm_start=None)
        run = Run(self.run_id, "running", self.started_at, None, source.name, source.version, job.settings, {}, details)
        if self.attempt and self.attempt.details.reviews == details.reviews:
            run = replace(self.attempt, status="running", finished_at=None)
        elif self.attempt:
            # Other reviews make another graph, with other ids.
            delete_runs(job.store, RUN_DATA, [self.run_id])
            run = replace(run, started_at=self.attempt.started_at)
        elif self.published and _may_start_from(job.store, self.published, run):
            run = run.having(Details(warm_start=self.published.run_id))
        return record(job.store, run) if resumable else run


@contextmanager
def recording_failure(job: Job, run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The first failure is the one to report.
        with suppress(Exception):
            if any(other.run_id == run.run_id for other in all_runs(job.store)):
                record(job.store, run.having(Details(error=first_line(error))).timed(job.stage.seconds, "failed"))
        raise


def _may_start_from(store: Store, published: Run, run: Run) -> bool:
    """Unchanged input, or a fixed number of iterations, starts afresh: that way a seed reproduces a run.

    So does a run after one that was forced past the gate, and after `forget`, to drop what those had learnt.
    """
    before, after = (some.settings.model.model_dump(exclude={"warm_start"}) for some in (published, run))
    return (
        run.settings.model.warm_start
        and run.settings.model.iterations is None
        and (before, published.details.rank) == (after, run.details.rank)
        and published.details.checksum != run.details.checksum
        and published.held_out_all_of(run)
        and not (published.details.gate and published.details.gate.reasons)
        and not len(erased_ids(store, store["run_entities"].read_run(published.run_id)))
    )
