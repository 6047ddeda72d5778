"""How much of two entities' edges agrees.

Two edges of one slice agree if they lead to the same entity, and in part if they lead to look-alikes, which may be
duplicates themselves. An edge to a rare entity weighs more, each of a slice's many edges less, and a slice by how well
it agrees between entities and their best matches.
"""

from typing import NamedTuple

import numpy as np

from sparkrel.arrays import (
    Array,
    Tally,
    clear,
    distinct,
    enter,
    kernel,
    lower_bound,
    new_tally,
    offer,
    position,
    row_of,
    spans,
)
from sparkrel.engine.lookup import Visible
from sparkrel.graph.adjacency import Adjacency, group_in

LOOK_ALIKES = 24
COMPARED_EDGES = 64
# An edge's end and its best look-alikes propose the other entities that they have in that slice, if those are few.
PROPOSERS = 2
PROPOSER_FAN_OUT = 64
PROPOSED = 24
VOTED = 8_192
# A look-alike is one integer: the share in which it agrees, above its id.
ID_BITS, SHARE_STEPS = 44, 1 << 16
ID_MASK = (1 << ID_BITS) - 1


class Weights(NamedTuple):
    bounds: Array
    rarities: Array
    """By the id that an edge leads to, as an id tells the degree."""
    rare_word: int
    """Stands for words that no other entity has, so it weighs most, and never agrees."""
    slices: Array

    def learning(self, sums: Array) -> "Weights":
        """From the weight that agreed with best matches in each slice, and all their weight there."""
        share = (sums[0] + 10) / (sums[1] + 20)
        return self._replace(slices=np.sqrt(share / (1 - share)))


class LookAlikes(NamedTuple):
    """Of the entities that some edges lead to: best first, and padded with -1."""

    ids: Array
    rows: Array

    @classmethod
    def near(cls, graph: Adjacency, table: Visible, entities: Array) -> "LookAlikes":
        ends = compared_ends(graph, entities)
        return cls(ends, table.of(ends))

    @property
    def proposers(self) -> Array:
        best = self.rows[:, :PROPOSERS]
        return np.append(self.ids, best[best >= 0] & ID_MASK)


def as_look_alikes(ids: Array, shares: Array) -> Array:
    """From rows that are sorted by falling share."""
    steps = (SHARE_STEPS * shares[:, :LOOK_ALIKES]).astype(np.int64)
    return np.where(steps > 0, steps << ID_BITS | ids[:, :LOOK_ALIKES], -1)


def compared_ends(graph: Adjacency, entities: Array) -> Array:
    own = graph.take(np.searchsorted(graph.ids, entities))
    sizes = np.minimum(np.diff(own.edge_starts), COMPARED_EDGES)
    return distinct(own.neighbours[spans(own.edge_starts[1:] - sizes, sizes)]).astype(np.int64)


def with_proposals(graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array) -> Array:
    """Adds to each entity's candidates those that share most of its rare edges."""
    proposed, votes = np.full((len(entities), PROPOSED), -1), np.zeros((len(entities), PROPOSED), np.float32)
    _propose(graph, alike, weights, entities, others, new_tally(VOTED), np.empty(VOTED, np.float32), proposed, votes)
    return np.hstack((others, proposed))


def compare(
    graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array
) -> tuple[Array, Array, Array]:
    """Each entity's candidates and their scores, best first, and the sums for `Weights.learning`."""
    scores, sums = np.zeros(others.shape, np.float32), np.zeros((2, len(weights.slices)))
    _score(graph, alike, weights, entities, others, scores, sums[:, :0])
    order = np.lexsort((others, -scores))
    others, scores = np.take_along_axis(others, order, 1), np.take_along_axis(scores, order, 1)
    _score(graph, alike, weights, entities, others[:, :1].copy(), scores[:, :1].copy(), sums)
    return others, scores, sums


@kernel
def _compared(graph: Adjacency, group: int) -> tuple[int, int]:
    """A group's last edges, which lead to its rarest entities."""
    return max(graph.edge_starts[group], graph.edge_starts[group + 1] - COMPARED_EDGES), graph.edge_starts[group + 1]


@kernel
def _rarity(weights: Weights, entity: int) -> float:
    place = -1 if entity == weights.rare_word else lower_bound(weights.bounds, 0, len(weights.bounds), entity + 1)
    return weights.rarities[place]


@kernel
def _look_alike(alike: LookAlikes, row: int, place: int) -> tuple[int, float]:
    """An id and its share, or -1. Place 0 is the entity itself."""
    if place == 0:
        return alike.ids[row], 1.0
    packed = alike.rows[row, place - 1] if place <= LOOK_ALIKES else -1
    return (packed & ID_MASK, (packed >> ID_BITS) / SHARE_STEPS) if packed >= 0 else (-1, 0.0)


@kernel
def _propose(
    graph: Adjacency,
    alike: LookAlikes,
    weights: Weights,
    entities: Array,
    others: Array,
    voted: Tally,
    votes: Array,
    proposed: Array,
    best_votes: Array,
) -> None:
    for i in range(len(entities)):
        clear(voted)
        enter(voted, entities[i])
        for other in others[i]:
            enter(voted, other)
        present, row = voted.size[0], row_of(graph.ids, entities[i])
        for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
            k, (low, high) = graph.slices[group], _compared(graph, group)
            for edge in range(low, high):
                end = row_of(alike.ids, graph.neighbours[edge])
                for place in range(1 + PROPOSERS):
                    proposer, share = _look_alike(alike, end, place)
                    back = group_in(graph, row_of(graph.ids, proposer), k ^ 1)
                    if back < 0 or graph.counts[back] > PROPOSER_FAN_OUT:
                        continue
                    vote = share * weights.slices[k] * _rarity(weights, proposer) / np.sqrt(high - low)
                    for sibling in range(graph.edge_starts[back], graph.edge_starts[back + 1]):
                        size = voted.size[0]
                        number = enter(voted, graph.neighbours[sibling])
                        if number >= 0:
                            votes[number] = vote if number == size else votes[number] + vote
        for number in range(present, voted.size[0]):
            if votes[number] > best_votes[i, 0]:
                offer(best_votes[i], proposed[i], votes[number], voted.keys[number])


@kernel
def _weight(graph: Adjacency, weights: Weights, group: int) -> float:
    low, high = _compared(graph, group)
    total = 0.0
    for edge in range(low, high):
        total += _rarity(weights, graph.neighbours[edge])
    return total / np.sqrt(high - low)


@kernel
def _agreed(graph: Adjacency, alike: LookAlikes, weights: Weights, own: int, other: int, other_weight: float) -> float:
    """The weight that agrees in two groups of one slice, counted in both."""
    (low, high), (start, end) = _compared(graph, own), _compared(graph, other)
    mine = theirs = 0.0
    for edge in range(low, high):
        entity = graph.neighbours[edge]
        row, place = row_of(alike.ids, entity), 0
        match, share = _look_alike(alike, row, 0)
        while match >= 0 and position(graph.neighbours, start, end, match) < 0:
            place += 1
            match, share = _look_alike(alike, row, place)
        if match >= 0 and entity != weights.rare_word:
            mine += share * _rarity(weights, entity)
            theirs += share * _rarity(weights, match)
    return mine / np.sqrt(high - low) + min(theirs / np.sqrt(end - start), other_weight)


@kernel
def _score(
    graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array, scores: Array, sums: Array
) -> None:
    """Unless `sums` is empty, it also adds up what agrees by slice, for entities with one candidate each."""
    for i in range(len(entities)):
        row, counted = row_of(graph.ids, entities[i]), sums.shape[1] > 0 and others[i, 0] >= 0
        own_weight = plain_weight = 0.0
        for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
            weight = _weight(graph, weights, group)
            own_weight, plain_weight = own_weight + weights.slices[graph.slices[group]] * weight, plain_weight + weight
            if counted:
                sums[1, graph.slices[group]] += weight
        # As if one rare edge disagreed, so that two entities of which little is known don't count as the same.
        own_weight += weights.rarities[-1] * own_weight / max(plain_weight, 1e-9)
        for column in range(others.shape[1]):
            if others[i, column] >= 0:
                other_row, agreed, total = row_of(graph.ids, others[i, column]), 0.0, own_weight
                for other in range(graph.group_starts[other_row], graph.group_starts[other_row + 1]):
                    k, weight = graph.slices[other], _weight(graph, weights, other)
                    own = group_in(graph, row, k)
                    common = _agreed(graph, alike, weights, own, other, weight) if own >= 0 else 0.0
                    agreed, total = agreed + weights.slices[k] * common, total + weights.slices[k] * weight
                    if counted:
                        sums[0, k] += common
                        sums[1, k] += weight
                scores[i, column] = agreed / max(total, 1e-9)
