"""RESCAL in which an unknown answer is a weak zero, and only for queries that were observed.

Each directed slice has its own R, and h = R_kᵀ a_s for an edge (s, k, o). With d_i the edges of entity i,
p_i ∝ √(d_i + 1) summing to 1, and Ḡ = α Σ_i p_i a_i a_iᵀ + δ I:

    minimize  Σ_edges [(h·a_o − 1)² + hᵀḠh] + λ Σ_i (2 d_i + 1) ‖a_i‖² + λ_R Σ_k w_k ‖R_k‖²

where w_k = min(1, √(nnz_k / 100)) keeps a predicate with a handful of triples from being shrunk to nothing.
A is entities × rank, and `relations` is predicates × 2 × rank × rank.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sparkrel.models.base import Model, OwnRows, Parameters, Relation
from sparkrel.models.descent import newton_steps
from sparkrel.models.edges import Edges, Rows, Tile, row
from sparkrel.models.weighted_rows import Quadratics, descent_steps
from sparkrel.numeric.arrays import Array, kernel, windows
from sparkrel.numeric.prefetching import ahead, prefetch
from sparkrel.numeric.simd import add_scaled, dot

# Both steps move all their unknowns at once, each as if the others stood still, so full steps overshoot.
ROW_STEP = 0.7
RELATION_STEP = 0.5


class Moments(NamedTuple):
    unknown: Array
    """Ḡ"""
    weight_scale: float
    """α p_i / √(d_i + 1)"""


class Weighted(Model):
    samples_predicates = True

    @property
    def entity_ridge(self) -> float:
        return self.settings.entity_ridge or 0.02

    @property
    def relation_ridge(self) -> float:
        return self.settings.relation_ridge or 2.0

    def new_entity_rows(self, ids: Array) -> Array:
        """Zero is where the neighbours pull a row from fastest."""
        return np.zeros((len(ids), self.rank), np.float32)

    def initial_relations(self) -> Array:
        relations = np.random.default_rng(self.settings.seed).standard_normal(
            (self.predicates, 2, self.rank, self.rank), np.float32
        )
        relations *= 0.3 / np.sqrt(self.rank)
        relations += 0.5 * np.eye(self.rank, dtype=np.float32)
        return relations

    def matrix(self, relations: Array, k: int) -> Array:
        return relations[k >> 1, k & 1]

    def row_sums(self, own: OwnRows) -> Array:
        """Σ √(d + 1) a aᵀ, flattened, then Σ √(d + 1) and Σ (2d + 1) ‖a‖²."""
        weights = np.sqrt(own.degrees + 1, dtype=np.float32)
        gram = np.zeros((self.rank, self.rank))
        for window in windows(len(weights), 4096):
            gram += (own.rows[window].T * weights[window]) @ own.rows[window]
        ridge = (2.0 * own.degrees + 1) @ np.einsum("ij,ij->i", own.rows, own.rows)
        return np.append(gram, (weights.sum(dtype=np.float64), ridge))

    def moments(self, row_sums: Array) -> Moments:
        scale = float(self.settings.unknown_weight / row_sums[-2])
        unknown = scale * row_sums[:-2].reshape(self.rank, -1) + self.settings.unknown_floor * np.eye(self.rank)
        return Moments(unknown.astype(np.float32), scale)

    def row_penalty(self, row_sums: Array) -> float:
        return self.entity_ridge * float(row_sums[-1])

    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: Moments) -> Array:
        """For each direction, Σ (h·a_o − 1) a_s a_oᵀ and S = Σ a_s a_sᵀ over edges, flattened, then Σ h·a_o."""
        sums = np.zeros((2, 2 * self.rank**2 + 1))
        for tile in tiles:
            own = rows.take(tile.entities)
            pulls = np.zeros_like(own)
            fit = _pull(*rows, tile.starts, tile.answers, own @ relation[tile.slice & 1], 1.0, pulls)
            products = sums[tile.slice & 1, :-1].reshape(2, self.rank, self.rank)
            products[0] += own.T @ pulls
            own *= np.sqrt(tile.counts)
            products[1] += own.T @ own
            sums[tile.slice & 1, -1] += fit
        return sums

    def new_relation(self, sums: Array, triples: int, relation: Array, moments: Moments) -> Relation:
        """A damped Newton step whose Hessian is S ⊗ O, with O = mean(a_o a_oᵀ) + Ḡ. The totals are Σ RᵀSR."""
        ridge = self.relation_ridge * min(1, triples / 100) ** 0.5
        products = sums[:, :-1].astype(np.float32).reshape(2, 2, self.rank, self.rank)
        updated, totals, loss = np.empty_like(relation), np.zeros((self.rank, self.rank)), 0.0
        for side, matrix in enumerate(relation):
            misfit, scatter = products[side]
            gradient = misfit + scatter @ matrix @ moments.unknown + ridge * matrix
            loss += float(np.vdot(gradient, matrix)) - sums[side, -1] + triples
            answers = products[1 - side, 1] / triples + moments.unknown
            updated[side] = matrix - RELATION_STEP * _newton_step(scatter, answers, ridge, gradient)
            totals += updated[side].T @ scatter @ updated[side]
        return Relation(updated, totals, loss)

    def new_rows(self, own: OwnRows, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        return _moved(own, descent_steps(own.rows, edges, rows, self._quadratics(own, parameters)))

    def hub_sums(self, hubs: int, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        """The edge terms as explicit normal equations: a matrix, with the right-hand side as one more row."""
        sums = np.zeros((hubs, self.rank + 1, self.rank))
        for tile in edges.tiles():
            forward = self.matrix(parameters.relations, tile.slice)
            backward = self.matrix(parameters.relations, tile.slice ^ 1)
            for query, hub in enumerate(tile.entities):
                answers = tile.answers[tile.starts[query] : tile.starts[query + 1]]
                scatter = np.zeros((self.rank, self.rank))
                for window in windows(len(answers), 4096):
                    taken = rows.take(answers[window])
                    scatter += taken.T @ taken
                    sums[hub, -1] += taken.sum(axis=0) @ (forward.T + backward)
                sums[hub, :-1] += forward @ (scatter + len(answers) * parameters.moments.unknown) @ forward.T
                sums[hub, :-1] += backward.T @ scatter @ backward
        return sums

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        _, _, totals, weights, ridges = self._quadratics(own, parameters)
        hessians = hub_sums[:, :-1] + weights[:, None, None] * totals + ridges[:, None, None] * np.eye(self.rank)

        def curve(vectors: Array) -> Array:
            return np.einsum("hij,hj->hi", hessians, vectors)

        return _moved(own, newton_steps(curve(own.rows) - hub_sums[:, -1], curve).astype(np.float32))

    def _quadratics(self, own: OwnRows, parameters: Parameters) -> Quadratics:
        degrees, (unknown, scale) = own.degrees.astype(np.float32), parameters.moments
        weights, ridges = scale * np.sqrt(degrees + 1), self.entity_ridge * (2 * degrees + 1)
        return Quadratics(parameters.relations, unknown, parameters.totals.astype(np.float32), weights, ridges)


def _moved(own: OwnRows, steps: Array) -> Array:
    moved = own.rows + ROW_STEP * steps
    # With no edges the minimum is zero, and an exact zero tells scoring that the row says nothing.
    moved[own.degrees == 0] = 0
    return moved


def _newton_step(left: Array, right: Array, ridge: float, gradient: Array) -> Array:
    """Nearly solves left · D · right + ridge · D = gradient.

    Moving the ridge into the left factor, as ridge over the right one's mean eigenvalue, leaves two Cholesky
    solves, several times cheaper than the two eigendecompositions of the exact solution.
    """
    damped = left + ridge * len(right) / np.trace(right) * np.eye(len(left), dtype=np.float32)
    step = _solve(right, _solve(damped, gradient).T).T
    # Where the right factor is far below its mean, the ridge is underrated, and an unchecked step would diverge.
    return step * min(1, np.vdot(gradient, step) / (np.vdot(step, left @ step @ right + ridge * step) + 1e-30))


def _solve(matrix: Array, right_side: Array) -> Array:
    # The jitter covers float32 rounding in a nearly singular sum.
    jitter = 1e-6 * np.trace(matrix) * np.eye(len(matrix), dtype=np.float32)
    return lapack.sposv((matrix + jitter).T, right_side, lower=True, overwrite_a=True)[1]


@kernel
def _pull(
    shared: Array, routed: Array, starts: Array, answers: Array, probes: Array, target: float, out: Array
) -> float:
    """Adds Σ_o (probe·a_o − target) a_o to each query's row of `out`, and returns the sum of all probe·a_o."""
    fit = 0.0
    for query in range(len(probes)):
        total = out[query]
        for edge in range(starts[query], starts[query + 1]):
            prefetch(row(shared, routed, ahead(answers, edge)))
            answer = row(shared, routed, answers[edge])
            score = dot(probes[query], answer)
            fit += score
            add_scaled(total, score - np.float32(target), answer)
    return fit
