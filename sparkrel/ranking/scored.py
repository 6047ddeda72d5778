"""Turns described candidates into scores, an order and probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkrel.arrays import Array, kernel, position
from sparkrel.graph.adjacency import Adjacency
from sparkrel.ranking.calibration import pool_violators
from sparkrel.ranking.candidates import Candidates, Queries
from sparkrel.ranking.features import Described
from sparkrel.ranking.knowledge import Knowledge

CALIBRATED_RANKS = 10


@dataclass(frozen=True)
class Scored:
    """Some queries with their candidates. Its matrices are queries × candidates, like `Support`."""

    candidates: Candidates
    described: Described
    knowledge: Knowledge
    graph: Adjacency

    @property
    def queries(self) -> Queries:
        return self.candidates.queries

    @property
    def ids(self) -> Array:
        return self.candidates.support.ids

    def known_answers(self, hidden: bool) -> Array:
        """How many answers each query has as evidence, or else known but hidden from the rules."""
        return self.graph.answer_counts(self.queries.entities, self.queries.slices + hidden * self.knowledge.slices)

    def padded(self, values: Array, fill: float = -np.inf) -> Array:
        matrix = np.full(self.ids.shape, fill, values.dtype)
        matrix[self.described.allowed] = values
        return matrix

    @cached_property
    def rows(self) -> Array:
        """Each candidate's row in `described`, or -1."""
        return self.padded(np.arange(len(self.described.queries)), -1)

    @cached_property
    def logits(self) -> Array:
        described, ranker = self.described, self.knowledge.ranker
        if self.knowledge.latent_only:
            return self.padded(described.latent)
        # The latent term orders the candidates that the blend can't tell apart.
        logits = described.blend + 1e-3 * np.minimum(described.latent, 0)
        return self.padded(
            logits + ranker(described.features, self.queries.slices[described.queries]) if ranker else logits
        )

    @cached_property
    def scores(self) -> Array:
        """The log of each candidate's share of its query's belief. Without the ranker, the latent score."""
        if self.knowledge.latent_only:
            return self.logits
        shifted = self.logits - self.logits.max(axis=1, keepdims=True, initial=-1e30)
        return shifted - np.log(np.maximum(np.exp(shifted).sum(axis=1, keepdims=True), 1))

    @cached_property
    def order(self) -> Array:
        return np.argsort(-self.scores, axis=1)

    def top(self, count: int) -> tuple[Array, Array, Array]:
        """(query, rank from 0, column) of each query's best candidates."""
        query, rank = np.nonzero(np.take_along_axis(self.described.allowed, self.order[:, :count], 1))
        return query, rank, self.order[query, rank]

    def published(self, count: int, min_probability: float) -> tuple[Array, Array, Array, Array]:
        """Those of `top` that aren't too unlikely, and their probabilities."""
        query, rank, column = self.top(count)
        chances = self.probabilities(count)[query, rank]
        kept = ~(chances < min_probability)
        return query[kept], rank[kept], column[kept], chances[kept]

    def calibration_inputs(self, query: Array, column: Array, scores: Array, best: Array) -> tuple[Array, ...]:
        """The calibration's features, strata and offsets, from the rows' scores and their queries' best."""
        scores, rows = np.maximum(scores, -30), self.rows[query, column]
        strata = self.queries.slices[query] + self.knowledge.slices * self.described.unsuited[rows]
        return np.column_stack((self.described.features[rows], scores, np.exp(scores), best)), strata, scores

    def probabilities(self, count: int) -> Array:
        """By query and rank, for the first `count` ranks. They never rise down a list. NaN without a calibration."""
        calibration, slices = self.knowledge.calibration, self.queries.slices
        if calibration is None:
            return np.full(self.ids.shape, np.nan, np.float32)
        chances = np.zeros(self.ids.shape, np.float32)
        query, rank, column = self.top(max(count, CALIBRATED_RANKS))
        scores = self.scores[query, column], self.scores[query, self.order[query, 0]]
        features, strata, offsets = self.calibration_inputs(query, column, *scores)
        chances[query, rank], rivals = calibration.chances(features, strata, offsets), np.zeros(1)
        if calibration.reliability:
            # Among a fixed number of ranks, so that a row's probability doesn't depend on how many are asked for.
            pool_violators(chances[:, :CALIBRATED_RANKS])
            chances[query, rank] = np.minimum(chances[query, rank], calibration.ceilings(strata))
        else:
            # A run of 0.4.0 also learnt from the rows that a rival answer was about to rule out.
            rivals = np.minimum(chances[:, :CALIBRATED_RANKS].sum(axis=1, keepdims=True), 1) - chances
            rivals = np.maximum(rivals, 0) * (1 - self.knowledge.statistics.several_share[slices, None])
        chances = calibration.unlabelled(chances, rivals)
        # No attribute is held out, so nothing says how often their answers are right.
        chances[slices >= self.knowledge.link_slices] = np.nan
        return np.minimum.accumulate(np.minimum(chances, 1), axis=1).astype(np.float32)

    @cached_property
    def answer_rows(self) -> Array:
        """Which of the queries' rows names each candidate as its `answer`, or -1."""
        rows = np.full(self.ids.shape, -1)
        _match(self.ids, self.described.allowed, self.queries.row_starts, self.queries.rows["answer"], rows)
        return rows


@kernel
def _match(ids: Array, allowed: Array, starts: Array, answers: Array, rows: Array) -> None:
    for query in range(len(ids)):
        for column in range(ids.shape[1]):
            if allowed[query, column]:
                rows[query, column] = position(answers, starts[query], starts[query + 1], ids[query, column])
