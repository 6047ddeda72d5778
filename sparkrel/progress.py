"""Times the stages of a command and reports them as they go."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkContext

log = logging.getLogger("sparkrel")

REPORT_SECONDS = 20
# What the Spark UI calls a job.
DESCRIPTION = "spark.job.description"


class Stages:
    def __init__(self, context: SparkContext) -> None:
        self.seconds: dict[str, float] = {}
        self._context, self._tracker = context, context.statusTracker()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        finished = threading.Event()
        threading.Thread(target=self._report, args=(name, started, finished), daemon=True).start()
        before = self._context.getLocalProperty(DESCRIPTION)
        self._context.setLocalProperty(DESCRIPTION, f"sparkrel {name}")
        try:
            yield
        finally:
            finished.set()
            self._context.setLocalProperty(DESCRIPTION, before)  # type: ignore[arg-type]
        elapsed = time.perf_counter() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 2)
        log.info("%s: done in %.1f s", name, elapsed, extra={"stage": name})

    def _report(self, name: str, started: float, finished: threading.Event) -> None:
        while not finished.wait(REPORT_SECONDS):
            active = filter(None, map(self._tracker.getStageInfo, self._tracker.getActiveStageIds()))
            tasks = "".join(f", {stage.numCompletedTasks} of {stage.numTasks} tasks" for stage in active)
            log.info("%s: %.0f s%s", name, time.perf_counter() - started, tasks)
