"""Awkward graphs: a hub and one huge predicate, thousands of predicates, and a billion triples."""

import logging
import re
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.sql import functions as F

import sparkrel
from benchmarks.common import Targets, show
from benchmarks.meter import GIB, Meter
from benchmarks.peers import our_iteration
from sparkrel.graph.encoded import Graph
from sparkrel.planning.estimates import typical_shape
from sparkrel.spark import session
from sparkrel.spark.progress import Stages
from sparkrel.spark.transport import Cluster

PARTITIONS = 8
# A smaller task says more of the compiler and the collector than of its data.
LEAST = {"seconds": 0.5, "MiB": 8}


def uniform(salt):
    return F.pmod(F.xxhash64("id", F.lit(salt)), F.lit(1 << 40)) / (1 << 40)


def skew(folder, check):
    """One entity is in 30% of 4M triples, and one predicate has 80%. A small run warms the processes up first."""
    spark = session.start({"spark.default.parallelism": str(PARTITIONS), "spark.ui.retainedStages": "100000"})
    status, settings = (
        spark.sparkContext._jsc.sc().statusStore(),
        {"engine.broadcast_mb": 8, "predict.max_queries": 50_000},
    )

    def run(triples, name, **options):
        entities, hub = triples // 3, F.col("id") < 0.3 * triples
        spark.range(triples).select(
            (F.col("id") % entities).alias("subject"),
            F.when(F.col("id") < 0.8 * triples, 0).otherwise(1 + F.floor(20 * uniform(0))).alias("predicate"),
            F.when(hub, -1).otherwise(F.floor(entities * uniform(1) ** 2)).alias("object"),
        ).repartition(PARTITIONS).write.format("delta").save(str(folder / name))
        sparkrel.run(folder / name, folder / f"{name}-store", rank=32, settings=settings | options, iterations=2)

    run(6_000, "small", **{"engine.broadcast_mb": 0.01, "engine.search": "indexed", "gate.enabled": False})
    first = spark.sparkContext._jsc.sc().dagScheduler().nextStageId()
    run(4_000_000, "large", **{"gate.enabled": False})
    ratios = {name: [] for name in LEAST}
    show("Spark stage", "of", "tasks", "measure", "median", "largest", "ratio")
    for stage in range(first, spark.sparkContext._jsc.sc().dagScheduler().nextStageId()):
        with suppress(Py4JJavaError):
            found = status.taskList(stage, 0, 1000)
            tasks = [found.apply(n).taskMetrics().get() for n in range(found.size())]
            for name, sizes in zip(LEAST, np.array([task_sizes(task) for task in tasks]).T, strict=False):
                if len(sizes) >= PARTITIONS and sizes.max() >= LEAST[name]:
                    # A stage may line up two inputs of different sizes, each in that many tasks.
                    sizes = np.sort(sizes)[-PARTITIONS:]
                    ratios[name].append(sizes.max() / np.median(sizes))
                    of = re.search(r"sparkrel (\w+)", status.lastStageAttempt(stage).description().get())[1]
                    show(stage, of, len(sizes), name, np.median(sizes), sizes.max(), ratios[name][-1])
    for name, some in ratios.items():
        check(f"{name} of the largest task over the median, at worst of {len(some)} Spark stages", max(some), most=3)


def task_sizes(task):
    shuffle = task.shuffleReadMetrics()
    moved = task.inputMetrics().bytesRead() + shuffle.localBytesRead() + task.shuffleWriteMetrics().bytesWritten()
    return task.executorRunTime() / 1000, moved / 2**20


def predicates(folder, check):
    sparkrel.generate(folder / "graph", size=1_000_000, relations=5_000)
    with Meter(session.start()) as meter:
        summary = sparkrel.train(folder / "graph", folder / "store", rank=64, iterations=3).summary
    check(f"{summary['predicates']:,} predicates at rank 64: largest worker, GiB", meter.peak("worker") / GIB, most=2)


def billion(_, check):
    """The engine alone, on dense integer ids that Spark makes as it goes: 100 distinct triples for each entity."""
    triples = int(float(sys.argv[2])) if sys.argv[2:] else 10**9
    entities = triples // 100
    with (
        Cluster(session.start()) as cluster,
        Meter(cluster.spark),
        Stages(cluster.context)("blocks, start and one iteration"),
    ):
        rows = cluster.spark.range(triples, numPartitions=triples // 5_000_000).select(
            (F.col("id") / 100).cast("int").alias("s"),
            (F.col("id") % 100).cast("int").alias("p"),
            (entities * uniform(0) ** 2).cast("int").alias("o"),
            F.lit(0).alias("part"),
        )
        shape = typical_shape(triples, entities, 100)
        shape = replace(shape, counts=np.tile((entities, 0, 0, 0), (100, 1)))
        seconds, _ = our_iteration(Graph(cluster, shape, None, rows), "rescal", 4, 1, warm_up=False)
    check(f"seconds of a rescal iteration at rank 4 on {triples:,} triples", seconds)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        {task.__name__: task for task in (skew, predicates, billion)}[sys.argv[1]](Path(scratch), targets)
    sys.exit(targets.missed)
