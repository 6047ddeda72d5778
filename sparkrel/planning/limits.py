"""The checks by which `run` refuses what can't fit."""

import shutil
from pathlib import Path

from sparkrel.errors import InputError
from sparkrel.machine import memory_bytes
from sparkrel.models.base import Model
from sparkrel.planning.costs import GIB, relation_bytes
from sparkrel.planning.estimates import current_machines
from sparkrel.spark import handles
from sparkrel.spark.transport import Cluster

# Below what any graph has needed, so that nothing is refused that would have run.
LEAST_DISK_PER_TRIPLE = 12
LEAST_COPIES_OF_RELATIONS = 2


def require_disk(cluster: Cluster, triples: int) -> None:
    """Only in local mode can the driver see the executors' disks."""
    if cluster.is_local:
        folders = map(Path, handles.scratch_folders(cluster.spark))
        free = sum(shutil.disk_usage(folder).free for folder in folders if folder.is_dir())
        if free < (needed := triples * LEAST_DISK_PER_TRIPLE):
            raise InputError(
                f"{triples:,} triples need at least {needed / GIB:.1f} GiB of scratch disk, and {free / GIB:.1f} GiB "
                "are free. Point SPARK_LOCAL_DIRS at a larger disk, or use a cluster. `sparkrel plan` sizes one."
            )


def require_memory(cluster: Cluster, model: Model) -> None:
    """The relation matrices are the one thing that every process holds whole."""
    each = LEAST_COPIES_OF_RELATIONS * relation_bytes(model)
    limits = {"this machine": (memory_bytes(), 1 + cluster.is_local * cluster.cores)}
    if given := handles.size_setting(cluster.spark, "spark.executor.pyspark.memory"):
        limits["spark.executor.pyspark.memory"] = given, current_machines(cluster).cores
    for name, (memory, processes) in limits.items():
        if each * processes > memory:
            rank = int(model.rank * (memory / each / processes / 4) ** 0.5)
            raise InputError(
                f"{model.predicates:,} predicates at rank {model.rank} need at least {each * processes / GIB:.1f} GiB, "
                f"and {name} has {memory / GIB:.1f} GiB. Use --rank {rank}, "
                "or --model lfm, whose predicates share their parameters. `sparkrel plan` gives the sizes."
            )
