"""Fold-in: rows for new entities by the model's own row step, with all that was trained held still."""

import logging
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.engine.blocks import Change
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import plan_layout
from sparkrel.engine.shards import build_shards
from sparkrel.errors import InputError
from sparkrel.graph.attributes import is_attribute, words
from sparkrel.graph.encoded import Graph, predicate_numbers
from sparkrel.graph.holdout import Part
from sparkrel.graph.names import find_names
from sparkrel.inference.answers import answer_defaults, answer_queries
from sparkrel.inference.trained import Restrictions, Trained, full_scorer
from sparkrel.pipeline.job import Job
from sparkrel.sources.reader import Triples
from sparkrel.store.forgetting import without_forgotten
from sparkrel.training.trainer import Trainer

log = logging.getLogger(__name__)

MAX_NEW_ENTITIES = 1_000_000
ROW_STEPS = 4


def fold_in_entities(
    job: Job, trained: Trained, given: Triples, queries: DataFrame | None, restrictions: Restrictions
) -> tuple[DataFrame, DataFrame]:
    """Predictions, and the new entities' factors."""
    first, added = trained.graph.shape.entities, _added_graph(job, trained.graph, given)
    whole = added.having(added.triples.union(trained.graph.triples), added.shape.counts + trained.graph.shape.counts)
    early = trained.shards()
    shards = build_shards(job.cluster, whole.shape, added.columns(Part.TRAIN), early.getNumPartitions(), early)
    extended = Trained.of(whole, _settled(job, trained, added, whole), trained.model)
    trained = extended._replace(shards=lambda: shards, erased=trained.erased)
    scorer, settings = full_scorer(trained, job.settings, restrictions), job.settings.predict
    answers = (
        answer_defaults(scorer, whole, settings, first)
        if queries is None
        else answer_queries(scorer, whole, queries, settings)
    )
    factors = whole.with_keys(trained.factors.to_frame(job.cluster).where(F.col("id") >= first), entity="id")
    return answers.rows, factors.select("entity", "factors")


def _added_graph(job: Job, graph: Graph, given: Triples) -> Graph:
    """All the entities, the new ones last, but only the new triples."""
    persist, shape = job.cluster.persist, graph.shape
    triples = without_forgotten(job.store, given.links.union(words(given.literal_rows, job.settings.attributes)))
    triples = triples.join(predicate_numbers(job.cluster, shape.predicates), "predicate", "left")
    triples = persist(graph.with_ids(triples, s="subject", o="object"))
    if unknown := triples.where(F.isnull("p") & ~is_attribute("predicate")).head():
        log.warning("Left out the triples of predicates that the run lacks, such as %r", unknown.predicate)
    triples = triples.where(F.col("p").isNotNull() & (F.col("o").isNotNull() | ~is_attribute("object")))
    ends = F.array(F.when(F.isnull("s"), F.col("subject")), F.when(F.isnull("o"), F.col("object")))
    keys = persist(triples.select(F.explode(ends).alias("key")).dropna().distinct())
    if not 0 < (count := keys.count()) <= MAX_NEW_ENTITIES:
        raise InputError(
            f"{given.name} has {count:,} new entities under the run's predicates, and fold-in takes 1 to "
            f"{MAX_NEW_ENTITIES:,}. "
            + ("For more, train again." if count else "For known entities, use `sparkrel predict`.")
        )
    ids = (F.row_number().over(Window.orderBy("key")).cast("long") + shape.entities - 1).alias("id")
    entities = graph.entities.unionByName(
        persist(keys.select(ids, "key", F.array().cast("array<string>").alias("aliases"))), True
    )
    added = replace(graph, shape=replace(shape, degrees=np.vstack((shape.degrees, (1, count)))), entities=entities)
    if graph.names is not None and given.literals:
        new_names = find_names(added, given.rows, None).where(F.col("id") >= shape.entities)
        added = replace(added, names=graph.names.unionByName(new_names))
    encoded = added.with_ids(triples.drop("s", "o"), s="subject", o="object").select("s", "p", "o")
    encoded = persist(graph.lacking(encoded.distinct()).withColumn("part", F.lit(Part.TRAIN.value).cast("byte")))
    counts = np.zeros_like(shape.counts)
    for p, number in encoded.groupBy("p").count().collect():
        counts[p, Part.TRAIN] = number
    return added.having(encoded, counts)


def _settled(job: Job, trained: Trained, added: Graph, whole: Graph) -> Factors:
    """One pass over the stored graph gives the sums that a row step needs. The steps read only the new triples."""
    model, relations, nobody = trained.model.factorization, trained.model.relations, np.empty(0, np.int64)
    with job.cluster.scope() as scratch:
        sums = Trainer(scratch, trained.graph, model, trained.factors.layout, nobody).start(trained.factors, relations)
    layout = plan_layout(whole.shape, model, job.settings.engine, job.cluster.cores, trained.factors.layout.bits)
    ends = added.triples.select(F.explode(F.array("s", "o")).alias("entity"))
    change = Change(ends.where(F.col("entity") >= model.entities), np.zeros(model.predicates))
    trainer = Trainer(job.cluster, added, model, layout, nobody, change)
    factors = Factors.of(job.cluster, layout, trained.graph.entities, model.new_entity_rows)
    state = replace(trainer.start(factors, relations, totals=sums.totals), row_sums=sums.row_sums)
    for _ in range(ROW_STEPS):
        earlier, state = state, trainer.settle(state)
        earlier.storage.close()
    return state.factors
