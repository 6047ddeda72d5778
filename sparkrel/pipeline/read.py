"""The stage `read`: a command's sources, checked and counted."""

import logging
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.graph.ids import MAX_PREDICATES
from sparkrel.pipeline.job import Job
from sparkrel.sources.columns import KEYS, ReadOptions
from sparkrel.sources.reader import Source, Triples, describe, read_triples
from sparkrel.store.details import Details
from sparkrel.store.models import load_shape
from sparkrel.store.results import Requests, load_requests
from sparkrel.store.runs import Run

log = logging.getLogger(__name__)

Predicates = Callable[[], Collection[str]]


class Sources(NamedTuple):
    input: Source
    valid: Source | None
    test: Source | None
    queries: Source | None
    exclude: Source | None


class Inputs(NamedTuple):
    input: Triples
    valid: Triples | None
    test: Triples | None
    queries: Triples | None
    exclude: Triples | None

    def checksums(self) -> Details:
        input, valid, test, queries, exclude = (triples.checksum if triples else None for triples in self)
        return Details(checksum=input, valid=valid, test=test, asked=queries, exclude=exclude)


def read_inputs(job: Job, sources: Sources, version: int | None) -> Inputs:
    with job.stage("read"):
        log.info("Reading %s", describe(sources.input))
        main = read_input(job, sources.input, version).require_links()
        names = main.rows.select("predicate").distinct().limit(MAX_PREDICATES)
        predicates = cache(lambda: {row.predicate for row in names.collect()})
        valid, test = (
            None if source is None else read_other(job, source, predicates).require_links()
            for source in (sources.valid, sources.test)
        )
        queries = None if sources.queries is None else read_queries(job, sources.queries, predicates)
        excluded = None if sources.exclude is None else read_other(job, sources.exclude, predicates, facts=False)
    return Inputs(main, valid, test, queries, excluded)


def read_requests(job: Job, run: Run, queries: Source | None = None, exclude: Source | None = None) -> Requests:
    """These queries or else the run's, and these exclusions with the run's."""
    (asked, excluded), predicates = load_requests(job.store, run), cache(lambda: load_shape(job.store, run).numbers)
    if queries is not None:
        asked = read_queries(job, queries, predicates).links.distinct()
    if exclude is not None:
        more = read_other(job, exclude, predicates, facts=False).links
        excluded = (more if excluded is None else excluded.union(more)).distinct()
    return Requests(asked, excluded)


def read_input(job: Job, source: Source, version: int | None = None) -> Triples:
    return _read(job, source, ReadOptions(job.settings.changed({"input.version": version}).input))


def read_other(
    job: Job, source: Source, predicates: Predicates, open_places: bool = False, facts: bool = True
) -> Triples:
    """It may have the input's form, or another. The graph's `predicates` then show which column holds its own."""
    settings = job.settings.input.model_copy(update={"where": None, "version": None})
    return _read(job, source, ReadOptions(settings, False, open_places, facts and not open_places, predicates))


def read_queries(job: Job, source: Source, predicates: Predicates) -> Triples:
    queries = read_other(job, source, predicates, open_places=True).require_links()
    subject, predicate, target = map(F.isnull, KEYS)
    if wrong := queries.links.where(subject & target | ~(subject | predicate | target)).head():
        raise InputError(
            f"In {queries.name}, the query ({', '.join(key or '?' for key in wrong)}) needs an entity, "
            "and ? in the place to predict. To rate whole triples, use `sparkrel score`."
        )
    return queries


def _read(job: Job, source: Source, options: ReadOptions) -> Triples:
    # Until it has been read, a source may be of any size.
    job.sizing.close()
    triples = read_triples(job.cluster, source, options)
    job.sizing.expect(triples.count)
    return triples
