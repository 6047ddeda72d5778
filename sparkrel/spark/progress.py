"""Times the stages of a command and reports them as they go."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pyspark import SparkContext

log = logging.getLogger("sparkrel")

REPORT_SECONDS = 20
# What the Spark UI calls a job.
DESCRIPTION = "spark.job.description"


@dataclass
class Progress:
    """Shares of a stage: what is done, and where the portion under way will end."""

    done: float = 0
    end: float = 1
    shown: float = 0

    def describe(self, seconds: float, of_portion: float) -> str:
        """It never falls, though a portion may have several Spark jobs."""
        self.shown = min(max(self.shown, self.done + of_portion * (self.end - self.done)), 0.99)
        if self.shown < 0.01:
            return f"{seconds:.0f} s"
        left = seconds * (1 - self.shown) / self.shown
        estimate = f"{left:.0f} s" if left < 120 else f"{left / 60:.0f} min"
        return f"{seconds:.0f} s, {self.shown:.0%} done, about {estimate} left"


_progress: ContextVar[Progress] = ContextVar("progress")


@contextmanager
def portion(share: float) -> Iterator[None]:
    """Marks work that takes about this share of the time that is left of the enclosing portion, or of the stage."""
    progress = _progress.get(Progress())
    outer_end, end = progress.end, progress.done + share * (progress.end - progress.done)
    progress.end = end
    try:
        yield
    finally:
        progress.done, progress.end = end, outer_end


class Stages:
    def __init__(self, context: SparkContext) -> None:
        self.seconds: dict[str, float] = {}
        self._context, self._tracker = context, context.statusTracker()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        finished = threading.Event()
        outer = _progress.set(Progress())
        threading.Thread(target=self._report, args=(name, started, finished, _progress.get()), daemon=True).start()
        before = self._context.getLocalProperty(DESCRIPTION)
        self._context.setLocalProperty(DESCRIPTION, f"sparkrel {name}")
        try:
            yield
        finally:
            finished.set()
            _progress.reset(outer)
            self._context.setLocalProperty(DESCRIPTION, before)  # type: ignore[arg-type]
        elapsed = time.perf_counter() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.info("%s: done in %.1f s", name, elapsed, extra={"stage": name})

    def _report(self, name: str, started: float, finished: threading.Event, progress: Progress) -> None:
        while not finished.wait(REPORT_SECONDS):
            log.info("%s: %s", name, progress.describe(time.perf_counter() - started, self._share_of_tasks()))

    def _share_of_tasks(self) -> float:
        """Of the running Spark jobs. A Spark stage that is idle and earlier than a running one is done or skipped."""
        jobs = filter(None, map(self._tracker.getJobInfo, self._tracker.getActiveJobsIds()))
        stages = list(filter(None, (self._tracker.getStageInfo(number) for job in jobs for number in job.stageIds)))
        first = min((stage.stageId for stage in stages if stage.numActiveTasks), default=0)
        tasks = sum(stage.numTasks if stage.stageId >= first else stage.numCompletedTasks for stage in stages)
        return sum(stage.numCompletedTasks for stage in stages) / max(tasks, 1)
