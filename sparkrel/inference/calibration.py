"""Turns a candidate's features into the chance that it is true, and claims no more than the held-out cases support.

The cases are rows as they will be published, among which the missing facts are true, and the held-out triples,
which are the labels. True rows look alike whether or not they are labelled. So P(labelled) = c · P(true), where
c is the labels' share of the labels and the missing facts. Networks estimate P(true), each without one fold of the
queries. What they say of the fold that they didn't see is counted against its labels, which corrects and bounds
their mean.

Rows come with a stratum: their slice, plus the number of slices if one of their ends is unsuited to its role.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sparkrel.inference.network import Examples, Network, fit_network
from sparkrel.numeric.arrays import Array, group_by, kernel, windows

FOLDS = 3
CALIBRATED_RANKS = 10
DECAY = 0.05
BIN_EDGES = (1e-4, 1e-3, 0.01, 0.03, 0.07, 0.14, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95)
# In each bin, the networks' own estimate weighs as much as this many cases.
PRIOR_CASES = 10
# A slice's best cases are counted as if this many more had been false.
DOUBTED_CASES = 4
# A slice that has less than this share of the labels goes more by the others' cases than by its own.
SMALL_SLICE = 0.01


class Reliability(NamedTuple):
    stated: Array
    found: Array
    """The true share of the cases for which the networks `stated` each chance. It never falls."""
    ceilings: Array
    """By stratum: the highest true share among its best cases."""


class Cases(NamedTuple):
    features: Array
    strata: Array
    offsets: Array


@dataclass(frozen=True)
class Calibration:
    network: Network
    still_unseen: float
    """The share of the true cases that are missing from the input, and so not labelled."""
    reliability: Reliability
    more_unseen: float = 1
    """How many times as many cases are true as fitting assumed."""

    def chances(self, features: Array, strata: Array, offsets: Array) -> Array:
        """That each candidate is true, if it may be a label too."""
        stated = expit(self.network(features, strata % len(self.network.slice_bias)) + offsets)
        found = np.interp(stated, self.reliability.stated, self.reliability.found)
        return np.minimum(found * self.more_unseen, self._ceilings(strata))

    def probabilities(self, cases: Cases, filled: Array) -> Array:
        """Queries × ranks, from the cases in the `filled` places."""
        lists = np.zeros(filled.shape, np.float32)
        lists[filled] = self.chances(*cases)
        # Among a fixed number of ranks, so that a row's probability doesn't depend on how many are asked for.
        pool_violators(lists[:, :CALIBRATED_RANKS])
        lists[filled] = np.minimum(lists[filled], self._ceilings(cases.strata))
        return self.unlabelled(lists)

    def unlabelled(self, chances: Array) -> Array:
        """That a row is true, given that it is no label."""
        return self.still_unseen * chances / (1 - chances.astype(float) * (1 - self.still_unseen))

    def _ceilings(self, strata: Array) -> Array:
        return np.minimum(self.reliability.ceilings[strata], self.reliability.found[-1])

    def assuming(self, missing_rate: float, fitted_rate: float) -> "Calibration":
        """The labels stay what they were, and so stand for more facts if more are missing."""
        missing = self.still_unseen * missing_rate / (1 - missing_rate) * (1 - fitted_rate) / fitted_rate
        unseen = 1 - self.still_unseen + missing
        return replace(self, still_unseen=missing / unseen, more_unseen=unseen)


@kernel
def pool_violators(lists: Array) -> None:
    """Where a list rises, the values concerned take their mean. Lowering the later ones would claim too little."""
    for values in lists:
        start = 0
        while start < len(values):
            total, best, end = 0.0, values[start], start + 1
            for place in range(start, len(values)):
                total += values[place]
                if total / (place + 1 - start) > best:
                    best, end = total / (place + 1 - start), place + 1
            for place in range(start, end):
                values[place] = best
            start = end


def fit_fold(examples: Examples, fold: int, labelled: float, slices: int, seed: int) -> tuple[Network, Array]:
    """A network that hasn't seen the fold, and its logits of P(true) for the fold's rows. `labelled` is c."""

    def gradient(scores: Array, batch: Examples) -> Array:
        """Of the likelihood. It fades near certainty, so more labels than c allows can't drive a score without end."""
        true = expit(scores)
        return batch.weights * (1 - true) * np.where(batch.labels, -1, labelled * true / (1 - labelled * true))

    queries, examples = np.arange(len(examples.starts) - 1), examples._replace(slices=examples.slices % slices)
    seen, unseen = (examples.take(queries[(queries % FOLDS == fold) == held]) for held in (False, True))
    network = fit_network(seen, gradient, slices, DECAY, seed + fold)
    logits = [
        network(unseen.features[w].astype(np.float32), unseen.slices[w]) + unseen.offsets[w]
        for w in windows(len(unseen.labels), 1 << 16)
    ]
    return network, np.concatenate(logits)


def combine_folds(examples: Examples, folds: list[tuple[Network, Array]], labelled: float) -> Calibration:
    fold_of_row = np.repeat(np.arange(len(examples.starts) - 1) % FOLDS, np.diff(examples.starts))
    logits = np.empty(len(fold_of_row))
    for fold, (_, own) in enumerate(folds):
        logits[fold_of_row == fold] = own
    network = Network.mean([network for network, _ in folds])
    return Calibration(network, 1 - labelled, count_cases(expit(logits), examples, labelled, len(network.slice_bias)))


def count_cases(claims: Array, examples: Examples, labelled: float, slices: int) -> Reliability:
    """A row is `labelled` of a case: that is its chance of a label if it is true."""
    from sklearn.isotonic import isotonic_regression

    weights = examples.weights.astype(float)
    cases, hits, bins = weights * labelled, weights * examples.labels, np.digitize(claims, BIN_EDGES)
    sizes, claimed, true = (np.bincount(bins, values)[np.unique(bins)] for values in (cases, cases * claims, hits))
    stated = claimed / sizes
    found = isotonic_regression(
        (true + PRIOR_CASES * stated) / (sizes + PRIOR_CASES), sample_weight=sizes + PRIOR_CASES
    )
    # However the cases fell, so many of them rule out no chance that is nearer to 0 or to 1 than this.
    least, most = 1 / (sizes.sum() + 2), 1 - 1 / (sizes[found > 0.5].sum() + 2)
    ceilings, of_slice = np.zeros((2, slices)), examples.slices % slices
    for k, rows in group_by(of_slice):
        best_first = rows[np.argsort(-claims[rows], kind="stable")]
        ceilings[:, k] = np.max(hits[best_first].cumsum() / (cases[best_first].cumsum() + DOUBTED_CASES))
    # The slice's cases speak for an unsuited row only if some of its labels were unsuited too.
    ceilings[1] = np.minimum(ceilings[1], np.bincount(examples.slices, hits, 2 * slices)[slices:] / DOUBTED_CASES)
    borrowed = 1 / (1 + np.bincount(of_slice, hits, slices) / (SMALL_SLICE * max(hits.sum(), 1)))
    found = np.clip(np.append(0, found), least, most)
    return Reliability(np.append(0, stated), found, np.maximum(ceilings + (1 - ceilings) * borrowed, least).ravel())
