"""Turns a candidate's features into the chance that it is true, and claims no more than the held-out cases support.

The labels say only "held out for the ranker". Among true triples that fitting didn't see, those labelled, those held
out for other uses and those missing from the input look alike. So P(labelled) = c · P(true), where c is the labelled
share of them all. Networks estimate P(labelled), each without one fold of the queries. What they say of the fold that
they didn't see is then counted against its labels, and that corrects and bounds their mean.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sparkrel.arrays import Array, group_by, windows
from sparkrel.ranking.network import Examples, Network, fit_network

FOLDS = 3
DECAY = 0.05
BIN_EDGES = (1e-4, 1e-3, 0.01, 0.03, 0.07, 0.14, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95)
# In each bin, the networks' own estimate weighs as much as this many cases.
PRIOR_CASES = 20
# A slice's best cases are counted as if this many more had been false.
DOUBTED_CASES = 3
LEAST_CEILING = 0.2


class Reliability(NamedTuple):
    labelled: Array
    """c"""
    stated: Array
    found: Array
    """The true share of the cases for which the networks `stated` each chance. It never falls."""
    ceilings: Array
    """By slice: the highest true share among its best cases."""


class Calibration(NamedTuple):
    network: Network
    still_unseen: float
    """The share of the true facts that fitting didn't see which are missing from the input too."""
    reliability: Reliability | None
    """A run of 0.4.0 has none, and its network gives the logit of P(true) itself."""
    more_unseen: float = 1
    """How many times as many facts were unseen as fitting assumed."""

    def chances(self, features: Array, slices: Array, offsets: Array) -> Array:
        """That each candidate is true, were as many facts unseen as in fitting."""
        chances, ceilings = expit(self.network(features, slices) + offsets), np.ones(1)
        if self.reliability:
            labelled, stated, found, by_slice = self.reliability
            chances, ceilings = np.interp(chances / labelled, stated, found), np.minimum(by_slice[slices], found[-1])
        return np.minimum(chances * self.more_unseen, ceilings)

    def assuming(self, missing_rate: float, fitted_rate: float) -> "Calibration":
        """The labels stay what they were, and so stand for more facts if more are missing."""
        missing = self.still_unseen * missing_rate / (1 - missing_rate) * (1 - fitted_rate) / fitted_rate
        unseen = 1 - self.still_unseen + missing
        return self._replace(still_unseen=missing / unseen, more_unseen=unseen)


def fit_fold(examples: Examples, fold: int, labelled: float, slices: int, seed: int) -> tuple[Network, Array]:
    """A network for P(labelled) that hasn't seen the fold, and its logits for the fold's rows."""
    queries = np.arange(len(examples.starts) - 1)
    seen, unseen = (examples.take(queries[(queries % FOLDS == fold) == held]) for held in (False, True))
    start = np.float32(np.log(labelled) - 1)
    network = fit_network(seen._replace(offsets=seen.offsets + start), _logistic_gradient, slices, DECAY, seed + fold)
    network = network._replace(bias=network.bias + start)
    logits = [
        network(unseen.features[w].astype(np.float32), unseen.slices[w]) + unseen.offsets[w]
        for w in windows(len(unseen.labels), 1 << 16)
    ]
    return network, np.concatenate(logits)


def combine_folds(
    examples: Examples, folds: list[tuple[Network, Array]], labelled: float, unseen: float
) -> Calibration:
    fold_of_row = np.repeat(np.arange(len(examples.starts) - 1) % FOLDS, np.diff(examples.starts))
    logits = np.empty(len(fold_of_row))
    for fold, (_, own) in enumerate(folds):
        logits[fold_of_row == fold] = own
    network = Network.mean([network for network, _ in folds])
    return Calibration(network, unseen, count_cases(expit(logits), examples, labelled, len(network.slice_bias)))


def count_cases(estimates: Array, examples: Examples, labelled: float, slices: int) -> Reliability:
    """From estimates of P(labelled). A row is `labelled` of a case: that is its chance of a label if it is true."""
    from sklearn.isotonic import isotonic_regression

    claims, weights = np.minimum(estimates / labelled, 1), examples.weights.astype(float)
    cases, hits, bins = weights * labelled, weights * examples.labels, np.digitize(claims, BIN_EDGES)
    sizes, claimed, true = (np.bincount(bins, values)[np.unique(bins)] for values in (cases, cases * claims, hits))
    stated = claimed / sizes
    found = isotonic_regression(
        (true + PRIOR_CASES * stated) / (sizes + PRIOR_CASES), sample_weight=sizes + PRIOR_CASES
    )
    # However the cases fell, so many of them rule out no chance that is nearer to 0 or to 1 than this.
    least, most = 1 / (sizes.sum() + 2), 1 - 1 / (sizes[found > 0.5].sum() + 2)
    ceilings = np.zeros(slices)
    for k, rows in group_by(examples.slices):
        best_first = rows[np.argsort(-estimates[rows], kind="stable")]
        ceilings[k] = np.max(hits[best_first].cumsum() / (cases[best_first].cumsum() + DOUBTED_CASES))
    found = np.clip(np.append(0, found), least, most)
    return Reliability(np.array(labelled), np.append(0, stated), found, np.maximum(ceilings, LEAST_CEILING))


def _logistic_gradient(scores: Array, batch: Examples) -> Array:
    return batch.weights * (expit(scores) - batch.labels)
