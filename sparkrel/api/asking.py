"""The verbs that answer questions from a stored run."""

from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.api.context import Place, asking, deliver, working
from sparkrel.errors import InputError
from sparkrel.pipeline import answers, protocols, publishing, querying, scoring
from sparkrel.sources.reader import Source
from sparkrel.store.results import metrics_frame


def predict(
    store: Place,
    queries: Source,
    *,
    run: str | None = None,
    exclude: Source | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """The best answers to each query."""
    with asking(store, options, run, output, overwrite, queries, exclude) as (job, found, table):
        asked, excluded = answers.read_queries(job, queries), publishing.exclusions(job, found, exclude)
        trained = scoring.load(job, found)
        with job.stage("predict"):
            scorer = scoring.full_scorer(trained, job.settings, excluded)
            rows, _ = answers.answer_queries(scorer, trained.graph, asked, job.settings.predict)
            known_end = F.when(F.col("predicted") == "subject", F.col("object")).otherwise(F.col("subject"))
            known_predicate = F.when(F.col("predicted") != "predicate", F.col("predicate"))
            return deliver(rows, found, table, known_end, "predicted", known_predicate, "rank")


def score(
    store: Place,
    triples: Source | None = None,
    *,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Rates the given triples or, with none, audits the stored graph. The least plausible come first."""
    with asking(store, options, run, output, overwrite, triples) as (job, found, table):
        given = None if triples is None else job.read_other(triples, facts=False).require_links().links
        trained = scoring.load(job, found)
        with job.stage("score"):
            rows = answers.score_triples(scoring.full_scorer(trained, job.settings), trained.graph, given)
            return deliver(rows, found, table, "probability", "score")


def evaluate(
    store: Place,
    test: Source | None = None,
    *,
    protocol: str = "links",
    unknown: Source | None = None,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Ranks the test triples' ends (`links`) or their `predicates`, or cross-validates over the graph's `cells`."""
    if protocol not in ("links", "predicates", "cells"):
        raise InputError(f"--protocol is links, predicates or cells, not {protocol!r}.")
    if (test is None) != (protocol == "cells") or (unknown is not None and protocol != "cells"):
        raise InputError(
            "Give either --test, or --protocol cells, which uses the run's own graph and may have --unknown."
        )
    with asking(store, options, run, output, overwrite, test, unknown) as (job, found, table):
        source = unknown if test is None else test
        given = None if source is None else job.read_other(source, facts=test is not None).require_links()
        trained = scoring.load(job, found)
        with job.stage("evaluate"):
            if given is None or protocol == "cells":
                metrics = protocols.cross_validate(job, trained, given.links if given else None)
            elif protocol == "predicates":
                metrics = protocols.rank_predicates(trained, given.links)
            else:
                metrics = scoring.evaluate_test(scoring.full_scorer(trained, job.settings), trained.graph, given)
            return deliver(metrics_frame(job.cluster, metrics), found, table, "predicate", "metric", "scorer")


def sql(store: Place, query: str, *, output: Place | None = None, overwrite: bool = False, **options: Any) -> DataFrame:
    """Runs a query in which the store's tables go by their short names."""
    with working(store, options, output) as job:
        table = None if output is None else job.store.output(output, overwrite)
        rows = querying.query(job.store, query)
        return table.replace_output(rows) if table else rows
