"""The stage `publish`: replaces the tables that people read."""

import logging
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import Settings, StoreSettings
from sparkrel.inference.answers import Answers
from sparkrel.inference.decode import Decoder
from sparkrel.inference.trained import Trained
from sparkrel.pipeline.job import Job
from sparkrel.sources.reader import Source
from sparkrel.store.details import Details
from sparkrel.store.results import Requests, Superseded, clustered, publish_tables, save_requests, stamped
from sparkrel.store.runs import Run, record

log = logging.getLogger(__name__)


class PublishOptions(NamedTuple):
    queries: Source | None = None
    exclude: Source | None = None
    candidates: Source | None = None
    force: bool = False
    going_back: bool = False


class Publication(NamedTuple):
    options: PublishOptions
    requests: Requests
    turn: int
    retention: StoreSettings
    runs: list[Run]


def replace_tables(job: Job, run: Run, trained: Trained, answers: Answers, publication: Publication) -> Run:
    store, (options, requests, turn, retention, runs) = job.store, publication
    with job.stage("publish"):
        expected = answers.queries * job.settings.predict.top_k if answers.predictions is None else answers.predictions
        job.sizing.expect(expected)
        triples, by_subject = stamped(store, answers.triples), partial(clustered, key="subject", expected=expected)
        predictions = answers.decoder.predictions(triples, "published_at", "first_published_at", arrange=by_subject)
        tables = _tables(job, trained, answers.decoder) | {"predictions": predictions}
        chosen = job.settings.model_dump(include={"predict", "ranker"})
        run = run.having(Details(publication=Settings(**chosen, store=StoreSettings(**retention.model_dump()))))
        if any(source is not None for source in (options.queries, options.exclude, options.candidates)):
            run = record(store, save_requests(store, run, requests))
        publish_tables(store, run, tables, turn, retention.retain_hours, runs, options.going_back)
        rows = answers.predictions or store["predictions"].read().count()
    details = Details(queries=answers.queries, queries_over_budget=answers.over_budget, flagged_queries=answers.flagged)
    details |= Details(predictions=rows, expected_true=answers.expected_true)
    probes, recall = answers.effort if answers.effort and answers.effort.probes else (None, None)
    details |= Details(search="indexed" if probes else "exact", index_probes=probes, index_recall=recall)
    return record(store, run.having(details).timed(job.stage.seconds, "published"))


def give_way(job: Job, run: Run, newer: Superseded) -> Run:
    advice = "To go back, use `rollback` or --force."
    log.warning("Run %s is not published: the newer run %s is. %s", run.run_id, newer, advice)
    return run if run.status == "published" else record(job.store, run.timed(job.stage.seconds, "superseded"))


def _tables(job: Job, trained: Trained, decoder: Decoder) -> dict[str, DataFrame]:
    factors, entities = trained.factors, trained.graph.named.select("id", F.col("key").alias("entity"))
    entities = trained.graph.with_names(entities, "entity")
    in_order = partial(clustered, key="entity", expected=factors.layout.entities)
    # Broadcast rows are added after the sort, which then moves only the keys.
    if factors.layout.routes_rows:
        entities = in_order(factors.beside(job.cluster, entities))
    else:
        entities = factors.beside(job.cluster, in_order(entities))
    return {
        "entity_factors": entities.drop("id"),
        "relation_factors": decoder.relation_factors(),
        "rules": decoder.rules(),
    }
