"""The stage `reviews`: learns from the reviews, and from the input's rows that are marked false."""

from functools import reduce

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.graph.encoded import Graph, constant_list
from sparkrel.graph.holdout import Part
from sparkrel.inference.answers import rate
from sparkrel.inference.decode import belief
from sparkrel.inference.feedback import Feedback, fit_discounts
from sparkrel.inference.scorer import Scorer
from sparkrel.inference.trained import Trained
from sparkrel.numeric.arrays import group_by, select, stack
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import Inputs
from sparkrel.spark.transport import collect_columns

# Of the predicates with the most rejections, so many reviews each, and about as many facts.
PREDICATES, TRIPLES = 200, 128
LEAST_REJECTIONS = 5


def learn_from_reviews(job: Job, scorer: Scorer, trained: Trained, inputs: Inputs) -> Feedback | None:
    verdicts = [inputs.reviews.rows.withColumn("reviewed", F.lit(True))] if inputs.reviews else []
    if inputs.input.negated is not None:
        verdicts.append(inputs.input.negated.withColumns(dict.fromkeys(("confirmed", "reviewed"), F.lit(False))))
    if not verdicts or scorer.model.latent_only:
        return None
    with job.stage("reviews"):
        reviews, predicates = _sample(trained.graph, reduce(DataFrame.union, verdicts))
        if not predicates:
            return None
        rated = rate(scorer, reviews, len(predicates) * TRIPLES)
        stated = rated.select("s", F.shiftright("slice", 1).alias("p"), "o", belief(scorer.model).alias("stated"))
        facts = _facts(trained.graph, predicates).withColumns({"stated": F.lit(np.nan), "confirmed": F.lit(False)})
        triples = job.cluster.persist(stated.join(reviews, ["s", "p", "o"]).unionByName(facts))
        return _fitted(trained, triples)


def _sample(graph: Graph, verdicts: DataFrame) -> tuple[DataFrame, list[int]]:
    """Rows of s, p, o and confirmed, and their predicates. Reviews go before rows that are marked false."""
    triples = graph.encode(verdicts).dropna().groupBy("s", "p", "o").agg(F.max("confirmed"), F.max("reviewed"))
    triples = graph.cluster.persist(triples.toDF("s", "p", "o", "confirmed", "reviewed"))
    counts = triples.where(~F.col("confirmed")).groupBy("p").count().where(F.col("count") >= LEAST_REJECTIONS)
    predicates = [row.p for row in counts.orderBy(F.desc("count"), "p").take(PREDICATES)]
    place = F.row_number().over(Window.partitionBy("p").orderBy(F.desc("reviewed"), F.xxhash64("s", "o")))
    chosen = triples.where(F.col("p").isin(predicates)).withColumn("place", place).where(F.col("place") <= TRIPLES)
    return graph.cluster.persist(chosen.drop("place", "reviewed")), predicates


def _facts(graph: Graph, predicates: list[int]) -> DataFrame:
    sizes = constant_list(np.maximum(graph.shape.counts[:, Part.TRAIN], 1).tolist(), "long")
    drawn = F.pmod(F.xxhash64("s", "p", "o"), F.get(sizes, "p")) < TRIPLES
    return graph.part(Part.TRAIN).where(F.col("p").isin(predicates) & drawn).select("s", "p", "o")


def _fitted(trained: Trained, triples: DataFrame) -> Feedback | None:
    ends = triples.select(F.explode(F.array("s", "o")).alias("id")).distinct()
    vectors = stack(collect_columns(trained.factors.beside(trained.graph.cluster, ends)))
    vectors, columns = select(vectors, np.argsort(vectors["id"])), stack(collect_columns(triples))
    columns, parts = select(columns, np.lexsort([columns[name] for name in ("stated", "o", "s")])), []
    for _, rows in group_by(columns["p"]):
        some = select(columns, rows)
        subjects, objects = (vectors["factors"][np.searchsorted(vectors["id"], some[end])] for end in "so")
        if fit := fit_discounts(subjects, objects, some["stated"], some["confirmed"]):
            parts.append((some["p"], some["s"], some["o"], *fit))
    return Feedback(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
