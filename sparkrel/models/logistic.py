"""Bernoulli RESCAL: a cell is true with probability σ(θ), where θ = a_s R_k a_o (Nickel and Tresp 2013).

All unknown cells together weigh at most `NEGATIVES` times the triples, so each weighs c ≤ 1. With f(θ) = log(1 + e^θ):

    minimize  Σ_triples [f(−θ) − c f(θ)] + c Σ_cells f(θ) + λ/2 ‖A‖² + λ_R/2 Σ_k ‖R_k‖²

The sum over cells is sampled afresh in each iteration, from a pool of entities. Each R meets the pairs of the pool,
and each row meets some (slice, member of the pool) pairs. `relations` is predicates × rank × rank.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from sparkrel.models.base import Model, OwnRows, Parameters, Relation
from sparkrel.models.descent import newton_steps
from sparkrel.models.edges import Edges, Rows, Tile, add_rows
from sparkrel.numeric.arrays import Array, draw, group_by, sigmoid, windows
from sparkrel.numeric.bfloat16 import widened

NEGATIVES = 100
POOL = 256
CELLS = 1 << 24
MAX_PAIRS = 1 << 14
# σ' vanishes where the model is sure, also where it is wrong, and a Newton step would then go anywhere.
MIN_CURVATURE = 0.003
ROW_STEP = 0.6
RELATION_PRODUCTS = 5


class Logistic(Model):
    default_rank = 64
    gives_logits = True

    @property
    def entity_ridge(self) -> float:
        return self.settings.entity_ridge or 6.0

    @property
    def relation_ridge(self) -> float:
        return self.settings.relation_ridge or 6.0

    @property
    def unknown_weight(self) -> float:
        return min(1.0, NEGATIVES * self.triples / (self.predicates * self.entities**2))

    @cached_property
    def pool(self) -> tuple[Array, Array]:
        """One id from each of some ranges, and their lengths. The best-connected entities have the shortest."""
        size = min(POOL, self.entities)
        bounds = np.arange(size + 1) + np.round((self.entities - size) * np.linspace(0, 1, size + 1) ** 3).astype(int)
        lengths = np.diff(bounds)
        offsets = draw(self.settings.seed, self.iteration, np.arange(size)) * lengths
        return bounds[:-1] + offsets.astype(int), lengths.astype(np.float32)

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """The sampled pairs' slices and places in the pool, and the weight of each."""
        size = len(self.pool[0])
        every = 2 * self.predicates * size
        count = min(every, MAX_PAIRS, max(POOL, CELLS // self.entities))
        bounds = np.arange(count + 1) * every // count
        chosen = bounds[:-1] + (draw(self.settings.seed, self.iteration, bounds[1:]) * np.diff(bounds)).astype(int)
        weights = self.unknown_weight * np.diff(bounds) * self.pool[1][chosen % size]
        return chosen // size, chosen % size, weights.astype(np.float32)

    def initial_rows(self, ids: Array) -> Array:
        """The first column starts out constant, which lets each R learn its base rate at once."""
        rows = super().initial_rows(ids)
        rows[:, 0] = 1
        return rows

    def initial_relations(self) -> Array:
        relations = np.zeros((self.predicates, self.rank, self.rank), np.float32)
        relations[:, 0, 0] = -3
        return relations

    def matrix(self, relations: Array, k: int) -> Array:
        return relations[k >> 1].T if k & 1 else relations[k >> 1]

    def row_sums(self, own: OwnRows) -> Array:
        """The pool's rows, flattened, then ‖A‖²."""
        return np.append(own.pooled(self.pool[0]), np.einsum("ij,ij->i", own.rows, own.rows).sum(dtype=float))

    def moments(self, row_sums: Array) -> Array:
        return row_sums[:-1].reshape(-1, self.rank).astype(np.float32)

    def row_penalty(self, row_sums: Array) -> float:
        return self.entity_ridge / 2 * float(row_sums[-1])

    def _derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Of a triple's own term, by its score."""
        chances, c = sigmoid(scores), self.unknown_weight
        return (1 - c) * chances - 1, (1 - c) * _curvature(chances)

    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: Array) -> Array:
        """The triples' gradient, Σ w a aᵀ over each of their ends with curvatures w, Σ w, and their loss."""
        products, ends = np.zeros((3, self.rank, self.rank)), np.zeros(2)
        for tile in (tile for tile in tiles if not tile.slice & 1):
            own = rows.take(tile.entities)
            asking = own @ relation
            for queries, answers in tile.edge_windows():
                subjects, objects = own[queries], rows.take(answers)
                scores = np.einsum("ij,ij->i", asking[queries], objects)
                slopes, bends = self._derivatives(scores)
                products += (subjects.T * slopes) @ objects, *((end.T * bends) @ end for end in (subjects, objects))
                ends += bends.sum(), (np.logaddexp(0, -scores) - self.unknown_weight * np.logaddexp(0, scores)).sum()
        return np.append(products, ends)

    def new_relation(self, sums: Array, triples: int, relation: Array, pool: Array) -> Relation:
        """A Newton step, in which the triples' curvature is a Kronecker product."""
        gradient, subjects, objects = sums[:-2].reshape(3, self.rank, self.rank).astype(np.float32)
        objects /= max(sums[-2], 1e-9)
        weights, scores = self.unknown_weight * np.outer(self.pool[1], self.pool[1]), pool @ relation @ pool.T
        chances = sigmoid(scores)
        gradient += pool.T @ (weights * chances) @ pool + self.relation_ridge * relation
        bends = weights * _curvature(chances)

        def curve(flat: Array) -> Array:
            step = flat.reshape(relation.shape)
            unknown = pool.T @ (bends * (pool @ step @ pool.T)) @ pool
            return (unknown + subjects @ step @ objects + self.relation_ridge * step).reshape(1, -1)

        step = newton_steps(gradient.reshape(1, -1), curve, RELATION_PRODUCTS).reshape(relation.shape)
        loss = sums[-1] + np.vdot(weights, np.logaddexp(0, scores)) + self.relation_ridge / 2 * (relation**2).sum()
        return Relation(relation + step, np.zeros(()), float(loss))

    def new_rows(self, own: OwnRows, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        def edge_terms(vectors: Array | None) -> Array:
            total = np.zeros_like(own.rows)
            for tile in edges.tiles():
                matrix = self.matrix(parameters.relations, tile.slice)
                asking = own.rows[tile.entities] @ matrix
                moving, pulls = None if vectors is None else vectors[tile.entities] @ matrix, np.zeros_like(asking)
                for queries, answers in tile.edge_windows():
                    taken = rows.take(answers)
                    slopes, bends = self._derivatives(np.einsum("ij,ij->i", asking[queries], taken))
                    weights = slopes if moving is None else bends * np.einsum("ij,ij->i", moving[queries], taken)
                    add_rows(pulls, queries, weights[:, None] * taken)
                tile.add_to(total, pulls @ matrix.T)
            return total

        return self._descend(own, edge_terms(None), edge_terms, parameters)

    def hub_sums(self, hubs: int, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        """Each hub's Hessian, with its gradient as one more row."""
        sums = np.zeros((hubs, self.rank + 1, self.rank))
        for tile in edges.tiles():
            for queries, answers in tile.edge_windows():
                pulls = rows.take(answers) @ self.matrix(parameters.relations, tile.slice).T
                for place, edges_of_hub in group_by(queries):
                    hub, its = tile.entities[place], pulls[edges_of_hub]
                    slopes, bends = self._derivatives(its @ widened(rows.shared[hub]))
                    sums[hub] += np.vstack(((its.T * bends) @ its, slopes @ its))
        return sums

    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        sums = hub_sums.astype(np.float32)
        return self._descend(
            own, sums[:, -1], lambda vectors: np.einsum("hij,hj->hi", sums[:, :-1], vectors), parameters
        )

    def _descend(
        self, own: OwnRows, gradients: Array, curve: Callable[[Array], Array], parameters: Parameters
    ) -> Array:
        """Adds the sampled cells and the ridge to the edges' terms, and takes a damped Newton step."""
        slices, members, weights = self.pairs
        negatives = np.empty((len(slices), self.rank), np.float32)
        for k, pairs in group_by(slices):
            negatives[pairs] = parameters.moments[members[pairs]] @ self.matrix(parameters.relations, k).T

        def other_terms(vectors: Array | None) -> Array:
            terms = self.entity_ridge * (own.rows if vectors is None else vectors)
            for w in windows(len(terms), 1 + (1 << 16) // len(negatives)):
                chances = sigmoid(own.rows[w] @ negatives.T)
                cells = chances if vectors is None else _curvature(chances) * (vectors[w] @ negatives.T)
                terms[w] += (cells * weights) @ negatives
            return terms

        steps = newton_steps(gradients + other_terms(None), lambda vectors: curve(vectors) + other_terms(vectors))
        return own.rows + ROW_STEP * steps


def _curvature(chances: Array) -> Array:
    return chances * (1 - chances) + MIN_CURVATURE
