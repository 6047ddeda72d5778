"""Keeps a store from growing without end."""

from dataclasses import replace
from functools import partial

from sparkrel.config import Settings, StoreSettings
from sparkrel.spark.transport import in_parallel
from sparkrel.store.details import Details
from sparkrel.store.history import DELTAS_HOURS, vacuum, vacuum_removed
from sparkrel.store.results import publication_order
from sparkrel.store.runs import COMPLETE, UNFINISHED, Run, all_runs, now, published_run, record
from sparkrel.store.tables import PUBLISHED, RUN_DATA, Store

HOUR = 3_600_000_000
# These belong to the store, and hold until a publication changes them.
KEPT_SETTINGS = ("keep_runs", "retain_hours")
PRUNED = (*RUN_DATA, "rejects")


def store_settings(store: Store, runs: list[Run], given: Settings, new: Run | None = None) -> StoreSettings:
    """Those of the last publication, then those that a `new` run was trained with, and then the command's own."""
    last = published_run(store, runs) or (runs[-1] if runs else None)
    kept = (last.details.publication or last.settings).store.model_dump() if last else StoreSettings().model_dump()
    kept |= new.settings.store.model_dump(exclude_defaults=True) if new else {}
    return Settings().changed({"store": {name: kept[name] for name in KEPT_SETTINGS}}).changed(given.given()).store


def prune(store: Store, settings: StoreSettings, always_vacuum: bool) -> list[str]:
    """Deletes the data of all but the published run and the latest others. `runs` and `metrics` keep their rows."""
    runs = all_runs(store)
    expired = now() - settings.retain_hours * HOUR
    complete = [run for run in runs if run.status in COMPLETE]
    # Rollback needs the run that was published before, however many have been rejected since.
    needed = publication_order(store, runs)[-min(settings.keep_runs, 2) :]
    old = [run for run in complete[: -settings.keep_runs] if run.run_id not in needed]
    # An unfinished run may be at work, or about to be resumed, until a later one has long since finished.
    old += [
        run
        for run in runs
        if run.status in UNFINISHED and complete and run.started_at < min(expired, complete[-1].started_at)
    ]
    for run in old:
        record(store, replace(run, status="pruned", details=run.details | Details(outcome=run.status)))
    # Marked first and swept afterwards, so that no run is ever listed as usable with part of its data gone.
    pruned = [run.run_id for run in old] + [run.run_id for run in runs if run.status == "pruned"][-10:]
    delete_runs(store, PRUNED, pruned, always_vacuum)
    # Younger files may still have readers, so a younger store has nothing to vacuum.
    if always_vacuum or (runs and runs[0].started_at < expired):
        vacuum(store, PUBLISHED, settings.retain_hours)
    # What a killed run wrote is in no commit.
    if any(run.status in UNFINISHED for run in old) or (
        always_vacuum and runs[:1] and runs[0].started_at < now() - DELTAS_HOURS * HOUR
    ):
        vacuum(store, PRUNED, DELTAS_HOURS)
    return [run.run_id for run in old]


def delete_runs(store: Store, names: tuple[str, ...], run_ids: list[str], always_vacuum: bool = False) -> None:
    """Their rows in these tables, and the files that held them."""
    if run_ids:
        deleted = in_parallel(partial(store[name].delete_runs, run_ids) for name in names)
        vacuum_removed(store, [name for name, some in zip(names, deleted, strict=True) if some or always_vacuum])
