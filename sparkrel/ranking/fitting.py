"""Fits the ranker, and then its calibration, to the triples that were held out for them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark import RDD, Broadcast
from pyspark.sql import functions as F

from sparkrel.arrays import Array, Columns, draw, select, windows
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.encoded import Graph, both_ways
from sparkrel.graph.holdout import Part
from sparkrel.graph.statistics import Statistics
from sparkrel.ranking.calibration import FOLDS, Calibration, combine_folds, fit_fold
from sparkrel.ranking.gaps import open_queries
from sparkrel.ranking.network import Examples, Network, fit_network
from sparkrel.ranking.scored import CALIBRATED_RANKS, Scored
from sparkrel.ranking.scorer import Scorer
from sparkrel.transport import columns_of, combine, each, gather, messages

MIN_TRIPLES = 150
MAX_TRIPLES = 30_000
HARD_RIVALS = 24
EASY_SHARE = 0.25
BLIND_SHARE = 0.1
QUIET_QUERIES = 60_000
QUIET_ENTITIES = 200_000
RANKER_DECAY = 0.5
BANDS = 5


class Band(NamedTuple):
    stated: float
    true: float
    standard_error: float
    found: int


def held_out_edges(graph: Graph, part: Part = Part.RANKER) -> tuple[RDD, int]:
    """The part's triples from both ends, thinned by hash to MAX_TRIPLES, and how many those are."""
    count, triples = graph.shape.triples(part), graph.part(part)
    if count > MAX_TRIPLES:
        triples, count = triples.where(F.pmod(F.xxhash64("s", "p", "o"), F.lit(count)) < MAX_TRIPLES), MAX_TRIPLES
    return graph.cluster.keep(columns_of(both_ways(triples))), count


def fit_ranker(scorer: Scorer, edges: RDD, triples: int, seed: int) -> Network | None:
    examples = _collect(scorer.run(edges, 2 * triples, _ranker_examples, blind_share=BLIND_SHARE))
    if examples.labels.sum() < MIN_TRIPLES:
        return None
    return fit_network(examples, _softmax_gradient, scorer.knowledge.slices, RANKER_DECAY, seed)


def fit_calibration(scorer: Scorer, edges: RDD, triples: int, held_out: int, missing: float, seed: int) -> Calibration:
    """`missing` facts are assumed to be absent from the input."""
    labelled, examples = triples / (held_out + missing), _labelled_sample(scorer, edges, triples, BLIND_SHARE)
    with scorer.cluster.scope() as scope:
        shared, slices = scope.share(examples), scorer.knowledge.slices
        folds = scope.context.parallelize(range(FOLDS), FOLDS)
        fitted = folds.map(lambda fold: fit_fold(shared.value, fold, labelled, slices, seed)).collect()
    return combine_folds(examples, fitted, labelled, missing / (held_out + missing))


def reliability(scorer: Scorer, graph: Graph) -> list[Band]:
    """The calibration against the report's triples, which are a known share of the true facts that it didn't see."""
    calibration, (edges, triples) = scorer.knowledge.calibration, held_out_edges(graph, Part.REPORT)
    assert calibration
    labelled = triples * (1 - calibration.still_unseen) / graph.shape.triples(Part.RANKER, Part.REPORT)
    examples = _labelled_sample(scorer, edges, triples, 0)
    stated = np.concatenate(
        [
            calibration.chances(examples.features[w].astype(np.float32), examples.slices[w], examples.offsets[w])
            for w in windows(len(examples.labels), 1 << 16)
        ]
    )
    bands = np.minimum(stated * BANDS, BANDS - 1).astype(int)
    rows, sums, found = (np.bincount(bands, examples.weights * values) for values in (1, stated, examples.labels))
    return [
        Band(total / size, hits / size / labelled, max(hits, 1) ** 0.5 / size / labelled, int(hits))
        for size, total, hits in zip(rows, sums, found, strict=True)
        if size
    ]


def _labelled_sample(scorer: Scorer, edges: RDD, triples: int, blind_share: float) -> Examples:
    """The best answers of the held-out edges' queries, and of a sample of all others."""
    with scorer.cluster.scope() as scope:
        quiet, count = _sample_queries(scorer, scope.share(scorer.knowledge.statistics))
        asked = edges.mapValues(lambda rows: rows | {"weight": np.ones(len(rows["answer"]))}) + quiet
        return _collect(scorer.run(asked, 2 * triples + count, _calibration_examples, blind_share=blind_share))


def _collect(readings: RDD) -> Examples:
    """In an order that doesn't depend on the batches, so that a seed gives one result on any cluster."""
    parts = [part for batch in gather(readings) for part in batch]
    keys, examples = np.concatenate([keys for keys, _ in parts]), Examples.joined([part for _, part in parts])
    del parts
    return examples.take(np.argsort(keys))


def _keys(scored: Scored, query: Array) -> Array:
    present = np.unique(query)
    return draw(scored.queries.entities[present], scored.queries.slices[present])


def _ranker_examples(scored: Scored) -> tuple[Array, Examples]:
    """Each query with an answer among its candidates: its answers, its hardest rivals, and a sample of the rest."""
    labels = scored.answer_rows >= 0
    hard = np.argsort(scored.order, axis=1) < HARD_RIVALS
    sampled = draw(scored.queries.entities[:, None], scored.queries.slices[:, None], scored.ids) < EASY_SHARE
    query, column = np.nonzero(scored.described.allowed & (labels | hard | sampled) & labels.any(axis=1, keepdims=True))
    weights = np.where((labels | hard)[query, column], 1, 1 / EASY_SHARE).astype(np.float32)
    features = scored.described.features[scored.rows[query, column]]
    columns = scored.queries.slices[query], scored.logits[query, column], labels[query, column], weights
    return _keys(scored, query), Examples.of(query, features, *columns)


def _softmax_gradient(scores: Array, batch: Examples) -> Array:
    """Each answer competes with its query's rivals, but not with the other answers, as in the filtered rank."""
    firsts, sizes = batch.starts[:-1], np.diff(batch.starts)
    strengths = batch.weights * np.exp(scores - np.repeat(np.maximum.reduceat(scores, firsts), sizes)) + 1e-20
    rivals = np.repeat(np.add.reduceat(strengths * ~batch.labels, firsts), sizes)
    inverse = batch.labels / (strengths + rivals)
    return np.where(batch.labels, -rivals * inverse, strengths * np.repeat(np.add.reduceat(inverse, firsts), sizes))


def _sample_queries(scorer: Scorer, statistics: Broadcast[Statistics]) -> tuple[RDD, int]:
    """A weighted sample of all possible queries. Most have no missing answer, and the calibration must see that."""
    thinning, link_slices = min(1, QUIET_ENTITIES / scorer.knowledge.model.entities), scorer.knowledge.link_slices

    def with_appeal(shard: Adjacency) -> Iterator[tuple[Columns, Array]]:
        some = shard.take(np.flatnonzero(draw(2, shard.ids) < thinning))
        for queries in open_queries(some, statistics.value, -np.inf):
            queries = select(queries, queries["slice"] < link_slices)
            yield queries, np.where(queries["count"] > 0, 0.3, 0.003) + queries["chance"]

    total = combine(
        each(scorer.shards, lambda _, parts: sum(appeal.sum() for _, appeal in with_appeal(parts[0]))), np.add
    )

    def choose(_: int, parts: list[Adjacency]) -> Iterator[tuple[int, Columns]]:
        for queries, appeal in with_appeal(parts[0]):
            rates = np.minimum(appeal * QUIET_QUERIES / total, 1)
            rows = {
                "entity": queries["entity"],
                "slice": queries["slice"],
                "answer": np.full(len(rates), -1),
                "weight": 1 / (rates * thinning),
            }
            yield 0, select(rows, draw(1, queries["entity"], queries["slice"]) < rates)

    return messages(scorer.shards, choose), QUIET_QUERIES


def _calibration_examples(scored: Scored) -> tuple[Array, Examples]:
    query, _, column = scored.top(CALIBRATED_RANKS)
    # Rows are sorted by answer. A query that has one was certain to be drawn, and its last row has weight 1.
    weights = scored.queries.rows["weight"][scored.queries.row_starts[1:] - 1].astype(np.float32)
    features, offsets = scored.calibration_inputs(query, column)
    columns = scored.queries.slices[query], offsets, scored.answer_rows[query, column] >= 0, weights[query]
    return _keys(scored, query), Examples.of(query, features, *columns)
