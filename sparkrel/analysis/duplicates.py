"""Entity resolution. The factors propose pairs, and a pair scores by how much of its two entities' edges agrees.

Two edges of one slice agree if they lead to the same entity, or in part if they lead to look-alikes, which may be
duplicates themselves. An edge to a rare entity weighs more, and each of a slice's many edges less.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.analysis.neighbours import Space
from sparkrel.arrays import Array, Columns, kernel, lower_bound, position, row_of, spans
from sparkrel.engine.factors import Factors
from sparkrel.engine.lookup import Batches, Table, Vectors, View, adjacency_shards, adjacency_table, vector_table
from sparkrel.engine.waves import in_waves
from sparkrel.errors import InputError
from sparkrel.graph.adjacency import Adjacency, group_in
from sparkrel.graph.attributes import RARE_WORD
from sparkrel.graph.ontology import components, pairs_of, reachable
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.scoring import Trained
from sparkrel.transport import columns_of, lists

CANDIDATES = 24
LOOK_ALIKES = 8
COMPARED_EDGES = 64
SCHEMA_KINDS = r"^(http://www\.w3\.org/[^#]*#|(rdfs?|owl):)\w*(Class|Property|Ontology|Restriction)$"
PAIRS = pa.schema({"a": pa.int64(), "b": pa.int64(), "score": pa.float64()})


class Rarity(NamedTuple):
    """The weight of an edge, by the id that it leads to. An id tells the degree."""

    bounds: Array
    weights: Array
    rare_word: int
    """Stands for words that no other entity has, so it weighs most, and never agrees."""


def find(job: Job, trained: Trained, type_key: str | None) -> DataFrame:
    """entity, duplicate, score, cluster. A cluster goes by its least key."""
    cluster, graph, layout, settings = job.cluster, trained.graph, trained.factors.layout, job.settings.analysis
    members = cluster.keep(_individuals(job, trained) if type_key is None else _of_type(job, trained, type_key))
    depth = max(job.settings.predict.top_k, CANDIDATES)
    proposed, count = _nearest(job, trained, members, depth)
    alike = _look_alikes(
        job,
        trained,
        proposed if type_key is None else _nearest(job, trained, _individuals(job, trained), LOOK_ALIKES)[0],
    )
    edges = adjacency_table(
        cluster,
        adjacency_shards(cluster, graph, layout, graph.triples),
        layout.entities,
        job.settings.engine.broadcast_mb,
    )
    degrees, sizes = graph.shape.degrees.T
    rare_word = graph.entities.where(F.col("key") == RARE_WORD).head()
    rarity = Rarity(np.cumsum(sizes), np.log1p(layout.entities / degrees), rare_word.id if rare_word else -1)

    def compare(rows: Columns, view: View) -> Columns:
        scores = np.zeros(rows["ids"].shape)
        _agreement(view.graph, view.vectors, rarity, rows["entity"], rows["ids"], scores)
        row, column = np.nonzero(scores > settings.duplicate_score)
        return {"a": rows["entity"][row], "b": rows["ids"][row, column], "score": scores[row, column]}

    def work(batches: Batches) -> Batches:
        batches = batches.fetch(edges, lambda rows, _: np.append(rows["entity"], rows["ids"]))
        return batches.fetch(alike, lambda rows, view: _compared_ends(view.graph, rows["entity"])).map(compare)

    scored = cluster.frame(in_waves(cluster, proposed, count, (edges, alike), work, depth / LOOK_ALIKES), PAIRS)
    ends = [F.struct(F.col(a).alias("a"), F.col(b).alias("b")) for a, b in ("ab", "ba")]
    both = scored.select(F.inline(F.array(*ends)), "score").groupBy("a", "b").agg(F.max("score").alias("score"))
    for end in "ab":
        both = both.withColumn(f"best_{end}", F.max("score").over(Window.partitionBy(end)))
    # Look-alikes are many, but a duplicate stands out from both ends.
    matches = both.where("a < b").where(F.col("score") >= settings.duplicate_margin * F.greatest("best_a", "best_b"))
    matches = cluster.keep(matches.select("a", "b", "score"))
    roots = components(matches.select("a", "b")).toDF("a", "root")
    pairs = graph.with_keys(matches.join(roots, "a", "left"), one="a", other="b")
    entity = F.least("one", "other")
    name = F.min(entity).over(Window.partitionBy(F.coalesce("root", "a")))
    return pairs.select(
        entity.alias("entity"), F.greatest("one", "other").alias("duplicate"), "score", name.alias("cluster")
    )


def _individuals(job: Job, trained: Trained) -> DataFrame:
    """Classes and predicates often have the same edges, and are no duplicates for that."""
    graph, ontology = trained.graph, job.settings.ontology
    types, subclasses = pairs_of(graph, ontology.type), pairs_of(graph, ontology.subclass)
    kinds = graph.entities.where(F.col("key").rlike(SCHEMA_KINDS)).select(F.col("id").alias("o"))
    declared = types.join(F.broadcast(kinds), "o").select("s")
    classes = types.select("o").union(subclasses.select(F.explode(F.array("s", "o")))).union(declared)
    return graph.named.join(classes.toDF("id").distinct(), "id", "anti").join(
        graph.predicates, F.col("key") == F.col("predicate"), "anti"
    )


def _of_type(job: Job, trained: Trained, key: str) -> DataFrame:
    graph, ontology = trained.graph, job.settings.ontology
    named = graph.with_ids(job.cluster.spark.range(1, numPartitions=1).select(F.lit(key).alias("name")), start="name")
    classes = reachable(named.select("start"), pairs_of(graph, ontology.subclass).select("o", "s"))
    typed = (
        pairs_of(graph, ontology.type).join(classes.select(F.col("end").alias("o")), "o").select(F.col("s").alias("id"))
    )
    if typed.isEmpty():
        raise InputError(f"No entity has the type {key!r}. If rdf:type doesn't state the types, set ontology.type.")
    return graph.named.join(typed, "id", "semi")


def _nearest(job: Job, trained: Trained, members: DataFrame, depth: int) -> tuple[RDD, int]:
    """Columns entity, ids and cosines, and how many rows they have."""
    space, count = Space(job, trained, members), members.count()

    def work(batches: Batches) -> Batches:
        return space.nearest(
            batches, count, depth, lambda rows, best, _: rows | {"ids": best.ids, "cosines": best.scores}
        )

    rows = columns_of(members.select(F.col("id").alias("entity")))
    return in_waves(job.cluster, rows, count, (space.vectors,), work, max(1, depth / 64)), count


def _look_alikes(job: Job, trained: Trained, nearest: RDD) -> Table:
    """Each entity's row holds its nearest ids, and then their cosines."""

    def table(rows: Columns) -> pa.Table:
        nearest = np.hstack([rows[name][:, :LOOK_ALIKES] for name in ("ids", "cosines")])
        return pa.table({"id": rows["entity"], "factors": lists(nearest)})

    frame = job.cluster.frame(
        nearest.mapValues(table), pa.schema({"id": pa.int64(), "factors": pa.list_(pa.float64())})
    )
    layout = replace(trained.factors.layout, rank=2 * LOOK_ALIKES)
    return vector_table(
        job.cluster, Factors.of(job.cluster, layout, frame, lambda ids: np.full((len(ids), layout.rank), -1.0))
    )


def _compared_ends(graph: Adjacency, entities: Array) -> Array:
    own = graph.take(np.searchsorted(graph.ids, entities))
    sizes = np.minimum(np.diff(own.edge_starts), COMPARED_EDGES)
    return own.neighbours[spans(own.edge_starts[1:] - sizes, sizes)]


@kernel
def _compared(graph: Adjacency, group: int) -> tuple[int, int]:
    """A group's last edges, which lead to its rarest entities."""
    return max(graph.edge_starts[group], graph.edge_starts[group + 1] - COMPARED_EDGES), graph.edge_starts[group + 1]


@kernel
def _rarity(rarity: Rarity, entity: int) -> float:
    return rarity.weights[
        -1 if entity == rarity.rare_word else lower_bound(rarity.bounds, 0, len(rarity.bounds), entity + 1)
    ]


@kernel
def _weight(graph: Adjacency, rarity: Rarity, group: int) -> float:
    low, high = _compared(graph, group)
    total = 0.0
    for edge in range(low, high):
        total += _rarity(rarity, graph.neighbours[edge])
    return total / np.sqrt(high - low)


@kernel
def _agreed(graph: Adjacency, alike: Vectors, rarity: Rarity, own: int, other: int) -> float:
    """The weight that agrees in two groups of one slice, counted in both."""
    (low, high), (start, end) = _compared(graph, own), _compared(graph, other)
    mine = theirs = 0.0
    for edge in range(low, high):
        entity = graph.neighbours[edge]
        match, share, place = entity, 1.0, 0
        nearest = alike.rows[row_of(alike.ids, entity)]
        while match >= 0 and position(graph.neighbours, start, end, match) < 0:
            match, share = (int(nearest[place]), nearest[LOOK_ALIKES + place]) if place < LOOK_ALIKES else (-1, 0.0)
            place += 1
        if match >= 0 and entity != rarity.rare_word:
            mine += share * _rarity(rarity, entity)
            theirs += share * _rarity(rarity, match)
    return mine / np.sqrt(high - low) + min(theirs / np.sqrt(end - start), _weight(graph, rarity, other))


@kernel
def _agreement(graph: Adjacency, alike: Vectors, rarity: Rarity, entities: Array, others: Array, scores: Array) -> None:
    for i in range(len(entities)):
        row = row_of(graph.ids, entities[i])
        # As if one rare edge disagreed, so that two entities of which little is known don't count as the same.
        own_weight = rarity.weights[-1]
        for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
            own_weight += _weight(graph, rarity, group)
        for column in range(others.shape[1]):
            if others[i, column] >= 0:
                other_row, agreed, weight = row_of(graph.ids, others[i, column]), 0.0, own_weight
                for other in range(graph.group_starts[other_row], graph.group_starts[other_row + 1]):
                    weight += _weight(graph, rarity, other)
                    own = group_in(graph, row, graph.slices[other])
                    if own >= 0:
                        agreed += _agreed(graph, alike, rarity, own, other)
                scores[i, column] = agreed / weight
