"""What the other layers need of Spark, and PySpark has no public call for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession


def java_class(spark: SparkSession, name: str) -> Any:
    """By its whole name, as Java would look for a class of each of its parts. Checked on Spark 3.5 and 4.3."""
    return getattr(spark._jvm, name)


def size_setting(spark: SparkSession, key: str) -> int:
    """A setting of memory in bytes, or 0. Checked on Spark 3.5 and 4.3."""
    return spark.sparkContext._jsc.sc().getConf().getSizeAsMb(key, "0") << 20


def scratch_folders(spark: SparkSession) -> list[str]:
    """The driver's. Checked on Spark 3.5 and 4.3."""
    settings = spark.sparkContext._jsc.sc().conf()
    return list(java_class(spark, "org.apache.spark.util.Utils").getConfiguredLocalDirs(settings))


def cloned_session(spark: SparkSession) -> SparkSession:
    """With the same settings, and views of its own. Checked on Spark 3.5 and 4.3."""
    return SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())


def sql_parser(spark: SparkSession) -> Any:
    """Checked on Spark 3.5 and 4.3."""
    return spark._jsparkSession.sessionState().sqlParser()


@contextmanager
def silent_scala(spark: SparkSession) -> Iterator[None]:
    """Delta's VACUUM prints a line on standard output, which belongs to the command's result."""
    console = getattr(java_class(spark, "scala.Console$"), "MODULE$")
    before, nowhere = console.out(), java_class(spark, "java.io.OutputStream").nullOutputStream()
    console.setOutDirect(java_class(spark, "java.io.PrintStream")(nowhere))
    try:
        yield
    finally:
        console.setOutDirect(before)
