"""Proposes as duplicates of an entity those that share its rare edges."""

import numpy as np

from sparkrel.analysis.resolve.edge_weights import (
    ID_MASK,
    LookAlikes,
    Weights,
    compared_edges,
    ends_and_slices,
    look_alike,
    rarity,
)
from sparkrel.engine.lookup import LocalRows
from sparkrel.graph.adjacency import Adjacency, group_in
from sparkrel.numeric.arrays import Array, kernel, offer, row_of
from sparkrel.numeric.int_map import IntMap, clear, enter, new_int_map

# An edge's end and its best look-alikes propose the other entities that they have in that slice, if those are few.
PROPOSERS = 2
PROPOSER_FAN_OUT = 64
PROPOSED = 24
VOTED = 8_192


def proposing_groups(graph: Adjacency, alike: LocalRows, entities: Array) -> tuple[Array, Array]:
    """As entities, some of them -1, and slices."""
    ends, slices = ends_and_slices(graph, entities)
    best = alike.of(ends)[:, :PROPOSERS]
    proposers = np.column_stack((ends, np.where(best >= 0, best & ID_MASK, -1)))
    return proposers.ravel(), np.repeat(slices ^ 1, 1 + PROPOSERS)


def with_proposals(graph: Adjacency, alike: LookAlikes, weights: Weights, entities: Array, others: Array) -> Array:
    """Adds to each entity's candidates those that share most of its rare edges."""
    proposed, votes = np.full((len(entities), PROPOSED), -1), np.zeros((len(entities), PROPOSED), np.float32)
    _propose(graph, alike, weights, entities, others, new_int_map(VOTED), np.empty(VOTED, np.float32), proposed, votes)
    return np.hstack((others, proposed))


@kernel
def _propose(
    graph: Adjacency,
    alike: LookAlikes,
    weights: Weights,
    entities: Array,
    others: Array,
    voted: IntMap,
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
            k, (low, high) = graph.slices[group], compared_edges(graph, group)
            for edge in range(low, high):
                end = row_of(alike.ids, graph.neighbours[edge])
                for place in range(1 + PROPOSERS):
                    proposer, share = look_alike(alike, end, place)
                    back = group_in(graph, row_of(graph.ids, proposer), k ^ 1)
                    if back < 0 or graph.counts[back] > PROPOSER_FAN_OUT:
                        continue
                    vote = share * weights.slices[k] * rarity(weights, proposer) / np.sqrt(high - low)
                    for sibling in range(graph.edge_starts[back], graph.edge_starts[back + 1]):
                        size = voted.size[0]
                        number = enter(voted, graph.neighbours[sibling])
                        if number >= 0:
                            votes[number] = vote if number == size else votes[number] + vote
        for number in range(present, voted.size[0]):
            if votes[number] > best_votes[i, 0]:
                offer(best_votes[i], proposed[i], votes[number], voted.keys[number])
