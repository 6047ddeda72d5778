"""Nearest entities and nearest predicates, by the cosine of their factors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.analysis.shared_facts import with_shared_facts
from sparkrel.engine.factors import Factors
from sparkrel.engine.lookup import Batches, View, vector_table
from sparkrel.engine.waves import in_waves
from sparkrel.graph.encoded import Graph, constant_list, joinable, spellings
from sparkrel.graph.spelling import near_keys
from sparkrel.numeric.arrays import Array, Columns, unit
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import StoredRun
from sparkrel.retrieval.index import PROBES, cluster_entities
from sparkrel.retrieval.search import Search
from sparkrel.retrieval.topk import SearchRequest, TopK
from sparkrel.spark.transport import columns_of

PAIRS = pa.schema({"entity": pa.int64(), "neighbor": pa.int64(), "rank": pa.int32(), "score": pa.float64()})
SAMPLED_PAIRS = 2_048


class CosineSpace:
    """The rows of some entities at unit length. All others are zero, and so are nobody's neighbours."""

    def __init__(self, job: Job, run: StoredRun, members: DataFrame) -> None:
        layout, constant = run.layout, run.model.factorization.constant_columns

        def directions(rows: Array) -> Array:
            return unit(rows * (np.arange(layout.rank) < layout.rank - constant))

        self.vectors = vector_table(Factors.of(job.cluster, layout, members, layout.zeros, directions))
        clustering = partial(cluster_entities, job.cluster, self.vectors, layout)
        self._search = Search(job.cluster, self.vectors, layout, job.settings.engine.search, clustering)

    def nearest(self, entities: DataFrame, count: int, depth: int, then: Callable[[Array, TopK], Any]) -> RDD:
        """What `then` makes of each batch of the `count` ids in the column `entity`, and their neighbours."""

        def request(rows: Columns, view: View) -> SearchRequest:
            asked = SearchRequest.of(view.vectors.of(rows["entity"]), np.arange(len(rows["entity"])), rows["entity"])
            return asked._replace(floors=np.zeros_like(asked.floors))

        def work(batches: Batches[Columns]) -> Batches:
            batches = batches.fetch(self.vectors, lambda rows, _: rows["entity"])
            return search.top(batches, request, depth, probes, lambda rows, best, _: then(rows["entity"], best))

        search, probes = self._search, PROBES * self._search.is_indexed(count)
        return in_waves(search.cluster, columns_of(entities), count, (self.vectors,), work, max(1, depth / 64))


def chosen_entities(graph: Graph, keys: DataFrame | None) -> DataFrame:
    """entity: the ids of these keys, or of all entities."""
    if keys is None:
        return graph.named.select(F.col("id").alias("entity"))
    return graph.cluster.persist(graph.with_ids(keys, entity="key").select("entity").dropna().distinct())


def with_unknown(rows: DataFrame, graph: Graph, keys: DataFrame | None) -> DataFrame:
    """Adds `flag` and `suggestions`, and a flagged row for each of the keys that the graph lacks."""
    rows = rows.withColumns({"flag": F.lit(None).cast("string"), "suggestions": F.lit(None).cast("array<string>")})
    if keys is None:
        return rows
    unknown = graph.cluster.persist(graph.with_ids(keys, id="key").where(F.isnull("id")).select("key").distinct())
    if unknown.isEmpty():
        return rows
    near = unknown.join(near_keys(unknown, spellings(graph.named).select("key"), typos=True), "key", "left")
    flagged = near.select("key", F.lit("unknown_entity"), "near").toDF("entity", "flag", "suggestions")
    return rows.unionByName(flagged, allowMissingColumns=True)


def similar_entities(job: Job, run: StoredRun, keys: DataFrame | None) -> DataFrame:
    graph, space, depth = run.graph, CosineSpace(job, run, run.graph.named), job.settings.predict.top_k
    chosen = chosen_entities(graph, keys)
    pairs = space.nearest(chosen, count := chosen.count(), depth, _pairs)
    rows = with_shared_facts(job, run, pairs, count * depth, PAIRS)
    return graph.with_names(with_unknown(rows, graph, keys), "entity", "neighbor")


def similar_predicates(job: Job, run: StoredRun) -> DataFrame:
    """By how alike they score a sample of linked pairs, which means the same under every model."""
    graph, model, count = run.graph, run.model, run.graph.shape.link_predicates
    sample = graph.links.orderBy(F.xxhash64("s", "p", "o")).limit(SAMPLED_PAIRS)
    for end in "so":
        sample = graph.entities.select(F.col("id").alias(end), F.col("factors").alias(f"{end}_row")).join(
            joinable(sample, SAMPLED_PAIRS), end
        )
    subjects, objects = np.array(sample.select("s_row", "o_row").collect(), np.float32).swapaxes(0, 1)
    scores = model.factorization.pair_scores(model.relations, subjects, objects)[:, :count]
    # What a predicate says of all pairs tells none apart, and nor does a shift in all the logits of a pair.
    scores -= scores.mean(axis=0)
    if model.factorization.gives_logits:
        scores -= scores.mean(axis=1, keepdims=True)
    profiles, numbers = np.ascontiguousarray(unit(scores.T)), np.arange(count)
    request = SearchRequest.of(profiles, numbers, numbers)
    best = TopK.above(request.floors, job.settings.predict.top_k).scan(request, numbers, profiles).merged([])
    rows = job.cluster.small_frame(pa.table(_pairs(numbers, best), PAIRS))
    names = constant_list(graph.shape.names, "string")
    return rows.select(
        names[F.col("entity")].alias("predicate"), names[F.col("neighbor")].alias("neighbor"), "rank", "score"
    )


def _pairs(asked: Array, best: TopK) -> Columns:
    row, rank = np.nonzero(best.ids >= 0)
    return {
        "entity": asked[row],
        "neighbor": best.ids[row, rank],
        "rank": rank + 1,
        "score": np.minimum(best.scores[row, rank], 1),
    }
