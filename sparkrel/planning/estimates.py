"""`plan`: what a run will need on a cluster."""

import math
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import Settings, with_broadcast_bytes
from sparkrel.engine.layout import choose_model, plan_layout
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Shape
from sparkrel.graph.holdout import Part
from sparkrel.graph.ids import MAX_PREDICATES, count_degrees, count_predicates
from sparkrel.machine import memory_bytes
from sparkrel.planning.costs import GIB, Workload
from sparkrel.spark.transport import Cluster
from sparkrel.spark.tuning import executor_budget, executor_cores

TYPICAL_KEY_BYTES = 50
SAMPLED_KEYS = 10_000
HEAP_PER_CORE = 3 * GIB


class Machines(NamedTuple):
    executors: int
    cores: int
    """Of each executor, as is the memory."""
    memory: float | None = None


def settings_on(machines: Machines, given: Settings) -> Settings:
    """With the broadcast budget of executors that have half of their memory as heap, under YARN."""
    half = (machines.memory or 0) / 2
    return with_broadcast_bytes(given, executor_budget(half, half, machines.cores))


def survey(cluster: Cluster, triples: DataFrame) -> tuple[Shape, float]:
    """The shape and the mean bytes of a key, without giving out ids. A repeated triple counts each time."""
    sizes = count_predicates(triples)
    sample = triples.limit(SAMPLED_KEYS).agg(F.avg(F.octet_length("subject") + F.octet_length("object"))).collect()
    counted, _ = count_degrees(cluster, triples, sum(sizes.values()))
    return _shape(list(sizes), list(sizes.values()), counted.degrees), sample[0][0] / 2


def typical_shape(triples: int, entities: int, predicates: int) -> Shape:
    """The i-th entity's degree falls as 1/√i, and the i-th predicate's size as 1/i."""
    if not (1 <= predicates <= min(triples, MAX_PREDICATES) and 2 <= entities <= 2 * triples):
        raise InputError(
            f"No usable graph has {triples:,} triples, {entities:,} entities and {predicates:,} predicates."
        )
    bounds = np.unique(np.append(0, np.geomspace(1, entities, 200).round().astype(np.int64)))
    degrees = 2 * triples * np.diff(np.sqrt(bounds / entities)) / np.diff(bounds)
    counts = np.diff(np.round(triples * np.log(np.arange(1, predicates + 2)) / np.log(predicates + 1)))
    return _shape([*map(str, range(predicates))], counts, np.column_stack((np.ceil(degrees), np.diff(bounds))))


def _shape(predicates: list[str], sizes: Any, degrees: Any) -> Shape:
    counts = np.zeros((len(predicates), len(Part)), np.int64)
    counts[:, Part.TRAIN] = sizes
    return Shape(predicates, counts, degrees.astype(np.int64))


def estimate(
    shape: Shape, key_bytes: float, queries: int | None, settings: Settings, machines: Machines
) -> dict[str, Any]:
    model, cores = choose_model(shape, settings.model), machines.executors * machines.cores
    layout = plan_layout(shape, model, settings.engine, cores)
    queries = queries or min(settings.predict.query_budget(shape.links), shape.links)
    work = Workload(shape, model, layout, settings, key_bytes, queries, cores, machines.executors)
    stages = work.stages()
    # One machine holds a mapped broadcast once. On a cluster each worker may be charged for it, as under YARN.
    mappings = machines.cores if machines.executors > 1 else 1
    workers = machines.cores * work.worker_bytes() + mappings * work.broadcast_bytes()
    heap = min(machines.cores * HEAP_PER_CORE, (machines.memory or math.inf) - workers)
    least_heap = machines.cores * HEAP_PER_CORE / 3
    problem = (
        f"Each executor needs {(workers + least_heap) / GIB:.1f} GiB. "
        "Give it more memory or fewer cores, or lower --rank or engine.broadcast_mb."
    )

    def whole(size: float) -> str:
        return f"{math.ceil(size / GIB)}g"

    flags = (
        f"--num-executors {machines.executors} --executor-cores {machines.cores} "
        f"--executor-memory {max(1, int(heap / GIB))}g --conf spark.executor.memoryOverhead={whole(workers)} "
        f"--driver-memory {whole(2 * GIB + work.driver_bytes())} "
        f"--conf spark.driver.memoryOverhead={whole(work.driver_bytes())}"
    )
    sizes = {
        "shuffle": sum(cost.shuffled for cost in stages.values()),
        **{"scratch_disk": work.disk_bytes(), "store": work.store_bytes()},
        **{"driver_python": work.driver_bytes(), "each_worker": work.worker_bytes()},
    }
    return {
        **{"triples": shape.links, "entities": shape.entities, "predicates": shape.link_predicates},
        "highest_degree": int(shape.degrees[0, 0]),
        "largest_predicate": int(shape.counts.sum(axis=1).max()),
        **{"rank": model.rank, "blocks": layout.blocks, "hubs": layout.hubs, "broadcast_rows": layout.shared},
        "broadcast_mb": settings.engine.broadcast_mb,
        **{"iterations": work.iterations, "queries": queries, "output_rows": work.output_rows, "cores": cores},
        "minutes": round(float(sum(work.seconds(cost) for cost in stages.values())) / 60, 1),
        **{f"{name}_gib": round(float(size) / GIB, 2) for name, size in sizes.items()},
        "messages": int(sum(cost.messages for cost in stages.values())),
        "network_gib": round(sum(map(work.network_bytes, stages.values())) / GIB, 2),
        "spark_submit": flags,
        "fits": bool(heap >= least_heap),
        "problem": problem if heap < least_heap else None,
        "stages": {
            name: {"seconds": round(work.seconds(cost)), "shuffle_gib": round(float(cost.shuffled) / GIB, 2)}
            for name, cost in stages.items()
        },
    }


def current_machines(cluster: Cluster) -> Machines:
    if cluster.is_local:
        return Machines(1, cluster.cores, memory_bytes())
    cores = executor_cores(cluster.spark)
    return Machines(max(1, cluster.cores // cores), cores)
