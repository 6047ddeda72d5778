"""The names of entities and predicates, from a source of labels and from the input's own literals."""

from enum import IntEnum

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import RDFS
from sparkrel.graph.attributes import MARK
from sparkrel.graph.encoded import Graph, Shape, predicate_numbers
from sparkrel.numeric.arrays import Array

# The predicates whose literals are names, the preferred ones first.
NAMING = (
    *("http://www.w3.org/2004/02/skos/core#prefLabel", "skos:prefLabel", f"{RDFS}label", "rdfs:label"),
    *("http://schema.org/name", "https://schema.org/name", "schema:name", "name"),
)
NAME_CHARACTERS = 200


class Field(IntEnum):
    """What a slice leads to."""

    ENTITY = 0
    NAME = 1
    TEXT = 2
    """The words or bins of any other literal."""


def fields_of(shape: Shape) -> Array:
    """By slice."""
    fields = np.full(shape.slices, Field.ENTITY, np.int8)
    fields[2 * shape.link_predicates :: 2] = [
        Field.NAME if key.removeprefix(MARK) in NAMING else Field.TEXT
        for key in shape.predicates[shape.link_predicates :]
    ]
    return fields


def label_literals(labels: DataFrame) -> DataFrame:
    """Labels as triples of the predicates `name` and `description`."""
    texts = (F.struct(F.lit(kind).alias("predicate"), F.col(kind).alias("object")) for kind in ("name", "description"))
    return labels.select(F.col("entity").alias("subject"), F.inline(F.array(*texts))).dropna()


def find_names(graph: Graph, triples: DataFrame, labels: DataFrame | None) -> DataFrame:
    """As `Graph.names`, from rows of TRIPLE. A label goes before any literal, and English before other languages."""
    foreign = F.coalesce(~F.col("language").rlike("(?i)^en(-|$)"), F.lit(False)).cast("int")
    places = (F.when(F.col("predicate") == key, place) for place, key in enumerate(NAMING, 1))
    place = F.coalesce(*places) + len(NAMING) * foreign
    stated = triples.where((F.col("object_kind") == "literal") & F.col("predicate").isin(*NAMING))
    rows = stated.select("subject", place, "object")
    if labels is not None:
        rows = rows.union(labels.select("entity", F.lit(0), "name"))
    name = F.substring(F.trim(F.regexp_replace("name", r"[\s\h]+", " ")), 1, NAME_CHARACTERS)
    rows = rows.toDF("key", "place", "name").withColumn("name", name).where(F.col("name") != "")
    of_entities = graph.with_ids(rows, id="key").dropna()
    of_predicates = rows.join(predicate_numbers(graph.cluster, graph.shape.names).toDF("p", "key"), "key")
    both = of_entities.unionByName(of_predicates, allowMissingColumns=True)
    return both.groupBy("id", "p").agg(F.min(F.struct("place", "name"))["name"].alias("name"))
