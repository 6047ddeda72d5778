"""Mines path rules for the heads of one batch of sampled queries: first finds bodies, then counts them."""

from typing import NamedTuple

import numpy as np

from sparkrel.graph.adjacency import Adjacency, holds
from sparkrel.numeric.arrays import Array, Columns, draw, group_by, kernel, row_of, spans
from sparkrel.numeric.int_map import IntMap, clear, enter, find, new_int_map
from sparkrel.rules.ruleset import MAX_LENGTH, MIN_SUPPORT, SMOOTHING, Rules
from sparkrel.rules.walk import MAX_FAN_OUT, RULE_STEPS, follow, new_paths

ANSWERS_TRIED = 8
PREFIXES = 4096
BODIES_SEEN = 1 << 18
MIN_CONFIDENCE = 0.003
STEP_BITS = 20
# A rule that has walked this many edges has cases enough for its confidence, and sees no more queries.
COUNTED_STEPS = 300_000


class Bodies(NamedTuple):
    """Candidate rules, sorted by head."""

    queries: Columns
    heads: Array
    bodies: Array

    def ranges(self) -> Array:
        return np.searchsorted(self.heads, self.queries["slice"][:, None] + np.arange(2))


def neighbourhood(queries: Columns, graph: Adjacency, max_length: int) -> Array:
    """The entities whose edges `find_bodies` reads, beside the queries' own."""
    answers = graph.sample_answers(queries["entity"], queries["slice"], ANSWERS_TRIED).ravel()
    if max_length < MAX_LENGTH:
        return answers
    own = graph.take(np.searchsorted(graph.ids, queries["entity"]))
    narrow = np.flatnonzero(own.counts <= MAX_FAN_OUT)
    return np.concatenate((answers, own.neighbours[spans(own.edge_starts[narrow], own.counts[narrow])]))


def find_bodies(queries: Columns, graph: Adjacency, max_length: int, per_head: int) -> Bodies:
    """The bodies that most often lead from a query's entity to one of its answers."""
    seen, ends = new_int_map(BODIES_SEEN), new_int_map(PREFIXES)
    prefixes, latest = np.empty((PREFIXES, 3), np.int64), np.empty(PREFIXES, np.int64)
    heads, codes = [], []
    for head, rows in group_by(queries["slice"]):
        entities = queries["entity"][rows]
        entities.sort()
        answers = graph.sample_answers(entities, queries["slice"][rows], ANSWERS_TRIED)
        support = np.zeros((BODIES_SEEN, 2), np.int32)
        _meet(graph, entities, answers, max_length, ends, prefixes, latest, seen, support)
        found, counts = seen.keys[: seen.size[0]], support[: seen.size[0], 0]
        # Among equally supported bodies, the shorter come first.
        best = np.lexsort((found, -counts))
        best = best[(counts[best] >= MIN_SUPPORT) & (found[best] != head + 1)][:per_head]
        heads.append(np.full(len(best), head))
        codes.append(found[best])
        clear(seen)
    steps = np.concatenate(codes)[:, None] >> STEP_BITS * np.arange(MAX_LENGTH) & (1 << STEP_BITS) - 1
    return Bodies(queries, np.concatenate(heads), steps - 1)


def count_bodies(found: Bodies, graph: Adjacency, per_head: int) -> Rules:
    """Confidence is support / (SMOOTHING + distinct body pairs whose first entity has the head slice)."""
    counts = pairs, support, _ = np.zeros((3, len(found.heads)), np.int64)
    # In random order, so that a rule which stops early has seen a fair sample.
    order = np.argsort(draw(4, found.queries["entity"], found.queries["slice"]))
    queries = (column[order] for column in (found.queries["entity"], found.queries["slice"], found.ranges()))
    _count(graph, *queries, found.bodies, new_paths(), new_int_map(2 * RULE_STEPS), *counts)
    confidence = (support / (SMOOTHING + pairs)).astype(np.float32)
    rules = Rules(found.heads, found.bodies, np.full((len(pairs), 2), -1), support, confidence)
    rules = Rules.joined([rules.take((support >= MIN_SUPPORT) & (confidence >= MIN_CONFIDENCE))])
    return rules.take(np.arange(len(rules.heads)) - np.searchsorted(rules.heads, rules.heads) < per_head)


@kernel
def _add_prefixes(
    graph: Adjacency, start: int, at: int, code: int, ends: IntMap, prefixes: Array, latest: Array, count: int
) -> int:
    """Extends a prefix by each edge of the entity that it has reached. Prefixes with one end form a linked list."""
    row = row_of(graph.ids, at)
    for group in range(graph.group_starts[row], graph.group_starts[row + 1] if row >= 0 else 0):
        if graph.counts[group] > MAX_FAN_OUT or count + graph.counts[group] > len(prefixes):
            continue
        longer = code | (graph.slices[group] + 1) << (STEP_BITS if code else 0)
        for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1]):
            if graph.neighbours[edge] != start and graph.neighbours[edge] != at:
                size = ends.size[0]
                end = enter(ends, graph.neighbours[edge])
                prefixes[count, 0], prefixes[count, 1] = longer, at
                prefixes[count, 2] = -1 if end == size else latest[end]
                latest[end] = count
                count += 1
    return count


@kernel
def _credit(seen: IntMap, support: Array, code: int, pair: int) -> None:
    body = enter(seen, code)
    if body >= 0 and support[body, 1] != pair:
        support[body, 0] += 1
        support[body, 1] = pair


@kernel
def _meet(
    graph: Adjacency,
    entities: Array,
    answers: Array,
    max_length: int,
    ends: IntMap,
    prefixes: Array,
    latest: Array,
    seen: IntMap,
    support: Array,
) -> None:
    """Walks out from the entity and one edge back from the answer, and credits the bodies where the two meet."""
    pair = 0
    for query in range(len(entities)):
        start = entities[query]
        clear(ends)
        count = _add_prefixes(graph, start, start, 0, ends, prefixes, latest, 0) if max_length > 1 else 0
        if max_length > 2:
            firsts = ends.size[0]
            one_step = count
            for end in range(firsts):
                prefix = latest[end]
                while prefix >= 0:
                    if prefix < one_step:
                        count = _add_prefixes(
                            graph, start, ends.keys[end], prefixes[prefix, 0], ends, prefixes, latest, count
                        )
                    prefix = prefixes[prefix, 2]
        for answer in answers[query]:
            row = row_of(graph.ids, answer)
            if row < 0 or answer == start:
                continue
            pair += 1
            for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
                last = (graph.slices[group] ^ 1) + 1
                if holds(graph, row, graph.slices[group], start):
                    _credit(seen, support, last, pair)
                for edge in range(
                    graph.edge_starts[group], min(graph.edge_starts[group + 1], graph.edge_starts[group] + MAX_FAN_OUT)
                ):
                    end = find(ends, graph.neighbours[edge]) if graph.neighbours[edge] != answer else -1
                    prefix = latest[end] if end >= 0 else -1
                    while prefix >= 0:
                        code = prefixes[prefix, 0]
                        if prefixes[prefix, 1] != answer:
                            _credit(
                                seen, support, code | last << (2 * STEP_BITS if code >> STEP_BITS else STEP_BITS), pair
                            )
                        prefix = prefixes[prefix, 2]


@kernel
def _count(
    graph: Adjacency,
    entities: Array,
    slices: Array,
    ranges: Array,
    bodies: Array,
    paths: Array,
    ends: IntMap,
    pairs: Array,
    support: Array,
    steps: Array,
) -> None:
    for query in range(len(entities)):
        row = row_of(graph.ids, entities[query])
        for rule in range(ranges[query, 0], ranges[query, 1]):
            if steps[rule] >= COUNTED_STEPS:
                continue
            count, walked = follow(graph, entities[query], row, bodies[rule], paths)
            steps[rule] += walked
            for path in range(count):
                size = ends.size[0]
                if enter(ends, paths[path].end) == size:
                    pairs[rule] += 1
                    support[rule] += holds(graph, row, slices[query], paths[path].end)
            clear(ends)
