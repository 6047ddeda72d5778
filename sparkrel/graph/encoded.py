"""A graph in dense ids, and the way between ids and the users' keys."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pyspark import RDD
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkrel.config import LEAST_BROADCAST_MB
from sparkrel.graph.attributes import MARK, is_attribute, unmarked
from sparkrel.graph.holdout import Part
from sparkrel.graph.keys import Keys
from sparkrel.numeric.arrays import Array, select
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import Cluster, columns_of, map_batches, one_row

BROADCAST_KEYS = 500_000


@dataclass(frozen=True)
class Shape:
    """What the driver knows of a graph. It grows with the predicates and the distinct degrees alone."""

    predicates: list[str]
    """Those between entities, and then the marked ones of attributes."""
    counts: Array
    """Triples by predicate and `Part`."""
    degrees: Array
    """Rows of (degree, how many entities have it), highest degree first."""

    @cached_property
    def link_predicates(self) -> int:
        return sum(not key.startswith(MARK) for key in self.predicates)

    @property
    def names(self) -> list[str]:
        return [key.removeprefix(MARK) for key in self.predicates]

    @property
    def numbers(self) -> dict[str, int]:
        """By name. A predicate that has both links and literals stands for its links."""
        return {name: p for p, name in reversed(list(enumerate(self.names)))}

    @property
    def link_counts(self) -> dict[str, int]:
        return dict(zip(self.predicates[: self.link_predicates], self.counts.sum(axis=1).tolist(), strict=False))

    @property
    def links(self) -> int:
        return sum(self.link_counts.values())

    @property
    def entities(self) -> int:
        """With the attributes, which have rows too."""
        return int(self.degrees[:, 1].sum())

    @property
    def slices(self) -> int:
        return 2 * len(self.predicates)

    def triples(self, *parts: Part) -> int:
        return int(self.counts[:, list(parts or Part)].sum())

    def entities_above(self, degree: float) -> int:
        return int(self.degrees[self.degrees[:, 0] > degree, 1].sum())


@dataclass(frozen=True)
class Graph:
    """Entities are numbered by falling degree, so the best connected are simply the lowest ids."""

    cluster: Cluster
    shape: Shape
    entities: DataFrame
    """id, key, aliases (the keys that were merged into it)"""
    triples: DataFrame
    """s, p, o, part"""
    budget_mb: float = LEAST_BROADCAST_MB
    """For a broadcast of the keys."""
    pieces: RDD | None = None
    """The same triples as columns, where those are at hand. They are many times faster to scan than rows."""
    evidence: tuple[Part, ...] = tuple(Part)
    """Triples that sparkrel held out come back as evidence. Those that the user held out never do."""
    names: DataFrame | None = None
    """id and name of each entity that has one, and p and name of each such predicate."""

    @property
    def early_evidence(self) -> tuple[Part, ...]:
        """What the ranker is fitted on. Like the published graph, it has some evidence that the factors lack."""
        return self.evidence[: Part.RANKER]

    @property
    def unseen(self) -> list[Part]:
        return [part for part in Part if part not in self.early_evidence]

    def having(self, triples: DataFrame, counts: Array) -> "Graph":
        """The same entities with other triples."""
        return replace(self, shape=replace(self.shape, counts=counts), triples=triples, pieces=None)

    def columns(self, *parts: Part) -> RDD:
        """Pieces of s, p and o."""
        if self.pieces is None:
            return columns_of(self.part(*parts).select("s", "p", "o"))
        return self.pieces.mapValues(lambda some: select({n: some[n] for n in "spo"}, np.isin(some["part"], parts)))

    def part(self, *parts: Part) -> DataFrame:
        return self.triples.where(F.col("part").isin([part.value for part in parts]))

    @property
    def links(self) -> DataFrame:
        """The triples between entities."""
        return self.triples.where(F.col("p") < self.shape.link_predicates)

    @property
    def named(self) -> DataFrame:
        """The entities that users know: no attributes, and none that were forgotten."""
        return self.entities.where(~is_attribute("key"))

    @cached_property
    def predicates(self) -> DataFrame:
        """p, predicate, as in `Shape.numbers`"""
        numbers = self.shape.numbers
        keys = [name if numbers[name] == p else None for p, name in enumerate(self.shape.names)]
        return predicate_numbers(self.cluster, keys)

    @cached_property
    def predicate_names(self) -> dict[str, str]:
        rows = [] if self.names is None else self.names.select("p", "name").dropna().collect()
        keys = self.shape.names
        return {keys[p]: name for p, name in rows}

    @cached_property
    def texts(self) -> DataFrame:
        """id, key, and name if the graph has names."""
        keys = self.entities.select("id", unmarked("key").alias("key"))
        return keys if self.names is None else keys.join(self.names.select("id", "name"), "id", "left")

    @cached_property
    def keys(self) -> Broadcast[Keys] | None:
        """Those texts, if they fit the budget."""
        return Keys.shared(self.cluster, self.texts, self.shape.entities, self.budget_mb)

    def with_ids(self, frame: DataFrame, **columns: str) -> DataFrame:
        """Adds an id column for each named key column: NULL where the graph lacks the key."""
        names = spellings(self.entities)
        for id_column, key_column in columns.items():
            lookup = names.select(F.col("id").alias(id_column), F.col("key").alias(key_column))
            frame = frame.join(joinable(lookup, self.shape.entities), key_column, "left")
        return frame

    def with_keys(self, frame: DataFrame, **columns: str) -> DataFrame:
        """Adds a key column for each named id column: NULL where the id is negative."""
        if self.shape.entities > BROADCAST_KEYS and (keys := self.keys):
            schema = StructType([*frame.schema, *(StructField(name, StringType()) for name in columns)])
            return map_batches(frame, lambda batch: keys.value.added_to(batch, columns), schema)
        for key_column, id_column in columns.items():
            lookup = self.entities.select(F.col("id").alias(id_column), unmarked("key").alias(key_column))
            frame = frame.join(joinable(lookup, self.shape.entities), id_column, "left")
        return frame

    def with_names(self, frame: DataFrame, *keys: str) -> DataFrame:
        """If the graph has names, adds a column KEY_name for each of these columns of keys."""
        if self.names is None:
            return frame
        order = [*frame.columns, *(f"{key}_name" for key in keys)]
        for key in keys:
            names = self.texts.select("key", "name").dropna().toDF(key, f"{key}_name")
            frame = frame.join(joinable(names, self.shape.entities), key, "left")
        return frame.select(*order)

    def encode(self, triples: DataFrame) -> DataFrame:
        """Adds s, p and o to triples of keys. A predicate of attributes is known only where the object is open."""
        encoded = self.with_ids(triples, s="subject", o="object").join(self.predicates, "predicate", "left")
        return encoded.withColumn(
            "p", F.when((F.col("p") < self.shape.link_predicates) | F.isnull("object"), F.col("p"))
        )

    def lacking(self, triples: DataFrame) -> DataFrame:
        """The rows of (s, p, o) that the graph doesn't have. If they are few, the graph needs no shuffle."""
        rows, ids = self.cluster.persist(triples), ["s", "p", "o"]
        count = rows.count()
        return rows.join(joinable(self.triples.join(joinable(rows, count), ids, "semi"), count), ids, "anti")

    def decode(self, triples: DataFrame) -> DataFrame:
        """Adds subject, predicate and object to triples of ids."""
        return self.with_keys(triples, subject="s", object="o").join(self.predicates, "p")


def constant_list(values: list[Any], kind: str) -> Column:
    """As one literal: an expression for each element would be slow to plan."""
    return F.from_json(F.lit(json.dumps(values)), f"array<{kind}>")


def predicate_numbers(cluster: Cluster, keys: list[Any]) -> DataFrame:
    listed = one_row(cluster.spark, keys=constant_list(keys, "string"))
    return F.broadcast(listed.select(F.posexplode("keys").alias("p", "predicate")))


def joinable(lookup: DataFrame, rows: int) -> DataFrame:
    """Spark can't see the size of a frame that Python made, so it is told how to join it."""
    return lookup.hint("broadcast" if rows <= BROADCAST_KEYS else "shuffle_hash")


def triple_ends(k: Column, start: Column, end: Column) -> tuple[Column, Column]:
    """An edge's ends as subject and object."""
    forward = k % 2 == 0
    return F.when(forward, start).otherwise(end), F.when(forward, end).otherwise(start)


def with_triple_ends(edges: DataFrame) -> DataFrame:
    """Adds s and o to edges of entity, slice, answer."""
    subject, target = triple_ends(F.col("slice"), F.col("entity"), F.col("answer"))
    return edges.withColumns({"s": subject, "o": target})


def spellings(entities: DataFrame) -> DataFrame:
    """id, key: a row for each entity's key, and for each of its aliases."""
    return entities.select("id", F.explode(F.concat(F.array("key"), "aliases")).alias("key"))


def both_ways(triples: DataFrame, *carried: str) -> DataFrame:
    """Each triple of ids as two edges: entity, slice, answer."""
    edges = [
        F.struct(F.col(entity).alias("entity"), (2 * F.col("p") + side).alias("slice"), F.col(answer).alias("answer"))
        for side, (entity, answer) in enumerate((("s", "o"), ("o", "s")))
    ]
    return triples.select(F.inline(F.array(*edges)), *carried)
