"""The `reviews` table: what people have said of triples. The latest verdict on a triple counts."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.sources.columns import KEYS
from sparkrel.spark.transport import one_row
from sparkrel.store import migration
from sparkrel.store.forgetting import without_forgotten
from sparkrel.store.runs import now
from sparkrel.store.tables import Store

VERDICTS = {"confirm": "confirmed", "reject": "rejected", "withdraw": None}
COLUMNS = {**dict.fromkeys((*KEYS, "verdict"), "string"), "reviewed_at": "timestamp"}


class Reviews(NamedTuple):
    rows: DataFrame
    """A row for each triple, and whether it is `confirmed`."""
    size: int
    checksum: str

    def having(self, confirmed: bool) -> DataFrame:
        return self.rows.where(F.col("confirmed") == confirmed).select(*KEYS)

    def flagging_rejected(self, rows: DataFrame) -> DataFrame:
        flag = F.coalesce("flag", F.when(~F.col("confirmed"), "rejected"))
        return rows.join(self.rows, list(KEYS), "left").withColumn("flag", flag).drop("confirmed")


def save_reviews(store: Store, given: Mapping[str, DataFrame]) -> dict[str, int]:
    """`given` has triples for some keys of VERDICTS. Counts the store's verdicts after one commit."""
    table = store["reviews"]
    store.require_ours("reviews", "runs")
    parts = [rows.select(*KEYS, F.lit(flag).alias("flag")) for flag, rows in given.items()]
    if parts:
        flags = reduce(DataFrame.union, parts).groupBy(*KEYS).agg(F.min("flag"), F.max("flag"))
        rows = without_forgotten(store, flags.toDF(*KEYS, "flag", "other")).localCheckpoint()
        if both := rows.where(F.col("flag") != F.col("other")).head():
            raise InputError(f"({', '.join(both[:3])}) is in both --{both.flag} and --{both.other}. Keep it in one.")
    store.create()
    migration.raise_format(store)
    if not table.exists():
        blanks = {name: F.lit(None).cast(kind) for name, kind in COLUMNS.items()}
        table.append(one_row(store.spark, **blanks).limit(0))
    if parts:
        verdict = F.coalesce(*(F.when(F.col("flag") == flag, F.lit(word)) for flag, word in VERDICTS.items()))
        table.merge(rows.select(*KEYS, verdict, F.timestamp_micros(F.lit(now()))).toDF(*COLUMNS), KEYS, "verdict")
    reviews = load_reviews(store)
    confirmed = reviews.having(True).count() if reviews else 0
    return {"confirmed": confirmed, "rejected": reviews.size - confirmed if reviews else 0}


def load_reviews(store: Store) -> Reviews | None:
    """A snapshot, since analysts may add rows at any time."""
    if not (table := store["reviews"]).exists():
        return None
    table.require_ours()
    verdict = F.lower(F.trim("verdict"))
    is_bad = ~F.coalesce(verdict.isin("confirmed", "rejected"), F.lit(False))
    for key in KEYS:
        is_bad |= F.coalesce(key, F.lit("")) == ""
    # `review` stamps all rows of its triples, so a row with no time is later than any that it wrote.
    time = F.coalesce(F.unix_micros("reviewed_at"), F.lit(2**63 - 1))
    latest = F.max(F.struct(is_bad.alias("bad"), time.alias("time"), verdict.alias("verdict"))).alias("latest")
    rows = without_forgotten(store, table.read()).groupBy(*KEYS).agg(latest).select(*KEYS, "latest.*").localCheckpoint()
    total = F.sum(F.xxhash64(*KEYS, "verdict").cast("decimal(38)"))
    size, checksum, bad = rows.agg(F.count("*"), total, F.count_if("bad")).collect()[0]
    if bad:
        row = rows.where("bad").select(*KEYS, "verdict").take(1)[0]
        raise InputError(
            f"{table} has the row {tuple(row)}. A review needs a whole triple, and the verdict 'confirmed' or "
            "'rejected'. Correct or delete it."
        )
    rows = rows.select(*KEYS, (F.col("verdict") == "confirmed").alias("confirmed"))
    return Reviews(rows, size, f"{size}:{checksum}") if size else None
