"""RESCAL as Nickel, Tresp and Kriegel (2011) state it, with every unknown cell a zero.

    minimize  Σ_k ‖X_k − A R_k Aᵀ‖² + λ_A ‖A‖² + λ_R Σ_k ‖R_k‖²

A is entities × rank, and `relations` is predicates × rank × rank.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sparkrel.models.base import Model, OwnRows, Parameters, Relation, RowStep
from sparkrel.models.edges import Edges, Rows, Tile
from sparkrel.numeric.arrays import Array, windows

SUBSPACE_ITERATIONS = 4


def slice_product(tiles: Iterable[Tile], rows: Rows) -> Array:
    """Z = AᵀX_kA"""
    products = (rows.take(tile.entities).T @ tile.answer_sums(rows) for tile in tiles if not tile.slice & 1)
    return sum(products, np.zeros((rows.shared.shape[1],) * 2))


class LinearStep(RowStep):
    """A row step whose hubs need nothing special: each new row follows from one vector summed over its edges."""

    def row_sums(self, own: OwnRows) -> Array:
        """G = AᵀA"""
        rank = own.rows.shape[1]
        return sum((own.rows[w].T @ own.rows[w] for w in windows(len(own.rows), 4096)), np.zeros((rank, rank)))

    def moments(self, row_sums: Array) -> Any:
        """(e, V) with G = V diag(e) Vᵀ"""
        values, vectors = np.linalg.eigh(row_sums)
        return np.maximum(values, 0), vectors

    @abstractmethod
    def pull(self, k: int, answer_sums: Array, parameters: Parameters) -> Array:
        """What queries of slice k add to their entities' vectors."""

    def hub_sums(self, hubs: int, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        sums = np.zeros((hubs, rows.shared.shape[1]), np.float32)
        for tile in edges.tiles():
            tile.add_to(sums, self.pull(tile.slice, tile.answer_sums(rows), parameters))
        return sums

    def new_rows(self, own: OwnRows, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        return self.new_hub_rows(own, self.hub_sums(len(own.rows), edges, rows, parameters), parameters)


class SubspaceStep(LinearStep):
    """A ← Σ_k (X_k + X_kᵀ) A G^(−1/2). From a random start, ALS shrinks sparse graphs' factors to zero."""

    def pull(self, k: int, answer_sums: Array, parameters: Parameters) -> Array:
        return answer_sums

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        values, vectors = parameters.moments
        whiten = (vectors / np.sqrt(values + 1e-6 * values.max())) @ vectors.T
        return hub_sums @ whiten.astype(np.float32)


class Rescal(LinearStep, Model):
    @property
    def entity_ridge(self) -> float:
        return self.settings.entity_ridge or self._default_ridge

    @property
    def relation_ridge(self) -> float:
        return self.settings.relation_ridge or self._default_ridge

    @property
    def _default_ridge(self) -> float:
        """On a small graph or a sparse one, a ridge of 5 makes all zeros the best fit.

        A component of strength s explains s² and costs about 3λ s^(2/3), so it survives only if λ is well below
        s^(4/3). Communities and hubs have these strengths at least, were their triples spread over all predicates.
        """
        strength = max(self.triples / self.entities, self.hub_degree**0.5) / self.predicates**0.5
        return min(5.0, 0.02 * self.triples**0.5, 0.25 * strength ** (4 / 3))

    def opening_steps(self) -> Sequence[RowStep]:
        return [SubspaceStep()] * SUBSPACE_ITERATIONS

    def initial_relations(self) -> Array:
        return np.zeros((self.predicates, self.rank, self.rank), np.float32)

    def matrix(self, relations: Array, k: int) -> Array:
        return relations[k >> 1].T if k & 1 else relations[k >> 1]

    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: Any) -> Array:
        return slice_product(tiles, rows)

    def new_relation(self, sums: Array, triples: int, relation: Array, moments: Any) -> Relation:
        """R = V [VᵀZV ⊘ (e eᵀ + λ_R)] Vᵀ. The totals are R G Rᵀ + Rᵀ G R, in the basis V."""
        values, vectors = moments
        rotated = vectors.T @ sums @ vectors
        core = rotated / (np.outer(values, values) + self.relation_ridge)
        totals = (core * values) @ core.T + (core.T * values) @ core
        # At the optimum, the two quadratic terms of the loss together equal ⟨Z, R⟩.
        return Relation(vectors @ core @ vectors.T, totals, triples - float(np.vdot(rotated, core)))

    def row_penalty(self, row_sums: Array) -> float:
        return self.entity_ridge * float(np.trace(row_sums))

    def pull(self, k: int, answer_sums: Array, parameters: Parameters) -> Array:
        return answer_sums @ self.matrix(parameters.relations, k).T

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        """A = (Σ_k X_k A R_kᵀ + X_kᵀ A R_k) (Σ_k R_k G R_kᵀ + R_kᵀ G R_k + λ_A I)⁻¹"""
        _, vectors = parameters.moments
        inverse = vectors @ np.linalg.solve(parameters.totals + self.entity_ridge * np.eye(self.rank), vectors.T)
        return hub_sums @ inverse.astype(np.float32)
