"""Applies the rules to queries: adds the answers that rules propose, and sums up what rules say of every candidate."""

from typing import NamedTuple

import numpy as np

from sparkrel.graph.adjacency import INT32_MAX, Adjacency, group_in, is_known
from sparkrel.numeric.arrays import Array, kernel, lower_bound, offer, row_of, spans
from sparkrel.numeric.int_map import IntMap, clear, enter, new_int_map
from sparkrel.rules.ruleset import RuleIndex
from sparkrel.rules.walk import MAX_FAN_OUT, QUERY_STEPS, UNSEEN, follow, new_paths, unseen_stops

# A rule with constants serves two queries: one about its x (forward), and one about its head's constant (backward).
FAMILIES = ("path", "forward", "backward")
SUMMARY = (
    *(f"{family}_{what}" for family in FAMILIES for what in ("best", "second", "doubt")),
    "path_count",
    "path_chance",
)
PATH, FORWARD, BACKWARD, PATH_COUNT, PATH_CHANCE = 0, 3, 6, 9, 10
REACHED = 32_768
REASONS = 3


class RuleSupport(NamedTuple):
    """Queries × candidates, padded with id -1."""

    ids: Array
    summary: Array
    """By family: the two best confidences, and Π (1 − confidence). Then confidence-weighted path counts."""
    reasons: Array
    """Up to REASONS rows of a rule, or -1, and the stops of one of its paths or else its body's constant."""


def needed_entities(graph: Adjacency, index: RuleIndex, entities: Array, slices: Array) -> Array:
    """The entities to fetch before the rules of these queries can go one edge further."""
    ranges = index.path_starts[slices[:, None] + np.arange(2)]
    backward = np.empty((len(entities), 2), np.int64)
    _backward_ranges(index, entities, slices, backward)
    constants = index.rules.constants[spans(backward[:, 0], backward[:, 1] - backward[:, 0]), 1]
    return np.concatenate((unseen_stops(graph, entities, ranges, index.rules.bodies, QUERY_STEPS), constants))


def apply_rules(
    graph: Adjacency, index: RuleIndex, entities: Array, slices: Array, proposed: Array, known: Array, extra: int
) -> RuleSupport:
    """Keeps each query's `proposed` ids, first and once each, and adds the `extra` unknown ones that rules back most.

    `known` marks queries about a fact that the graph has. Their rules count one case less, as it may be that fact.
    """
    shape = (len(entities), proposed.shape[1] + extra)
    id_type = graph.neighbours.dtype if graph.ids[-1] <= INT32_MAX else np.int64
    support, scratch = (
        RuleSupport(
            np.full(size, -1), np.zeros((*size, len(SUMMARY)), np.float32), np.full((*size, REASONS, 3), -1, id_type)
        )
        for size in (shape, (REACHED,))
    )
    heap = np.empty(extra, np.float32), np.empty(extra, np.int64)
    _apply(graph, index, entities, slices, proposed, known, new_paths(), new_int_map(REACHED), scratch, *heap, support)
    # The padding would be cached, and read again at each later step.
    width = (support.ids >= 0).sum(axis=1).max(initial=1)
    return RuleSupport(*(np.ascontiguousarray(part[:, :width]) for part in support))


@kernel
def _backward_range(index: RuleIndex, entity: int, k: int) -> tuple[int, int]:
    start, end = index.constant_starts[k ^ 1], index.constant_starts[(k ^ 1) + 1]
    return lower_bound(index.head_constants, start, end, entity), lower_bound(
        index.head_constants, start, end, entity + 1
    )


@kernel
def _backward_ranges(index: RuleIndex, entities: Array, slices: Array, ranges: Array) -> None:
    for query in range(len(entities)):
        ranges[query, 0], ranges[query, 1] = _backward_range(index, entities[query], slices[query])


@kernel
def _reach(reached: IntMap, notes: RuleSupport, entity: int) -> int:
    size = reached.size[0]
    place = enter(reached, entity)
    if place == size:
        for column in range(len(SUMMARY)):
            notes.summary[place, column] = 0
        notes.summary[place, PATH + 2] = notes.summary[place, FORWARD + 2] = notes.summary[place, BACKWARD + 2] = 1
        # While a query is under way, `ids` holds the last rule that reached each entity.
        notes.ids[place] = -1
        for slot in range(REASONS):
            notes.reasons[place, slot, 0] = -1
    return place


@kernel
def _cite(index: RuleIndex, reasons: Array, rule: int, first: int, second: int) -> None:
    """Keeps the reasons of highest priority, and only one of those that pass through the same entities.

    Path rules come first, from the best down. The first that is well supported keeps its place whatever follows.
    """
    priorities, slot, best = index.priorities, REASONS - 1, reasons[0, 0]
    if reasons[slot, 0] >= 0 and priorities[rule] <= priorities[reasons[slot, 0]]:
        return
    pinned = int(0 <= best < index.path_starts[-1] and priorities[best] > 1)
    for other in range(REASONS):
        if reasons[other, 0] < 0 or (reasons[other, 1] == first and reasons[other, 2] == second):
            slot = other
            break
    if slot < pinned or (reasons[slot, 0] >= 0 and priorities[rule] <= priorities[reasons[slot, 0]]):
        return
    while slot > pinned and priorities[rule] > priorities[reasons[slot - 1, 0]]:
        for i in range(3):
            reasons[slot, i] = reasons[slot - 1, i]
        slot -= 1
    reasons[slot, 0], reasons[slot, 1], reasons[slot, 2] = rule, first, second


@kernel
def _note(
    index: RuleIndex, notes: RuleSupport, place: int, family: int, rule: int, known: bool, first: int, second: int
) -> None:
    if place < 0 or notes.ids[place] == rule:
        return
    notes.ids[place] = rule
    _cite(index, notes.reasons[place], rule, first, second)
    summary, confidence = notes.summary[place], _confidence(index, rule, known)
    summary[family + 1] = max(summary[family + 1], min(summary[family], confidence))
    summary[family] = max(summary[family], confidence)
    summary[family + 2] = max(summary[family + 2] * (1 - confidence), 1e-20)


@kernel
def _confidence(index: RuleIndex, rule: int, known: bool) -> float:
    return index.rules.confidence[rule] * (1 - known / index.rules.support[rule])


@kernel
def _apply_paths(
    graph: Adjacency,
    index: RuleIndex,
    entity: int,
    k: int,
    known: bool,
    paths: Array,
    reached: IntMap,
    notes: RuleSupport,
) -> None:
    row, steps = row_of(graph.ids, entity), 0
    for rule in range(index.path_starts[k], index.path_starts[k + 1]):
        if steps > QUERY_STEPS:
            break
        count, walked = follow(graph, entity, row, index.rules.bodies[rule], paths)
        steps += walked
        confidence = _confidence(index, rule, known)
        for path in range(count):
            place = -1 if paths[path].end == UNSEEN else _reach(reached, notes, paths[path].end)
            if place >= 0:
                _note(index, notes, place, PATH, rule, known, paths[path].first, paths[path].second)
                notes.summary[place, PATH_COUNT] += confidence
                notes.summary[place, PATH_CHANCE] += confidence * paths[path].chance


@kernel
def _apply_constants(
    graph: Adjacency, index: RuleIndex, entity: int, k: int, known: bool, reached: IntMap, notes: RuleSupport
) -> None:
    row, end, steps = row_of(graph.ids, entity), index.constant_starts[k + 1], 0
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        low = lower_bound(index.body_slices, index.constant_starts[k], end, graph.slices[group])
        high = lower_bound(index.body_slices, low, end, graph.slices[group] + 1)
        for edge in range(
            graph.edge_starts[group], min(graph.edge_starts[group + 1], graph.edge_starts[group] + MAX_FAN_OUT)
        ):
            low = lower_bound(index.body_constants, low, high, graph.neighbours[edge])
            while low < high and index.body_constants[low] == graph.neighbours[edge] and steps < QUERY_STEPS:
                rule = index.by_body[low]
                place = _reach(reached, notes, index.head_constants[rule])
                _note(index, notes, place, FORWARD, rule, known, index.body_constants[low], -1)
                low, steps = low + 1, steps + 1
    low, high = _backward_range(index, entity, k)
    for rule in range(low, high):
        constant = index.rules.constants[rule, 1]
        group = group_in(graph, row_of(graph.ids, constant), index.rules.bodies[rule, 0] ^ 1)
        if group >= 0 and graph.counts[group] <= 4 * MAX_FAN_OUT:
            for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1]):
                place = _reach(reached, notes, graph.neighbours[edge])
                _note(index, notes, place, BACKWARD, rule, known, constant, -1)


@kernel
def _keep(reached: IntMap, notes: RuleSupport, place: int, support: RuleSupport, query: int, column: int) -> None:
    support.ids[query, column] = reached.keys[place]
    for i in range(len(SUMMARY)):
        support.summary[query, column, i] = notes.summary[place, i]
    for slot in range(REASONS):
        if notes.reasons[place, slot, 0] >= 0:
            for i in range(3):
                support.reasons[query, column, slot, i] = notes.reasons[place, slot, i]


@kernel
def _apply(
    graph: Adjacency,
    index: RuleIndex,
    entities: Array,
    slices: Array,
    proposed: Array,
    known: Array,
    paths: Array,
    reached: IntMap,
    notes: RuleSupport,
    heap: Array,
    heap_places: Array,
    support: RuleSupport,
) -> None:
    slice_count = len(index.path_starts) - 1
    for query in range(len(entities)):
        entity, k = entities[query], slices[query]
        clear(reached)
        for candidate in proposed[query]:
            if candidate >= 0:
                _reach(reached, notes, candidate)
        kept = reached.size[0]
        _apply_paths(graph, index, entity, k, known[query], paths, reached, notes)
        _apply_constants(graph, index, entity, k, known[query], reached, notes)
        for place in range(kept):
            _keep(reached, notes, place, support, query, place)

        for i in range(len(heap)):
            heap[i], heap_places[i] = 0, -1
        row = row_of(graph.ids, entity)
        for place in range(kept, reached.size[0] if len(heap) else 0):
            summary = notes.summary[place]
            doubt = summary[PATH + 2] * summary[FORWARD + 2] * summary[BACKWARD + 2]
            backing = max(summary[PATH], summary[FORWARD], summary[BACKWARD]) + 0.25 * (1 - doubt)
            if backing > heap[0] and not is_known(graph, row, k, reached.keys[place], slice_count):
                offer(heap, heap_places, backing, place)
        for place in heap_places:
            if place >= 0:
                _keep(reached, notes, place, support, query, kept)
                kept += 1
