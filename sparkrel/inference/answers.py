"""Answers default queries, given queries and given triples, as rows in the users' keys."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkrel.config import PredictSettings
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph, Shape, both_ways, constant_list, with_triple_ends
from sparkrel.inference import reasons
from sparkrel.inference.decode import Decoder
from sparkrel.inference.default_queries import default_queries
from sparkrel.inference.scored import Scored
from sparkrel.inference.scorer import Effort, Scorer
from sparkrel.numeric.arrays import Array, Columns
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import columns_of

# What `predict` gives a triple when it is asked for the object, and when it is asked for the subject.
BY_END = ("object_probability", "subject_probability")


class Answers(NamedTuple):
    decoder: Decoder
    triples: DataFrame
    """Their reasons are still in ids, so they are small enough to join and sort."""
    queries: int
    effort: Effort | None
    flagged: int
    over_budget: int = 0
    predictions: int | None = None
    """Only the default queries' rows have been counted, and their probabilities added up."""
    expected_true: int | None = None

    @property
    def rows(self) -> DataFrame:
        return self.decoder.predictions(self.triples)


def wanted_slices(shape: Shape, chosen: Sequence[str] | None) -> Array:
    """Attributes are predicted only when they are named, and only as objects."""
    numbers, slices = shape.numbers, np.arange(shape.slices)
    if unknown := sorted(set(chosen or ()) - numbers.keys()):
        raise InputError(
            f"--predicates names {unknown[0]!r}, which the graph lacks. "
            f"Its predicates include: {', '.join(shape.names[:12])}."
        )
    links = slices < 2 * shape.link_predicates
    return np.isin(slices // 2, [numbers[name] for name in chosen]) & (links | (slices % 2 == 0)) if chosen else links


def answer_defaults(scorer: Scorer, graph: Graph, settings: PredictSettings, first: int = 0) -> Answers:
    """About the entities from id `first` on."""
    with portion(0.12):
        chosen = default_queries(scorer, wanted_slices(graph.shape, settings.predicates), settings, first)
    scorer = _with_effort(scorer, chosen.rows, chosen.kept, settings.top_k, settings.min_probability)
    rows = best_answers(scorer, chosen.rows, chosen.kept, settings.top_k, settings.min_probability)
    count, true = rows.agg(F.count("*"), F.round(F.sum(F.nanvl("probability", F.lit(None)))).cast("long")).collect()[0]
    decoder = Decoder(graph, scorer.model)
    return Answers(decoder, decoder.with_triples(rows), chosen.kept, scorer.effort, 0, chosen.left_out, count, true)


def answer_queries(scorer: Scorer, graph: Graph, queries: DataFrame, settings: PredictSettings) -> Answers:
    asked = scorer.cluster.persist(graph.encode(queries))
    unknown_entity = (~F.isnull("subject") & F.isnull("s")) | (~F.isnull("object") & F.isnull("o"))
    flag = F.when(unknown_entity, "unknown_entity").when(~F.isnull("predicate") & F.isnull("p"), "unknown_predicate")
    place = F.when(F.isnull("subject"), "subject").when(F.isnull("object"), "object").otherwise("predicate")
    asked = asked.withColumns({"flag": flag, "predicted": place})
    kind = (
        F.when(~F.isnull("flag"), "flagged")
        .when(~F.isnull("predicate"), "plain")
        .when(place == "predicate", "pair")
        .otherwise("entity")
    )
    counts = {row[0]: row[1] for row in asked.groupBy(kind).count().collect()}

    decoder, top_k = Decoder(graph, scorer.model), settings.top_k
    wanted, effort = wanted_slices(graph.shape, settings.predicates), None

    def tops(rows: DataFrame, count: int) -> DataFrame:
        nonlocal effort
        edges = rows.select(
            F.coalesce("s", "o").alias("entity"), (2 * F.col("p") + F.isnull("s").cast("int")).alias("slice")
        )
        effort = (tuned := _with_effort(scorer, columns_of(edges), count, top_k, 0)).effort
        return best_answers(tuned, columns_of(edges), count, top_k, None)

    def best(rows: DataFrame, *request: Any) -> DataFrame:
        rank = F.row_number().over(
            Window.partitionBy(*request).orderBy(F.desc("probability"), F.desc("strength"), "slice", "rank")
        )
        return rows.withColumn("rank", rank).where(F.col("rank") <= top_k)

    def spread(rows: DataFrame, count: int, slices: Array) -> tuple[DataFrame, int]:
        """One query for each predicate whose slice can answer it."""
        forward, backward = (constant_list(np.flatnonzero(slices[side::2]).tolist(), "int") for side in (0, 1))
        every = F.explode(F.when(F.isnull("s"), backward).otherwise(forward))
        return rows.withColumn("p", every), count * int(slices[::2].sum())

    def of_entities(rows: DataFrame, count: int) -> DataFrame:
        found = tops(*spread(rows, count, wanted)).where(F.col("answer") >= 0)
        return decoder.with_triples(best(found, "entity", F.col("slice") % 2))

    def of_pairs(rows: DataFrame, count: int) -> DataFrame:
        links = wanted & (np.arange(len(wanted)) < scorer.model.link_slices)
        rated = rate(scorer, *spread(rows, count, links)).where(~F.col("known"))
        return decoder.with_triples(best(rated, "s", "o").withColumn("predicted", F.lit("predicate")))

    answers = {
        "flagged": lambda rows, _: _unanswered(rows),
        "plain": lambda rows, count: decoder.with_triples(tops(rows, count)),
        "entity": of_entities,
        "pair": of_pairs,
    }
    parts = [answer(asked.where(kind == name), counts[name]) for name, answer in answers.items() if name in counts]
    # `forget` may have taken all of a run's queries.
    rows = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), parts or [_unanswered(asked)])
    return Answers(decoder, rows, sum(counts.values()), effort, counts.get("flagged", 0))


def score_triples(scorer: Scorer, graph: Graph, triples: DataFrame | None) -> DataFrame:
    """Rates triples of keys, or else all of the graph's own."""
    decoder = Decoder(graph, scorer.model)
    if triples is None:
        rows = decoder.with_triples(rate(scorer, graph.links, graph.shape.links))
    else:
        encoded = scorer.cluster.persist(graph.encode(triples.distinct()))
        flag = F.when(F.isnull("s") | F.isnull("o"), "unknown_entity").when(F.isnull("p"), "unknown_predicate")
        flagged = encoded.withColumns({"flag": flag, "predicted": F.lit(None).cast("string")}).dropna(subset="flag")
        rated = decoder.with_triples(rate(scorer, encoded.dropna(), encoded.count()))
        rows = rated.unionByName(_unanswered(flagged).withColumn("known", F.lit(False)), allowMissingColumns=True)
    return decoder.predictions(rows, "known", *BY_END)


def rate(scorer: Scorer, triples: DataFrame, count: int) -> DataFrame:
    """Scores each triple from both ends, and keeps the end that finds it likelier, as `predicted_triples` does."""
    edges = both_ways(triples).withColumnRenamed("answer", "forced")
    rows = with_triple_ends(explained(scorer, columns_of(edges), 2 * count, reasons.forced_rows, 0))
    order = Window.partitionBy("s", "o", F.shiftright("slice", 1)).orderBy(
        F.desc("probability"), F.desc("strength"), "slice"
    )
    triple = order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    for side, name in enumerate(BY_END):
        chance = F.when((F.col("slice") % 2 == side) & ~F.isnan("probability"), F.col("probability"))
        rows = rows.withColumn(name, F.max(chance).over(triple).cast("double"))
    return rows.withColumn("end", F.row_number().over(order)).where(F.col("end") == 1)


def best_answers(scorer: Scorer, queries: RDD, count: int, top_k: int, min_probability: float | None) -> DataFrame:
    """As rows of `reasons.SCHEMA`."""
    return explained(
        scorer, queries, count, partial(reasons.top_rows, count=top_k, min_probability=min_probability), top_k
    )


def explained(scorer: Scorer, queries: RDD, count: int, read: Callable[[Scored], Columns], depth: int) -> DataFrame:
    finish = partial(reasons.with_examples, graph=scorer.graph, vectors=scorer.vectors)
    return scorer.cluster.frame(scorer.run(queries, count, read, finish, depth), reasons.SCHEMA)


def _unanswered(rows: DataFrame) -> DataFrame:
    """Flagged rows of keys, like those of `Decoder.with_triples`."""
    blanks = (F.lit(None).cast(field.dataType).alias(field.name) for field in from_arrow_schema(reasons.SCHEMA))
    return rows.select("subject", "predicate", "object", "predicted", "flag", *blanks)


def _with_effort(scorer: Scorer, queries: RDD, count: int, top_k: int, min_probability: float) -> Scorer:
    with portion(0.03):
        return replace(scorer, effort=scorer.effort_for(queries, count, top_k, min_probability))
