"""The functions that put a stored run's factors to other uses."""

from collections.abc import Mapping
from os import fspath
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel.analysis.classify import predict_labels
from sparkrel.analysis.fold_in import fold_in_entities
from sparkrel.analysis.query import sparql
from sparkrel.analysis.query.joins import answer_pattern
from sparkrel.analysis.report.page import render_report
from sparkrel.analysis.resolve.duplicates import find_duplicates
from sparkrel.analysis.similar import similar_entities, similar_predicates
from sparkrel.analysis.taxonomy import build_taxonomy
from sparkrel.api.context import Destination, Names, Result, run_for
from sparkrel.config import resolve as resolve_settings
from sparkrel.errors import InputError
from sparkrel.pipeline.load import load_trained
from sparkrel.pipeline.read import read_other, read_requests, read_restrictions, restrictions_of
from sparkrel.sources.entities import read_keys
from sparkrel.sources.reader import Source
from sparkrel.spark.filesystem import HadoopPath
from sparkrel.store.models import stored_literals
from sparkrel.store.tables import Table


def similar(
    store: Destination,
    *,
    of: str = "entities",
    entities: Source | None = None,
    top_k: int | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """The nearest entities of each entity, or the nearest predicates of each predicate.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        of: `entities` or `predicates`.
        entities: A table of keys, or a file with one on each line. The default is all entities.
        top_k: Neighbours for each. The default is 10.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A row for each neighbour, with its `rank`, its `score`, and the facts that are `shared`.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.similar("kg", entities="keys.txt", top_k=5).show()
    """
    if of not in ("entities", "predicates") or (of == "predicates" and entities is not None):
        raise InputError("--of is entities or predicates, and --entities goes with the first.")
    with run_for(locals()) as (job, stored, deliver), job.stage("similar"):
        keys = None if entities is None else read_keys(job.cluster, entities)
        rows = similar_entities(job, stored, keys) if of == "entities" else similar_predicates(job, stored)
        return deliver(rows, rows.columns[0], "rank")


def resolve(
    store: Destination,
    *,
    type: str | None = None,
    top_k: int | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Finds likely duplicates, and groups them.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        type: Only entities of this class or its subclasses.
        top_k: Candidates for each entity, if that is more than 24.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        Pairs, the likeliest first, with their `cluster` and the fields that agree and differ.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.resolve("kg", type="Person").where("probability > 0.9").show()
    """
    with run_for(locals()) as (job, stored, deliver), job.stage("resolve"):
        pairs = find_duplicates(job, stored, stored_literals(job.store, stored.run), type)
        return deliver(pairs, F.desc("probability"), F.desc("score"), "entity", "duplicate")


def classify(
    store: Destination,
    *,
    predicates: Names | None = None,
    entities: Source | None = None,
    candidates: Source | None = None,
    top_k: int | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Predicts the types or labels that entities lack.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        predicates: The predicates that hold the labels. The default is `rdf:type`.
        entities: A table of keys, or a file with one on each line. The default is all entities.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        top_k: Labels for each entity. The default is 10.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A row for each entity and `label`, with its probability and explanation.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.classify("kg", predicates=["affiliation"]).where("rank = 1").show()
    """
    with run_for(arguments := dict(locals())) as (job, stored, deliver):
        keys, trained = None if entities is None else read_keys(job.cluster, entities), load_trained(job, stored)
        # Not the run's own setting, which says what it was to publish.
        named, restrictions = (
            resolve_settings(arguments).predict.predicates,
            read_restrictions(job, stored.run, candidates),
        )
        with job.stage("classify"):
            return deliver(predict_labels(job, trained, named, keys, restrictions), "entity", "predicate", "rank")


def taxonomy(
    store: Destination,
    *,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Sorts the entities into a hierarchy of clusters.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        Each entity's cluster at each level. The first rows are each cluster's most typical member.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.taxonomy("kg").where("level = 1").show()
    """
    with run_for(locals()) as (job, stored, deliver), job.stage("taxonomy"):
        first = F.col("entity") == F.col("typical_members")[0]
        return deliver(build_taxonomy(job, stored), ~first, "level", F.desc("size"), "cluster")


def fold_in(
    store: Destination,
    triples: Source,
    *,
    queries: Source | None = None,
    candidates: Source | None = None,
    factors: Destination | None = None,
    predicates: Names | None = None,
    top_k: int | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Predicts for new entities, without training again.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        triples: The new entities' triples.
        queries: The queries to answer. The default is those that the new entities are likeliest to lack an answer to.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        factors: A Delta table to write the new entities' factors to.
        predicates: Predict only these predicates.
        top_k: Answers for each query. The default is 10.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        Rows like those of `predictions`, the likeliest first.

    Raises:
        InputError: A source or a setting is bad, the store has no such run, or no entity is new.

    Example:
        >>> sparkrel.fold_in("kg", "new-customers.tsv").show()
    """
    with run_for(locals()) as (job, stored, deliver):
        table = None if factors is None else job.store.output(factors, overwrite)
        if table and output is not None and table == Table.at(job.cluster.spark, output):
            raise InputError("--factors and --output must be two tables.")
        given = read_other(job, triples, stored.predicates)
        requests, trained = read_requests(job, stored.run, queries, None, candidates), load_trained(job, stored)
        with job.stage("fold-in"):
            asked, restrictions = None if queries is None else requests.asked, restrictions_of(job, requests)
            rows, new_factors = fold_in_entities(job, trained, given, asked, restrictions)
            if table:
                table.replace_output(new_factors.withColumn("run_id", F.lit(stored.run.run_id)))
            return deliver(rows, F.desc("probability"), F.desc("score"))


def query(
    store: Destination,
    pattern: str,
    *,
    run: str | None = None,
    candidates: Source | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Answers a SPARQL basic graph pattern over known and likely facts.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        pattern: A SELECT, or just its triple patterns.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The selected variables, ranked, with their `probability` and the predicted triples that they `assumed`.

    Raises:
        InputError: The pattern is bad or names an unknown key, or the store has no such run.

    Example:
        >>> sparkrel.query("kg", "?p :bornIn ?c . ?c :partOf :France").show()
    """
    parsed = sparql.parse(pattern)
    with run_for(locals()) as (job, stored, deliver):
        trained, restrictions = load_trained(job, stored), read_restrictions(job, stored.run, candidates)
        with job.stage("query"):
            return deliver(answer_pattern(job, trained, parsed, restrictions), "rank")


def report(
    store: Destination,
    *,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Writes one self-contained HTML page about a run.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: The file. The default is `report-RUN.html`.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with the file's name as `output`.

    Raises:
        InputError: The store has no such run, or the file exists or is no `.html`.

    Example:
        >>> sparkrel.report("kg", output="report.html")
    """
    with run_for(locals() | {"output": None}) as (job, stored, _):
        file = HadoopPath.of(job.cluster.spark, fspath(output or f"report-{stored.run.run_id}.html"))
        if not file.name.lower().endswith((".html", ".htm")) or file.is_folder():
            raise InputError(f"The report is one file, whose name ends in .html, and {file} is not one.")
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Add --overwrite to replace it.")
        trained, restrictions = load_trained(job, stored), restrictions_of(job, read_requests(job, stored.run))
        with job.stage("report"):
            file.write(render_report(job, stored.run, trained, restrictions).encode())
        return Result({"run_id": stored.run.run_id, "output": str(file)}, job.store)
