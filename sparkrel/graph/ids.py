"""Gives entities dense ids, in two scans of the triples.

The first counts the ends' hashes, which numbers the entities. The second looks the hashes up, and shuffles each triple
as three integers and each key once. If that finds repeated triples, the degrees are corrected and it is done again.
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import RDD
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkrel.config import LEAST_BROADCAST_MB, HoldoutSettings
from sparkrel.errors import InputError
from sparkrel.graph.attributes import MARK
from sparkrel.graph.dictionary import ENTRY_BYTES, WITNESS_BITS, WITNESS_MASK, DegreeCounts, Dictionary
from sparkrel.graph.encoded import Graph, Shape, predicate_numbers
from sparkrel.graph.holdout import Holdout, Part
from sparkrel.numeric.arrays import Array, Columns, compact, parts_needed, run_starts, select, sort_rows, stack
from sparkrel.numeric.packing import Packed
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster, columns_of, map_messages, split, tree_reduce

log = logging.getLogger(__name__)

MAX_PREDICATES = 30_000
PART_TRIPLES = 4_000_000
ENDS = {"s": "subject", "o": "object"}
TRIPLES = pa.schema({"s": pa.int64(), "p": pa.int32(), "o": pa.int64(), "part": pa.int8()})
NO_TRIPLES = dict.fromkeys(TRIPLES.names, np.empty(0, np.int8))
KEYS = pa.schema({"id": pa.int64(), "key": pa.string()})
REPEATS = pa.schema({"id": pa.int64(), "times": pa.int64()})


def encode(
    cluster: Cluster,
    triples: DataFrame,
    aliases: DataFrame | None,
    holdout: Holdout,
    settings: HoldoutSettings,
    budget_mb: float = LEAST_BROADCAST_MB,
) -> tuple[Graph, Holdout]:
    """Encodes (subject, predicate, object, held_out). The last is NULL where the holdout is to decide."""
    with portion(0.05):
        sizes = count_predicates(triples)
    predicates, counts = list(sizes), np.outer(list(sizes.values()), np.arange(len(Part)) == Part.TRAIN)
    with cluster.scope() as scratch:
        with portion(0.3):
            counted, hashed = count_degrees(scratch, triples, int(counts.sum()))
        parts = counted.shards.getNumPartitions()
        hashed = hashed.join(predicate_numbers(cluster, predicates), "predicate")
        while True:
            shape, attempt = Shape(predicates, counts, counted.degrees), cluster.scope()
            sized = holdout.sized(shape.links, settings)
            part = F.when(F.col("p") < shape.link_predicates, sized.part(sized.ticket(), F.col("held_out")))
            rows = hashed.withColumn("part", part.otherwise(Part.TRAIN.value).cast("byte"))
            with portion(0.03):
                dealt = _deal(cluster, rows, counted, shape, parts, budget_mb)
            with portion(0.9):
                pieces = attempt.persist(dealt.triples())
                counts = tree_reduce(pieces.mapValues(partial(_counts, predicates=len(predicates))), np.add)
            if counts.sum() == shape.triples():
                break
            counted = counted.without(dealt.repeats(attempt))
            attempt.close()
            dealt.scope.close()
        if not counts[: shape.link_predicates, Part.TRAIN].any():
            raise InputError("Every input triple is also in --valid, so none is left to train on.")
        entities = cluster.persist(_with_aliases(dealt.keys(cluster), aliases))
        entities.count()
        dealt.scope.close()
    shape = Shape(predicates, counts, shape.degrees)
    return Graph(cluster, shape, entities, _as_rows(cluster, pieces, shape), budget_mb, pieces), sized


def count_degrees(cluster: Cluster, triples: DataFrame, count: int) -> tuple[DegreeCounts, DataFrame]:
    """And the `count` triples with the hashes that it goes by."""
    # Two keys in 10⁸ share a hash about once in 4,000 graphs. Another salt parts them.
    hashings = (_with_hashes(triples, salt) for salt in itertools.count())
    parts = parts_needed(count, PART_TRIPLES, cluster.cores)
    tries = ((DegreeCounts.of(cluster, rows, parts), rows) for rows in hashings)
    return next((counted, rows) for counted, rows in tries if not counted.clashes)


def _with_hashes(triples: DataFrame, salt: int) -> DataFrame:
    for end, key in ENDS.items():
        check = (F.crc32(F.col(key).cast("binary")).bitwiseAND(0xFFFF) - 0x8000).cast("short")
        triples = triples.withColumns({f"h{end}": _hash(key, salt), f"c{end}": check})
    return triples


def _hash(key: str, salt: int) -> Column:
    return F.xxhash64(F.lit(salt), key)


@dataclass(frozen=True)
class Shuffled:
    """Triples in ids, with their repeats, and the keys."""

    pieces: RDD
    scope: Cluster
    """Closing it frees the files."""

    def triples(self) -> RDD:
        return map_messages(
            self.pieces, lambda _, parts: Packed.of(_triples, map(compact, _distinct(parts)[0].values()))
        )

    def repeats(self, cluster: Cluster) -> DataFrame:
        def ends(_: int, parts: list[Columns]) -> Columns:
            triples, times = _distinct(parts)
            again = select(triples | {"times": times - 1}, times > 1)
            return {"id": np.append(again["s"], again["o"]), "times": np.tile(again["times"], 2)}

        return cluster.frame(map_messages(self.pieces, ends), REPEATS)

    def keys(self, cluster: Cluster) -> DataFrame:
        def listed(_: int, parts: list[Columns]) -> Columns:
            nothing = {"id": np.empty(0, np.int64), "key": np.empty(0, object)}
            keys = stack([nothing, *(part for part in parts if "key" in part)])
            return select(keys, np.unique(keys["id"], return_index=True)[1])

        return cluster.frame(map_messages(self.pieces, listed), KEYS)


def _deal(
    cluster: Cluster, rows: DataFrame, counted: DegreeCounts, shape: Shape, parts: int, budget_mb: float
) -> Shuffled:
    dictionary, hubs = None, shape.entities_above(shape.triples() / parts / 4)
    rows = rows.select(*ENDS.values(), "hs", "ho", F.col("p").cast("short"), "part")
    if shape.entities * ENTRY_BYTES <= budget_mb * 2**20:
        # It outlasts the shuffle, as the triples that a lost executor held are made again from the input.
        dictionary = cluster.broadcast(counted.dictionary())
    else:
        for end in ENDS:
            rows = rows.join(counted.frame().toDF(f"h{end}", f"e{end}").hint("shuffle_hash"), f"h{end}")

    def write(some: dict[str, Any]) -> Iterator[tuple[int, Columns]]:
        owners = np.where(some["s"] < hubs, some["o"], some["s"]) % parts
        yield from split({name: compact(some[name]) for name in NO_TRIPLES}, owners)
        ids = np.concatenate([some[end][some[key].is_valid().to_numpy(False)] for end, key in ENDS.items()])
        keys = pa.concat_arrays([some[key].drop_null() for key in ENDS.values()])
        ids, firsts = np.unique(ids, return_index=True)
        yield from split({"id": ids, "key": keys.take(firsts).to_numpy(False)}, ids % parts)

    scope, messages = cluster.scope(), columns_of(rows, write, partial(_in_ids, dictionary=dictionary))
    return Shuffled(scope.shuffle(messages, parts), scope)


def _in_ids(batch: pa.RecordBatch, dictionary: Broadcast[Dictionary] | None) -> pa.RecordBatch:
    """A key stays only in the row that witnesses it."""
    columns = {name: batch[name] for name in ("p", "part")}
    for (end, key), other in zip(ENDS.items(), "os", strict=True):
        entries = dictionary.value.look_up(batch[f"h{end}"].to_numpy()) if dictionary else batch[f"e{end}"].to_numpy()
        if entries.min(initial=0) < 0:
            raise InputError("The input changed while it was being read.")
        witnessed = (entries ^ batch[f"h{other}"].to_numpy()) & WITNESS_MASK == 0
        columns |= {end: entries >> WITNESS_BITS, key: pc.if_else(witnessed, batch[key], None)}
    return pa.RecordBatch.from_pydict(columns)


def _triples(*columns: Array) -> Columns:
    return dict(zip(TRIPLES.names, columns, strict=True))


def _counts(triples: Columns, predicates: int) -> Array:
    cells = triples["p"].astype(np.int64) * len(Part) + triples["part"]
    return np.bincount(cells, minlength=predicates * len(Part)).reshape(predicates, -1)


def _as_rows(cluster: Cluster, pieces: RDD, shape: Shape) -> DataFrame:
    """Of a large graph only the held-out parts are cached, and a query for those reads no others."""
    if shape.triples() <= PART_TRIPLES:
        return cluster.persist(cluster.frame(pieces, TRIPLES))
    trained = cluster.frame(pieces.mapValues(lambda some: select(some, some["part"] == Part.TRAIN)), TRIPLES)
    held_out = cluster.frame(pieces.mapValues(lambda some: select(some, some["part"] != Part.TRAIN)), TRIPLES)
    trained = trained.withColumn("part", F.lit(Part.TRAIN.value).cast("byte"))
    return trained.union(cluster.persist(held_out.repartition(cluster.cores)))


def _distinct(parts: list[Columns]) -> tuple[Columns, Array]:
    """And how often each occurs. A triple that is both in the input and held out by the user is held out."""
    *ends, kinds = sort_rows(*stack([NO_TRIPLES, *(part for part in parts if "s" in part)]).values())
    starts = run_starts(*ends)
    return select(_triples(*ends, kinds), starts[1:] - 1), np.diff(starts)


def count_predicates(triples: DataFrame) -> dict[str, int]:
    """The rows of each, in the order of their numbers."""
    rows = triples.groupBy("predicate").count().limit(MAX_PREDICATES + 1).collect()
    if all(row[0].startswith(MARK) for row in rows) and len(rows) <= MAX_PREDICATES:
        raise InputError("No triples are left to learn from.")
    if len(rows) > MAX_PREDICATES:
        raise InputError(
            f"The input has more than {MAX_PREDICATES:,} distinct predicates, which is the limit. "
            "If its columns are in another order, name them with --columns."
        )
    spellings: dict[str, str] = {}
    for key in sorted(row[0] for row in rows):
        if (other := spellings.setdefault(key.casefold().strip(), key)) != key:
            log.warning("The predicates %r and %r differ only in case or spaces, and stay apart", other, key)
            break
    return dict(sorted(map(tuple, rows), key=lambda row: (row[0].startswith(MARK), row[0])))


def _with_aliases(entities: DataFrame, aliases: DataFrame | None) -> DataFrame:
    none = F.array().cast("array<string>")
    if aliases is None:
        return entities.withColumn("aliases", none)
    merged = aliases.groupBy("key").agg(F.sort_array(F.collect_list("alias")).alias("aliases"))
    return entities.join(merged, "key", "left").select("id", "key", F.coalesce("aliases", none).alias("aliases"))
