"""Turns the candidates' signals into scores, an order and probabilities."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkrel.graph.adjacency import Adjacency
from sparkrel.inference.calibration import CALIBRATED_RANKS, Cases
from sparkrel.inference.candidate_lists import CandidateLists
from sparkrel.inference.candidates import Candidates, Queries
from sparkrel.inference.features import FEATURES
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.signals import Signals
from sparkrel.numeric.arrays import Array, draw, kernel, position


@dataclass(frozen=True)
class Scored:
    """Some queries with their candidates. Its matrices are queries × candidates, like `RuleSupport`."""

    candidates: Candidates
    signals: Signals
    model: ScoringModel
    graph: Adjacency
    lists: CandidateLists | None

    @property
    def queries(self) -> Queries:
        return self.candidates.queries

    @property
    def ids(self) -> Array:
        return self.candidates.support.ids

    def known_answers(self, hidden: bool) -> Array:
        """How many answers each query has as evidence, or else known but hidden from the rules."""
        return self.graph.answer_counts(self.queries.entities, self.queries.slices + hidden * self.model.slices)

    def padded(self, values: Array, fill: float = -np.inf) -> Array:
        matrix = np.full(self.ids.shape, fill, values.dtype)
        matrix[self.signals.allowed] = values
        return matrix

    @cached_property
    def rows(self) -> Array:
        """Each candidate's place in the signals, or -1."""
        return self.padded(np.arange(len(self.signals.queries)), -1)

    @cached_property
    def features(self) -> Array:
        """A row for each candidate. The clip keeps stored examples within half precision."""
        columns = np.array([FEATURES[name](self.signals) for name in self.model.features], np.float32)
        return np.clip(columns, -100, 100).T

    @cached_property
    def logits(self) -> Array:
        signals, ranker = self.signals, self.model.ranker
        if self.model.latent_only:
            return self.padded(signals.latent)
        # The latent term orders the candidates that the blend can't tell apart.
        logits = signals.blend + 1e-3 * np.minimum(signals.latent, 0)
        return self.padded(logits + ranker(self.features, signals.slices) if ranker else logits)

    @cached_property
    def scores(self) -> Array:
        """The log of each candidate's share of its query's belief. Without the ranker, the latent score."""
        if self.model.latent_only:
            return self.logits
        shifted = self.logits - self.logits.max(axis=1, keepdims=True, initial=-1e30)
        shares = shifted - np.log(np.maximum(np.exp(shifted).sum(axis=1, keepdims=True), 1))
        return shares + self.padded(np.log(self.signals.discounts), 0) if self.model.feedback else shares

    @cached_property
    def order(self) -> Array:
        return np.argsort(-self.scores, axis=1)

    @cached_property
    def offered(self) -> Array:
        """The candidates that may be given out."""
        allowed = self.signals.allowed
        return allowed & self.lists.allows(self.queries.slices, self.ids) if self.lists else allowed

    def top(self, count: int) -> tuple[Array, Array, Array]:
        """(query, rank from 0, column) of each query's best candidates."""
        query, rank = np.nonzero(np.take_along_axis(self.signals.allowed, self.order[:, :count], 1))
        return query, rank, self.order[query, rank]

    def published(self, count: int, min_probability: float) -> tuple[Array, Array, Array, Array]:
        """Like `top`, of the offered candidates that aren't too unlikely, and with their probabilities."""
        offered = np.take_along_axis(self.offered, self.order[:, : None if self.lists else count], 1)
        ranks = offered.cumsum(axis=1) - 1
        query, place = np.nonzero(offered & (ranks < count))
        chances = self.probabilities(int(place.max(initial=0)) + 1)[query, place]
        query, place, chances = (column[~(chances < min_probability)] for column in (query, place, chances))
        return query, ranks[query, place], self.order[query, place], chances

    def hashes(self, query: Array, column: Array) -> Array:
        """Of these candidates' edges."""
        return draw(self.queries.entities[query], self.queries.slices[query], self.ids[query, column])

    def cases(self, query: Array, column: Array, scores: Array, best: Array) -> Cases:
        """For the calibration, from the rows' scores and their queries' best."""
        scores, rows = np.maximum(scores, -30), self.rows[query, column]
        strata = self.queries.slices[query] + self.model.slices * self.signals.unsuited()[rows]
        return Cases(np.column_stack((self.features[rows], scores, np.exp(scores), best)), strata, scores)

    def probabilities(self, count: int) -> Array:
        """By query and rank, for the first `count` ranks. They never rise down a list. NaN without a calibration."""
        if self.model.calibration is None:
            return np.full(self.ids.shape, np.nan, np.float32)
        if self.model.feedback and (self.signals.discounts < 1).any():
            return self._discounted_probabilities()
        (query, rank, column), filled = self.top(max(count, CALIBRATED_RANKS)), np.zeros(self.ids.shape, bool)
        filled[query, rank] = True
        cases = self.cases(query, column, self.scores[query, column], self.scores[query, self.order[query, 0]])
        chances = self.model.calibration.probabilities(cases, filled)
        # No attribute is held out, so nothing says how often their answers are right.
        chances[self.queries.slices >= self.model.link_slices] = np.nan
        return np.minimum.accumulate(np.minimum(chances, 1), axis=1).astype(np.float32)

    def _discounted_probabilities(self) -> Array:
        """The calibration was fitted without the discounts, and so they come after it."""
        plain, chances = replace(self, model=self.model._replace(feedback=None)), np.empty(self.ids.shape, np.float32)
        np.put_along_axis(chances, plain.order, plain.probabilities(self.ids.shape[1]), 1)
        chances *= self.padded(self.signals.discounts, 0)
        return np.minimum.accumulate(np.take_along_axis(chances, self.order, 1), axis=1)

    @cached_property
    def answer_rows(self) -> Array:
        """Which of the queries' rows names each candidate as its `answer`, or -1."""
        rows = np.full(self.ids.shape, -1)
        _match(self.ids, self.signals.allowed, self.queries.row_starts, self.queries.rows["answer"], rows)
        return rows


@kernel
def _match(ids: Array, allowed: Array, starts: Array, answers: Array, rows: Array) -> None:
    for query in range(len(ids)):
        for column in range(ids.shape[1]):
            if allowed[query, column]:
                rows[query, column] = position(answers, starts[query], starts[query + 1], ids[query, column])
