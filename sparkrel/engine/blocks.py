"""Cuts the training triples into blocks, once, and works out which rows each block must be sent."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame

from sparkrel.engine.layout import SPREAD, Layout
from sparkrel.graph.adjacency import group_key, of_group_key
from sparkrel.models.edges import Edges
from sparkrel.numeric.arrays import Array, Columns, compact, distinct, draw, group_by, select, stack
from sparkrel.numeric.packing import Packed
from sparkrel.spark.transport import (
    Cluster,
    Partitioned,
    columns_of,
    flatten,
    map_blocks,
    map_messages,
    split,
    tree_reduce,
)

OWN, HUB, HOME, CHANGED = range(4)
NO_EDGES = dict.fromkeys(("entity", "slice", "answer"), np.empty(0, np.int64))
# A step's share for a row or a predicate, over the share of its triples that changed. Full steps night after night
# would overfit the triples that stay. At this rate a triple gets about as much training as in one cold run.
STEP_RATE = 2


class Change(NamedTuple):
    """How a graph differs from the one that its factors were trained on."""

    ends: DataFrame
    """entity: one row for each end of a triple that came or went"""
    predicates: Array
    """How many triples of each came or went."""


def step_size(changes: Array, sizes: Array) -> Array:
    return np.minimum(STEP_RATE * changes / np.maximum(sizes, 1), 1).astype(np.float32)


@dataclass(frozen=True)
class Block:
    own_ids: Array
    own_numbers: Array
    """Where the own entities stand in `Rows`."""
    degrees: Array
    edges: Edges
    """All edges of the own entities, which are numbered as in `own_ids`."""
    hub_edges: Edges
    """Edges from a hub to an entity of this block."""
    home_edges: Edges
    """All edges of the small predicates that this block solves, with both ends numbered as in `Rows`."""
    wanted: Array
    """The ids of the routed rows, in the order in which they arrive."""
    changes: Array
    """Changed triples, for all ids with this block's remainder: hubs first, and then the own entities."""

    def packed(self) -> Packed:
        parts = vars(self).values()
        return Packed.of(Block, (Packed.of(Edges, vars(p).values()) if isinstance(p, Edges) else p for p in parts))


class Blocks(NamedTuple):
    blocks: Partitioned[Block]
    routes: Partitioned[list[tuple[int, Array]]] | None
    """For each block, pairs of (destination, which of its routed rows to send)."""
    hub_degrees: Array
    hub_changes: Array


def build_blocks(cluster: Cluster, triples: RDD, layout: Layout, change: Change | None) -> Blocks:
    def of_hubs(index: int, block: Block) -> Array:
        changes, ids = np.zeros(layout.hubs, np.float32), layout.owned(index, 0, layout.hubs)
        changes[ids] = block.changes[: len(ids)]
        return np.array([_degrees(block.hub_edges, layout.hubs), changes])

    sent = triples.flatMap(lambda pair: _deal(pair[1], layout))
    if change:
        ends = columns_of(change.ends, lambda part: split(part, part["entity"] % layout.blocks))
        sent += ends.mapValues(lambda part: (CHANGED, part))
    with cluster.scope() as scratch:
        dealt = scratch.shuffle(sent, layout.blocks)
        blocks: RDD = cluster.persist(map_messages(dealt, lambda index, parts: assemble(index, parts, layout).packed()))
        hubs = tree_reduce(map_blocks(blocks, of_hubs), np.add)
        routes = None
        if layout.routes_rows:
            requests = scratch.shuffle(flatten(map_blocks(blocks, partial(_request, layout=layout))), layout.blocks)
            routes = cluster.persist(map_messages(requests, lambda _, parts: parts))
            routes.count()
    return Blocks(blocks, routes, *hubs)


def directed(triples: Columns) -> Columns:
    """Each triple as two edges, in the narrowest integers that hold them."""
    ids = np.min_scalar_type(-1 - int(max(triples["s"].max(initial=0), triples["o"].max(initial=0))))
    forward = 2 * triples["p"].astype(np.int16 if triples["p"].max(initial=0) < 2**14 else np.int32)
    return {
        "entity": np.concatenate((triples["s"], triples["o"]), dtype=ids),
        "slice": np.concatenate((forward, forward + 1)),
        "answer": np.concatenate((triples["o"], triples["s"]), dtype=ids),
    }


class EdgePayload(NamedTuple):
    """Edges on their way to a block. These bytes are most of what a run shuffles."""

    groups: Array
    answers: Array
    slice_bits: int

    @classmethod
    def dealt(cls, edges: Columns, blocks: Array) -> Iterator[tuple[int, "EdgePayload"]]:
        bits = int(edges["slice"].max(initial=0)).bit_length()
        groups, answers = compact(group_key(edges["entity"], edges["slice"], bits)), edges["answer"]
        return ((block, cls(groups[rows], answers[rows], bits)) for block, rows in group_by(blocks))

    @staticmethod
    def edges(payloads: Iterable["EdgePayload"]) -> Columns:
        opened = ((*of_group_key(groups.astype(np.int64), bits), answers) for groups, answers, bits in payloads)
        return stack([NO_EDGES, *(dict(zip(NO_EDGES, columns, strict=True)) for columns in opened)])


def _deal(triples: Columns, layout: Layout) -> Iterator[tuple[int, tuple[int, EdgePayload]]]:
    edges = directed(triples)
    of_hub = edges["entity"] < layout.hubs
    owner = np.where(of_hub, edges["answer"], edges["entity"]).astype(np.int64) % layout.blocks
    home = layout.homes[edges["slice"] >> 1]
    if layout.sampled is not None:
        home[np.tile(draw(triples["s"], triples["p"], triples["o"]) >= layout.sampled[triples["p"]], 2)] = SPREAD
    numbered = edges | {"entity": (edges["entity"].astype(np.int64) - layout.hubs) // layout.blocks}
    for kind, chosen, blocks in ((OWN, ~of_hub, owner), (HUB, of_hub, owner), (HOME, home != SPREAD, home)):
        for block, part in EdgePayload.dealt(select(numbered if kind == OWN else edges, chosen), blocks[chosen]):
            yield block, (kind, part)


def assemble(index: int, parts: list[tuple[int, Any]], layout: Layout) -> Block:
    own, hub, home = (EdgePayload.edges(part for kind, part in parts if kind == wanted) for wanted in (OWN, HUB, HOME))
    changed = np.concatenate([NO_EDGES["entity"], *(part["entity"] for kind, part in parts if kind == CHANGED)])
    own_ids = layout.owned(index, layout.hubs, layout.entities)
    stride = layout.entities // layout.blocks + 1

    def arrival_key(ids: Array) -> Array:
        return ids % layout.blocks * stride + ids // layout.blocks

    mentioned = np.concatenate((own_ids, own["answer"], home["answer"]))
    keys = distinct(arrival_key(mentioned[mentioned >= layout.shared]))

    def numbers(ids: Array) -> Array:
        routed = ids >= layout.shared
        numbered = ids.copy()
        numbered[routed] = layout.shared + np.searchsorted(keys, arrival_key(ids[routed]))
        return numbered

    edges = Edges.of(own["slice"], own["entity"], numbers(own["answer"]))
    return Block(
        own_ids,
        numbers(own_ids).astype(np.int32),
        _degrees(edges, len(own_ids)),
        edges,
        Edges.of(hub["slice"], hub["entity"], numbers(hub["answer"])),
        Edges.of(home["slice"], numbers(home["entity"]), numbers(home["answer"])),
        keys % stride * layout.blocks + keys // stride,
        np.bincount(changed // layout.blocks, minlength=len(range(index, layout.entities, layout.blocks))).astype(
            np.int32
        ),
    )


def _degrees(edges: Edges, entities: int) -> Array:
    return np.bincount(edges.entities, np.diff(edges.query_starts), entities).astype(np.float32)


def _request(index: int, block: Block, layout: Layout) -> Iterator[tuple[int, tuple[int, Array]]]:
    for owner, places in group_by(block.wanted % layout.blocks):
        yield owner, (index, ((block.wanted[places] - layout.shared) // layout.blocks).astype(np.int32))
