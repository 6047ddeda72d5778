"""How much of two entities' edges agrees.

Two edges of one slice agree if they lead to the same entity, and in part if they lead to look-alikes, which may be
duplicates themselves. An edge to a rare entity weighs more, each of a slice's many edges less, and a slice by how well
it agrees between entities and their best matches.
"""

from typing import NamedTuple

import numpy as np

from sparkrel.analysis.resolve.edge_weights import (
    LOOK_ALIKES,
    LookAlikes,
    Weights,
    compared_edges,
    look_alike,
    rarity,
)
from sparkrel.graph.adjacency import Adjacency, group_in
from sparkrel.numeric.arrays import Array, kernel, position, row_of

MARKS = 1 << 16


class Notes(NamedTuple):
    """What lets scoring skip the many groups of a candidate in which nothing agrees."""

    slices: Array
    """The last scored row that had each slice."""
    edges: Array
    """By hash: the last scored row that an edge could agree with."""
    weights: Array
    """Each row's total, once it has been needed."""


def compare(
    graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array
) -> tuple[Array, Array, Array]:
    """Each entity's candidates and their scores, best first, and the sums for `Weights.learning`."""
    scores, sums = np.zeros(others.shape, np.float32), np.zeros((2, len(weights.slices)))
    notes = Notes(np.full(len(weights.slices), -1), np.full(MARKS, -1, np.int32), np.zeros(len(graph.ids)))
    _score(graph, alike, weights, entities, others, notes, scores)
    order = np.lexsort((others, -scores))
    others, scores = np.take_along_axis(others, order, 1), np.take_along_axis(scores, order, 1)
    _sum_by_slice(graph, alike, weights, np.column_stack((entities, others[:, 0]))[others[:, 0] >= 0], sums)
    return others, scores, sums


@kernel
def _weight(graph: Adjacency, weights: Weights, group: int) -> float:
    low, high = compared_edges(graph, group)
    total = 0.0
    for edge in range(low, high):
        total += rarity(weights, graph.neighbours[edge])
    return total / np.sqrt(high - low)


@kernel
def _agreed(graph: Adjacency, alike: LookAlikes, weights: Weights, own_row: int, other: int) -> float:
    """The weight that agrees between another entity's group and the row's of that slice, counted in both."""
    own = group_in(graph, own_row, graph.slices[other])
    if own < 0:
        return 0.0
    (low, high), (start, end) = compared_edges(graph, own), compared_edges(graph, other)
    # A bit for each id modulo 64 spares most of the searches.
    mine, theirs, bits = 0.0, 0.0, 0
    for edge in range(start, end):
        bits |= 1 << (graph.neighbours[edge] & 63)
    for edge in range(low, high):
        entity = graph.neighbours[edge]
        row, place = row_of(alike.ids, entity), 0
        match, share = look_alike(alike, row, 0)
        while match >= 0 and not (bits >> (match & 63) & 1 and position(graph.neighbours, start, end, match) >= 0):
            place += 1
            match, share = look_alike(alike, row, place)
        if match >= 0 and entity != weights.rare_word:
            mine += share * rarity(weights, entity)
            theirs += share * rarity(weights, match)
    return mine / np.sqrt(high - low) + min(theirs / np.sqrt(end - start), _weight(graph, weights, other))


@kernel
def _mark(entity: int, k: int) -> int:
    return (((entity << 17) + k) * 0x2545F4914F6CDD1D >> 32) & (MARKS - 1)


@kernel
def _mark_edges(graph: Adjacency, alike: LookAlikes, row: int, notes: Notes) -> None:
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        notes.slices[graph.slices[group]] = row
        low, high = compared_edges(graph, group)
        for edge in range(low, high):
            end = row_of(alike.ids, graph.neighbours[edge])
            for place in range(1 + LOOK_ALIKES):
                notes.edges[_mark(look_alike(alike, end, place)[0], graph.slices[group])] = row


@kernel
def _may_agree(graph: Adjacency, row: int, group: int, marks: Array) -> bool:
    (low, high), marked = compared_edges(graph, group), False
    for edge in range(low, high):
        marked |= marks[_mark(graph.neighbours[edge], graph.slices[group])] == row
    return marked


@kernel
def _total_weight(graph: Adjacency, weights: Weights, row: int) -> tuple[float, float]:
    """With the slices' weights, and without."""
    weighed = plain = 0.0
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        weight = _weight(graph, weights, group)
        weighed, plain = weighed + weights.slices[graph.slices[group]] * weight, plain + weight
    return weighed, plain


@kernel
def _score(
    graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array, notes: Notes, scores: Array
) -> None:
    for i in range(len(entities)):
        row = row_of(graph.ids, entities[i])
        own_weight, plain_weight = _total_weight(graph, weights, row)
        # As if one rare edge disagreed, so that two entities of which little is known don't count as the same.
        own_weight += weights.rarities[-1] * own_weight / max(plain_weight, 1e-9)
        _mark_edges(graph, alike, row, notes)
        for column in range(others.shape[1]):
            if others[i, column] >= 0:
                other, agreed = row_of(graph.ids, others[i, column]), 0.0
                for group in range(graph.group_starts[other], graph.group_starts[other + 1]):
                    if notes.slices[graph.slices[group]] == row and _may_agree(graph, row, group, notes.edges):
                        agreed += weights.slices[graph.slices[group]] * _agreed(graph, alike, weights, row, group)
                if agreed:
                    notes.weights[other] = notes.weights[other] or _total_weight(graph, weights, other)[0]
                    scores[i, column] = agreed / (own_weight + notes.weights[other])


@kernel
def _sum_by_slice(graph: Adjacency, alike: LookAlikes, weights: Weights, pairs: Array, sums: Array) -> None:
    for pair in range(len(pairs)):
        for side in range(2):
            row = row_of(graph.ids, pairs[pair, side])
            for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
                sums[1, graph.slices[group]] += _weight(graph, weights, group)
                if side:
                    own = row_of(graph.ids, pairs[pair, 0])
                    sums[0, graph.slices[group]] += _agreed(graph, alike, weights, own, group)
