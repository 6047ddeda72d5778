"""Follows a rule's body from an entity. Mining, applying and fetching all walk this one way."""

import numpy as np

from sparkrel.graph.adjacency import Adjacency, group_in
from sparkrel.numeric.arrays import Array, kernel, row_of
from sparkrel.numeric.int_map import IntMap, enter, new_int_map

# A path through a hub says little and costs much, so longer paths skip steps that fan out wider than this.
MAX_FAN_OUT = 300
RULE_STEPS = 2_000
QUERY_STEPS = 20_000
FETCHED_ENTITIES = 2_000_000
UNSEEN = -1
PATH_RECORD = np.dtype([("end", np.int64), ("first", np.int64), ("second", np.int64), ("chance", np.float32)], True)


def new_paths() -> Array:
    """Room for one rule's paths: each one's end, its two stops, and the chance of a random walk taking it."""
    return np.empty(RULE_STEPS + 3 * MAX_FAN_OUT, PATH_RECORD)


@kernel
def _step(graph: Adjacency, row: int, k: int, widest: int) -> tuple[int, int]:
    group = group_in(graph, row, k)
    if group < 0 or graph.counts[group] > widest:
        return 0, 0
    return graph.edge_starts[group], graph.edge_starts[group + 1]


@kernel
def _record(paths: Array, count: int, end: int, first: int, second: int, chance: float) -> int:
    paths[count].end, paths[count].first, paths[count].second, paths[count].chance = end, first, second, chance
    return count + 1


@kernel
def follow(graph: Adjacency, start: int, row: int, body: Array, paths: Array) -> tuple[int, int]:
    """Lists the paths that repeat no entity, and returns how many it listed and how many edges it walked.

    A path that reaches an entity which the graph can't see yet ends in UNSEEN, with that entity as its first stop.
    """
    low, high = _step(graph, row, body[0], RULE_STEPS if body[1] < 0 else MAX_FAN_OUT)
    count = steps = 0
    for edge in range(low, high):
        first, chance = graph.neighbours[edge], 1 / (high - low)
        steps += 1
        if first == start or steps > RULE_STEPS:
            continue
        if body[1] < 0:
            count = _record(paths, count, first, -1, -1, chance)
            continue
        first_row = row_of(graph.ids, first)
        if first_row < 0:
            count = _record(paths, count, UNSEEN, first, -1, 0.0)
        low_2, high_2 = _step(graph, first_row, body[1], MAX_FAN_OUT)
        for edge_2 in range(low_2, high_2):
            second, chance_2 = graph.neighbours[edge_2], chance / (high_2 - low_2)
            steps += 1
            if second == start or second == first or steps > RULE_STEPS:  # noqa: SIM109
                continue
            if body[2] < 0:
                count = _record(paths, count, second, first, -1, chance_2)
                continue
            second_row = row_of(graph.ids, second)
            if second_row < 0:
                count = _record(paths, count, UNSEEN, second, -1, 0.0)
            low_3, high_3 = _step(graph, second_row, body[2], MAX_FAN_OUT)
            for edge_3 in range(low_3, high_3):
                end = graph.neighbours[edge_3]
                steps += 1
                if end != start and end != first and end != second:
                    count = _record(paths, count, end, first, second, chance_2 / (high_3 - low_3))
    return count, steps


def unseen_stops(graph: Adjacency, entities: Array, ranges: Array, bodies: Array, query_steps: int) -> Array:
    """The entities to fetch before each query can walk one edge further along bodies[range[0]:range[1]]."""
    unseen = new_int_map(FETCHED_ENTITIES)
    _find_unseen(graph, entities, ranges, bodies, query_steps, new_paths(), unseen)
    return unseen.keys[: unseen.size[0]]


@kernel
def _find_unseen(
    graph: Adjacency, entities: Array, ranges: Array, bodies: Array, budget: int, paths: Array, unseen: IntMap
) -> None:
    for query in range(len(entities)):
        row, steps = row_of(graph.ids, entities[query]), 0
        for rule in range(ranges[query, 0], ranges[query, 1]):
            if steps > budget:
                break
            count, walked = follow(graph, entities[query], row, bodies[rule], paths)
            steps += walked
            for path in range(count):
                if paths[path].end == UNSEEN:
                    enter(unseen, paths[path].first)
