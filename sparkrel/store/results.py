"""The tables that people read, and what a run was asked for."""

import json
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import SparkrelError
from sparkrel.evaluation.metrics import Metric
from sparkrel.numeric.arrays import parts_needed
from sparkrel.sources.columns import KEYS
from sparkrel.sources.reader import Triples
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster, freeing_shuffles, in_parallel
from sparkrel.store import migration
from sparkrel.store.details import Details
from sparkrel.store.forgetting import without_forgotten
from sparkrel.store.history import retention_properties
from sparkrel.store.runs import RUN, Run, now
from sparkrel.store.tables import PUBLISHED, Store

METRICS = pa.schema({**dict.fromkeys(("split", "scorer", "predicate", "metric"), pa.string()), "value": pa.float64()})
TURN = "sparkrel.turn"
# On `predictions`: the runs that were published before its own and not withdrawn, as a JSON list, oldest first.
EARLIER = "sparkrel.earlier"
FILE_ROWS = 500_000
PREDICTED_TRIPLES = """
    SELECT subject, predicate, object, probability, score, explanation, evidence, run_id, published_at,
           subject_name, object_name, reasons
    FROM (SELECT *, row_number() OVER (PARTITION BY subject, predicate, object
                                       ORDER BY probability DESC, score DESC, predicted) AS place
          FROM {predictions} WHERE flag IS NULL)
    WHERE place = 1
"""


class Superseded(SparkrelError):
    """A newer run got to the published tables first."""


def metrics_frame(cluster: Cluster, metrics: Sequence[Metric]) -> DataFrame:
    return cluster.small_frame(pa.Table.from_pylist([metric._asdict() for metric in metrics], METRICS))


def save_rejects(store: Store, run_id: str, sources: Sequence[Triples]) -> None:
    if any(source.rejected for source in sources):
        rows = reduce(DataFrame.union, (source.rejects for source in sources))
        # A malformed row may name a forgotten entity, and there is no telling which part of it is a key.
        if store["forgotten"].exists():
            rows = rows.withColumns(dict.fromkeys(("text", "problem"), F.lit(None).cast("string")))
        store["rejects"].replace_run(run_id, rows)


class Requests(NamedTuple):
    """The queries to publish answers for, if not the default ones, the triples never to predict, and the candidates.

    All have the columns of a triple. A candidate is a subject, perhaps with a predicate.
    """

    asked: DataFrame | None
    exclude: DataFrame | None
    candidates: DataFrame | None


def save_requests(store: Store, run: Run, requests: Requests) -> Run:
    kinds = {kind: rows for kind, rows in requests._asdict().items() if rows is not None}
    if parts := [rows.select(F.lit(kind).alias("kind"), *KEYS) for kind, rows in kinds.items()]:
        store["run_requests"].replace_run(run.run_id, without_forgotten(store, reduce(DataFrame.union, parts)))
    return run.having(Details(requests=list(kinds)))


def load_requests(store: Store, run: Run) -> Requests:
    def rows(kind: str) -> DataFrame:
        return store["run_requests"].read_run(run.run_id).where(F.col("kind") == kind).select(*KEYS)

    return Requests(*(rows(kind) if kind in run.details.requests else None for kind in Requests._fields))


def stamped(store: Store, rows: DataFrame) -> DataFrame:
    """Adds the time, and since when each triple has been among the published predictions."""
    rows = rows.withColumn("published_at", F.timestamp_micros(F.lit(now())))
    if not store["predictions"].exists():
        return rows.withColumn("first_published_at", F.col("published_at"))
    current = migration.upgraded_predictions(store["predictions"].read())
    joined = rows.join(current.groupBy(*KEYS).agg(F.min("first_published_at").alias("since")), list(KEYS), "left")
    return joined.select(*rows.columns, F.coalesce("since", "published_at").alias("first_published_at"))


def clustered(rows: DataFrame, key: str, expected: int) -> DataFrame:
    """Gives each file its own range of keys, so that a lookup skips the others."""
    files, cores = parts_needed(expected, FILE_ROWS), rows.sparkSession.sparkContext.defaultParallelism
    return (rows.repartitionByRange(files, key) if files > 2 else rows.coalesce(cores)).sortWithinPartitions(key)


def next_turn(store: Store, run: Run, force: bool) -> int:
    """Publications are ordered by when their runs started. A forced one takes its turn now."""
    taken = [(int(found[TURN]), found[RUN]) for name in PUBLISHED if TURN in (found := store[name].properties())]
    turn, holder = max(taken, default=(0, run.run_id))
    if force or holder == run.run_id:
        return max(turn + 1, now() if force else run.started_at)
    if turn > run.started_at:
        raise Superseded(holder)
    return run.started_at


def publication_order(store: Store, runs: list[Run]) -> list[str]:
    """The runs that rollbacks would go back to, oldest first, and then the published one."""
    if RUN not in (properties := store["predictions"].properties()):
        return []
    earlier = json.loads(properties[EARLIER]) if EARLIER in properties else migration.published_in_order(runs)
    unusable = {properties[RUN], *(run.run_id for run in runs if run.status == "pruned")}
    return [*(run_id for run_id in earlier if run_id not in unusable), properties[RUN]]


def publish_tables(
    store: Store, run: Run, tables: Mapping[str, DataFrame], turn: int, hours: int, runs: list[Run], going_back: bool
) -> None:
    """Replaces each table in one commit, `predictions` last, and keeps the old files for so many `hours`.

    Delta drops a write whose transaction version it has already passed, and decides that within the commit. So
    however two publications interleave, each table ends up with the later turn.
    """

    def replace(name: str) -> None:
        properties = {RUN: run.run_id, TURN: str(turn)} | retention_properties(store[name], hours)
        if name == PUBLISHED[-1]:
            order = publication_order(store, runs)
            # Going back to a run withdraws all that were published after it.
            order = order[: order.index(run.run_id)] if going_back and run.run_id in order else order
            properties[EARLIER] = json.dumps([run_id for run_id in order if run_id != run.run_id])
        store[name].replace(
            tables[name].withColumn("run_id", F.lit(run.run_id)), properties, txnAppId="sparkrel", txnVersion=turn
        )
        if (holder := store[name].properties()[RUN]) != run.run_id:
            raise Superseded(holder)

    with portion(0.6), freeing_shuffles(store.spark):
        in_parallel(partial(replace, name) for name in PUBLISHED[:-1])
    replace(PUBLISHED[-1])
    if isinstance(store.root, str):
        view, query = store["predicted_triples"], PREDICTED_TRIPLES.format(predictions=store["predictions"].identifier)
        store.spark.sql(f"CREATE VIEW IF NOT EXISTS {view.identifier} AS {query}")
        migration.upgrade_view(view, query)
