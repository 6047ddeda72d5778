"""Missing types and labels. A class is never less likely than a subclass of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.analysis.similar import chosen_entities, with_unknown
from sparkrel.engine.factors import Vectors
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph, constant_list
from sparkrel.graph.ontology import numbers_of, pairs_of, reachable
from sparkrel.inference.answers import explained, wanted_slices
from sparkrel.inference.decode import Decoder, belief
from sparkrel.inference.reasons import label_rows
from sparkrel.inference.scorer import Scorer
from sparkrel.inference.trained import Restrictions, Trained, full_scorer
from sparkrel.numeric.arrays import stack
from sparkrel.pipeline.job import Job
from sparkrel.spark.transport import collect_columns, columns_of

# Some of the best answers turn out to be no class, or to follow from a known one.
SPARE_ANSWERS = 6
# Scanning more labels than this would take longer than searching all entities through the index.
SCANNED_LABELS = 20_000


def predict_labels(
    job: Job, trained: Trained, predicates: Sequence[str] | None, keys: DataFrame | None, restrictions: Restrictions
) -> DataFrame:
    """Rows below `predict.min_probability` are left out, but for the best guess about an entity with no label."""
    graph, settings, persist = trained.graph, job.settings.predict, job.cluster.persist
    numbers = _label_predicates(job, trained, predicates)
    stated = graph.triples.where(F.col("p").isin(numbers)).select(
        F.col("s").alias("entity"), "p", F.col("o").alias("start")
    )
    subclasses = persist(pairs_of(graph, job.settings.ontology.subclass))
    above = persist(
        reachable(stated.select("start").union(subclasses.select(F.explode(F.array("s", "o")))), subclasses)
    )
    chosen = chosen_entities(graph, keys)
    if keys is None:
        chosen = chosen.join(above.select(F.col("start").alias("entity")), "entity", "anti")
    queries = persist(chosen.withColumn("slice", F.explode(constant_list([2 * p for p in numbers], "int"))))
    scorer, count, depth = (
        full_scorer(trained, job.settings, restrictions),
        queries.count(),
        settings.top_k + SPARE_ANSWERS,
    )
    if scorer.search.is_indexed(count):
        scorer = _among_labels(scorer, graph, above.select("start").distinct())
    read = partial(label_rows, count=depth, min_probability=settings.min_probability)
    rows = explained(scorer, columns_of(queries), count, read, depth).withColumns(
        {"belief": belief(trained.model), "p": F.shiftright("slice", 1), "start": F.col("answer")}
    )
    rows = rows.where((F.col("belief") >= settings.min_probability) | (F.col("known_answers") == 0))

    label, query = ["entity", "p", "end"], Window.partitionBy("entity", "p")
    rows = rows.join(above, "start").join(stated.join(above, "start").select(label), label, "anti")
    if restrictions.excluded is not None:
        # The scorer gives no excluded label, but one may still follow from a subclass.
        rows = rows.join(graph.encode(restrictions.excluded).select("s", "p", "o").toDF(*label), label, "anti")
    order = F.desc("belief"), "rank", "steps", "end"
    rows = rows.withColumn("way", F.row_number().over(Window.partitionBy(*label).orderBy(*order))).where("way = 1")
    rows = rows.withColumn("rank", F.row_number().over(query.orderBy(*order)))
    rows = rows.where(
        (F.col("rank") == 1) | ((F.col("belief") >= settings.min_probability) & (F.col("rank") <= settings.top_k))
    )
    decoder = Decoder(graph, trained.model)
    rows = decoder.predictions(decoder.with_triples(graph.with_keys(rows, label="end")), "label", "steps")
    inherited = F.concat(F.lit("its subclass "), "object", F.lit(", by "), "explanation")
    explanation = F.when(F.col("steps") > 0, inherited).otherwise(F.col("explanation")).alias("explanation")
    rows = rows.select(
        F.col("subject").alias("entity"),
        "predicate",
        "label",
        "rank",
        "probability",
        "score",
        "known_answers",
        explanation,
        "evidence",
        "reasons",
    )
    return graph.with_names(with_unknown(rows, graph, keys), "entity", "label")


def _among_labels(scorer: Scorer, graph: Graph, labels: DataFrame) -> Scorer:
    """Stands in for the index. An exact search is better, as the ranker compares each answer with the best of all."""
    if not 0 < labels.count() <= SCANNED_LABELS:
        return scorer
    rows = graph.entities.select("id", "factors").join(F.broadcast(labels.toDF("id")), "id")
    vectors = Vectors(*stack(collect_columns(rows)).values())
    return replace(scorer, search=scorer.search.among(vectors.take(vectors.ids.argsort())))


def _label_predicates(job: Job, trained: Trained, named: Sequence[str] | None) -> list[int]:
    shape = trained.graph.shape
    if named:
        return wanted_slices(shape, named)[::2].nonzero()[0].tolist()
    if numbers := numbers_of(trained.graph, job.settings.ontology.type):
        return numbers
    raise InputError(
        "The graph has no rdf:type. Name the predicate that holds the labels with --predicates. "
        f"Its predicates include: {', '.join(shape.names[:12])}."
    )
