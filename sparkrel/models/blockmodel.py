"""The relational mixture model: each entity has a class, and each predicate a class × class table of probabilities.

    π ~ stick-breaking(1), cut off at `rank` classes     z_i ~ π     η_kcd ~ Beta     X_kso ~ Bernoulli(η_k,z_s,z_o)

Mean field (Xu et al. 2007) keeps a distribution over each entity's class, as its row of A, and a Beta for each η.
Of the n_c n_d cells between two classes, (AᵀX_kA)_cd are expected to be true. `relations` is predicates × 2 × rank ×
rank: E[η], and E[log η − log(1 − η)]. The loss is the negative of the evidence lower bound.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, softmax, xlogy

from sparkrel.models.base import Model, OwnRows, Parameters, Relation
from sparkrel.models.edges import Rows, Tile
from sparkrel.models.rescal import LinearStep, slice_product
from sparkrel.numeric.arrays import Array, draw

CONCENTRATION = 1.0
PRIOR_TRIPLES = 0.3
# Entities all move at once, and would otherwise swap classes back and forth.
ROW_STEP = 0.7
# Until the classes have formed, any two look alike.
FIRST_MERGE = 10


class Blockmodel(LinearStep, Model):
    default_rank = 32
    judged_by = "loss"
    min_iterations = FIRST_MERGE + 6

    def initial_rows(self, ids: Array) -> Array:
        return np.eye(self.rank, dtype=np.float32)[(draw(self.settings.seed, ids) * self.rank).astype(int)]

    def initial_relations(self) -> Array:
        return np.zeros((self.predicates, 2, self.rank, self.rank), np.float32)

    def matrix(self, relations: Array, k: int) -> Array:
        return relations[k >> 1, 0].T if k & 1 else relations[k >> 1, 0]

    def row_sums(self, own: OwnRows) -> Array:
        """The classes' sizes n, then Σ a log a."""
        return np.append(own.rows.sum(axis=0, dtype=float), xlogy(own.rows, own.rows).sum(dtype=float))

    def moments(self, row_sums: Array) -> Any:
        return row_sums[:-1]

    def row_penalty(self, row_sums: Array) -> float:
        _, taken, left = _sticks(row_sums[:-1])
        return float(row_sums[-1] - (betaln(taken, left) - betaln(1, CONCENTRATION)).sum())

    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: Any) -> Array:
        return slice_product(tiles, rows)

    def new_relation(self, sums: Array, triples: int, relation: Array, sizes: Any) -> Relation:
        """The prior's mean is about the predicate's density.

        The totals are the log-likelihood of an entity's cells were they all false, above what each merger would gain.
        """
        prior = PRIOR_TRIPLES, PRIOR_TRIPLES * self.entities**2 / triples
        counts = np.array([sums, np.maximum(np.outer(sizes, sizes) - sums, 0)])
        true, false = prior[0] + counts[0], prior[1] + counts[1]
        log_false = digamma(false) - digamma(true + false)
        tables = np.array([true / (true + false), digamma(true) - digamma(false)])

        def evidence(cells: Array) -> Array:
            return betaln(prior[0] + cells[0], prior[1] + cells[1]) - betaln(*prior)

        gains, live = np.zeros_like(sums), np.flatnonzero(sizes > 0.5)
        if self.iteration >= FIRST_MERGE:
            gains[np.ix_(live, live)] = _merger_gains(counts[:, live][:, :, live], evidence)
        return Relation(tables, np.vstack(((log_false + log_false.T) @ sizes, gains)), -float(evidence(counts).sum()))

    def pull(self, k: int, answer_sums: Array, parameters: Parameters) -> Array:
        log_odds = parameters.relations[k >> 1, 1]
        return answer_sums @ (log_odds if k & 1 else log_odds.T)

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        """log a_ic = E[log π_c] + the expected log-likelihood of i's cells were it of class c, up to a constant."""
        order, taken, left = _sticks(parameters.moments)
        whole, log_prior = digamma(taken + left), np.empty(self.rank)
        log_prior[order] = np.append(digamma(taken) - whole, 0) + np.append(0, np.cumsum(digamma(left) - whole))
        shared = log_prior + parameters.totals[0]
        logits = hub_sums + (shared - shared.max()).astype(np.float32)
        # The floor keeps subnormal numbers, which are slow, out of the products.
        best = softmax(np.maximum(logits - logits.max(axis=1, keepdims=True), -30), axis=1)
        rows = own.rows + ROW_STEP * (best - own.rows)
        for kept, gone in _mergers(parameters.totals[1:], parameters.moments) if self.iteration >= FIRST_MERGE else ():
            rows[:, kept] += rows[:, gone]
            rows[:, gone] = 0
        return rows


def _merger_gains(counts: Array, evidence: Callable[[Array], Array]) -> Array:
    """For each two classes, how much likelier the (true, false) counts are if their rows and columns are one."""
    gains, others = np.zeros(counts.shape[1:]), 1 - np.eye(counts.shape[1])
    for table in (counts, counts.swapaxes(1, 2)):
        apart = evidence(table)
        gains += np.einsum(
            "cde,ce,de->cd", evidence(table[:, :, None] + table[:, None]) - apart[:, None] - apart, others, others
        )
    c, d = np.indices(gains.shape)
    corners = [counts[:, i, j] for i in (c, d) for j in (c, d)]
    return gains + evidence(np.sum(corners, axis=0)) - sum(map(evidence, corners))


def _mergers(gains: Array, sizes: Array) -> Iterator[tuple[int, int]]:
    """Pairs that are each other's best partner, and better as one. Mean field alone leaves many classes split."""
    both = sizes[:, None] + sizes
    gains = gains + xlogy(both, both) - xlogy(sizes, sizes)[:, None] - xlogy(sizes, sizes)
    gains[np.eye(len(sizes), dtype=bool) | (np.minimum(sizes[:, None], sizes) <= 0.5)] = 0
    partners = gains.argmax(axis=1)
    return ((c, d) for c, d in enumerate(partners) if c < d and partners[d] == c and gains[c, d] > 0)


def _sticks(sizes: Array) -> tuple[Array, Array, Array]:
    """The classes from the largest down, and the Beta posterior of each break of the stick."""
    order = np.argsort(-sizes, kind="stable")
    return order, 1 + sizes[order][:-1], CONCENTRATION + np.cumsum(sizes[order][::-1])[::-1][1:]
