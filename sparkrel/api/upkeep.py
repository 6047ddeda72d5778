"""The verbs that fill, list and clean a store."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel import config, session
from sparkrel.api.context import Place, Result, working
from sparkrel.pipeline import ingesting, querying
from sparkrel.sources.keys import read_keys
from sparkrel.sources.reader import Source
from sparkrel.store import forgetting, upkeep
from sparkrel.store.runs import all_runs, published_run
from sparkrel.store.tables import Table
from sparkrel.synthetic.planted import Planted
from sparkrel.tuning import sql_settings


def ingest(input: Source, store: Place, *, append: bool = False, overwrite: bool = False, **options: Any) -> Result:
    """Loads any source into the store's `triples` table."""
    with working(store, options, input) as job:
        return Result(ingesting.ingest(job, input, append, overwrite), job.store)


def runs(store: Place, **options: Any) -> DataFrame:
    """The store's runs, newest first. `current` marks the published one."""
    with working(store, options) as job:
        current = published_run(job.store, all_runs(job.store))
        rows = querying.query(job.store, "SELECT * FROM runs ORDER BY started_at DESC")
        return rows.select(
            "run_id", F.col("run_id").eqNullSafe(current.run_id if current else "").alias("current"), *rows.columns[1:]
        )


def prune(store: Place, **options: Any) -> Result:
    """Deletes old runs' data, and old files of the published tables."""
    with working(store, options) as job:
        settings = upkeep.store_settings(job.store, job.settings)
        return Result({"pruned": upkeep.prune(job.store, settings, always_vacuum=True)}, job.store)


def forget(store: Place, entities: Source, **options: Any) -> Result:
    """Erases entities from every table, run and checkpoint, and keeps them out of later runs."""
    with working(store, options, entities, settled=False) as job:
        keys = read_keys(job.cluster, entities)
        job.sizing.expect(forgetting.largest_table(job.store) + keys.count())
        with job.stage("forget"):
            return Result(forgetting.forget(job.cluster, job.store, keys), job.store)


def generate(
    output: Place,
    *,
    size: int = 1_000_000,
    nodes: int | None = None,
    relations: int = 50,
    withheld: Place | None = None,
    integer_keys: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Writes a graph of about `size` triples with planted structure, and perhaps the true facts that it lacks."""
    spark = options.pop("spark", None) or session.start(places=(output, withheld))
    planted = Planted(size, nodes or size // 10, relations, config.resolve(**options).model.seed)
    session.require_usable(spark)
    tables = {
        flag: Table.at(spark, place).as_output(overwrite)
        for flag, place in ((False, output), (True, withheld))
        if place
    }
    facts = planted.frame(spark, not integer_keys)
    with sql_settings(spark, session.log_reading(spark)):
        for flag, table in tables.items():
            table.replace_output(facts.where(F.col("withheld") == flag).drop("withheld"))
    return tables[False].read()
