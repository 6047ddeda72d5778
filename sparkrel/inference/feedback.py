"""Discounts the candidates that resemble triples which reviewers rejected more often than their probabilities said.

For each predicate, a kernel ridge regression on the factors of a triple's ends estimates the share of the stated
probability that is undue. A review of a triple with probability p has the weight p, and the target 1 if it is rejected
and 1 − 1/p if it is confirmed. Those average to 0 wherever the probabilities are right, whichever triples were
looked at. Reviewers may also record only their rejections. So known facts join in with the target 0, and only what
exceeds the estimate for those counts.
"""

from typing import NamedTuple

import numpy as np

from sparkrel.engine.lookup import LocalRows
from sparkrel.numeric.arrays import Array, group_by, unit

RIDGES = np.geomspace(0.1, 100, 7)
# A fit must explain this share of what a constant leaves, on triples that it hasn't seen.
LEAST_EXPLAINED = 0.1
# An undue share below this is taken for the fit's noise.
NOISE = 0.1
LEAST_DISCOUNT = 0.02
LEAST_CONFIRMED_PROBABILITY = 0.05


class Feedback(NamedTuple):
    """Triples sorted by predicate. A candidate's undue share is the sum of coefficient · kernel − offset over them."""

    predicates: Array
    subjects: Array
    objects: Array
    coefficients: Array
    offsets: Array

    def take(self, rows: Array | slice) -> "Feedback":
        return Feedback(*(column[rows] for column in self))

    def without(self, entities: Array) -> "Feedback":
        return self.take(~np.isin(self.subjects, entities) & ~np.isin(self.objects, entities))

    def ends(self, slices: Array) -> Array:
        """The entities whose rows `discounts` reads."""
        some = self.take(np.isin(self.predicates, slices >> 1))
        return np.append(some.subjects, some.objects)

    def discounts(self, vectors: LocalRows, entities: Array, slices: Array, answers: Array) -> Array:
        """What to multiply these edges' probabilities by."""

        def cosines(ids: Array, others: Array) -> Array:
            distinct, places = np.unique(ids, return_inverse=True)
            return (unit(vectors.of(distinct)) @ unit(vectors.of(others)).T)[places]

        undue = np.zeros(len(slices), np.float32)
        for k, rows in group_by(slices):
            if len((some := self.take(self.predicates == k >> 1)).predicates):
                own, theirs = (some.objects, some.subjects) if k & 1 else (some.subjects, some.objects)
                kernel = _kernel(cosines(entities[rows], own), cosines(answers[rows], theirs))
                undue[rows] = kernel @ some.coefficients - some.offsets.sum()
        return np.clip((1 - undue) / (1 - NOISE), LEAST_DISCOUNT, 1)


def fit_discounts(subjects: Array, objects: Array, stated: Array, confirmed: Array) -> tuple[Array, Array] | None:
    """One predicate's coefficients and offsets, from its triples' rows. Known facts have a `stated` of NaN.

    None if the reviews show no pattern.
    """
    is_fact = np.isnan(stated)
    weights = np.where(confirmed, np.maximum(stated, LEAST_CONFIRMED_PROBABILITY), stated).astype(float)
    targets = np.where(is_fact, 0, np.where(confirmed, 1 - 1 / np.maximum(weights, 1e-9), 1))
    # The facts together weigh as much as the reviews.
    weights[is_fact] = np.nansum(weights) / max(is_fact.sum(), 1)
    if not is_fact.any() or weights @ targets <= 0:
        return None
    mean, roots = np.average(targets, weights=weights), np.sqrt(weights)
    kernel, centred = _kernel(*(unit(rows) @ unit(rows).T for rows in (subjects, objects))), roots * (targets - mean)
    values, vectors = np.linalg.eigh(roots[:, None] * kernel * roots)
    best, least_error = None, (1 - LEAST_EXPLAINED) * (centred @ centred)
    for ridge in RIDGES:
        inverse = vectors / (values + ridge) @ vectors.T
        # Each entry over its diagonal is the residual of a fit without that triple.
        left_out = (solution := inverse @ centred) / np.diag(inverse)
        if (error := left_out @ left_out) < least_error:
            best, least_error = roots * solution, error
    if best is None:
        return None
    at_facts = kernel[is_fact].mean(axis=0)
    coefficients = best / max(1 - mean - at_facts @ best, LEAST_DISCOUNT)
    return coefficients.astype(np.float32), (coefficients * at_facts).astype(np.float32)


def _kernel(subjects: Array, objects: Array) -> Array:
    """From the cosines at each end. The product lets a kind of triple depend on both."""
    return subjects + objects + subjects * objects
