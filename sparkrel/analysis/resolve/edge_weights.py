"""What `resolve` knows of an edge: how much it weighs, and which entities its end resembles."""

from typing import NamedTuple

import numpy as np

from sparkrel.engine.lookup import LocalRows
from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import Array, distinct, kernel, spans

LOOK_ALIKES = 24
COMPARED_EDGES = 64
ID_RANGES = 1 << 16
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
    range_bits: int
    first_bounds: Array
    """Where in `bounds` to start looking, for each range of ids."""

    @classmethod
    def of(cls, bounds: Array, rarities: Array, rare_word: int, slices: Array) -> "Weights":
        bits = int(bounds[-1] // ID_RANGES).bit_length()
        firsts = np.searchsorted(bounds, np.arange(0, bounds[-1], 1 << bits), "right").astype(np.int32)
        return cls(bounds, rarities, rare_word, slices, bits, firsts)

    def learning(self, sums: Array) -> "Weights":
        """From the weight that agreed with best matches in each slice, and all their weight there."""
        share = (sums[0] + 10) / (sums[1] + 20)
        return self._replace(slices=np.sqrt(share / (1 - share)))


class LookAlikes(NamedTuple):
    """Of the entities that some edges lead to: best first, and padded with -1."""

    ids: Array
    rows: Array

    @classmethod
    def near(cls, graph: Adjacency, table: LocalRows, entities: Array) -> "LookAlikes":
        ends = compared_ends(graph, entities)
        return cls(ends, table.of(ends))


def as_look_alikes(ids: Array, shares: Array) -> Array:
    """From rows that are sorted by falling share."""
    steps = (SHARE_STEPS * shares[:, :LOOK_ALIKES]).astype(np.int64)
    return np.where(steps > 0, steps << ID_BITS | ids[:, :LOOK_ALIKES], -1)


def compared_ends(graph: Adjacency, entities: Array) -> Array:
    return distinct(ends_and_slices(graph, entities)[0]).astype(np.int64)


def ends_and_slices(graph: Adjacency, entities: Array) -> tuple[Array, Array]:
    """Of the entities' compared edges."""
    own = graph.take(np.searchsorted(graph.ids, entities))
    sizes = np.minimum(np.diff(own.edge_starts), COMPARED_EDGES)
    return own.neighbours[spans(own.edge_starts[1:] - sizes, sizes)], np.repeat(own.slices, sizes)


@kernel
def compared_edges(graph: Adjacency, group: int) -> tuple[int, int]:
    """A group's last edges, which lead to its rarest entities."""
    return max(graph.edge_starts[group], graph.edge_starts[group + 1] - COMPARED_EDGES), graph.edge_starts[group + 1]


@kernel
def rarity(weights: Weights, entity: int) -> float:
    place = weights.first_bounds[entity >> weights.range_bits]
    while weights.bounds[place] <= entity:
        place += 1
    return weights.rarities[-1 if entity == weights.rare_word else place]


@kernel
def look_alike(alike: LookAlikes, row: int, place: int) -> tuple[int, float]:
    """An id and its share, or -1. Place 0 is the entity itself."""
    if place == 0:
        return alike.ids[row], 1.0
    packed = alike.rows[row, place - 1] if place <= LOOK_ALIKES else -1
    return (packed & ID_MASK, (packed >> ID_BITS) / SHARE_STEPS) if packed >= 0 else (-1, 0.0)
