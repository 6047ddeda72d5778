"""The Spark SQL settings that a command works under. The caller's come back when it ends."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from pyspark.sql import SparkSession

from sparkrel.machine import memory_bytes
from sparkrel.numeric.arrays import parts_needed
from sparkrel.spark import handles
from sparkrel.spark.broadcasts import bypasses_heap, is_local

PARTITION_ROWS = 2_000_000
FEW_ROWS = 100_000

WORKING = {
    # Users' text is never a template.
    "spark.sql.variable.substitute": "false",
    # A session may have these otherwise, and would then keep rows that we overwrite, or skip input without a word.
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    # Java never compiles a longer method, and the checks on a line of text would make one.
    "spark.sql.codegen.hugeMethodLimit": "8000",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    # Under any other limit, Spark adds up a batch's bytes after every row, which takes longer than writing the row.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    # Otherwise a write sorts its rows by `run_id` first, though that is the same in all.
    "spark.sql.maxConcurrentOutputFileWriters": "4",
    # Ids and repeated keys compress so well that Spark's 128 MB make a few long tasks, which leave cores idle.
    "spark.sql.files.maxPartitionBytes": "32m",
    # A hub puts most of a join in one partition. By default Spark splits only those over 256 MB and 5 times the median.
    "spark.sql.adaptive.skewJoin.skewedPartitionFactor": "2",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "8m",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "8m",
    # Listing a table's files in each commit's checksum takes a new table a Spark job more.
    "spark.databricks.delta.allFilesInCrc.enabled": "false",
    # Delta's default of 32 characters is all prefix for most IRIs, so lookups would skip no file.
    "spark.databricks.io.skipping.stringPrefixLength": "256",
}

# On few rows, compiling each query and planning it again after each shuffle take longer than running it.
LIGHT = {"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"}

# By session and key: the caller's value, and then those of the commands under way, which may end in any order.
_layers: dict[tuple[int, str], dict[object, str | None]] = {}
_lock = threading.Lock()


def broadcast_bytes(spark: SparkSession) -> float:
    """What one broadcast may take. An executor maps two, and the driver builds one in its own memory."""
    context, limits = spark.sparkContext, [memory_bytes() / 7]
    if not bypasses_heap(context):
        limits = [memory_bytes() / 16, handles.java_class(spark, "java.lang.Runtime").getRuntime().maxMemory() / 5]
    names, cores = ("memory", "memoryOverhead", "pyspark.memory"), executor_cores(spark)
    heap, overhead, for_python = (handles.size_setting(spark, f"spark.executor.{name}") for name in names)
    # This limit is shared out among the workers, each of which counts a mapped file in full, as YARN does too.
    if for_python:
        limits.append(executor_budget(math.inf, for_python, cores))
    if not is_local(context):
        limits.append(executor_budget(heap, overhead + for_python, cores if context.master == "yarn" else 1))
    return min(limits)


def executor_budget(heap: float, beside_heap: float, copies: int) -> float:
    """For a broadcast that passes through the heap, and whose mapping counts so many times in the memory beside it."""
    return min(heap, beside_heap / copies) / 4


def executor_cores(spark: SparkSession) -> int:
    return int(spark.sparkContext.getConf().get("spark.executor.cores", "1"))


@contextmanager
def sql_settings(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Checked on Spark 3.5 and 4.3."""
    session, owner = spark._jsparkSession.hashCode(), object()

    def restore(key: str) -> None:
        with _lock:
            del _layers[session, key][owner]
            *below, value = _layers[session, key].values()
            if not below:
                del _layers[session, key]
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)

    with ExitStack() as stack:
        for key, value in settings.items():
            with _lock:
                _layers.setdefault((session, key), {"caller": spark.conf.get(key, None)})[owner] = value
                stack.callback(restore, key)
                spark.conf.set(key, value)
        yield


class Sizing(ExitStack):
    """Keeps the settings fit for the most rows that a command has met. Closed, it leaves them fit for any number."""

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self._spark, self._rows = spark, 0

    def expect(self, rows: int) -> None:
        self.close()
        self._rows = max(self._rows, rows)
        partitions = parts_needed(self._rows, PARTITION_ROWS, self._spark.sparkContext.defaultParallelism)
        settings = {"spark.sql.shuffle.partitions": str(partitions)} | (LIGHT if self._rows < FEW_ROWS else {})
        self.enter_context(sql_settings(self._spark, settings))
