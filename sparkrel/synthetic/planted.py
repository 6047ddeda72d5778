"""A graph of any size with types, communities, skew and planted rules, made a piece at a time on the executors.

Entity e has type e % TYPES, and the entities of a type are dealt into communities. Predicate 0 states the types.
The others come in families of four, between three types:

    a(x, y)    y is drawn from the community that x's leads to, popular members far more often
    b(y, z)    z is drawn likewise, but once for each y
    c(x, z)    follows from a(x, y), b(y, z)
    d(y, x)    follows from a(x, y)
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.numeric.arrays import Array, Columns, draw, parts_needed, select, stack

TYPES = 8
COMMUNITIES = 32
ENTITY = "http://example.org/knowledge-graph/entity/Q"
PREDICATE = "http://example.org/knowledge-graph/property/P"
# Popular entities repeat b and c facts, so a motif adds about this many distinct triples.
TRIPLES_PER_MOTIF = 3.2
PIECE = 100_000


@dataclass(frozen=True)
class Planted:
    triples: int
    entities: int
    predicates: int
    seed: int = 0
    missing: float = 0.1

    def __post_init__(self) -> None:
        if not (2 * TYPES <= self.entities < self.triples and self.predicates >= 5):
            raise InputError(
                f"A generated graph needs at least {2 * TYPES} entities, more triples than entities, "
                "and at least 5 predicates."
            )

    @property
    def pieces(self) -> int:
        return parts_needed(max(self._motifs, self.entities), PIECE)

    @property
    def _motifs(self) -> int:
        return int((self.triples / (1 - self.missing) - self.entities) / TRIPLES_PER_MOTIF)

    def piece(self, number: int) -> Columns:
        """s, p, o and whether the fact is `withheld`. Facts may repeat."""
        typed, motifs = (np.arange(number, total, self.pieces) for total in (self.entities, self._motifs))
        families, members = -(-(self.predicates - 1) // 4), self.entities // TYPES
        communities = min(COMMUNITIES, max(1, members // 16))
        family = (families + 1) ** draw(self.seed, 0, motifs) - 1
        family = family.astype(np.int64)

        def entity(place: int, index: Array) -> Array:
            return index * TYPES + (draw(self.seed, 1, family, place) * TYPES).astype(np.int64)

        def follow(place: int, index: Array, luck: Array) -> Array:
            community = (index + draw(self.seed, 2, family, place) * communities).astype(np.int64) % communities
            return ((members // communities + 1) ** luck - 1).astype(np.int64) * communities + community

        x = (members * draw(self.seed, 3, motifs) ** 1.5).astype(np.int64)
        y = follow(1, x, draw(self.seed, 4, motifs) ** 0.6)
        z = follow(2, y, draw(self.seed, 5, family, y))
        x, y, z = (entity(place, index) for place, index in enumerate((x, y, z)))
        facts = [
            {"s": s, "p": 1 + 4 * family + step, "o": o} for step, (s, o) in enumerate(((x, y), (y, z), (x, z), (y, x)))
        ]
        rows = stack([*facts, {"s": typed, "p": np.zeros_like(typed), "o": self.entities + typed % TYPES}])
        rows = select(rows, rows["p"] < self.predicates)
        return rows | {"withheld": draw(self.seed, 6, *rows.values()) < self.missing}

    def frame(self, spark: SparkSession, iris: bool) -> DataFrame:
        """subject, predicate, object, withheld: each true fact once."""

        def make(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                yield from (pa.RecordBatch.from_pydict(self.piece(number)) for number in batch["id"].to_pylist())

        pieces = spark.range(
            self.pieces, numPartitions=parts_needed(self.pieces, 10, spark.sparkContext.defaultParallelism)
        )
        facts = pieces.mapInArrow(make, "s long, p long, o long, withheld boolean")
        facts = facts.repartition(pieces.rdd.getNumPartitions(), "s", "p", "o").distinct()
        keys = {"subject": ("s", ENTITY), "predicate": ("p", PREDICATE), "object": ("o", ENTITY)}
        return facts.select(
            *((F.concat(F.lit(prefix), id_) if iris else F.col(id_)).alias(key) for key, (id_, prefix) in keys.items()),
            "withheld",
        )
