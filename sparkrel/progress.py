"""Times the stages of a command and reports them as they go."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from pyspark import SparkContext

log = logging.getLogger("sparkrel")

REPORT_SECONDS = 20
# What the Spark UI calls a job.
DESCRIPTION = "spark.job.description"


@dataclass
class Work:
    """Rows that are worked through in equal steps."""

    rows: int
    steps: int
    done: int = 0
    started: float = field(default_factory=time.perf_counter)
    step_seconds: float = 0

    def advance(self) -> None:
        self.done += 1
        self.step_seconds = (time.perf_counter() - self.started) / self.done

    def __str__(self) -> str:
        left = max(self.steps * self.step_seconds - (time.perf_counter() - self.started), 0)
        estimate = f", about {left:.0f} s left" if left < 120 else f", about {left / 60:.0f} min left"
        return f"{self.done / self.steps:.0%} of {self.rows:,} queries" + estimate * bool(self.done)


# What the stage of this thread is working through, innermost last.
_under_way: ContextVar[list[Work]] = ContextVar("under_way")


@contextmanager
def working_through(rows: int, steps: int) -> Iterator[Work]:
    under_way = _under_way.get([])
    under_way.append(Work(rows, steps))
    try:
        yield under_way[-1]
    finally:
        under_way.pop()


class Stages:
    def __init__(self, context: SparkContext) -> None:
        self.seconds: dict[str, float] = {}
        self._context, self._tracker = context, context.statusTracker()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        finished = threading.Event()
        outer = _under_way.set([])
        threading.Thread(target=self._report, args=(name, started, finished, _under_way.get()), daemon=True).start()
        before = self._context.getLocalProperty(DESCRIPTION)
        self._context.setLocalProperty(DESCRIPTION, f"sparkrel {name}")
        try:
            yield
        finally:
            finished.set()
            _under_way.reset(outer)
            self._context.setLocalProperty(DESCRIPTION, before)  # type: ignore[arg-type]
        elapsed = time.perf_counter() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.info("%s: done in %.1f s", name, elapsed, extra={"stage": name})

    def _report(self, name: str, started: float, finished: threading.Event, under_way: list[Work]) -> None:
        while not finished.wait(REPORT_SECONDS):
            active = filter(None, map(self._tracker.getStageInfo, self._tracker.getActiveStageIds()))
            tasks = "".join(f", {stage.numCompletedTasks} of {stage.numTasks} tasks" for stage in active)
            state = "".join(f", {work}" for work in under_way[-1:]) or tasks
            log.info("%s: %.0f s%s", name, time.perf_counter() - started, state)
