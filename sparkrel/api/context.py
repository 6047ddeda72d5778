"""What the public functions share: their result, and the job that each works in.

Each passes its `locals()` here, so which arguments are settings or sources is decided once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel.config import resolve
from sparkrel.models import find_model
from sparkrel.pipeline.job import Job, open_job
from sparkrel.pipeline.load import StoredRun, open_run
from sparkrel.pipeline.read import CHECKSUMS
from sparkrel.spark import session
from sparkrel.store.runs import Run, find_run
from sparkrel.store.sql import run_query
from sparkrel.store.tables import Store

Destination = str | PathLike[str]
Names = str | Sequence[str]
INTERNAL = {*CHECKSUMS.values(), "reviews", "salt", "curve", "publication", "requests"}


@dataclass(frozen=True)
class Result:
    """A command's `summary`, which is what `--json` prints, and the store's tables."""

    summary: dict[str, Any]
    store: Store

    @classmethod
    def of(cls, store: Store, run: Run) -> "Result":
        details = run.details.model_dump(exclude=INTERNAL, exclude_unset=True)
        head = {"run_id": run.run_id, "status": run.status, "input": run.input, "input_version": run.input_version}
        return cls(head | details | {"stage_seconds": run.stage_seconds}, store)

    @property
    def run_id(self) -> str:
        return self.summary["run_id"]

    @property
    def metrics(self) -> DataFrame:
        """The run's rows of `metrics`."""
        return self.store["metrics"].read().where(F.col("run_id") == self.run_id)

    @property
    def predictions(self) -> DataFrame:
        """The published predictions."""
        return run_query(self.store, "SELECT * FROM predictions")


def session_for(arguments: Mapping[str, Any]) -> SparkSession:
    theirs = next((value.sparkSession for value in arguments.values() if isinstance(value, DataFrame)), None)
    return arguments["spark"] or theirs or session.start(places=arguments.values())


def job_for(arguments: Mapping[str, Any], settled: bool = True) -> AbstractContextManager[Job]:
    find_model((settings := resolve(arguments)).model.name)
    return open_job(session_for(arguments), arguments["store"], settings, settled)


@contextmanager
def run_for(arguments: Mapping[str, Any]) -> Iterator[tuple[Job, StoredRun, Callable[..., DataFrame]]]:
    """Also gives the function that hands over the command's rows, in the order of some columns."""

    def deliver(rows: DataFrame, *order: Column | str) -> DataFrame:
        """The rows must outlive the caches and broadcasts that made them."""
        rows = rows.withColumn("run_id", F.lit(run.run_id))
        return (table.replace_output(rows) if table else rows.localCheckpoint()).orderBy(*order)

    with job_for(arguments) as job:
        job.sizing.expect(0)
        run, output = find_run(job.store, arguments["run"]), arguments["output"]
        table = None if output is None else job.store.output(output, arguments["overwrite"])
        yield (job := job.following(run)), open_run(job, run), deliver
