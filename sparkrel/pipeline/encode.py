"""The stage `encode`: from keys to a graph in ids, with some triples held out."""

from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.engine.layout import choose_model
from sparkrel.graph.attributes import attribute_triples
from sparkrel.graph.encoded import Graph, joinable
from sparkrel.graph.holdout import Holdout
from sparkrel.graph.ids import encode
from sparkrel.graph.names import find_names
from sparkrel.graph.ontology import merge_aliases, same_as_aliases
from sparkrel.inference.answers import wanted_slices
from sparkrel.inference.candidate_lists import encode_candidates
from sparkrel.pipeline.history import History
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import Inputs
from sparkrel.planning.limits import require_disk, require_memory
from sparkrel.sources.columns import KEYS
from sparkrel.sources.reader import Triples
from sparkrel.store.details import Details
from sparkrel.store.forgetting import without_forgotten


class Encoded(NamedTuple):
    graph: Graph
    details: Details


def encode_graph(job: Job, inputs: Inputs, history: History) -> Encoded:
    """Also refuses a graph that can't be trained here, or that lacks a predicate to predict."""
    settings, attempt, before = job.settings, history.attempt, history.attempt or history.published
    require_disk(job.cluster, inputs.input.count)
    with job.stage("encode"):
        triples, aliases = _marked_triples(job, inputs), None
        if settings.ontology.merge_same_as:
            aliases = same_as_aliases(triples, settings.ontology)
            triples = merge_aliases(triples, aliases, settings.ontology)
        salt = (attempt or history.runs[0]).details.salt if history.runs else settings.model.seed
        share = 0 if inputs.valid else attempt.details.share if attempt else settings.holdout.share
        usual = Holdout(salt, before.details.share if before else 0)
        wanted = settings.holdout.model_copy(update={"share": share})
        graph, holdout = encode(job.cluster, triples, aliases, usual, wanted, settings.engine.broadcast_mb)
        graph, names = _with_names(graph, inputs.input, inputs.labels.rows if inputs.labels else None)
    shape, model = graph.shape, choose_model(graph.shape, settings.model)
    require_memory(job.cluster, model)
    wanted_slices(shape, settings.predict.predicates)
    if (candidates := inputs.requests().candidates) is not None:
        encode_candidates(graph, candidates)
    entities = graph.named.count() if shape.links < shape.triples() else shape.entities
    details = Details(rank=model.rank, salt=holdout.salt, share=holdout.share, held_out=int(shape.counts[:, 1:].sum()))
    details |= Details(triples=shape.links, entities=entities, predicates=shape.link_predicates)
    details |= Details(attributes=shape.entities - entities, literals=inputs.input.literals)
    details |= Details(names=names, reviewed=inputs.reviews.size if inputs.reviews else 0)
    return Encoded(graph, details | Details(rejected_rows=sum(triples.rejected for triples in inputs.triples)))


def modelled_triples(job: Job, links: DataFrame, literals: DataFrame | None) -> DataFrame:
    """The links and the attributes, without forgotten entities."""
    links = without_forgotten(job.store, links)
    if literals is None or not job.settings.attributes.enabled:
        return links
    literals = without_forgotten(job.store, literals)
    return links.union(job.cluster.persist(attribute_triples(literals, job.settings.attributes)))


def _with_names(graph: Graph, source: Triples, labels: DataFrame | None) -> tuple[Graph, int]:
    """Also how many names it has."""
    if labels is None and not source.literals:
        return graph, 0
    count = (names := graph.cluster.persist(find_names(graph, source.rows, labels))).count()
    return replace(graph, names=names if count else None), count


def _marked_triples(job: Job, inputs: Inputs) -> DataFrame:
    """With `held_out`. A review overrides the input.

    Reviewers mostly see likely triples, so holding out those that they confirm would bend the probabilities.
    """
    triples = modelled_triples(job, inputs.input.links, inputs.literals)
    triples = triples.withColumn("held_out", F.lit(None).cast("boolean"))
    if reviews := inputs.reviews:
        triples = triples.join(joinable(reviews.rows, reviews.size), list(KEYS), "anti")
        triples = triples.union(reviews.having(True).withColumn("held_out", F.lit(False)))
    if inputs.valid:
        triples = triples.union(without_forgotten(job.store, inputs.valid.links).withColumn("held_out", F.lit(True)))
    return triples
