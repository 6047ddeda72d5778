"""The `runs` table: one record of each run."""

import json
import re
import uuid
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any

from pyspark.sql import functions as F

from sparkrel.config import Settings
from sparkrel.errors import InputError
from sparkrel.graph.holdout import Part
from sparkrel.spark.transport import one_row
from sparkrel.store import migration
from sparkrel.store.details import Details
from sparkrel.store.tables import FORMAT_VERSION, Store

RUN = "sparkrel.run"
UNFINISHED = ("running", "failed")
COMPLETE = ("trained", "published", "rejected", "superseded")


def now() -> int:
    """Microseconds since 1970."""
    return int(datetime.now(timezone.utc).timestamp() * 1e6)


@dataclass(frozen=True)
class Run:
    run_id: str
    status: str
    """One of UNFINISHED or of COMPLETE, or pruned."""
    started_at: int
    finished_at: int | None
    input: str
    input_version: int | None
    settings: Settings
    stage_seconds: dict[str, float]
    details: Details

    def having(self, details: Details) -> "Run":
        return replace(self, details=self.details | details)

    def timed(self, seconds: dict[str, float], ended_as: str | None = None) -> "Run":
        run = replace(self, stage_seconds=self.stage_seconds | seconds)
        return replace(run, status=ended_as, finished_at=now()) if ended_as else run

    @property
    def evidence(self) -> tuple[Part, ...]:
        return (Part.TRAIN,) if self.details.valid else tuple(Part)

    def settings_with(self, given: Settings) -> Settings:
        """The run's settings for a later command. What suits the cluster, and the store, is for that command to say."""
        changes = {name: value for name, value in given.given().items() if not name.startswith("model.")}
        return Settings().changed(self.settings.model_dump(exclude={"engine", "store"})).changed(changes)

    def held_out_all_of(self, later: "Run") -> bool:
        """Whether this run, and so every run that it started from, held out all that the later one does."""
        before, after = self.details, later.details
        ours, theirs = self.settings.ontology, later.settings.ontology
        # Merging keys can turn a triple that was trained on into one that is held out.
        merged = theirs.merge_same_as and before.checksum != after.checksum
        same_split = (before.valid, before.salt) == (after.valid, after.salt) and before.share >= after.share
        same_keys = (ours.merge_same_as, ours.same_as) == (theirs.merge_same_as, theirs.same_as)
        return same_keys and same_split and not merged


def new_run_id(wanted: str | None) -> str:
    if wanted is None:
        return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", wanted) or wanted in ("latest", "published"):
        raise InputError(
            f"The run id {wanted!r} must be up to 100 letters, digits, '.', '_' and '-', "
            "and not 'latest' or 'published'."
        )
    return wanted


def record(store: Store, run: Run) -> Run:
    store.create()
    columns = {
        "status": F.lit(run.status),
        "started_at": F.timestamp_micros(F.lit(run.started_at)),
        "finished_at": F.timestamp_micros(F.lit(run.finished_at).cast("long")),
        "input": F.lit(run.input),
        "input_version": F.lit(run.input_version).cast("long"),
        "settings": F.lit(json.dumps(run.settings.model_dump())),
        "stage_seconds": F.lit(json.dumps(run.stage_seconds)),
        "details": F.lit(json.dumps(run.details.model_dump(exclude_unset=True))),
        "package_version": F.lit(version("sparkrel")),
        "format_version": F.lit(FORMAT_VERSION),
    }
    store["runs"].replace_run(run.run_id, one_row(store.spark, **columns))
    return run


def all_runs(store: Store) -> list[Run]:
    """Oldest first."""
    table = store["runs"]
    table.require_ours()
    if not table.exists():
        return []
    rows = table.read().withColumns({name: F.unix_micros(name) for name in ("started_at", "finished_at")}).collect()
    return sorted(map(_parsed, rows), key=lambda run: run.started_at)


def _parsed(row: Any) -> Run:
    settings, seconds, details = map(json.loads, (row.settings, row.stage_seconds, row.details))
    head = row.run_id, row.status, row.started_at, row.finished_at, row.input, row.input_version
    return Run(*head, Settings(**settings), seconds, Details(**migration.upgraded_details(details)))


def published_run(store: Store, runs: list[Run]) -> Run | None:
    """The commit that replaces `predictions` names its run, so this is right even if that run died just after it."""
    run_id = store["predictions"].properties().get(RUN)
    return next((run for run in runs if run.run_id == run_id), None)


def find_run(store: Store, wanted: str | None) -> Run:
    runs = all_runs(store)
    complete = [run for run in runs if run.status in COMPLETE]
    if not complete:
        raise InputError(f"The store {store} has no trained run. Make one with `sparkrel run` or `sparkrel train`.")
    if wanted in (None, "published") and (published := published_run(store, runs)):
        return published
    if wanted in (None, "latest"):
        return complete[-1]
    for run in runs:
        if run.run_id == wanted and run.status not in COMPLETE:
            raise InputError(f"Run {wanted!r} has no model: its status is {run.status}.")
        if run.run_id == wanted:
            return run
    missing = "no published run" if wanted == "published" else f"no run {wanted!r}"
    raise InputError(
        f"The store {store} has {missing}. Its latest runs are: {', '.join(run.run_id for run in complete[-5:])}."
    )
