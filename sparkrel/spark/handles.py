"""What the other layers need of Spark, and PySpark has no public call for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession


def jvm(spark: SparkSession) -> Any:
    """Checked on Spark 3.5 and 4.3."""
    return spark._jvm


def size_setting(spark: SparkSession, key: str) -> int:
    """A setting of memory in bytes, or 0. Checked on Spark 3.5 and 4.3."""
    return spark.sparkContext._jsc.sc().getConf().getSizeAsMb(key, "0") << 20


def scratch_folders(spark: SparkSession) -> list[str]:
    """The driver's. Checked on Spark 3.5 and 4.3."""
    return list(jvm(spark).org.apache.spark.util.Utils.getConfiguredLocalDirs(spark.sparkContext._jsc.sc().conf()))


def cloned_session(spark: SparkSession) -> SparkSession:
    """With the same settings, and views of its own. Checked on Spark 3.5 and 4.3."""
    return SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())


def sql_parser(spark: SparkSession) -> Any:
    """Checked on Spark 3.5 and 4.3."""
    return spark._jsparkSession.sessionState().sqlParser()


@contextmanager
def silent_scala(spark: SparkSession) -> Iterator[None]:
    """Delta's VACUUM prints a line on standard output, which belongs to the command's result."""
    console, io = getattr(getattr(jvm(spark).scala, "Console$"), "MODULE$"), jvm(spark).java.io
    before = console.out()
    console.setOutDirect(io.PrintStream(io.OutputStream.nullOutputStream()))
    try:
        yield
    finally:
        console.setOutDirect(before)
