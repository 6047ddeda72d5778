"""The verbs that put a stored run's factors to other uses."""

from os import fspath
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel import config, places
from sparkrel.analysis import clusters, duplicates, joins, labels, neighbours, newcomers, page, sparql
from sparkrel.api.context import Place, Result, asking, deliver
from sparkrel.errors import InputError
from sparkrel.pipeline.answers import read_queries
from sparkrel.pipeline.publishing import exclusions
from sparkrel.pipeline.scoring import load, open_run
from sparkrel.sources.keys import read_keys
from sparkrel.sources.reader import Source
from sparkrel.store.models import stored_literals


def similar(
    store: Place,
    *,
    of: str = "entities",
    entities: Source | None = None,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """The nearest entities of all or some `entities`, or each predicate's nearest predicates."""
    if of not in ("entities", "predicates") or (of == "predicates" and entities is not None):
        raise InputError("--of is entities or predicates, and --entities goes with the first.")
    with asking(store, options, run, output, overwrite, entities) as (job, found, table):
        keys = None if entities is None else read_keys(job.cluster, entities)
        with job.stage("similar"):
            opened = open_run(job, found)
            rows = (
                neighbours.of_entities(job, opened, keys) if of == "entities" else neighbours.of_predicates(job, opened)
            )
            return deliver(rows, found, table, rows.columns[0], "rank")


def resolve(
    store: Place,
    *,
    type: str | None = None,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Likely duplicate pairs, the likeliest first, with the clusters that the sure ones form."""
    with asking(store, options, run, output, overwrite) as (job, found, table), job.stage("resolve"):
        pairs = duplicates.find(job, open_run(job, found), stored_literals(job.store, found), type)
        return deliver(pairs, found, table, F.desc("probability"), F.desc("score"), "entity", "duplicate")


def classify(
    store: Place,
    *,
    entities: Source | None = None,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """The types that entities lack or, with `predicates`, their labels under those."""
    # Not the run's own setting, which says what it was to publish.
    predicates = config.resolve(
        **{name: value for name, value in options.items() if name != "spark"}
    ).predict.predicates
    with asking(store, options, run, output, overwrite, entities) as (job, found, table):
        keys, trained = None if entities is None else read_keys(job.cluster, entities), load(job, found)
        with job.stage("classify"):
            rows = labels.predict(job, trained, predicates, keys, exclusions(job, found, None))
            return deliver(rows, found, table, "entity", "predicate", "rank")


def taxonomy(
    store: Place, *, run: str | None = None, output: Place | None = None, overwrite: bool = False, **options: Any
) -> DataFrame:
    """Each entity's cluster at each level. The first rows are each cluster's most typical member."""
    with asking(store, options, run, output, overwrite) as (job, found, table), job.stage("taxonomy"):
        members, first = clusters.build(job, open_run(job, found)), F.col("entity") == F.col("typical_members")[0]
        return deliver(members, found, table, ~first, "level", F.desc("size"), "cluster")


def fold_in(
    store: Place,
    triples: Source,
    *,
    queries: Source | None = None,
    factors: Place | None = None,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Predictions about the new entities of `triples`, or for `queries`. `factors` names a table for their rows."""
    with asking(store, options, run, output, overwrite, triples, queries, factors) as (job, found, table):
        factors_table = None if factors is None else job.store.output(factors, overwrite)
        if factors_table and factors_table == table:
            raise InputError("--factors and --output must be two tables.")
        given = job.read_other(triples)
        asked = None if queries is None else read_queries(job, queries)
        trained = load(job, found)
        with job.stage("fold-in"):
            rows, new_factors = newcomers.fold_in(job, trained, given, asked, exclusions(job, found, None))
            if factors_table:
                deliver(new_factors, found, factors_table, "entity")
            return deliver(rows, found, table, F.desc("probability"), F.desc("score"))


def query(
    store: Place,
    pattern: str,
    *,
    run: str | None = None,
    output: Place | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DataFrame:
    """Ranked answers to a SPARQL basic graph pattern, over known and likely facts."""
    parsed = sparql.parse(pattern)
    with asking(store, options, run, output, overwrite) as (job, found, table):
        trained = load(job, found)
        with job.stage("query"):
            return deliver(joins.answer(job, trained, parsed, exclusions(job, found, None)), found, table, "rank")


def report(
    store: Place, *, run: str | None = None, output: Place | None = None, overwrite: bool = False, **options: Any
) -> Result:
    """Writes one self-contained HTML page, by default to report-RUN.html."""
    with asking(store, options, run, None, overwrite) as (job, found, _):
        file = places.Place.of(job.cluster.spark, fspath(output or f"report-{found.run_id}.html"))
        if not file.name.lower().endswith((".html", ".htm")) or file.is_folder():
            raise InputError(f"The report is one file, whose name ends in .html, and {file} is not one.")
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Add --overwrite to replace it.")
        trained = load(job, found)
        with job.stage("report"):
            file.write(page.render(job, trained, exclusions(job, found, None)).encode())
        return Result({"run_id": found.run_id, "output": str(file)}, job.store)
