"""Starts training from an earlier run's factors, and tells it what has changed."""

import numpy as np
from pyspark.sql import functions as F

from sparkrel.engine.blocks import Change
from sparkrel.graph.encoded import Graph, constant_list, joinable
from sparkrel.graph.holdout import Part
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array
from sparkrel.training.loop import Start

# Triples that came or went, over all. A warm start moves too little to follow more.
MAX_CHANGE = 0.1


def warm_start(graph: Graph, model: Model, old_graph: Graph, old_model: Model, old_relations: Array) -> Start | None:
    """None if too much has changed. The old graph's entities have their `factors`."""
    old_numbers = {key: p for p, key in enumerate(old_graph.shape.predicates)}
    new_numbers = {key: p for p, key in enumerate(graph.shape.predicates)}
    rows = old_graph.entities.select(F.col("id").alias("old_id"), "key", "factors")
    rows = graph.cluster.persist(
        rows.join(joinable(graph.entities.select("key", "id"), graph.shape.entities), "key").drop("key")
    )

    renumbered = constant_list([new_numbers.get(key) for key in old_numbers], "int")
    before = old_graph.part(Part.TRAIN).withColumn("p", renumbered[F.col("p")])
    for end in "so":
        ids = joinable(rows.select(F.col("old_id").alias(end), "id"), graph.shape.entities)
        before = before.join(ids, end, "left").withColumn(end, F.col("id")).drop("id")
    both = before.select("s", "p", "o", F.lit(-1).alias("side")).union(
        graph.part(Part.TRAIN).select("s", "p", "o", F.lit(1))
    )
    changed = graph.cluster.persist(
        both.groupBy("s", "p", "o").agg(F.abs(F.sum("side")).alias("times")).where("times > 0")
    )
    counts = {row[0]: row[1] for row in changed.groupBy("p").agg(F.sum("times")).collect()}
    if sum(counts.values()) > MAX_CHANGE * model.triples:
        return None
    ends = changed.select(F.explode(F.array("s", "o")).alias("entity")).dropna()
    numbers = np.array([old_numbers.get(key, -1) for key in new_numbers])
    change = Change(ends, np.array([counts.get(p, 0) for p in new_numbers.values()]))
    return Start(model.inherited_relations(old_model, old_relations, numbers), rows, change)
