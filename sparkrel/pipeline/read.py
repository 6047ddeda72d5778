"""The stage `read`: a command's sources, checked and counted."""

import logging
from collections.abc import Callable, Collection
from functools import cache, reduce
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.graph.encoded import predicate_numbers
from sparkrel.graph.ids import MAX_PREDICATES
from sparkrel.graph.names import label_literals
from sparkrel.inference.trained import Restrictions
from sparkrel.pipeline.job import Job
from sparkrel.sources.columns import KEYS, ReadOptions
from sparkrel.sources.entities import Listing, read_candidates, read_labels
from sparkrel.sources.reader import Source, Triples, describe, read_triples
from sparkrel.store.details import Details
from sparkrel.store.models import load_shape
from sparkrel.store.results import Requests, load_requests
from sparkrel.store.reviews import Reviews, load_reviews
from sparkrel.store.runs import Run

log = logging.getLogger(__name__)

WORDS_OF_LABEL = 10
Predicates = Callable[[], Collection[str]]


# The field of `Details` that has each source's checksum.
CHECKSUMS = {"input": "checksum", "queries": "asked"} | {
    name: name for name in ("valid", "test", "exclude", "labels", "candidates")
}


class Sources(NamedTuple):
    input: Source
    valid: Source | None
    test: Source | None
    queries: Source | None
    exclude: Source | None
    labels: Source | None
    candidates: Source | None


class Inputs(NamedTuple):
    input: Triples
    valid: Triples | None
    test: Triples | None
    queries: Triples | None
    exclude: Triples | None
    labels: Listing | None
    candidates: Listing | None
    literals: DataFrame | None
    """The input's, and the labels of entities."""
    reviews: Reviews | None

    @property
    def triples(self) -> list[Triples]:
        return [source for source in self if isinstance(source, Triples)]

    def checksums(self) -> Details:
        sources = {field: getattr(self, name) for name, field in CHECKSUMS.items()} | {"reviews": self.reviews}
        return Details.model_validate({field: source and source.checksum for field, source in sources.items()})

    def requests(self) -> Requests:
        """What the input marks as false is never to be predicted."""
        asked = self.queries.links.distinct() if self.queries else None
        excluded = _together(self.exclude.links if self.exclude else None, self.input.negated)
        return Requests(asked, excluded, _as_triples(self.candidates) if self.candidates else None)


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
        candidates = None if sources.candidates is None else read_candidates(job.cluster, sources.candidates)
        labels, literals = None, main.literal_rows if main.literals else None
        if sources.labels is not None:
            job.sizing.close()
            labels = read_labels(job.cluster, sources.labels)
            job.sizing.expect(main.count + labels.size * WORDS_OF_LABEL)
            of_predicates = predicate_numbers(job.cluster, list(predicates())).toDF("p", "entity")
            texts = label_literals(labels.rows.join(of_predicates, "entity", "anti"))
            literals = texts if literals is None else literals.union(texts)
        reviews = load_reviews(job.store)
    return Inputs(main, valid, test, queries, excluded, labels, candidates, literals, reviews)


def read_requests(
    job: Job, run: Run, queries: Source | None = None, exclude: Source | None = None, candidates: Source | None = None
) -> Requests:
    """These queries and candidates or else the run's, and these exclusions with the run's."""
    requests, predicates = load_requests(job.store, run), cache(lambda: load_shape(job.store, run).numbers)
    if queries is not None:
        requests = requests._replace(asked=read_queries(job, queries, predicates).links.distinct())
    if exclude is not None:
        more = read_other(job, exclude, predicates, facts=False).links
        requests = requests._replace(exclude=_together(requests.exclude, more))
    if candidates is not None:
        requests = requests._replace(candidates=_as_triples(read_candidates(job.cluster, candidates)))
    return requests


def restrictions_of(job: Job, requests: Requests) -> Restrictions:
    """With the reviews as they stand now. They are no part of a run's requests, so they can be withdrawn."""
    if not (reviews := load_reviews(job.store)):
        return Restrictions(requests.exclude, requests.candidates)
    return Restrictions(_together(requests.exclude, reviews.having(False)), requests.candidates, reviews.having(True))


def read_restrictions(job: Job, run: Run, candidates: Source | None) -> Restrictions:
    """For a command that asks other questions than the run's candidates were listed for."""
    requests = read_requests(job, run, candidates=candidates)
    return restrictions_of(job, requests._replace(candidates=None) if candidates is None else requests)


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


def read_reviewed(job: Job, source: Source, flag: str) -> DataFrame:
    """A row that is marked false is not confirmed."""
    triples = read_other(job, source, frozenset, facts=flag == "confirm")
    if triples.literals:
        raise InputError(f"{triples.name} has literals, and --{flag} takes only triples between entities.")
    return triples.links


def _read(job: Job, source: Source, options: ReadOptions) -> Triples:
    # Until it has been read, a source may be of any size.
    job.sizing.close()
    triples = read_triples(job.cluster, source, options)
    job.sizing.expect(triples.count)
    return triples


def _together(*sources: DataFrame | None) -> DataFrame | None:
    present = [triples for triples in sources if triples is not None]
    return reduce(DataFrame.union, present).distinct() if present else None


def _as_triples(candidates: Listing) -> DataFrame:
    return candidates.rows.distinct().withColumn("object", F.lit(None).cast("string")).toDF(*KEYS)
