"""The stage `encode`: from keys to a graph in ids, with some triples held out."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.engine.layout import choose_model
from sparkrel.graph.attributes import attribute_triples
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Holdout
from sparkrel.graph.ids import encode
from sparkrel.graph.ontology import merge_aliases, same_as_aliases
from sparkrel.inference.answers import wanted_slices
from sparkrel.pipeline.history import History
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import Inputs
from sparkrel.planning.limits import require_disk, require_memory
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
        triples, aliases = modelled_triples(job, inputs.input).withColumn("given", F.lit(False)), None
        if inputs.valid:
            triples = triples.union(without_forgotten(job.store, inputs.valid.links).withColumn("given", F.lit(True)))
        if settings.ontology.merge_same_as:
            aliases = same_as_aliases(triples, settings.ontology)
            triples = merge_aliases(triples, aliases, settings.ontology)
        salt = (attempt or history.runs[0]).details.salt if history.runs else settings.model.seed
        share = 0 if inputs.valid else attempt.details.share if attempt else settings.holdout.share
        usual = Holdout(salt, before.details.share if before else 0)
        wanted = settings.holdout.model_copy(update={"share": share})
        graph, holdout = encode(job.cluster, triples, aliases, usual, wanted, settings.engine.broadcast_mb)
    shape, model = graph.shape, choose_model(graph.shape, settings.model)
    require_memory(job.cluster, model)
    wanted_slices(shape, settings.predict.predicates)
    entities = graph.named.count() if shape.links < shape.triples() else shape.entities
    details = Details(rank=model.rank, salt=holdout.salt, share=holdout.share, held_out=int(shape.counts[:, 1:].sum()))
    details |= Details(triples=shape.links, entities=entities, predicates=shape.link_predicates)
    details |= Details(attributes=shape.entities - entities, literals=inputs.input.literals)
    return Encoded(graph, details | Details(rejected_rows=sum(triples.rejected for triples in inputs if triples)))


def modelled_triples(job: Job, source: Triples) -> DataFrame:
    """The links and the attributes, without forgotten entities."""
    links = without_forgotten(job.store, source.links)
    if not (source.literals and job.settings.attributes.enabled):
        return links
    literals = without_forgotten(job.store, source.literal_rows)
    return links.union(job.cluster.persist(attribute_triples(literals, job.settings.attributes)))
