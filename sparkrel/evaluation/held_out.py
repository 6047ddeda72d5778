"""Measures a run on the triples that were held out for its report, and on test triples."""

from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import PredictSettings
from sparkrel.engine.blocks import directed
from sparkrel.evaluation.metrics import Metric, evaluate
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.inference.default_queries import default_queries
from sparkrel.inference.fitting import held_out_edges, held_out_sample
from sparkrel.inference.scored import Scored
from sparkrel.inference.scorer import Scorer, collect_readings
from sparkrel.numeric.arrays import Array, Columns, draw, select, stack
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import collect_columns


def held_out(graph: Graph) -> DataFrame:
    """The triples that `training_scorer` doesn't know, of which the report's part is `judged`."""
    return graph.part(*graph.unseen).select("s", "p", "o", (F.col("part") == Part.REPORT.value).alias("judged"))


def evaluate_report(scorer: Scorer, graph: Graph, wanted: Array, settings: PredictSettings) -> list[Metric]:
    with portion(0.3):
        edges, _ = held_out_edges(graph, Part.REPORT)
        scorer = replace(scorer, effort=scorer.effort_for(edges, 2 * graph.shape.triples(Part.REPORT)))
    with portion(0.5):
        metrics = evaluate(scorer, graph, held_out(graph), "valid")
    sample = stack(collect_columns(held_out_sample(graph, Part.REPORT)[0].select("s", "p", "o")))
    sample = select(sample, wanted[2 * sample["p"]])
    return metrics + (_coverage(scorer, sample, wanted, settings) if len(sample["p"]) else [])


def evaluate_test(scorer: Scorer, graph: Graph, test: DataFrame) -> list[Metric]:
    """A test triple that the graph already has can't be predicted, so it is counted apart."""
    with graph.cluster.scope() as scratch:
        encoded = graph.encode(test.distinct()).select("s", "p", "o")
        # Aliases of one entity would otherwise count its triples twice.
        encoded = encoded.dropna().distinct().union(encoded.where("s IS NULL OR p IS NULL OR o IS NULL"))
        new = scratch.persist(graph.lacking(encoded))
        known = encoded.count() - new.count()
        metrics = evaluate(scorer, graph, new.withColumn("judged", F.lit(True)), "test")
    return [*metrics, Metric("test", "model", None, "already_known_triples", float(known))]


def _coverage(scorer: Scorer, triples: Columns, wanted: Array, settings: PredictSettings) -> list[Metric]:
    """Of these triples, the share that a default query asks for from either end, and the share that is published."""
    entities, slices, answers = directed(triples).values()
    sought = {"default_query_coverage": draw(entities, slices), "publication_recall": draw(entities, slices, answers)}

    def hashes(scored: Scored) -> Array:
        query, _, column, _ = scored.published(settings.top_k, settings.min_probability)
        return np.append(draw(scored.queries.entities, scored.queries.slices), scored.hashes(query, column))

    def asking(rows: Columns) -> Columns:
        return select(rows, np.isin(draw(rows["entity"], rows["slice"]), sought["default_query_coverage"]))

    with portion(0.3):
        rows = scorer.cluster.persist(default_queries(scorer, wanted, settings, about=entities).rows.mapValues(asking))
    found = np.concatenate([[], *collect_readings(scorer.run(rows, len(entities), hashes))])
    return [
        Metric("valid", "model", None, name, float(np.isin(keys, found).reshape(2, -1).any(axis=0).mean()))
        for name, keys in sought.items()
    ]
