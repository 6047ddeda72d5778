"""Fits the ranker, and then its calibration, to the triples that were held out for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.graph.encoded import Graph, both_ways
from sparkrel.graph.holdout import Part
from sparkrel.inference.calibration import CALIBRATED_RANKS, FOLDS, Calibration, combine_folds, fit_fold
from sparkrel.inference.network import Examples, Network, fit_network
from sparkrel.inference.open_queries import sample_queries
from sparkrel.inference.scored import Scored
from sparkrel.inference.scorer import Scorer, collect_readings
from sparkrel.numeric.arrays import Array, draw, stack, windows
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import collect_columns, columns_of

MIN_TRIPLES = 150
MAX_TRIPLES = 30_000
MAX_UNSEEN = 1_000_000
HARD_NEGATIVES = 24
EASY_SHARE = 0.25
BLIND_SHARE = 0.1
UNLABELLED_QUERIES = 60_000
RANKER_DECAY = 0.5
# Most rows are unlikely, so the low bands are the narrow ones.
BAND_EDGES = (0.01, 0.03, 0.07, 0.14, 0.25, 0.4, 0.6, 0.8)


class Band(NamedTuple):
    stated: float
    true: float
    standard_error: float
    found: int


class UnseenEdges(NamedTuple):
    """Sorted hashes of the held-out edges that the scorer doesn't know."""

    edges: Array
    queries: Array
    """Of those edges that will be evidence when the run is published."""

    @classmethod
    def of(cls, graph: Graph) -> "UnseenEdges":
        sample, become_evidence = graph.part(*graph.unseen).limit(MAX_UNSEEN), Part.REPORT in graph.evidence
        entities, slices, answers = stack(collect_columns(both_ways(sample))).values()
        return cls(
            np.sort(draw(entities, slices, answers)), np.sort(draw(entities, slices))[: None if become_evidence else 0]
        )


def held_out_sample(graph: Graph, *parts: Part) -> tuple[DataFrame, int]:
    """The parts' triples, thinned by hash to MAX_TRIPLES, and how many those are."""
    count, triples = graph.shape.triples(*parts), graph.part(*parts)
    if count > MAX_TRIPLES:
        return triples.where(F.pmod(F.xxhash64("s", "p", "o"), F.lit(count)) < MAX_TRIPLES), MAX_TRIPLES
    return triples, count


def held_out_edges(graph: Graph, *parts: Part) -> tuple[RDD, int]:
    """That sample from both ends."""
    triples, count = held_out_sample(graph, *parts)
    return graph.cluster.persist(columns_of(both_ways(triples))), count


def fit_ranker(scorer: Scorer, graph: Graph, seed: int) -> Network | None:
    """None if too few triples were held out."""
    edges, triples = held_out_edges(graph, Part.RANKER)
    if triples < MIN_TRIPLES:
        return None
    with portion(0.75):
        examples = _examples(scorer, edges, 2 * triples, _ranker_examples, BLIND_SHARE)
    if examples.labels.sum() < MIN_TRIPLES:
        return None
    return fit_network(examples, _softmax_gradient, scorer.model.slices, RANKER_DECAY, seed)


def fit_calibration(scorer: Scorer, graph: Graph, missing: float, seed: int) -> Calibration:
    """`missing` facts are assumed to be absent from the input."""
    # Its errors come from how few the labels are. The report's triples can serve too, as no metric uses probabilities.
    edges, triples = held_out_edges(graph, Part.RANKER, Part.REPORT)
    with portion(0.7):
        examples = _labelled_sample(scorer, edges, triples, UnseenEdges.of(graph), BLIND_SHARE)
    labelled = triples / (triples + missing)
    with scorer.cluster.scope() as scope:
        shared, slices = scope.broadcast(examples), scorer.model.slices
        folds = scope.context.parallelize(range(FOLDS), FOLDS)
        fitted = folds.map(lambda fold: fit_fold(shared.value, fold, labelled, slices, seed)).collect()
    return combine_folds(examples, fitted, labelled)


def reliability(scorer: Scorer, graph: Graph, missing: float) -> list[Band]:
    """The calibration against the report's triples, each of which stands for some of the `missing` facts."""
    calibration, (edges, triples) = scorer.model.calibration, held_out_edges(graph, Part.REPORT)
    assert calibration
    examples, each_label = _labelled_sample(scorer, edges, triples, UnseenEdges.of(graph), 0), missing / triples
    chances = [
        calibration.chances(examples.features[w].astype(np.float32), examples.slices[w], examples.offsets[w])
        for w in windows(len(examples.labels), 1 << 16)
    ]
    stated = calibration.unlabelled(np.concatenate(chances))
    bands, weights = np.digitize(stated, BAND_EDGES), examples.weights * ~examples.labels
    rows, sums, found = (np.bincount(bands, values) for values in (weights, weights * stated, examples.labels))
    return [
        Band(total / size, hits * each_label / size, max(hits, 1) ** 0.5 * each_label / size, int(hits))
        for size, total, hits in zip(rows, sums, found, strict=True)
        if size
    ]


def _labelled_sample(scorer: Scorer, edges: RDD, triples: int, unseen: UnseenEdges, blind_share: float) -> Examples:
    """The best answers of the held-out edges' queries, and of a sample of all others."""
    with scorer.cluster.scope() as scope:
        # Most queries have no missing answer, and the calibration must see that.
        links = np.arange(scorer.model.slices) < scorer.model.link_slices
        sample = sample_queries(scope, scorer.shards, scorer.model, links, -np.inf, UNLABELLED_QUERIES).mapValues(
            lambda rows: (
                {name: rows[name] for name in ("entity", "slice", "weight")}
                | {"answer": np.full(len(rows["entity"]), -1)}
            )
        )
        asked = edges.mapValues(lambda rows: rows | {"weight": np.ones(len(rows["answer"]))}) + sample
        shared, count = scope.broadcast(unseen), 2 * triples + UNLABELLED_QUERIES
        return _examples(scorer, asked, count, lambda scored: _calibration_examples(scored, shared.value), blind_share)


def _examples(
    scorer: Scorer, rows: RDD, count: int, read: Callable[[Scored], tuple[Array, Examples]], blind_share: float
) -> Examples:
    """In an order that doesn't depend on the batches, so that a seed gives one result on any cluster."""
    parts = collect_readings(scorer.with_usual_effort().run(rows, count, read, blind_share=blind_share))
    keys, examples = np.concatenate([keys for keys, _ in parts]), Examples.joined([part for _, part in parts])
    del parts
    return examples.take(np.argsort(keys))


def _keys(scored: Scored, query: Array) -> Array:
    present = np.unique(query)
    return draw(scored.queries.entities[present], scored.queries.slices[present])


def _ranker_examples(scored: Scored) -> tuple[Array, Examples]:
    """Each query with an answer among its candidates: its answers, its hardest negatives, and a sample of the rest."""
    labels = scored.answer_rows >= 0
    hard = np.argsort(scored.order, axis=1) < HARD_NEGATIVES
    sampled = draw(scored.queries.entities[:, None], scored.queries.slices[:, None], scored.ids) < EASY_SHARE
    query, column = np.nonzero(scored.signals.allowed & (labels | hard | sampled) & labels.any(axis=1, keepdims=True))
    weights = np.where((labels | hard)[query, column], 1, 1 / EASY_SHARE).astype(np.float32)
    features = scored.features[scored.rows[query, column]]
    columns = scored.queries.slices[query], scored.logits[query, column], labels[query, column], weights
    return _keys(scored, query), Examples.of(query, features, *columns)


def _softmax_gradient(scores: Array, batch: Examples) -> Array:
    """Each answer competes with its query's negatives, but not with the other answers, as in the filtered rank."""
    firsts, sizes = batch.starts[:-1], np.diff(batch.starts)
    strengths = batch.weights * np.exp(scores - np.repeat(np.maximum.reduceat(scores, firsts), sizes)) + 1e-20
    negatives = np.repeat(np.add.reduceat(strengths * ~batch.labels, firsts), sizes)
    inverse = batch.labels / (strengths + negatives)
    return np.where(batch.labels, -negatives * inverse, strengths * np.repeat(np.add.reduceat(inverse, firsts), sizes))


def _calibration_examples(scored: Scored, unseen: UnseenEdges) -> tuple[Array, Examples]:
    """Each query's best rows as they will be when the run is published, and each label as if it alone were added.

    By then the held-out triples are no candidates. Nor is a row the same if one of its ends has no answer now and will
    have one then: most such rows are false, as a second birthplace is.
    """
    entities, slices = scored.queries.entities[:, None], scored.queries.slices[:, None]
    held_out = _times(unseen.edges, draw(entities, slices, scored.ids))
    own_end = (scored.known_answers(False)[:, None] == 0) & (_times(unseen.queries, draw(entities, slices)) > held_out)
    other_end = ~scored.padded(scored.signals.attested, True)
    other_end &= _times(unseen.queries, draw(scored.ids, slices ^ 1)) > held_out
    labels = scored.answer_rows >= 0
    negatives = scored.signals.allowed & ~other_end & ~labels & (held_out == 0)

    logits = np.where(negatives, scored.logits, -np.inf)
    ordered, total = -np.sort(-logits, axis=1), np.logaddexp.reduce(logits, axis=1)
    best = scored.logits >= ordered[:, :CALIBRATED_RANKS].min(axis=1, keepdims=True)
    query, column = np.nonzero((negatives | labels) & best & ~own_end & ~other_end)
    own, label = scored.logits[query, column], labels[query, column]
    total = np.where(label, np.logaddexp(total[query], own), total[query])
    inputs = scored.cases(query, column, own - total, np.maximum(ordered[query, 0], own) - total)
    # Rows are sorted by answer. A query that has one was certain to be drawn, and its last row has weight 1.
    weights = scored.queries.rows["weight"][scored.queries.row_starts[1:] - 1].astype(np.float32)
    return _keys(scored, query), Examples.of(query, *inputs, label, weights[query])


def _times(hashes: Array, wanted: Array) -> Array:
    return np.searchsorted(hashes, wanted, "right") - np.searchsorted(hashes, wanted)
