"""What a graph says about itself: which keys name one entity, and which classes a predicate's ends must have."""

from collections.abc import Sequence

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import OntologySettings
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.numeric.arrays import Array

MAX_CONSTRAINTS = 1_000_000


def _names(setting: Sequence[str] | str) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting)


def same_as_aliases(triples: DataFrame, settings: OntologySettings) -> DataFrame:
    return components(triples.where(F.col("predicate").isin(_names(settings.same_as))).select("subject", "object"))


def components(pairs: DataFrame) -> DataFrame:
    """(alias, key): each member of a connected component, but the least, with that least one."""
    links = pairs.select(F.greatest(*pairs.columns).alias("alias"), F.least(*pairs.columns).alias("key"))
    # Each round points an entity's greater neighbours at the least of its neighbourhood, which halves the chains
    # (the large-star and small-star steps of Kiveris and others, 2014), until only stars are left.
    while True:
        links = links.where(F.col("alias") != F.col("key")).distinct().localCheckpoint()
        forks = links.groupBy("alias").count().where(F.col("count") > 1)
        if forks.isEmpty() and links.join(links.select(F.col("key").alias("alias")), "alias", "semi").isEmpty():
            return links
        both = links.union(links.select("key", "alias")).toDF("centre", "other")
        least = both.groupBy("centre").agg(F.least(F.min("other"), F.col("centre")).alias("key"))
        links = (
            both.where(F.col("other") > F.col("centre"))
            .join(least, "centre")
            .select(F.col("other").alias("alias"), "key")
        )
        least = links.groupBy("alias").agg(F.min("key").alias("least"))
        links = links.join(least, "alias").select(
            F.explode(F.array("alias", "key")).alias("alias"), F.col("least").alias("key")
        )


def merge_aliases(triples: DataFrame, aliases: DataFrame, settings: OntologySettings) -> DataFrame:
    merged = triples.where(~F.col("predicate").isin(_names(settings.same_as)))
    for end in ("subject", "object"):
        merged = (
            merged.join(aliases.withColumnRenamed("alias", end), end, "left")
            .withColumn(end, F.coalesce("key", end))
            .drop("key")
        )
    return merged.select(triples.columns)


def numbers_of(graph: Graph, setting: Sequence[str] | str) -> list[int]:
    return [p for p, key in enumerate(graph.shape.predicates) if key in _names(setting)]


def pairs_of(graph: Graph, setting: Sequence[str] | str, parts: Sequence[Part] = tuple(Part)) -> DataFrame:
    return graph.part(*parts).where(F.col("p").isin(numbers_of(graph, setting))).select("s", "o")


def reachable(starts: DataFrame, steps: DataFrame) -> DataFrame:
    """(start, end, steps): all that (from, to) steps lead to from each start, itself included, by the shortest way."""
    found = frontier = starts.toDF("start").distinct().withColumns({"end": F.col("start"), "steps": F.lit(0)})
    while not frontier.isEmpty():
        further = frontier.join(steps.toDF("end", "next"), "end").select(
            "start", F.col("next").alias("end"), (F.col("steps") + 1).alias("steps")
        )
        frontier = further.distinct().join(found, ["start", "end"], "anti").localCheckpoint()
        found = found.union(frontier)
    return found


def type_constraints(graph: Graph, settings: OntologySettings, evidence: Sequence[Part]) -> tuple[Array, DataFrame]:
    """Sorted rows of (slice, a class that its answers may have), and (s, o) for each entity and class of it.

    The second has the subclass closure, for the classes that the first names. It also keeps the stated types,
    so that an entity of some other class can be told from an untyped one.
    """
    declared = [
        graph.with_keys(pairs_of(graph, setting, evidence), predicate="s")
        .join(graph.predicates, "predicate")
        .select(2 * F.col("p") + side, "o")
        for side, setting in enumerate((settings.range, settings.domain))
    ]
    rows = sorted(declared[0].union(declared[1]).distinct().limit(MAX_CONSTRAINTS + 1).collect())
    if not 0 < len(rows) <= MAX_CONSTRAINTS:
        raise InputError(
            f"ontology.constrain_types needs between 1 and {MAX_CONSTRAINTS:,} domains and ranges of "
            "the graph's predicates, and "
            f"found {'more' if rows else 'none'}. Name their predicates with ontology.domain and ontology.range."
        )
    below = reachable(
        declared[0].union(declared[1]).select("o"), pairs_of(graph, settings.subclass, evidence).select("o", "s")
    )
    stated = pairs_of(graph, settings.type, evidence)
    implied = stated.toDF("s", "end").join(below, "end").select("s", "start")
    return np.array(rows, np.int64), stated.union(implied).distinct()
