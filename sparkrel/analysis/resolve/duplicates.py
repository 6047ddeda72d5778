"""Entity resolution. The factors propose pairs, and each round scores them by what the one before found."""

from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.analysis.resolve import agreement, linkage
from sparkrel.analysis.resolve.active_set import split_active
from sparkrel.analysis.resolve.candidates import PROPOSER_FAN_OUT, proposing_groups, with_proposals
from sparkrel.analysis.resolve.edge_weights import LOOK_ALIKES, LookAlikes, Weights, as_look_alikes, compared_ends
from sparkrel.analysis.similar import CosineSpace
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import Layout
from sparkrel.engine.lookup import Batches, ShardedTable, View, vector_table
from sparkrel.engine.shards import adjacency_table
from sparkrel.engine.waves import in_waves
from sparkrel.errors import InputError
from sparkrel.graph.attributes import RARE_WORD
from sparkrel.graph.encoded import Graph, joinable
from sparkrel.graph.ontology import components, pairs_of, reachable
from sparkrel.numeric.arrays import Array, Columns, select
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import StoredRun, all_shards
from sparkrel.retrieval.topk import TopK
from sparkrel.spark.transport import Cluster, map_messages, one_row, tree_reduce

ROUNDS = 4
# The factors' further neighbours are more often of one kind than the same.
LATENT_LOOK_ALIKES = 8
SCHEMA_KINDS = r"^(http://www\.w3\.org/[^#]*#|(rdfs?|owl):)\w*(Class|Property|Ontology|Restriction)$"
PAIRS = pa.schema({"a": pa.int64(), "b": pa.int64(), "score": pa.float64()})


def find_duplicates(job: Job, run: StoredRun, literals: DataFrame | None, type_key: str | None) -> DataFrame:
    """entity, duplicate, score, cluster, probability and the fields that agree or differ."""
    cluster, graph, settings = job.cluster, run.graph, job.settings.analysis
    compared = listed = cluster.persist(_individuals(job, run))
    if type_key is not None:
        listed = cluster.persist(_of_type(job, run, type_key))
        compared = cluster.persist(compared.join(listed, "id", "anti").unionByName(listed, allowMissingColumns=True))

    def pairs(rows: Columns) -> Columns:
        row, column = np.nonzero(rows["scores"] > settings.duplicate_score)
        return {"a": rows["entity"][row], "b": rows["ids"][row, column], "score": rows["scores"][row, column]}

    scored = cluster.frame(_score(job, run, compared).mapValues(pairs), PAIRS)
    scored = scored.select(F.least("a", "b").alias("a"), F.greatest("a", "b").alias("b"), "score")
    for end in "ab":
        scored = scored.join(joinable(listed.select(F.col("id").alias(end)), graph.shape.entities), end, "semi")
    scored = cluster.persist(scored.groupBy("a", "b").agg(F.max("score").alias("score")))
    best = scored.select(F.explode(F.array("a", "b")).alias("end"), "score").groupBy("end").max("score")
    # Look-alikes are many, but a duplicate stands out from both ends.
    stands_out = F.col("score") >= settings.duplicate_margin * F.col("best")
    for end in "ab":
        scored = scored.join(best.toDF(end, "best"), end).where(stands_out).drop("best")
    scored = cluster.persist(scored)
    rated = linkage.with_probabilities(graph, literals, scored, run.model.statistics.queries, listed.count())
    return _named(graph, cluster.persist(rated.where(F.col("probability") >= settings.least_probability)))


def _named(graph: Graph, matches: DataFrame) -> DataFrame:
    """A cluster goes by its least key."""
    details = "probability", *linkage.VERDICTS
    roots = components(matches.select("a", "b")).toDF("a", "root")
    pairs = graph.with_keys(matches.join(roots, "a", "left"), one="a", other="b").select(
        F.least("one", "other").alias("entity"),
        F.greatest("one", "other").alias("duplicate"),
        "score",
        F.coalesce("root", "a").alias("root"),
        *details,
    )
    names = graph.cluster.persist(pairs).groupBy("root").agg(F.min("entity").alias("cluster"))
    pairs = pairs.join(names, "root").select("entity", "duplicate", "score", "cluster", *details)
    return graph.with_names(pairs, "entity", "duplicate")


def _score(job: Job, run: StoredRun, members: DataFrame) -> RDD:
    """Columns of each `entity`, its candidates' `ids` and their `scores`."""
    graph, count, depth = run.graph, members.count(), max(job.settings.predict.top_k, LOOK_ALIKES)
    (degrees, sizes), rare_word = graph.shape.degrees.T, graph.entities.where(F.col("key") == RARE_WORD).head()
    rarities = np.log1p(graph.shape.entities / degrees)
    weights = Weights.of(np.cumsum(sizes), rarities, rare_word.id if rare_word else -1, np.ones(graph.shape.slices))

    def by_factors(entities: Array, best: TopK) -> Columns:
        shares = best.scores * (np.arange(depth) < LATENT_LOOK_ALIKES)
        return {"entity": entities, "ids": best.ids, "alike": as_look_alikes(best.ids, shares)}

    shards, nothing = all_shards(job, run), np.zeros((2, graph.shape.slices))
    edges = adjacency_table(job.cluster, shards, run.layout.entities, job.settings.engine.broadcast_mb)
    rows = CosineSpace(job, run, members).nearest(members.select(F.col("id").alias("entity")), count, depth, by_factors)
    active, settled = rows, job.cluster.context.emptyRDD()
    for number in range(ROUNDS):
        if number:
            active, settled, count = split_active(job.cluster, shards, rows, job.settings.analysis.duplicate_score)
        if not count:
            break
        with job.cluster.scope() as scratch:
            alike = _look_alikes(scratch, run.layout, rows, job.settings.engine.broadcast_mb)
            work = partial(_round, edges=edges, alike=alike, weights=weights, depth=depth)
            results = in_waves(job.cluster, active, count, (edges, alike), work, depth / 8)
        sums = map_messages(results, lambda _, parts: sum((sums for _, sums in parts), nothing))
        rows, weights = settled + results.mapValues(itemgetter(0)), weights.learning(tree_reduce(sums, np.add))
    return rows


def _round(batches: Batches, edges: ShardedTable, alike: ShardedTable, weights: Weights, depth: int) -> Batches:
    def near(rows: Columns, view: View) -> LookAlikes:
        return LookAlikes.near(view.graph, view.vectors, rows["entity"])

    def propose(rows: Columns, view: View) -> Columns:
        ids = with_proposals(view.graph, near(rows, view), weights, rows["entity"], rows["ids"])
        return {"entity": rows["entity"], "ids": ids}

    def compare(rows: Columns, view: View) -> tuple[Columns, Array]:
        ids, scores, sums = agreement.compare(view.graph, near(rows, view), weights, rows["entity"], rows["ids"])
        ids, scores = ids[:, :depth], scores[:, :depth]
        # The best match counts for more than its score says, as the rest of its edges may be noise.
        shares = scores / np.maximum(scores[:, :1], 1e-9) * np.sqrt(scores)
        return rows | {"ids": ids, "scores": scores, "alike": as_look_alikes(ids, shares)}, sums

    own = batches.fetch(edges, lambda rows, _: rows["entity"])
    own = own.fetch(alike, lambda rows, view: compared_ends(view.graph, rows["entity"]))
    proposed = own.fetch_groups(
        edges, lambda rows, view: proposing_groups(view.graph, view.vectors, rows["entity"]), PROPOSER_FAN_OUT
    ).map(propose)
    return proposed.with_deliveries_of(own).fetch(edges, lambda rows, _: rows["ids"]).map(compare)


def _look_alikes(cluster: Cluster, layout: Layout, rows: RDD, budget_mb: float) -> ShardedTable:
    def within(start: int, end: int) -> RDD:
        renamed = rows.mapValues(lambda part: {"id": part["entity"], "factors": part["alike"]})
        return renamed.mapValues(lambda part: select(part, (part["id"] >= start) & (part["id"] < end)))

    layout = replace(layout, shared=min(layout.entities, int(budget_mb * 2**20 / 8 / LOOK_ALIKES)))
    return vector_table(Factors.placed(cluster, layout, within, lambda ids: np.full((len(ids), LOOK_ALIKES), -1)))


def _individuals(job: Job, run: StoredRun) -> DataFrame:
    """Classes and predicates often have the same edges, and are no duplicates for that."""
    graph, ontology = run.graph, job.settings.ontology
    types, subclasses = pairs_of(graph, ontology.type), pairs_of(graph, ontology.subclass)
    kinds = graph.entities.where(F.col("key").rlike(SCHEMA_KINDS)).select(F.col("id").alias("o"))
    declared = types.join(F.broadcast(kinds), "o").select("s")
    classes = types.select("o").union(subclasses.select(F.explode(F.array("s", "o")))).union(declared)
    return graph.named.join(classes.toDF("id").distinct(), "id", "anti").join(
        graph.predicates, F.col("key") == F.col("predicate"), "anti"
    )


def _of_type(job: Job, run: StoredRun, key: str) -> DataFrame:
    graph, ontology = run.graph, job.settings.ontology
    named = graph.with_ids(one_row(job.cluster.spark, name=F.lit(key)), start="name")
    classes = reachable(named.select("start"), pairs_of(graph, ontology.subclass).select("o", "s"))
    typed = (
        pairs_of(graph, ontology.type).join(classes.select(F.col("end").alias("o")), "o").select(F.col("s").alias("id"))
    )
    if typed.isEmpty():
        raise InputError(f"No entity has the type {key!r}. If rdf:type doesn't state the types, set ontology.type.")
    return graph.named.join(typed, "id", "semi")
