"""The functions that fill, list and clean a store."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel.api.context import Destination, Names, Result, job_for, session_for
from sparkrel.config import resolve
from sparkrel.pipeline.ingest import ingest_source
from sparkrel.pipeline.read import read_reviewed
from sparkrel.sources.entities import read_keys
from sparkrel.sources.reader import Source
from sparkrel.spark import session
from sparkrel.spark.tuning import sql_settings
from sparkrel.store import forgetting, retention
from sparkrel.store.reviews import save_reviews
from sparkrel.store.runs import all_runs, published_run
from sparkrel.store.sql import run_query
from sparkrel.store.tables import Table
from sparkrel.synthetic.planted import Planted


def ingest(
    input: Source,
    store: Destination,
    *,
    append: bool = False,
    overwrite: bool = False,
    columns: Names | None = None,
    predicate: str | None = None,
    where: str | None = None,
    input_version: int | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Loads any source into the store's `triples` table.

    Args:
        input: The triples: a DataFrame, a path, a list of paths, or `table:NAME`.
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        append: Add to the table.
        overwrite: Replace the table.
        columns: The input's subject, predicate and object columns.
        predicate: The predicate of an edge list that has none.
        where: Read only the input rows that satisfy this SQL condition.
        input_version: The version of a Delta input. The default is the latest.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with the counts of rows that were read, rejected and added.

    Raises:
        InputError: A source or a setting is bad, or the table exists and neither `append` nor `overwrite` is given.

    Example:
        >>> sparkrel.ingest("dump.nt.gz", "kg", append=True)
    """
    with job_for(locals()) as job:
        return Result(ingest_source(job, input, append, overwrite), job.store)


def review(
    store: Destination,
    *,
    confirm: Source | None = None,
    reject: Source | None = None,
    withdraw: Source | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Records verdicts on triples in the store's `reviews` table, which it creates if need be.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        confirm: Triples that are facts.
        reject: Triples that are false, and never to be predicted.
        withdraw: Triples whose reviews no longer hold.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with how many triples the store now has as `confirmed` and as `rejected`.

    Raises:
        InputError: A source is bad, or a triple is in two of them.

    Example:
        >>> sparkrel.review("kg", confirm="right.tsv", reject="wrong.tsv")
    """
    with job_for(locals()) as job:
        sources = {"confirm": confirm, "reject": reject, "withdraw": withdraw}
        given = {flag: read_reviewed(job, source, flag) for flag, source in sources.items() if source is not None}
        return Result(save_reviews(job.store, given), job.store)


def runs(
    store: Destination,
    *,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Lists the store's runs.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The rows of `runs`, newest first. `current` marks the published one.

    Raises:
        InputError: The store has no runs.

    Example:
        >>> sparkrel.runs("kg").select("run_id", "current", "status").show()
    """
    with job_for(locals()) as job:
        current = published_run(job.store, all_runs(job.store))
        rows = run_query(job.store, "SELECT * FROM runs ORDER BY started_at DESC")
        is_current = F.col("run_id").eqNullSafe(current.run_id if current else "")
        return rows.select("run_id", is_current.alias("current"), *rows.columns[1:])


def prune(
    store: Destination,
    *,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Deletes old runs' data, and old files of the published tables.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with the ids of the `pruned` runs.

    Raises:
        InputError: A setting is bad, or a table is not sparkrel's.

    Example:
        >>> sparkrel.prune("kg", settings={"store.keep_runs": 1})
    """
    with job_for(locals()) as job:
        kept = retention.store_settings(job.store, all_runs(job.store), job.settings)
        return Result({"pruned": retention.prune(job.store, kept, always_vacuum=True)}, job.store)


def forget(
    store: Destination,
    entities: Source,
    *,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Erases entities from every table, run and checkpoint, and keeps them out of later runs.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        entities: A table of keys, or a file with one on each line.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with how many keys were `found`, and those that were `not_found`.

    Raises:
        InputError: A key is nearly, but not quite, one that the store has. The others are erased.

    Example:
        >>> sparkrel.forget("kg", "keys.txt").summary["not_found"]
    """
    with job_for(locals(), settled=False) as job:
        keys = read_keys(job.cluster, entities)
        job.sizing.expect(forgetting.largest_table(job.store) + keys.count())
        with job.stage("forget"):
            return Result(forgetting.forget(job.cluster, job.store, keys), job.store)


def generate(
    output: Destination,
    *,
    size: int = 1_000_000,
    nodes: int | None = None,
    relations: int = 50,
    seed: int | None = None,
    withheld: Destination | None = None,
    integer_keys: bool = False,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Writes a seeded graph of any size, with planted structure.

    Args:
        output: The Delta table to write.
        size: About how many triples.
        nodes: How many entities. The default is a tenth of the triples.
        relations: How many predicates.
        seed: The default is 0.
        withheld: A Delta table for the true facts that the graph lacks.
        integer_keys: Integers instead of IRIs.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The graph's triples.

    Raises:
        InputError: No graph has these sizes, or a table exists.

    Example:
        >>> sparkrel.generate("graph", size=10_000_000, withheld="truth")
    """
    arguments = dict(locals())
    planted = Planted(size, nodes or size // 10, relations, resolve(arguments).model.seed)
    session.require_usable(spark := session_for(arguments))
    tables = [Table.at(spark, place).as_output(overwrite) for place in (output, withheld) if place]
    facts = planted.frame(spark, not integer_keys)
    with sql_settings(spark, session.log_reading(spark)):
        for table, is_withheld in zip(tables, (False, True), strict=False):
            table.replace_output(facts.where(F.col("withheld") == is_withheld).drop("withheld"))
    return tables[0].read()
