"""What the verbs share: their result, and the job that each works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel import config, session
from sparkrel.pipeline import querying
from sparkrel.pipeline.job import Job, open_job
from sparkrel.sources.reader import Source
from sparkrel.store.runs import Run, find_run
from sparkrel.store.tables import Store, Table

Place = str | PathLike[str]
INTERNAL = ("checksum", "valid", "test", "exclude", "asked", "salt", "curve", "publication", "requests")


@dataclass(frozen=True)
class Result:
    """A run, and the store's tables."""

    summary: dict[str, Any]
    store: Store

    @classmethod
    def of(cls, store: Store, run: Run) -> "Result":
        details = {name: value for name, value in run.details.items() if name not in INTERNAL}
        head = {"run_id": run.run_id, "status": run.status, "input": run.input, "input_version": run.input_version}
        return cls(head | details | {"stage_seconds": run.stage_seconds}, store)

    @property
    def run_id(self) -> str:
        return self.summary["run_id"]

    @property
    def metrics(self) -> DataFrame:
        return self.store["metrics"].read().where(F.col("run_id") == self.run_id)

    @property
    def predictions(self) -> DataFrame:
        """The published predictions."""
        return querying.query(self.store, "SELECT * FROM predictions")


def working(store: Place, options: dict[str, Any], *places: Source | None, settled: bool = True) -> Any:
    """`places` are all else that the command reads or writes."""
    theirs = next((place.sparkSession for place in places if isinstance(place, DataFrame)), None)
    spark: SparkSession | None = options.pop("spark", None) or theirs
    settings = config.resolve(**options)
    return open_job(spark or session.start(places=(store, *places)), store, settings, settled)


@contextmanager
def asking(
    store: Place,
    options: dict[str, Any],
    run: str | None,
    output: Place | None,
    overwrite: bool,
    *places: Source | None,
) -> Iterator[tuple[Job, Run, Table | None]]:
    with working(store, options, output, *places) as job:
        job.sizing.expect(0)
        found = find_run(job.store, run)
        yield job.following(found), found, None if output is None else job.store.output(output, overwrite)


def deliver(rows: DataFrame, run: Run, table: Table | None, *order: Any) -> DataFrame:
    """The rows must outlive the caches and broadcasts that made them."""
    rows = rows.withColumn("run_id", F.lit(run.run_id))
    return (table.replace_output(rows) if table else rows.localCheckpoint()).orderBy(*order)
