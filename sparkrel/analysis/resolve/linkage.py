"""The probability that two entities are one: the model of Fellegi and Sunter (1969), fitted by EM.

A field is a predicate in one direction, the words and bins of a predicate of literals, or its exact values. A value
of one entity is also its duplicate's with a chance m, which is learnt for each field. Any other entity has it with a
chance u, which is how common the value is. So each value multiplies the odds by m / u if both entities have it, and
by (1 − m) / (1 − u) if only one does.
"""

from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import expit

from sparkrel.graph.attributes import RARE_WORD
from sparkrel.graph.encoded import Graph, both_ways, constant_list
from sparkrel.graph.ontology import components
from sparkrel.numeric.arrays import Array, Columns, stack
from sparkrel.spark.transport import collect_columns

PAIR = ["a", "b"]
VERDICTS = ("agree", "partly_agree", "differ")
LINK, WORD, EXACT = range(3)
# Entities that share a neighbour or a word often share more, so after the rarest, none counts as rarer than this.
RELATED_SHARE = 0.05
# For the same reason, a field's n values count as n^0.25 if they are links, and as n^0.75 if they are words. Related
# entities share some values and not all, so this fades as the share that agrees nears 1.
DAMPING = [0.75, 0.25, 0.0]
MOST_COMMON = 0.9
PRIOR_AGREEMENT, PRIOR_PAIRS = 0.9, 10
LEAST_UNMATCHED = 0.05
EM_STEPS = 60
FITTED_ROWS = 2_000_000
MOST_SURE = 0.999


class Fit(NamedTuple):
    agreement: Array
    """m, by field"""
    prior: float
    """The log of the odds that a pair is one entity, before its fields are seen."""


def with_probabilities(
    graph: Graph, literals: DataFrame | None, pairs: DataFrame, holders: Array, entities: int
) -> DataFrame:
    """Adds `probability` and VERDICTS. `holders` counts the entities that have each slice."""
    persist = graph.cluster.persist
    ends = pairs.select(*PAIR, F.explode(F.array(*PAIR)).alias("entity"))
    values = persist(ends.join(_values(graph, literals, holders), "entity"))
    unpaired = entities - ends.select("entity").distinct().count()

    def rated(values: DataFrame) -> tuple[DataFrame, DataFrame]:
        fields = persist(_compared(values))
        fit = _fitted(fields, graph.shape.slices, entities, unpaired)
        m = constant_list(fit.agreement.tolist(), "double")[F.col("field")]
        evidence = F.col("shared") * F.log(m) + F.col("unshared") * F.log1p(-m) + F.col("surprise")
        chance = F.least((1 + F.tanh((F.sum(evidence) + fit.prior) / 2)) / 2, F.lit(MOST_SURE))
        return fields, persist(fields.groupBy(*PAIR).agg(chance.alias("probability")))

    fields, chances = rated(values)
    if not (matches := chances.where("probability > 0.5").select(*PAIR)).isEmpty():
        # Neighbours that are duplicates themselves agree too.
        merged = values.join(components(matches).toDF("value", "root"), "value", "left")
        root = F.when(F.col("kind") == LINK, F.col("root"))
        fields, chances = rated(merged.withColumn("value", F.coalesce(root, "value")))
    return pairs.join(chances, PAIR).join(_verdicts(graph, fields), PAIR)


def fit_by_em(rows: Columns, fields: int, entities: int, unpaired: int, rate: float = 1) -> Fit:
    """From the columns of `_compared`, for a share `rate` of the pairs. `unpaired` entities are in no pair."""
    pair, field = np.unique(rows["pair"], return_inverse=True)[1], rows["field"]
    m, matches = np.full(fields, PRIOR_AGREEMENT), 0.1 * (pair.max() + 1) / rate
    for step in range(EM_STEPS):
        # A duplicate is most often one of two, so each pair that is found leaves the others fewer to choose from.
        unmatched = max(entities - 2 * matches * (step > 0), unpaired, LEAST_UNMATCHED * entities, 2)
        fit = Fit(m, float(np.log((matches + 1) / (unmatched**2 / 2))))
        evidence = rows["shared"] * np.log(m[field]) + rows["unshared"] * np.log1p(-m[field]) + rows["surprise"]
        chances = expit(np.bincount(pair, evidence) + fit.prior)
        shared, unshared = (np.bincount(field, rows[name] * chances[pair], fields) for name in ("shared", "unshared"))
        m = (shared + PRIOR_PAIRS * PRIOR_AGREEMENT) / (shared + unshared + PRIOR_PAIRS)
        matches = chances.sum() / rate
    return fit


def _values(graph: Graph, literals: DataFrame | None, holders: Array) -> DataFrame:
    """entity, field, kind, value, u. A predicate's exact values take the place of its inverse slice."""
    link_slices, field = 2 * graph.shape.link_predicates, F.col("field")
    rare_word = graph.entities.where(F.col("key") == RARE_WORD).select(F.col("id").alias("o"))
    edges = both_ways(graph.triples.join(F.broadcast(rare_word), "o", "anti")).toDF("entity", "field", "value")
    values = edges.where((field < link_slices) | (field % 2 == 0))
    if literals is not None:
        values = values.union(literals.select("s", 2 * F.col("p") + 1, "value"))
    holders = np.append(holders[:link_slices], np.repeat(holders[link_slices::2], 2))
    others = constant_list(np.maximum(holders - 1, 1).tolist(), "long")[field]
    common = values.groupBy("field", "value").count().where("count > 2")
    u = F.least((F.coalesce("count", F.lit(2)) - 1) / others, F.lit(MOST_COMMON))
    kind = F.when(field < link_slices, LINK).otherwise(WORD + field % 2)
    return values.join(common, ["field", "value"], "left").select(
        "entity", "field", kind.alias("kind"), "value", u.alias("u")
    )


def _compared(values: DataFrame) -> DataFrame:
    """By pair and field: the weights of its `shared` and `unshared` values, and their sum of −log u or −log(1 − u)."""
    both, kind, u = F.col("both"), F.col("kind"), F.col("u")
    by_value = values.repartition(*PAIR).groupBy(*PAIR, "field", "kind", "value")
    rows = by_value.agg((F.min("entity") != F.max("entity")).alias("both"), F.max("u").alias("u"))

    def first(*among: Column | str) -> Column:
        return F.row_number().over(Window.partitionBy(*PAIR, "both", *among).orderBy("u", "field", "value")) == 1

    exact = F.max(both & (kind == EXACT)).over(Window.partitionBy(*PAIR, F.shiftright("field", 1)))
    # A neighbour counts once, by however many predicates, and words count only where the whole value differs.
    rows = rows.withColumn("counts", F.when(kind == LINK, first("kind", "value")).otherwise((kind == EXACT) | ~exact))
    least = F.when(first("kind", "counts") | (kind == EXACT), 0).otherwise(RELATED_SHARE)
    # The odds are the mean of those seen from each entity, and only one of them sees a value that the other lacks.
    rows = rows.withColumn("surprise", F.when(both, -F.log(F.greatest(u, least))).otherwise(-F.log1p(-u) / 2))
    terms = {"shared": both.cast("double"), "unshared": (~both).cast("double") / 2, "surprise": F.col("surprise")}
    sums = {name: F.sum(F.when(F.col("counts"), term).otherwise(0)) for name, term in terms.items()}
    size = F.greatest(sums["shared"] + sums["unshared"], F.lit(1))
    weight = F.pow(size, -constant_list(DAMPING, "double")[kind] * (1 - (sums["shared"] / size) ** 2))
    return rows.groupBy(*PAIR, "field", "kind").agg(
        *((total * weight).alias(name) for name, total in sums.items()),
        F.max(both).alias("any"),
        F.min(both).alias("all"),
    )


def _fitted(fields: DataFrame, count: int, entities: int, unpaired: int) -> Fit:
    rows, pair = fields.count(), F.xxhash64(*PAIR)
    if not rows:
        return Fit(np.full(count, PRIOR_AGREEMENT), 0)
    sample = fields.where(F.pmod(pair, F.lit(rows)) < FITTED_ROWS)
    columns = stack(collect_columns(sample.select(pair.alias("pair"), "field", "shared", "unshared", "surprise")))
    return fit_by_em(columns, count, entities, unpaired, min(1, FITTED_ROWS / rows))


def _verdicts(graph: Graph, fields: DataFrame) -> DataFrame:
    """The same words, or the same bin, are only a partial agreement."""
    kind, field = F.col("kind"), F.col("field")
    name = constant_list(graph.shape.names, "string")[F.shiftright(field, 1)]
    name = F.when((kind == LINK) & (field % 2 == 1), F.concat(name, F.lit(" (as object)"))).otherwise(name)
    whole = F.coalesce(F.min(F.when(kind != WORD, F.col("all"))), F.lit(False))
    verdict = F.when(whole, "agree").when(F.max("any"), "partly_agree").otherwise("differ")
    named = fields.groupBy(*PAIR, name.alias("name")).agg(verdict.alias("verdict"))
    return named.groupBy(*PAIR).agg(
        *(
            F.sort_array(F.collect_list(F.when(F.col("verdict") == column, F.col("name")))).alias(column)
            for column in VERDICTS
        )
    )
