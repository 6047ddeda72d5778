"""Chooses the queries to publish answers for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark import RDD

from sparkrel.config import PredictSettings
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.statistics import MIN_PLAUSIBILITY
from sparkrel.inference.open_queries import SAMPLED_ENTITIES, open_queries, sample_queries
from sparkrel.inference.scored import Scored
from sparkrel.inference.scorer import Scorer, collect_readings
from sparkrel.inference.scoring_model import Pilot
from sparkrel.numeric.arrays import Array, Columns, draw, select, stack
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import flatten, map_blocks, tree_reduce

# A query's level is the log of how many facts it is expected to find.
LEVELS, LEAST_FACTS, MOST_FACTS = 1 << 16, 1e-6, 1e2
# Spreads out equal levels, so that the budget can cut through them.
JITTER = 0.05
# With fewer observed queries, answering them all costs little more than the pilot would save.
PILOT_FROM = 300_000
PILOT_QUERIES = 30_000
# Queries are grouped by slice, and by the power of two of their known answers.
POWERS = 18
PRIOR_QUERIES = 5
LEAST_CHANCE = 0.01
KEPT_FACTS = 0.99


class Chosen(NamedTuple):
    rows: RDD
    kept: int
    left_out: int


class _Shortlist(NamedTuple):
    """How many queries a shard has at each level, and those that could still make the cut."""

    histogram: Array
    queries: list[Columns]


def default_queries(
    scorer: Scorer, wanted: Array, settings: PredictSettings, first: int = 0, about: Array | None = None
) -> Chosen:
    """The queries of the `wanted` slices that are likeliest to find a fact, about the entities from id `first` on.

    With `about`, only the queries of those entities are sure to be listed, and the counts come from a sample.
    """
    cluster, statistics = scorer.cluster, scorer.model.statistics
    budget = settings.query_budget(scorer.model.factorization.triples)
    with portion(0.4):
        pilot = None if first else pilot_for(scorer, wanted, settings)
    thinning = 1 if about is None else min(1, SAMPLED_ENTITIES / scorer.model.factorization.entities)
    shared, yields = cluster.broadcast(statistics), pilot.yields if pilot else np.ones(len(wanted) * POWERS)

    # Ids are dealt out in turn, so no shard has much more than its share of the best queries.
    most_of_shard = min(budget, 3 * budget / scorer.shards.getNumPartitions() / thinning + 100_000)

    def counted(entities: Array) -> Array:
        return draw(2, entities) < thinning if thinning < 1 else np.ones(len(entities), bool)

    def shortlist(_: int, shard: Adjacency) -> _Shortlist:
        histogram, kept = np.zeros(LEVELS), []
        looked_at = (shard.ids >= first) & counted(shard.ids)
        if about is not None:
            looked_at |= np.isin(shard.ids, about)
        shard = shard if looked_at.all() else shard.take(np.flatnonzero(looked_at))
        for queries in open_queries(shard, shared.value, MIN_PLAUSIBILITY):
            queries = select(queries, wanted[queries["slice"]])
            facts = yields[_groups(queries)] * (queries["chance"] + LEAST_CHANCE)
            levels = _levels(facts * (1 + JITTER * draw(queries["entity"], queries["slice"])))
            histogram += np.bincount(levels[counted(queries["entity"])], minlength=LEVELS) / thinning
            columns = {"entity": queries["entity"], "slice": queries["slice"], "level": levels}
            kept.append(select(columns, levels >= _lowest_level(histogram, most_of_shard)))
        return _Shortlist(histogram, kept)

    def choose(_: int, listed: _Shortlist) -> Iterator[tuple[int, Columns]]:
        for queries in listed.queries:
            yield 0, {name: queries[name][queries["level"] >= lowest] for name in ("entity", "slice")}

    with cluster.scope() as scratch:
        shortlists = scratch.persist(map_blocks(scorer.shards, shortlist))
        histogram = tree_reduce(map_blocks(shortlists, lambda _, listed: listed.histogram), np.add)
        lowest = _lowest_level(histogram, budget)
        # Whoever asks for even the unlikeliest rows wants every query answered.
        if pilot and settings.max_queries is None and settings.min_probability:
            facts = histogram * np.geomspace(LEAST_FACTS, MOST_FACTS, LEVELS)
            lowest = max(lowest, _lowest_level(facts, KEPT_FACTS * facts.sum()) - 1)
        chosen = cluster.persist(flatten(map_blocks(shortlists, choose)))
        chosen.count()
    return Chosen(chosen, int(histogram[lowest:].sum()), int(histogram[:lowest].sum()))


def _groups(queries: Columns) -> Array:
    return queries["slice"] * POWERS + np.frexp(queries["count"])[1]


def _levels(facts: Array) -> Array:
    places = np.log(np.clip(facts, LEAST_FACTS, MOST_FACTS) / LEAST_FACTS) / np.log(MOST_FACTS / LEAST_FACTS)
    return (places * (LEVELS - 1)).astype(np.int32)


def _lowest_level(histogram: Array, budget: float) -> int:
    return LEVELS - int(np.searchsorted(np.cumsum(histogram[::-1]), budget, "right"))


def pilot_for(scorer: Scorer, wanted: Array, settings: PredictSettings) -> Pilot | None:
    """The run's own if it asked for the same, and none where it wouldn't pay."""
    model, request = scorer.model, np.concatenate(([settings.top_k, settings.min_probability], wanted))
    few = model.statistics.queries[wanted].sum() <= PILOT_FROM
    if few or settings.query_budget(model.factorization.triples) <= PILOT_QUERIES or not model.calibration:
        return None
    if model.pilot and np.array_equal(model.pilot.request, request):
        return model.pilot
    return Pilot(request, _yields(scorer, wanted, settings))


def _yields(scorer: Scorer, wanted: Array, settings: PredictSettings) -> Array:
    """Answers a sample. By group: the probability that was published, over the chance that an answer is lacking."""
    statistics = scorer.model.statistics

    def outcomes(scored: Scored) -> Columns:
        query, _, _, chances = scored.published(settings.top_k, settings.min_probability)
        # An attribute's rows have no probability, and are published all the same.
        found = np.bincount(query, np.nan_to_num(chances, nan=LEAST_CHANCE), len(scored.ids))
        return select(scored.queries.rows, scored.queries.row_starts[:-1]) | {"found": found}

    with scorer.cluster.scope() as scratch:
        # Small slices get more than their share, as each is judged apart.
        weights = wanted / np.sqrt(statistics.queries + 1)
        sample = sample_queries(scratch, scorer.shards, scorer.model, weights, MIN_PLAUSIBILITY, PILOT_QUERIES)
        readings = collect_readings(scorer.with_usual_effort().run(sample, PILOT_QUERIES, outcomes))
    return yields_of(stack(readings), len(wanted))


def yields_of(answered: Columns, slices: int) -> Array:
    """A group with few queries in the sample goes by its slice, and such a slice by all queries."""
    found, chances = answered["found"], answered["chance"] + LEAST_CHANCE
    yields = np.array([found.sum() / chances.sum()])
    for groups, count in ((answered["slice"], slices), (_groups(answered), slices * POWERS)):
        sizes, own, expected = (np.bincount(groups, values, count) for values in (None, found, chances))
        prior = np.repeat(yields, count // len(yields))
        yields = (sizes * own / np.maximum(expected, LEAST_CHANCE) + PRIOR_QUERIES * prior) / (sizes + PRIOR_QUERIES)
    return yields
