"""RESCAL with no negative number in A or R, by the multiplicative updates of Krompaß et al. (2013).

The loss and the sums are those of `rescal`. Each update multiplies a parameter by the ratio of the two halves of
its gradient, so most entries fall to zero, and a column of A reads as a cluster.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkrel.models.base import OwnRows, Parameters, Relation, RowStep
from sparkrel.models.rescal import Rescal, SubspaceStep
from sparkrel.numeric.arrays import Array

# An update costs far less than the pass that gathers its sums, so the same sums serve several.
UPDATES = 3
# Smaller entries become zero, before their products become subnormal numbers, which are slow.
NEGLIGIBLE = 1e-8


class PositiveStep(SubspaceStep):
    """Keeps the positive half of each column, as NNDSVD does. An entry of zero could never grow."""

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        rows = super().new_hub_rows(own, hub_sums, parameters)
        return np.maximum(rows, 0) + 0.01 * np.abs(rows).mean(axis=1, keepdims=True)


class Nonnegative(Rescal):
    @property
    def _default_ridge(self) -> float:
        return super()._default_ridge / 5

    def opening_steps(self) -> Sequence[RowStep]:
        """On a sparse graph, the updates would take dozens of iterations to tell random columns apart."""
        return [*super().opening_steps(), PositiveStep()]

    def initial_rows(self, ids: Array) -> Array:
        return np.abs(super().initial_rows(ids))

    def initial_relations(self) -> Array:
        return np.full((self.predicates, self.rank, self.rank), 1 / self.rank, np.float32)

    def moments(self, row_sums: Array) -> Any:
        return row_sums.astype(np.float32)

    def new_relation(self, sums: Array, triples: int, relation: Array, gram: Any) -> Relation:
        """R ← R ⊙ Z ⊘ (G R G + λ_R R). The totals are R G Rᵀ + Rᵀ G R."""
        sums = sums.astype(np.float32)
        for _ in range(UPDATES):
            relation = _rescaled(relation, sums, gram @ relation @ gram + self.relation_ridge * relation)
        left, right = gram @ relation, relation @ gram
        loss = triples + np.vdot(left, right) + np.vdot(self.relation_ridge * relation - 2 * sums, relation)
        return Relation(relation, right @ relation.T + relation.T @ left, float(loss))

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        """A ← A ⊙ (Σ_k X_k A R_kᵀ + X_kᵀ A R_k) ⊘ A (Σ_k R_k G R_kᵀ + R_kᵀ G R_k + λ_A I)"""
        rows, curvature = own.rows, (parameters.totals + self.entity_ridge * np.eye(self.rank)).astype(np.float32)
        for _ in range(UPDATES):
            rows = _rescaled(rows, hub_sums, rows @ curvature)
        return rows


def _rescaled(values: Array, up: Array, down: Array) -> Array:
    values = values * up
    values /= down + np.float32(1e-20)
    values *= values > NEGLIGIBLE
    return values
