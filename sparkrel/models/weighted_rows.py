"""Lowers the quadratic of each `weighted` row by conjugate gradients, which ask four times for H v − t b.

An edge (i, k, o) counts twice for entity i, as a query of slice k and as the answer in the inverse slice. With F and
B the matrices of those slices, u = F a_o and w = Bᵀ a_o, it adds

    (v·u − t) u + (v·w − t) w + F Ḡ Fᵀ v

Carrying v to the answers and back takes five r×r products a query each time. Carrying the answers to v takes two an
edge, once, and BLAS does those for many entities together. Most queries have few answers, and so go the second way.
Each entity is then solved from start to end, while all that it needs is in the processor's cache.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkrel.models.descent import PRODUCTS, conjugate_step
from sparkrel.models.edges import Edges, Rows, row
from sparkrel.numeric.arrays import Array, distinct, inlined, kernel, starts_of
from sparkrel.numeric.prefetching import ahead, prefetch
from sparkrel.numeric.simd import add_scaled, add_vector_times, dot

# A query is carried if its answers' rows have at most so many numbers in all.
CARRIED_NUMBERS = 2048
# Each window cuts every slice again, and smaller pieces than this cost more in calls than they save.
PIECE_EDGES = 128
WINDOW_BYTES, MOST_WINDOW_BYTES = 4 << 20, 256 << 20


class Quadratics(NamedTuple):
    """Row i's H has `weights[i] · totals + ridges[i] · I`, beside the terms of its edges."""

    relations: Array
    unknown: Array
    """Ḡ"""
    totals: Array
    weights: Array
    ridges: Array


class _Queries(NamedTuple):
    entities: Array
    starts: Array
    answers: Array
    slices: Array
    squares: Array
    """The place of its slice's F Ḡ Fᵀ if its answers are carried, or -1."""
    places: Array
    """Where its carried answers start in the window."""
    earlier: Array
    """The query of the same entity before it, or -1."""


class _Scratch(NamedTuple):
    room: Array
    """u and w for the window's carried answers."""
    square: Array
    """The part of an entity's H that is a sum of matrices."""
    flat_square: Array
    terms: Array
    multiples: Array
    """Of those matrices."""
    vectors: Array


def descent_steps(own: Array, edges: Edges, rows: Rows, quadratics: Quadratics) -> Array:
    """Nearly −H⁻¹g for each of the `own` rows."""
    rank, sizes, counts = own.shape[1], np.diff(edges.query_starts), np.diff(edges.slice_starts)
    relations = quadratics.relations
    # F Ḡ Fᵀ costs as much as 2r products, and a carried query saves about eight.
    worth = np.flatnonzero(4 * counts > rank)
    matrices = [(relations[k >> 1, k & 1].T, relations[k >> 1, ~k & 1]) for k in edges.slices[worth].tolist()]
    squares = np.array([*(f.T @ quadratics.unknown @ f for f, _ in matrices), quadratics.totals]).reshape(-1, rank**2)
    numbers = np.full(len(counts), -1, np.int32)
    numbers[worth] = np.arange(len(worth))
    carried = np.where(sizes <= CARRIED_NUMBERS // rank, np.repeat(numbers, counts), -1)
    slices, links = np.repeat(edges.slices.astype(np.int32), counts), np.empty((2, len(sizes)), np.int32)
    queries = _Queries(edges.entities, edges.query_starts, edges.answers, slices, carried, *links)

    loads = starts_of(np.bincount(edges.entities, sizes * (carried >= 0), len(own)))
    capacity = min(max(WINDOW_BYTES // (8 * rank), PIECE_EDGES * len(worth)), MOST_WINDOW_BYTES // (8 * rank))
    cuts = distinct(np.concatenate(([0], np.searchsorted(loads, np.arange(0, loads[-1], capacity)), [len(own)])))
    answers = np.empty(np.diff(loads[cuts]).max(initial=0), np.int32)
    room, square = np.empty((2, len(answers), rank), np.float32), np.empty((rank, rank), np.float32)
    terms, multiples = np.empty(len(squares), np.int64), np.empty(len(squares), np.float32)
    scratch = _Scratch(room, square, square.ravel(), terms, multiples, np.empty((7, rank), np.float32))
    cursors, bounds = edges.slice_starts[:-1].copy(), np.zeros(len(counts) + 1, np.int64)
    steps, latest = np.zeros_like(own), np.full(len(own), -1)
    for start, end in pairwise(cuts.tolist()):
        _list_window(queries, edges.slice_starts, end, cursors, bounds, latest, answers)
        taken = rows.take(answers[: bounds[-1]])
        for pair, low, high in zip(matrices, bounds[worth].tolist(), bounds[worth + 1].tolist(), strict=True):
            if low < high:
                np.dot(taken[low:high], pair[0], room[0, low:high])
                np.dot(taken[low:high], pair[1], room[1, low:high])
        _solve(rows, queries, quadratics, squares, latest, own, start, end, scratch, steps)
    return steps


@kernel
def _list_window(
    queries: _Queries, slice_starts: Array, end: int, cursors: Array, bounds: Array, latest: Array, answers: Array
) -> None:
    """Goes on through each slice up to entity `end`, linking each entity's queries and listing the answers to carry."""
    count = 0
    for number in range(len(cursors)):
        query = cursors[number]
        while query < slice_starts[number + 1] and queries.entities[query] < end:
            entity = queries.entities[query]
            queries.earlier[query], queries.places[query], latest[entity] = latest[entity], count, query
            if queries.squares[query] >= 0:
                for edge in range(queries.starts[query], queries.starts[query + 1]):
                    answers[count] = queries.answers[edge]
                    count += 1
            query += 1
        cursors[number], bounds[number + 1] = query, count


@kernel
def _solve(
    rows: Rows,
    queries: _Queries,
    quadratics: Quadratics,
    squares: Array,
    latest: Array,
    own: Array,
    start: int,
    end: int,
    scratch: _Scratch,
    steps: Array,
) -> None:
    residual, direction, curved = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2]
    for entity in range(start, end):
        _add_up_squares(queries, latest[entity], quadratics.weights[entity], squares, scratch)
        for product in range(PRODUCTS + 1):
            vector, target = (direction, np.float32(0)) if product else (own[entity], np.float32(1))
            for j in range(len(curved)):
                curved[j] = quadratics.ridges[entity] * vector[j]
            add_vector_times(curved, vector, scratch.square, None)
            query = latest[entity]
            while query >= 0:
                if queries.squares[query] >= 0:
                    _add_carried(scratch.room, queries, query, vector, target, curved)
                else:
                    _add_direct(rows, queries, query, quadratics, vector, target, scratch.vectors[3:], curved)
                query = queries.earlier[query]
            if product:
                conjugate_step(steps[entity], residual, direction, curved)
            else:
                for j in range(len(curved)):
                    residual[j] = direction[j] = -curved[j]


@inlined
def _add_up_squares(queries: _Queries, query: int, weight: float, squares: Array, scratch: _Scratch) -> None:
    """The last square is the totals."""
    scratch.terms[0], scratch.multiples[0], count = len(squares) - 1, weight, 1
    while query >= 0:
        if queries.squares[query] >= 0:
            prefetch(scratch.room[0, queries.places[query]])
            prefetch(scratch.room[1, queries.places[query]])
            scratch.terms[count] = queries.squares[query]
            scratch.multiples[count] = queries.starts[query + 1] - queries.starts[query]
            count += 1
        query = queries.earlier[query]
    for i in range(len(scratch.flat_square)):
        scratch.flat_square[i] = 0
    add_vector_times(scratch.flat_square, scratch.multiples[:count], squares, scratch.terms)


@inlined
def _add_carried(room: Array, queries: _Queries, query: int, vector: Array, target: float, total: Array) -> None:
    first = queries.places[query]
    for edge in range(first, first + queries.starts[query + 1] - queries.starts[query]):
        u, w = room[0, edge], room[1, edge]
        add_scaled(total, dot(vector, u) - target, u)
        add_scaled(total, dot(vector, w) - target, w)


@kernel
def _add_direct(
    rows: Rows,
    queries: _Queries,
    query: int,
    quadratics: Quadratics,
    vector: Array,
    target: float,
    vectors: Array,
    total: Array,
) -> None:
    k, low, high = queries.slices[query], queries.starts[query], queries.starts[query + 1]
    forward, backward = quadratics.relations[k >> 1, k & 1], quadratics.relations[k >> 1, ~k & 1]
    asking, answering, pulls, pushes = vectors[0], vectors[1], vectors[2], vectors[3]
    for j in range(len(total)):
        asking[j] = answering[j] = pulls[j] = pushes[j] = 0
    add_vector_times(asking, vector, forward, None)
    _add_times_vector(answering, backward, vector)
    add_vector_times(pulls, asking, quadratics.unknown, None)
    for j in range(len(total)):
        pulls[j] *= high - low
    for edge in range(low, high):
        prefetch(row(rows.shared, rows.routed, ahead(queries.answers, edge)))
        answer = row(rows.shared, rows.routed, queries.answers[edge])
        add_scaled(pulls, dot(asking, answer) - target, answer)
        add_scaled(pushes, dot(answering, answer) - target, answer)
    _add_times_vector(total, forward, pulls)
    add_vector_times(total, pushes, backward, None)


@kernel
def _add_times_vector(total: Array, matrix: Array, vector: Array) -> None:
    for i in range(len(total)):
        total[i] += dot(matrix[i], vector)
