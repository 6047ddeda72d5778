"""The functions that answer questions from a stored run."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkrel.api.context import Destination, Names, job_for, run_for
from sparkrel.errors import InputError
from sparkrel.evaluation.held_out import evaluate_test
from sparkrel.evaluation.protocols import cross_validate, rank_predicates
from sparkrel.inference.answers import answer_queries, score_triples
from sparkrel.inference.trained import Restrictions, full_scorer
from sparkrel.pipeline.load import load_trained
from sparkrel.pipeline.read import read_other, read_requests, restrictions_of
from sparkrel.sources.reader import Source
from sparkrel.store.results import metrics_frame
from sparkrel.store.reviews import load_reviews
from sparkrel.store.sql import run_query


def predict(
    store: Destination,
    queries: Source,
    *,
    top_k: int | None = None,
    exclude: Source | None = None,
    candidates: Source | None = None,
    predicates: Names | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """The best answers to each query.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        queries: Triples with `?` or NULL in the place to predict.
        top_k: Answers for each query. The default is 10.
        exclude: Triples never to predict.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        predicates: Predict only these predicates.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        Rows like those of `predictions`. A query that has no answer gets one row with a `flag`.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.predict("kg", "queries.tsv", top_k=3).show()
    """
    with run_for(locals()) as (job, stored, deliver):
        requests, trained = read_requests(job, stored.run, queries, exclude, candidates), load_trained(job, stored)
        assert requests.asked is not None
        with job.stage("predict"):
            scorer = full_scorer(trained, job.settings, restrictions_of(job, requests))
            answers = answer_queries(scorer, trained.graph, requests.asked, job.settings.predict)
            known_end = F.when(F.col("predicted") == "subject", F.col("object")).otherwise(F.col("subject"))
            known_predicate = F.when(F.col("predicted") != "predicate", F.col("predicate"))
            return deliver(answers.rows, known_end, "predicted", known_predicate, "rank")


def score(
    store: Destination,
    triples: Source | None = None,
    *,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Rates triples, or audits the stored graph.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        triples: The triples to rate. The default is the run's own.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A row for each triple, the least plausible first, with its probability from either end.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.score("kg", "claims.tsv").show()
    """
    with run_for(locals()) as (job, stored, deliver):
        given = None if triples is None else read_other(job, triples, stored.predicates, facts=False).require_links()
        trained, reviews = load_trained(job, stored), load_reviews(job.store)
        with job.stage("score"):
            scorer = full_scorer(
                trained, job.settings, Restrictions(confirmed=reviews.having(True) if reviews else None)
            )
            rows = score_triples(scorer, trained.graph, given.links if given else None)
            rows = reviews.flagging_rejected(rows) if reviews else rows
            return deliver(rows, "probability", "score")


def evaluate(
    store: Destination,
    test: Source | None = None,
    *,
    protocol: str = "links",
    unknown: Source | None = None,
    run: str | None = None,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Measures a stored run.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        test: Triples to report quality on.
        protocol: `links` ranks the test triples' ends, and `predicates` their predicates. `cells` cross-validates over
            all cells of the run's own graph, and takes no `test`.
        unknown: Cells that are neither true nor false, and so are not judged.
        run: A run id, `latest` or `published`. The default is the published run, or else the latest.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        Rows like those of `metrics`.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.

    Example:
        >>> sparkrel.evaluate("kg", "test.tsv").where("predicate IS NULL").show()
    """
    if protocol not in ("links", "predicates", "cells"):
        raise InputError(f"--protocol is links, predicates or cells, not {protocol!r}.")
    if (test is None) != (protocol == "cells") or (unknown is not None and protocol != "cells"):
        raise InputError(
            "Give either --test, or --protocol cells, which uses the run's own graph and may have --unknown."
        )
    with run_for(locals()) as (job, stored, deliver):
        source, given = unknown if test is None else test, None
        if source is not None:
            given = read_other(job, source, stored.predicates, facts=test is not None).require_links().links
        trained = load_trained(job, stored)
        with job.stage("evaluate"):
            if given is None or protocol == "cells":
                metrics = cross_validate(trained, given)
            elif protocol == "predicates":
                metrics = rank_predicates(trained, given)
            else:
                metrics = evaluate_test(full_scorer(trained, job.settings), trained.graph, given)
            return deliver(metrics_frame(job.cluster, metrics), "predicate", "metric", "scorer")


def sql(
    store: Destination,
    query: str,
    *,
    output: Destination | None = None,
    overwrite: bool = False,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> DataFrame:
    """Runs a query in which the store's tables go by their short names.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        query: A SELECT in Spark SQL.
        output: A Delta table to write the rows to.
        overwrite: Replace the output if it exists.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The query's rows.

    Raises:
        InputError: The text is not one query, or it fails.

    Example:
        >>> sparkrel.sql("kg", "SELECT * FROM predicted_triples WHERE probability > 0.8").show()
    """
    with job_for(locals()) as job:
        table = None if output is None else job.store.output(output, overwrite)
        rows = run_query(job.store, query)
        return table.replace_output(rows) if table else rows
