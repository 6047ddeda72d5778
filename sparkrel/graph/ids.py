"""Gives entities dense ids without passing them through the driver or one partition.

Keys are shuffled once, to find the distinct ones. Triples travel as 64-bit hashes of their keys.
"""

import itertools
import logging

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.arrays import starts_of
from sparkrel.config import HoldoutSettings
from sparkrel.errors import InputError
from sparkrel.graph.attributes import MARK
from sparkrel.graph.encoded import Graph, Shape, constant_list, joinable, predicate_numbers
from sparkrel.graph.holdout import Holdout, Part
from sparkrel.transport import Cluster

log = logging.getLogger(__name__)

MAX_PREDICATES = 30_000


def encode(
    cluster: Cluster, triples: DataFrame, aliases: DataFrame | None, holdout: Holdout, settings: HoldoutSettings
) -> tuple[Graph, Holdout]:
    """Encodes (subject, predicate, object, given), where `given` marks what the user held out."""
    predicates = list_predicates(triples)
    numbers = predicate_numbers(cluster, predicates)
    with cluster.scope() as scratch:
        # Two keys in 10⁸ share a hash about once in 4,000 graphs. Another salt parts them.
        for salt in itertools.count():
            hashes = (
                _hash("subject", salt).alias("hs"),
                "p",
                _hash("object", salt).alias("ho"),
                holdout.ticket().alias("ticket"),
            )
            hashed = scratch.keep(
                triples.join(numbers, "predicate").groupBy(*hashes).agg(F.max("given").alias("given"))
            )
            ordered = scratch.keep(_order_entities(triples, hashed, salt))
            census = ordered.groupBy("partition", "degree").agg(F.count("*"), F.max("clashes")).collect()
            if not any(clashes for *_, clashes in census):
                break
        partitions, degrees, sizes, _ = np.array(census, np.int64).T
        is_link = F.col("p") < sum(not key.startswith(MARK) for key in predicates)
        # Without attributes, the degrees tell the count.
        links = hashed.where(is_link).count() if predicates[-1].startswith(MARK) else int(degrees @ sizes) // 2
        holdout = holdout.sized(links, settings)
        part = F.when(is_link, holdout.part(F.col("ticket"), F.col("given"))).otherwise(Part.TRAIN.value)
        parts = hashed.select("hs", "p", "ho", part.cast("byte").alias("part"))
        counts = np.zeros((len(predicates), len(Part)), np.int64)
        for p, kind, count in parts.groupBy("p", "part").count().collect():
            counts[p, kind] = count
        distinct_degrees, which = np.unique(-degrees, return_inverse=True)
        shape = Shape(
            predicates, counts, np.column_stack((-distinct_degrees, np.bincount(which, sizes).astype(np.int64)))
        )
        if not counts[: shape.link_predicates, Part.TRAIN].any():
            raise InputError("Every input triple is also in --valid, so none is left to train on.")

        offsets = constant_list(starts_of(np.bincount(partitions, sizes).astype(np.int64)).tolist(), "long")
        numbered = ordered.withColumn("id", offsets[F.col("partition")] + F.col("place"))
        entities = cluster.keep(_with_aliases(numbered.select("id", "key"), aliases))
        for end in "so":
            lookup = numbered.select(F.col("hash").alias(f"h{end}"), F.col("id").alias(end))
            parts = parts.join(joinable(lookup, shape.entities), f"h{end}")
        encoded = cluster.keep(parts.select("s", "p", "o", "part"))
        entities.count()
        encoded.count()
    return Graph(cluster, shape, entities, encoded), holdout


def _hash(key: str, salt: int) -> Column:
    return F.xxhash64(F.lit(salt), key)


def _order_entities(triples: DataFrame, hashed: DataFrame, salt: int) -> DataFrame:
    keys = triples.select(F.explode(F.array("subject", "object")).alias("key")).distinct()
    degrees = (
        hashed.select(F.explode(F.array("hs", "ho")).alias("hash")).groupBy("hash").agg(F.count("*").alias("degree"))
    )
    clashes = (F.count("*").over(Window.partitionBy("hash")) - 1).alias("clashes")
    return (
        keys.withColumn("hash", _hash("key", salt))
        .join(degrees.hint("shuffle_hash"), "hash")
        .select("*", clashes)
        .orderBy(F.desc("degree"), "hash")
        .withColumn("partition", F.spark_partition_id())
        # The low 33 bits count the rows within a partition.
        .withColumn("place", F.monotonically_increasing_id().bitwiseAND(2**33 - 1))
    )


def list_predicates(triples: DataFrame) -> list[str]:
    rows = triples.select("predicate").distinct().limit(MAX_PREDICATES + 1).collect()
    if all(row[0].startswith(MARK) for row in rows) and len(rows) <= MAX_PREDICATES:
        raise InputError("No triples are left to learn from.")
    if len(rows) > MAX_PREDICATES:
        raise InputError(
            f"The input has more than {MAX_PREDICATES:,} distinct predicates, which is the limit. "
            "If its columns are in another order, name them with --columns."
        )
    spellings: dict[str, str] = {}
    for key in sorted(row[0] for row in rows):
        if (other := spellings.setdefault(key.casefold().strip(), key)) != key:
            log.warning("The predicates %r and %r differ only in case or spaces, and stay apart", other, key)
            break
    return sorted((row[0] for row in rows), key=lambda key: (key.startswith(MARK), key))


def _with_aliases(entities: DataFrame, aliases: DataFrame | None) -> DataFrame:
    none = F.array().cast("array<string>")
    if aliases is None:
        return entities.withColumn("aliases", none)
    merged = aliases.groupBy("key").agg(F.sort_array(F.collect_list("alias")).alias("aliases"))
    return entities.join(merged, "key", "left").select("id", "key", F.coalesce("aliases", none).alias("aliases"))
