"""Decides which block holds what, and which rows are broadcast.

Ids fall with degree, so dealing them out in turn balances the blocks, and both special sets are prefixes:

    id      0 .. hubs             hubs .. shared          shared .. entities
    row     broadcast             broadcast               routed to the blocks that need it
    edges   with the neighbours   in block id % blocks    in block id % blocks
"""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkrel.config import EngineSettings, ModelSettings
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Shape
from sparkrel.graph.holdout import Part
from sparkrel.models import find_model
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array, parts_needed
from sparkrel.numeric.bfloat16 import BFLOAT16

BLOCK_EDGES = 4_000_000
BLOCK_ROW_BYTES = 64 << 20
DELIVERY_BYTES = 512 << 20
SPREAD = -1
# A much larger predicate is solved from a sample of this many triples for each number in its R.
SAMPLE_PER_PARAMETER, LEAST_SAMPLED_TRIPLES = 256, 1_000_000
# Factors that would take more than this in float32 are held in 16 bits.
FLOAT32_BYTES = 256 << 20
# Above so many entities, the default rank is at most this.
LARGE_GRAPH_RANKS = ((500_000, 64), (5_000_000, 32))


@dataclass(frozen=True)
class Layout:
    entities: int
    rank: int
    blocks: int
    hubs: int
    shared: int
    homes: Array
    """The block that holds a copy of each small or sampled predicate and solves it alone, or SPREAD."""
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009
    sampled: Array | None = None
    """If it is less than all: the share of each predicate's triples that its home has."""

    @property
    def routes_rows(self) -> bool:
        return self.shared < self.entities

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return self.rank * self.dtype.itemsize

    def zeros(self, ids: Array) -> Array:
        return np.zeros((len(ids), self.rank), np.float32)

    def owned(self, block: int, start: int, end: int) -> Array:
        """The block's ids within [start, end)."""
        return np.arange(start + (block - start) % self.blocks, end, self.blocks)


def choose_model(shape: Shape, settings: ModelSettings) -> Model:
    kind, wanted = find_model(settings.name), settings.rank
    if wanted and wanted > shape.entities:
        raise InputError(
            f"Rank {wanted} is more than the graph's {shape.entities} entities. Lower --rank, or leave it out."
        )
    affordable = (rank for entities, rank in LARGE_GRAPH_RANKS if shape.entities > entities)
    rank = wanted or min(kind.default_rank, shape.entities, *affordable)
    hub_degree = int(shape.degrees[np.searchsorted(np.cumsum(shape.degrees[:, 1]), rank), 0])
    return kind(settings, rank, shape.triples(Part.TRAIN), shape.entities, len(shape.predicates), hub_degree=hub_degree)


def plan_layout(shape: Shape, model: Model, settings: EngineSettings, cores: int, bits: int = 0) -> Layout:
    """Unless the factors have their `bits` already, those follow from their size."""
    rank, edges = model.rank, 2 * shape.triples()
    halved = bits == 16 if bits else shape.entities * rank * 4 > FLOAT32_BYTES
    dtype = BFLOAT16 if halved else np.dtype(np.float32)
    row_bytes = rank * dtype.itemsize
    shared = min(shape.entities, int(settings.broadcast_mb * 2**20 / row_bytes))
    routed = shared < shape.entities
    blocks = settings.blocks or max(
        parts_needed(edges, BLOCK_EDGES, cores),
        parts_needed(shape.entities * rank * 4, BLOCK_ROW_BYTES, cores),
        parts_needed(routed * edges * row_bytes, DELIVERY_BYTES, cores),
    )
    hubs = shape.entities_above(edges / blocks / 2)
    # Spreading a predicate makes every block return 4r² sums. A home costs a copy of its edges, and of any routed rows.
    small = min(blocks * 4 * rank**2 / (2 * rank if routed else 6), edges / blocks / 8)
    triples, sample = shape.counts[:, Part.TRAIN], SAMPLE_PER_PARAMETER * rank**2
    may_sample = model.samples_predicates and sample <= BLOCK_EDGES / 2
    sampled = may_sample & (triples > max(4 * sample, LEAST_SAMPLED_TRIPLES))
    shares = np.where(sampled, sample / np.maximum(triples, 1), 1)
    homes = _homes(triples * shares, sampled | (triples <= small) & (not model.ties_predicates), rank, blocks)
    return Layout(
        shape.entities, rank, blocks, hubs, max(shared, hubs), homes, dtype, shares if sampled.any() else None
    )


def _homes(triples: Array, housed: Array, rank: int, blocks: int) -> Array:
    homes = np.full(len(triples), SPREAD)
    loads = [(0, block) for block in range(blocks)]
    for predicate in np.argsort(-triples, kind="stable"):
        if housed[predicate]:
            load, homes[predicate] = loads[0]
            # A solve costs about as much as 10r triples.
            heapq.heapreplace(loads, (load + int(triples[predicate]) + 10 * rank, int(homes[predicate])))
    return homes
