"""Moves large arrays through Spark: between partitions, and in and out of DataFrames.

Every RDD here holds (partition, value) pairs. A block is a partition's only value, and messages are the values that a
shuffle brought it. RDDs that were shuffled into the same number of partitions are co-partitioned, and stay so through
the functions here, which is what lets `zip_blocks` pair them up with no further shuffle.
"""

import gc
import pickle
import sys
import time
import warnings
import zipimport
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import RDD, SparkContext, StorageLevel, inheritable_thread_target
from pyspark.serializers import CPickleSerializer
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkrel.numeric.arrays import Columns, group_by, parts_needed, select, windows
from sparkrel.spark.broadcasts import Broadcast, is_local
from sparkrel.spark.progress import portion

T = TypeVar("T")
R = TypeVar("R")
Partitioned = RDD[tuple[int, T]]

PAYLOAD_BYTES = 64 << 20
# What one job may return. Spark's default limit is four times this.
RESULT_BYTES = 256 << 20
TASKS_PER_CORE = 8
GROUP_PARTITIONS = 1024
LONG_SECONDS = 20


class Cluster(ExitStack):
    """A session, and the caches and broadcasts to free when a piece of work ends."""

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self.spark = spark
        self.context: SparkContext = spark.sparkContext
        self.is_local = is_local(self.context)

    @property
    def cores(self) -> int:
        """Under dynamic allocation they grow as the run goes on."""
        return self.context.defaultParallelism

    def scope(self) -> "Cluster":
        """A nested scope, which can close before this one."""
        return self.enter_context(Cluster(self.spark))

    def broadcast(self, value: T) -> Broadcast[T]:
        broadcast = Broadcast(self.context, value)
        self.callback(broadcast.destroy)
        return broadcast

    def persist(self, data: T) -> T:
        """Caches an RDD or a DataFrame."""
        assert isinstance(data, RDD | DataFrame)
        data.persist(StorageLevel.MEMORY_AND_DISK)
        self.callback(data.unpersist)
        return data

    def checkpoint(self, rdd: RDD) -> RDD:
        """Cuts the lineage at the first action. With no lineage, a second copy is what survives a lost executor.

        A Python step would go on naming freed broadcasts, and most JVM steps go on naming their parent. This one
        does neither, and Spark knows that it gives the same values again, so a lost executor's stages can be retried.
        Checked on Spark 3.5 and 4.3.
        """
        identity = getattr(self.context._jvm.scala.Predef, "$conforms")()  # type: ignore[union-attr]
        same = rdd._jrdd.rdd().mapPartitions(identity, True, rdd._jrdd.classTag())
        cut: RDD = RDD(same.toJavaRDD(), self.context, rdd._jrdd_deserializer)
        cut.persist(StorageLevel.MEMORY_AND_DISK if self.is_local else StorageLevel.MEMORY_AND_DISK_2)
        cut.localCheckpoint()
        self.callback(cut.unpersist)
        return cut

    def shuffle(self, messages: RDD, partitions: int) -> RDD:
        """Shuffles (destination, value) pairs. Left alone, the files would stay until the JVM collects garbage.

        Each sender writes a piece for each destination. Among very many, the pairs first go to one member of their
        destination's group, so that the pieces grow with the partitions and not with their square.
        Checked on Spark 3.5 and 4.3.
        """

        def to_relays(sender: int, pairs: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
            for to, value in pairs:
                first = to - to % group
                yield first + sender % min(group, partitions - first), (to, value)

        if min(partitions, messages.getNumPartitions()) > (group := GROUP_PARTITIONS):
            messages = messages.mapPartitionsWithIndex(to_relays).partitionBy(partitions, int).map(itemgetter(1))
        arrived = messages.partitionBy(partitions, int)
        # Both serializers read pickled lists. Were they to differ, a union would copy everything through Python.
        arrived._jrdd_deserializer = self.context.serializer
        self.callback(arrived.cleanShuffleDependencies)
        return arrived

    def stream(self, rdd: RDD, size: float) -> Iterator[Any]:
        """Brings values of about `size` bytes in all to the driver, in as many jobs as RESULT_BYTES asks for."""
        count = rdd.getNumPartitions()
        step = parts_needed(count, parts_needed(size, RESULT_BYTES))
        with self.scope() as scratch:
            # Jobs of so few tasks would leave cores idle, so one job does the work first.
            if step < min(count, 2 * self.cores) and not rdd.is_cached:
                materialize(scratch.persist(rdd))
            for some in windows(count, step):
                with portion((some.stop - some.start) / (count - some.start)):
                    pairs = self.context.runJob(rdd, iter, range(count)[some])
                yield from (value for _, value in pairs)

    def partitions(self, count: int) -> RDD:
        """Empty partitions that pair up with any others of that number."""
        return self.shuffle(self.context.parallelize([], 1), count)

    def frame(self, tables: RDD, schema: pa.Schema) -> DataFrame:
        """An RDD of Arrow tables or column dictionaries, as a DataFrame."""

        def pack(pair: tuple[int, Any]) -> Iterator[tuple[bytes]]:
            table = pair[1] if isinstance(pair[1], pa.Table) else pa.table(pair[1])
            table = table.select(schema.names).cast(schema)
            rows = max(1, table.num_rows * PAYLOAD_BYTES // max(table.nbytes, 1) // 4)
            return ((batch.serialize().to_pybytes(),) for batch in table.to_batches(min(rows, 1 << 20)))

        def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            tune_worker()
            for batch in batches:
                yield from (pa.ipc.read_record_batch(payload.as_py(), schema) for payload in batch.column(0))

        payloads = self.spark.createDataFrame(tables.flatMap(pack), "payload binary", verifySchema=False)
        return payloads.mapInArrow(unpack, from_arrow_schema(schema))

    def small_frame(self, table: pa.Table) -> DataFrame:
        """A table that the driver holds."""
        pieces = np.array_split(np.arange(len(table)), parts_needed(table.nbytes, PAYLOAD_BYTES))
        # A mere slice would be pickled with the whole table's buffers.
        return self.frame(self.context.parallelize(enumerate(map(table.take, pieces)), len(pieces)), table.schema)


def map_messages(rdd: RDD, work: Callable[[int, list[Any]], R]) -> Partitioned[R]:
    """A block for each partition, made from its number and its messages."""

    def run(index: int, pairs: Iterable[tuple[int, Any]]) -> list[tuple[int, R]]:
        tune_worker()
        return [(index, work(index, [value for _, value in pairs]))]

    return rdd.mapPartitionsWithIndex(run, preservesPartitioning=True)


def map_blocks(blocks: Partitioned[T], work: Callable[[int, T], R]) -> Partitioned[R]:
    return zip_blocks(blocks, (), lambda index, block, _: work(index, block))


def zip_blocks(
    blocks: Partitioned[T], shuffled: Sequence[RDD], work: Callable[[int, T, list[Any]], R]
) -> Partitioned[R]:
    """`work` gets each partition's number, its block, and its messages from all the `shuffled` RDDs in turn."""
    both = blocks.context.union([blocks, *shuffled]) if shuffled else blocks
    return map_messages(both, lambda index, values: work(index, values.pop(0), values))


def flatten(blocks: RDD) -> RDD:
    """Blocks that are sequences of (destination, value) pairs, as those pairs."""
    return blocks.flatMap(itemgetter(1))


def with_broadcasts(rdd: RDD, shared: tuple[Broadcast[Any], ...]) -> RDD:
    """A Python worker drops each broadcast that its task doesn't name, and would have to load it again for the next."""
    return rdd.mapPartitions(lambda pairs, _=shared: pairs, preservesPartitioning=True)  # type: ignore[misc]


def materialize(rdd: RDD) -> None:
    """Fills its cache, without passing the values through Python again. Checked on Spark 3.5 and 4.3."""
    rdd._jrdd.count()


def collect_values(rdd: Partitioned[T]) -> list[T]:
    return [value for _, value in rdd.collect()]


def coalesced(rdd: RDD, merge: Callable[[T, T], T]) -> RDD:
    """Merges the values within a few tasks for each core, which takes no shuffle."""
    tasks = TASKS_PER_CORE * rdd.context.defaultParallelism
    if rdd.getNumPartitions() <= tasks:
        return rdd

    def fold(index: int, pairs: Iterable[tuple[int, T]]) -> Iterator[tuple[int, T]]:
        values = (value for _, value in pairs)
        return ((index, reduce(merge, values, first)) for first in values)

    return rdd.coalesce(tasks).mapPartitionsWithIndex(fold)


def tree_reduce(rdd: RDD, merge: Callable[[T, T], T]) -> T:
    """Merges the values, on the executors first when they are many."""
    rdd = coalesced(rdd, merge)
    partitions = rdd.getNumPartitions()
    depth = 1 if partitions <= 16 else 2 if partitions <= 256 else 3
    return rdd.values().treeReduce(merge, depth)


def in_parallel(steps: Iterable[Callable[[], T]], threads: int = 4) -> list[T]:
    """For steps that mostly wait on the driver or the file system. A failure is raised once all have ended."""
    with warnings.catch_warnings():
        # Spark 4 asks for a session here, which Spark 3.5 refuses.
        warnings.filterwarnings("ignore", "Spark session is not provided")
        steps = list(map(inheritable_thread_target, steps))
    with ThreadPoolExecutor(threads) as pool:
        futures = list(map(pool.submit, steps))
    return [future.result() for future in futures]


@contextmanager
def freeing_shuffles(spark: SparkSession) -> Iterator[None]:
    """Spark deletes a query's shuffle files only when the driver collects garbage, which pays after long work.

    Checked on Spark 3.5 and 4.3.
    """
    started = time.monotonic()
    yield
    if time.monotonic() - started > LONG_SECONDS:
        spark.sparkContext._jvm.System.gc()  # type: ignore[union-attr]


def split(columns: Columns, destinations: Any) -> Iterator[tuple[int, Columns]]:
    return ((destination, select(columns, rows)) for destination, rows in group_by(destinations))


def columns_of(
    frame: DataFrame,
    write: Callable[[Columns], Iterable[tuple[int, Any]]] = lambda columns: [(0, columns)],
    prepare: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> RDD:
    """The (destination, value) pairs that `write` makes of a DataFrame's columns, a large piece at a time.

    `prepare` sees the small batches that make up the pieces. Columns of strings stay Arrow arrays.
    Checked on Spark 3.5 and 4.3.
    """

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for table in _large_tables(map(prepare, batches)):
            for message in write({name: _to_numpy(table[name]) for name in table.column_names}):
                yield pa.record_batch([pa.array([pickle.dumps(message, 5)], pa.binary())], ["payload"])

    # The payloads are pickles already. `DataFrame.rdd` would wrap each in a row, and pickle that again.
    context = frame.sparkSession.sparkContext
    as_bytes = context._jvm.org.apache.spark.sql.Encoders.BINARY()  # type: ignore[union-attr]
    payloads = getattr(frame.mapInArrow(pack, "payload binary")._jdf, "as")(as_bytes)
    return RDD(payloads.javaRDD(), context, CPickleSerializer())


def map_batches(frame: DataFrame, work: Callable[[pa.RecordBatch], pa.RecordBatch], schema: StructType) -> DataFrame:
    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        return map(work, batches)

    return frame.mapInArrow(each, schema)


def collect_columns(frame: DataFrame) -> list[Columns]:
    return collect_values(columns_of(frame))


def one_row(spark: SparkSession, **columns: Column) -> DataFrame:
    """Unlike `createDataFrame`, it needs no Python worker."""
    return spark.range(1, numPartitions=1).select(*(column.alias(name) for name, column in columns.items()))


def lists(matrix: Any) -> pa.ListArray:
    """A matrix as an Arrow column with one list a row."""
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1]).cast(
        pa.list_(pa.from_numpy_dtype(matrix.dtype))
    )


def _large_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= PAYLOAD_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if size:
        yield pa.Table.from_batches(held)


def _to_numpy(column: pa.ChunkedArray) -> Any:
    values = column.combine_chunks()
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return values
    if pa.types.is_list(values.type):
        return values.flatten().to_numpy().reshape(len(values), -1).copy()
    return values.to_numpy(zero_copy_only=False, writable=True)


def tune_worker() -> None:
    """Spares the next task two chores of PySpark's, which together take eight times as long as an empty task.

    Before a task it re-reads the index of each zip archive once for every package imported from it, and after a
    task it collects garbage among all objects, of which the imported libraries have very many.
    """
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    _freeze(len(sys.modules))


@cache
def _freeze(modules: int) -> None:
    gc.freeze()
