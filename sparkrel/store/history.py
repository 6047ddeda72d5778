"""Deletes the files of tables' earlier versions, through Delta's VACUUM."""

import logging
from collections.abc import Iterable
from functools import partial

from py4j.protocol import Py4JJavaError
from pyspark.errors import ParseException, PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkrel.spark import handles
from sparkrel.spark.transport import in_parallel, one_row
from sparkrel.spark.tuning import LIGHT, sql_settings
from sparkrel.store.tables import Store, Table

log = logging.getLogger(__name__)

RETENTION = "delta.deletedFileRetentionDuration"
LOG_RETENTION = "delta.logRetentionDuration"
# Has the same value as RETENTION if sparkrel set that, and not the table's owner.
OWN_RETENTION = "sparkrel.retention"
DELTAS_HOURS = 168


def retention_properties(table: Table, hours: int) -> dict[str, str]:
    """Delta forgets when a file was replaced after the table's own retention, so that must be at least `hours`."""
    properties = table.properties()
    if _owners_hours(table.spark, properties) >= hours or (hours <= DELTAS_HOURS and RETENTION not in properties):
        return {}
    wanted = f"interval {max(hours, DELTAS_HOURS)} hours"
    # Delta refuses to keep files for longer than the log that names them.
    log_too = hours > _hours(table.spark, properties.get(LOG_RETENTION, "interval 30 days"))
    return dict.fromkeys((RETENTION, OWN_RETENTION, *[LOG_RETENTION] * log_too), wanted)


def vacuum(store: Store, names: Iterable[str], hours: int) -> None:
    """Also deletes what a killed writer left. Below some days, that could be what a live one has yet to commit."""
    _in_each(store, names, "", hours)


def vacuum_removed(store: Store, names: Iterable[str]) -> None:
    """Deletes at once the files that commits have removed. A live writer's are in no commit, and so are safe."""
    _in_each(store, names, "LITE", 0)


def _in_each(store: Store, names: Iterable[str], mode: str, hours: int) -> None:
    present = [name for name in names if store[name].exists()]
    store.require_ours(*present)
    settings = {
        "spark.databricks.delta.retentionDurationCheck.enabled": "false",
        # From Delta 4.1, RETAIN would otherwise be ignored.
        "spark.databricks.delta.vacuum.retentionWindowIgnore.enabled": "false",
        # Otherwise each table gets two commits, even if no file is deleted.
        "spark.databricks.delta.vacuum.logging.enabled": "false",
        # By default Delta lists even the smallest table in 10,000 tasks.
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(store.spark.sparkContext.defaultParallelism),
        "spark.sql.shuffle.partitions": str(store.spark.sparkContext.defaultParallelism),
    }
    with sql_settings(store.spark, LIGHT | settings):
        in_parallel(partial(_vacuum, store[name], mode, hours) for name in present)


def _vacuum(table: Table, mode: str, hours: int) -> None:
    retained = max(hours, _owners_hours(table.spark, table.properties()))
    try:
        with handles.silent_scala(table.spark):
            table.spark.sql(f"VACUUM {table.identifier} {mode} RETAIN {retained} HOURS")
    except (PySparkException, Py4JJavaError) as error:
        if mode and (isinstance(error, ParseException) or "DELTA_CANNOT_VACUUM_LITE" in str(error)):
            # LITE needs Delta 3.3, and a log that reaches back to the last vacuum, which a full one restores.
            _vacuum(table, "", DELTAS_HOURS)
        elif "CATALOG_MANAGED" in str(error):
            log.info("The catalog manages %s, and so decides when its old files go", table)
        else:
            raise


def _owners_hours(spark: SparkSession, properties: dict[str, str]) -> float:
    """The retention that a table's owner set, or 0."""
    if properties.get(RETENTION) in (None, properties.get(OWN_RETENTION)):
        return 0
    return _hours(spark, properties[RETENTION])


def _hours(spark: SparkSession, interval: str) -> float:
    end = F.timestamp_seconds(F.lit(0)) + F.lit(interval).cast("interval")
    return one_row(spark, hours=F.unix_seconds(end) / 3600).collect()[0].hours
