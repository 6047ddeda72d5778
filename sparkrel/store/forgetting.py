"""Erases entities from a store, files and history included, and keeps them out from then on."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import InputError, SparkrelError
from sparkrel.graph.attributes import is_attribute, unmarked
from sparkrel.graph.spelling import near_keys
from sparkrel.numeric.arrays import Array
from sparkrel.spark.transport import Cluster, in_parallel
from sparkrel.store import erasure
from sparkrel.store.mentions import strings_of, without_mentions
from sparkrel.store.models import drop_mentions
from sparkrel.store.runs import all_runs
from sparkrel.store.tables import DERIVED, FORGETTING, OUTPUT, TABLES, Store, Table

Cleaner = Callable[[DataFrame], DataFrame]
NAMED_DOUBTS = 20


def without_forgotten(store: Store, triples: DataFrame) -> DataFrame:
    """The store remembers only digests of the keys."""
    if not store["forgotten"].exists():
        return triples
    digests = F.broadcast(store["forgotten"].read())
    for end in ("subject", "object"):
        triples = triples.join(digests, _digest(F.col(end)) == F.col("digest"), "anti")
    return triples


def erased_ids(store: Store, entities: DataFrame) -> Array:
    """A run keeps an erased entity's id, with no key, no factors and no triples."""
    rows = entities.where(F.isnull("key")).select("id").collect() if store["forgotten"].exists() else []
    return np.sort(np.array(rows, np.int64).ravel())


def largest_table(store: Store) -> int:
    """In rows, which Delta counts from its log."""
    tables = [store[name] for name in ("triples", "run_triples", "predictions")]
    return max(in_parallel(table.read().count for table in tables if table.exists()), default=0)


def forget(cluster: Cluster, store: Store, given: DataFrame) -> dict[str, Any]:
    """Each step can be repeated, so a failed call is simply made again."""
    for copy in store.tables():
        if str(copy).endswith(erasure.COPY):
            erasure.finish(copy.renamed(without=erasure.COPY))
    if not (own := [name for name in TABLES if store[name].exists()]):
        raise InputError(f"The store {store} has no tables.")
    store.require_ours(*own)
    outputs = [table for table in store.tables() if OUTPUT in table.properties()]
    for table in (*(store[name] for name in own), *outputs):
        erasure.require_droppable(table)

    given = _looked_up(store, given, outputs)
    absent = given.where(~F.col("found") & ~F.col("forgotten")).select("given")
    not_found = sorted(row.given for row in given.where("NOT found").select("given").collect())
    # A slip in a key must not be remembered, or the next try would pass for a repeat.
    doubts = near_keys(absent.toDF("key"), _held_keys(store, outputs)).localCheckpoint() if not_found else None
    meant = given if doubts is None else given.join(doubts.select(F.col("key").alias("given")), "given", "anti")
    keys = meant.select(F.explode("keys").alias("key"))
    if unfinished := store.is_forgetting():
        begun = _digest(F.col("key")) == F.col("digest")
        keys = keys.union(_held_keys(store, outputs).join(store["forgotten"].read(), begun, "semi"))
    if unfinished or not keys.isEmpty():
        _erase(cluster, store, keys.distinct(), outputs)
    found = given.where("found").count()
    if doubts is not None and (near := doubts.orderBy("key").take(NAMED_DOUBTS)):
        slips = "; ".join(f"{row.key!r}, but has {row.near[0]!r}" for row in near)
        raise InputError(
            f"Erased {found:,} entities. The store doesn't have {slips}. Nothing was erased for such keys: correct "
            f"or remove them, and run `forget` again. All keys not found: {', '.join(map(repr, not_found))}."
        )
    return {"keys": given.count(), "found": found, "not_found": not_found}


def _held_keys(store: Store, outputs: list[Table]) -> DataFrame:
    """key, with repeats. The published tables hold no entity that their run lacks."""
    tables = [*(store[name] for name in ("run_entities", "triples", "reviews", "run_requests")), *outputs]
    held = [(table.read(), table.is_output) for table in tables if table.exists()]
    empty = store.spark.range(0).select(F.lit("").alias("key"))
    return reduce(DataFrame.union, (rows.select(F.explode(strings_of(rows, kind))) for rows, kind in held), empty)


def _looked_up(store: Store, given: DataFrame, outputs: list[Table]) -> DataFrame:
    """given, the keys that it stands for, and whether one is `found` in the store or already `forgotten`."""
    bare = F.nullif(F.regexp_extract("given", "^<(.+)>$", 1), F.lit(""))
    spelt = given.distinct().toDF("given").withColumn("key", F.explode(F.array("given", bare))).dropna()
    held = _held_keys(store, outputs).join(F.broadcast(spelt.select("key")), "key", "semi").distinct()
    spelt = spelt.join(held.withColumn("found", F.lit(True)), "key", "left").fillna(False)
    digests = store["forgotten"].read() if store["forgotten"].exists() else held.limit(0).toDF("digest")
    spelt = spelt.join(digests, _digest(F.col("key")) == F.col("digest"), "left")
    # <iri> means the IRI, unless the store has that very key with its brackets.
    exact = F.max((F.col("key") == F.col("given")) & F.col("found"))
    keys = F.when(exact, F.array("given")).otherwise(F.collect_set("key")).alias("keys")
    forgotten = F.max(F.col("digest").isNotNull()).alias("forgotten")
    return spelt.groupBy("given").agg(keys, F.max("found").alias("found"), forgotten).localCheckpoint()


def _erase(cluster: Cluster, store: Store, keys: DataFrame, outputs: list[Table]) -> None:
    erased = None
    if store["run_entities"].exists():
        named = store["run_entities"].read().select("run_id", "id", F.concat(F.array("key"), "aliases").alias("names"))
        erased = named.withColumn("key", F.explode("names")).join(F.broadcast(keys), "key").localCheckpoint()
        erased = erased.unionByName(_orphans(store, named, erased)).localCheckpoint()
        keys = keys.union(erased.where(~is_attribute("key")).select(F.explode("names"))).distinct()
    keys = shown = keys.localCheckpoint()
    if erased is not None:
        shown = keys.union(erased.select(unmarked("key"))).distinct().localCheckpoint()

    store["forgotten"].set_properties({FORGETTING: "true"}, keys.select(F.col("key").alias("digest")))
    store["forgotten"].append(keys.select(_digest(F.col("key")).alias("digest")).subtract(store["forgotten"].read()))

    cited = F.contains("text", "key") | F.contains("problem", "key")
    cleaners: dict[str, Cleaner] = {
        # A prediction's facts have every key that its reasons cite.
        "predictions": lambda rows: without_mentions(rows, shown, False).sortWithinPartitions("subject"),
        "rules": lambda rows: without_mentions(rows, shown, True),
        "entity_factors": lambda rows: rows.join(F.broadcast(keys), F.col("entity") == F.col("key"), "anti"),
        "triples": partial(without_forgotten, store),
        "reviews": partial(without_forgotten, store),
        "run_requests": partial(without_forgotten, store),
        "rejects": lambda rows: rows.join(F.broadcast(keys), cited, "anti"),
        "run_checkpoints": lambda rows: rows.limit(0),
        "run_arrays": lambda rows: rows,
    }
    if erased is not None:
        ids = F.broadcast(erased.select("run_id", "id").distinct())
        for run in all_runs(store):
            if own := ids.where(F.col("run_id") == run.run_id).select("id").collect():
                drop_mentions(cluster, store, run, np.ravel(own))
        cleaners["run_triples"] = partial(_unlinked, ids=ids, ends="so")
        cleaners["run_literals"] = partial(_unlinked, ids=ids, ends="s")
        # A run builds these again from what is left.
        cleaners |= dict.fromkeys(DERIVED, lambda rows: rows.join(ids, "run_id", "anti"))
    work = [(store[name], clean) for name, clean in cleaners.items() if store[name].exists()]
    is_named = erased is not None and store["run_names"].exists()
    # An output may have an entity by its name alone.
    names = shown.union(store["run_names"].read().join(ids, ["run_id", "id"]).select("name")) if is_named else shown
    work += [(table, partial(without_mentions, keys=names, explanations=True, is_output=True)) for table in outputs]
    in_parallel(partial(_clean, table, clean) for table, clean in work)
    # These come last: a repeated call needs their names to clean the outputs, and their keys to find the ids.
    if is_named:
        _clean(store["run_names"], lambda rows: rows.join(ids, ["run_id", "id"], "anti"))
    if erased is not None:
        erasure.replace_without_history(store["run_entities"], partial(_blanked, ids=ids))
    if left := _held_keys(store, outputs).join(F.broadcast(keys), "key").head():
        raise SparkrelError(f"The store still has {left.key!r}. Run `forget` again while nothing else uses the store.")
    store["forgotten"].set_properties({FORGETTING: "false"})


def _clean(table: Table, clean: Cleaner) -> None:
    erasure.replace_without_history(table, clean)
    if clean(table.read()).count() != table.read().count():
        raise SparkrelError(f"{table} still has rows to erase. Run `forget` again while nothing else uses the store.")


def _orphans(store: Store, named: DataFrame, erased: DataFrame) -> DataFrame:
    """The attributes, such as the words of a name, that no entity but the erased ones has."""
    gone = F.broadcast(erased.select("run_id", F.col("id").alias("s")))
    used = store["run_triples"].read().join(gone, ["run_id", "s"], "anti").select("run_id", F.col("o").alias("id"))
    attributes = named.withColumn("key", F.col("names")[0]).where(is_attribute("key"))
    return attributes.join(used, ["run_id", "id"], "anti")


def _digest(key: Column) -> Column:
    return F.sha2(key, 256)


def _unlinked(triples: DataFrame, ids: DataFrame, ends: str) -> DataFrame:
    for end in ends:
        triples = triples.join(ids.withColumnRenamed("id", end), ["run_id", end], "anti")
    return triples


def _blanked(entities: DataFrame, ids: DataFrame) -> DataFrame:
    marked, kept = entities.join(ids.withColumn("erased", F.lit(True)), ["run_id", "id"], "left"), F.isnull("erased")
    blanks = {
        "key": F.lit(None),
        "aliases": F.slice("aliases", 1, 0),
        "factors": F.transform("factors", lambda x: F.lit(0).cast("float")),
    }
    return marked.withColumns({name: F.when(kept, F.col(name)).otherwise(blank) for name, blank in blanks.items()})
