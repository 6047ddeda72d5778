"""The latent factor model of Jenatton, Le Roux, Bordes and Obozinski (2012), for thousands of predicates.

    R_k = Σ_j α_kj u_j v_jᵀ        E(s, k, o) = ⟨y, R_k y′⟩ + ⟨s, R_k z⟩ + ⟨z, R_k o⟩ + ⟨s, R_k o⟩

    minimize  Σ_triples [f(−E(s, k, o)) + w · mean over k′ ≠ k of f(E(s, k′, o))] + λ_A/2 ‖A‖²

with f(E) = log(1 + e^E), every vector in the unit ball and ‖α_k‖₁ ≤ λ. A row of A is the entity's vector and then
a constant 1, which makes the energy bilinear. `relations` is one row: the vectors, and α's nonzero entries.

Each block takes stochastic gradient steps on its own copy of the shared parameters, and the copies are averaged.
So this model's result, unlike the others', depends on how the graph is cut.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparkrel.models.base import Model, OwnRows, Parameters, Relation
from sparkrel.models.edges import Edges, Rows, Tile, add_rows
from sparkrel.numeric.arrays import Array, draw, sigmoid, starts_of

NEGATIVES = 256
NEGATIVE_WEIGHT = 32.0
BATCH_TRIPLES = 512
MIN_BATCHES, MAX_BATCHES = 16, 256
ROW_STEP, VECTOR_STEP, WEIGHT_STEP = 0.7, 0.1, 0.5
HALF_LIFE = 5
ENTITY_RIDGE = 30.0
# Added to the size of a gradient before dividing by it, so that what has few triples moves little.
DOUBT = 10.0


class Shared(NamedTuple):
    vectors: Array
    """u_1 … u_d, v_1 … v_d, z, y, y′"""
    weights: Any
    """α: predicates × d"""

    def sides(self, subjects: Array, objects: Array) -> tuple[Array, Array, Array]:
        """(s + z)·u_j, (o + z)·v_j, and the terms whose sum, weighted by α_k, is the energy."""
        u, v, (z, y, y_prime) = self.parts
        left, right = (subjects + z) @ u.T, (objects + z) @ v.T
        return left, right, left * right + ((u @ y) * (v @ y_prime) - (u @ z) * (v @ z))

    @property
    def parts(self) -> list[Array]:
        return np.split(self.vectors, np.array([1, 2]) * self.weights.shape[1])

    def packed(self) -> Array:
        weights = sparse.csr_array(self.weights)
        columns = self.vectors.ravel(), np.diff(weights.indptr), weights.indices, weights.data
        return np.concatenate(columns, dtype=np.float32, casting="unsafe")


class Lfm(Model):
    default_rank = 64
    judged_by = "predicates"
    ties_predicates = True
    gives_logits = True
    constant_columns = 1
    min_iterations = 10

    @property
    def factors(self) -> int:
        return self.settings.shared_factors or 2 * self.rank

    @property
    def weight_limit(self) -> float:
        return self.settings.weight_limit or self.factors / 2

    @property
    def decay(self) -> float:
        return HALF_LIFE / (HALF_LIFE + self.iteration)

    @property
    def _vectors_shape(self) -> tuple[int, int]:
        return 2 * self.factors + 3, self.rank - 1

    def unpack(self, packed: Array) -> Shared:
        vectors, counts, entries = np.split(packed, np.prod(self._vectors_shape) + np.array([0, self.predicates]))
        columns, values = np.split(entries, 2)
        weights = (values, columns.astype(np.int32), starts_of(counts.astype(np.int32)))
        return Shared(vectors.reshape(self._vectors_shape), sparse.csr_array(weights, (self.predicates, self.factors)))

    def initial_rows(self, ids: Array) -> Array:
        return _with_constant(0.1 * super().initial_rows(ids)[:, 1:])

    def initial_relations(self) -> Array:
        random = np.random.default_rng(self.settings.seed)
        vectors = _in_ball(random.standard_normal(self._vectors_shape, np.float32))
        weights = 0.01 * random.standard_normal((self.predicates, self.factors), np.float32)
        return Shared(vectors, _in_l1_ball(weights, self.weight_limit)).packed()[None]

    def inherited_relations(self, earlier: Model, relations: Array, numbers: Array) -> Array:
        assert isinstance(earlier, Lfm)
        vectors, weights = earlier.unpack(relations[0])
        return Shared(vectors, weights[numbers].multiply(numbers[:, None] >= 0)).packed()[None]

    def matrix(self, relations: Array, k: int) -> Array:
        shared = self.unpack(relations[0])
        (u, v, (z, y, y_prime)), weights = shared.parts, shared.weights[[k >> 1]].toarray()
        core = (u.T * weights) @ v
        matrix = np.block([[core, (core @ z)[:, None]], [z @ core, y @ core @ y_prime]])
        return matrix.T if k & 1 else matrix

    def pair_scores(self, relations: Array, subjects: Array, objects: Array) -> Array:
        shared = self.unpack(relations[0])
        return shared.sides(subjects[:, :-1], objects[:, :-1])[-1] @ shared.weights.toarray().T

    def row_sums(self, own: OwnRows) -> Array:
        return np.zeros(1)

    def moments(self, row_sums: Array) -> None:
        return None

    def row_penalty(self, row_sums: Array) -> float:
        return 0.0

    def negatives(self, salt: int) -> Array:
        """Predicates to swap in, one from each of some even ranges."""
        count = min(NEGATIVES, self.predicates)
        bounds = np.arange(count + 1) * self.predicates // count
        return bounds[:-1] + (draw(self.settings.seed, self.iteration, salt, bounds[1:]) * np.diff(bounds)).astype(int)

    def slopes(self, terms: Array, weights: Array, own: Array, negatives: Array) -> tuple[Array, Array, Array]:
        """The loss's derivatives by each triple's own energy and by its negatives', and by its terms."""
        on_own = -sigmoid(-np.einsum("ij,ij->i", terms, weights[own]))
        on_negatives = sigmoid(terms @ weights[negatives].T) * (NEGATIVE_WEIGHT / len(negatives))
        on_negatives *= own[:, None] != negatives
        return on_own, on_negatives, on_own[:, None] * weights[own] + on_negatives @ weights[negatives]

    def gradients(self, shared: Shared, subjects: Array, own: Array, objects: Array, negatives: Array) -> Shared:
        (u, v, (z, y, y_prime)), (left, right, terms) = shared.parts, shared.sides(subjects, objects)
        on_own, on_negatives, on_terms = self.slopes(terms, shared.weights, own, negatives)
        on_left, on_right, on_all = on_terms * right, on_terms * left, on_terms.sum(axis=0)
        on_weights = np.zeros_like(shared.weights)
        add_rows(on_weights, own, on_own[:, None] * terms)
        on_weights[negatives] += on_negatives.T @ terms
        on_vectors = (
            on_left.T @ (subjects + z) + np.outer(on_all * (v @ y_prime), y) - np.outer(on_all * (v @ z), z),
            on_right.T @ (objects + z) + np.outer(on_all * (u @ y), y_prime) - np.outer(on_all * (u @ z), z),
            (on_left.sum(axis=0) - on_all * (v @ z)) @ u + (on_right.sum(axis=0) - on_all * (u @ z)) @ v,
            (on_all * (v @ y_prime)) @ u,
            (on_all * (u @ y)) @ v,
        )
        return Shared(np.vstack(on_vectors), on_weights)

    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: None) -> Array:
        """This block's parameters after its steps, its last batch's loss, and 1, all times its triples."""
        vectors, weights = self.unpack(relation)
        shared = Shared(vectors.copy(), weights.toarray())
        found = [
            np.column_stack((tile.entities[queries], np.full(len(queries), tile.slice >> 1), answers))
            for tile in tiles
            if not tile.slice & 1
            for queries, answers in tile.edge_windows()
        ]
        if not found:
            return np.zeros(())
        triples = np.concatenate(found)
        random = np.random.default_rng((self.settings.seed, self.iteration))
        batches = int(np.clip(len(triples) // BATCH_TRIPLES, MIN_BATCHES, MAX_BATCHES))
        squares = [np.full((len(part), 1), DOUBT, np.float32) for part in shared]
        rates = self.decay * VECTOR_STEP, self.decay * WEIGHT_STEP * self.factors**0.5
        for number, batch in enumerate(np.resize(random.permutation(len(triples)), (batches, BATCH_TRIPLES))):
            s, p, o = triples[batch].T
            ends, negatives = (rows.take(s)[:, :-1], rows.take(o)[:, :-1]), self.negatives(-1 - number)
            slopes = self.gradients(shared, ends[0], p, ends[1], negatives)
            # AdaGrad, with one rate for each vector.
            for values, slope, square, rate in zip(shared, slopes, squares, rates, strict=True):
                square += np.einsum("ij,ij->i", slope, slope)[:, None]
                values -= rate / np.sqrt(square) * slope
            shared = Shared(_in_ball(shared.vectors), shared.weights)
        shared = Shared(shared.vectors, _in_l1_ball(shared.weights, self.weight_limit))
        loss = self.loss(shared, ends[0], p, ends[1], negatives) / BATCH_TRIPLES
        return len(triples) * np.concatenate((*map(np.ravel, shared), (loss, 1)))

    def loss(self, shared: Shared, subjects: Array, own: Array, objects: Array, negatives: Array) -> float:
        terms = shared.sides(subjects, objects)[-1]
        false = np.logaddexp(0, terms @ shared.weights[negatives].T) * (own[:, None] != negatives)
        true = np.logaddexp(0, -np.einsum("ij,ij->i", terms, shared.weights[own]))
        return float(true.sum() + NEGATIVE_WEIGHT * false.mean(axis=1).sum())

    def new_relation(self, sums: Array, triples: int, relation: Array, moments: None) -> Relation:
        """A mean of points in the balls is in them too."""
        vectors, weights = np.split(sums[:-2] / sums[-1], [np.prod(self._vectors_shape)])
        return Relation(Shared(vectors, weights.reshape(self.predicates, -1)).packed(), np.zeros(()), float(sums[-2]))

    def hub_sums(self, hubs: int, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        return self._row_gradients(rows.take(np.arange(hubs)), edges, rows, parameters)

    def new_rows(self, own: OwnRows, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        return self.new_hub_rows(own, self._row_gradients(own.rows, edges, rows, parameters), parameters)

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        gradients = hub_sums + (self.settings.entity_ridge or ENTITY_RIDGE) * own.rows[:, :-1]
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True) + DOUBT
        return _with_constant(_in_ball(own.rows[:, :-1] - ROW_STEP * self.decay * gradients / lengths))

    def _row_gradients(self, own: Array, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        vectors, weights = self.unpack(parameters.relations[0])
        shared, gradients = Shared(vectors, weights.toarray()), np.zeros_like(own[:, :-1])
        for tile in edges.tiles():
            inverse, negatives = tile.slice & 1, self.negatives(tile.slice >> 1)
            for queries, answers in tile.edge_windows():
                ends = [own[tile.entities[queries], :-1], rows.take(answers)[:, :-1]]
                *sides, terms = shared.sides(ends[inverse], ends[1 - inverse])
                on_terms = self.slopes(terms, shared.weights, np.full(len(terms), tile.slice >> 1), negatives)[-1]
                add_rows(gradients, tile.entities[queries], (on_terms * sides[1 - inverse]) @ shared.parts[inverse])
        return gradients


def _with_constant(vectors: Array) -> Array:
    return np.column_stack((vectors, np.ones(len(vectors), np.float32)))


def _in_ball(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)


def _in_l1_ball(rows: Array, radius: float) -> Array:
    """The nearest point of the ball to each row: all sizes shrink by one amount (Duchi et al. 2008)."""
    sizes = -np.sort(-np.abs(rows), axis=1)
    shrink = ((np.cumsum(sizes, axis=1) - radius) / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return (np.sign(rows) * np.maximum(np.abs(rows) - np.maximum(shrink, 0), 0)).astype(np.float32)
