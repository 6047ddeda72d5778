"""Mines rules with constants, such as speaks(x, French) ← livesIn(x, France).

The entities that satisfy such a head are the answers of one query, here (French, speaks⁻¹). A rule's body is
anything else that several of them have in common.
"""

from typing import NamedTuple

import numpy as np

from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import Array, Columns, kernel, offer, places_in_runs, row_of, run_starts
from sparkrel.numeric.int_map import IntMap, clear, enter, new_int_map
from sparkrel.rules.ruleset import MAX_LENGTH, MIN_SUPPORT, SMOOTHING, Rules

MEMBERS = 128
MAX_FAN_OUT = 64
BODIES_SEEN = 1 << 16
BODIES_TRIED = 256
RULES_PER_HEAD = 24
MIN_CONFIDENCE = 0.02
SLICE_BITS = 16


class Shared(NamedTuple):
    """For each head, the (slice, constant) pairs that its sampled members share most, and how many share each."""

    queries: Columns
    codes: Array
    counts: Array

    @property
    def constants(self) -> Array:
        return self.codes >> SLICE_BITS


def members(queries: Columns, graph: Adjacency) -> Array:
    return graph.sample_answers(queries["entity"], queries["slice"], MEMBERS)


def find_shared(queries: Columns, graph: Adjacency) -> Shared:
    codes = np.full((len(queries["entity"]), BODIES_TRIED), -1)
    counts = np.full(codes.shape, MIN_SUPPORT - 1, np.float32)
    _share(graph, members(queries, graph), new_int_map(BODIES_SEEN), np.zeros(BODIES_SEEN, np.int32), codes, counts)
    return Shared(queries, codes, counts)


def count_shared(shared: Shared, graph: Adjacency) -> Rules:
    """Confidence is support / (SMOOTHING + the entities that satisfy the body), with the sample's support scaled up."""
    query, place = np.nonzero(shared.codes >= 0)
    heads, head_constants, size = (shared.queries[name][query] for name in ("slice", "entity", "count"))
    constants, slices = shared.constants[query, place], shared.codes[query, place] & (1 << SLICE_BITS) - 1
    satisfying = graph.counts[graph.groups(constants, slices ^ 1)]
    # One sampled case is not scaled up, or a rare body that was drawn by luck would look certain.
    support = np.minimum(1 + (shared.counts[query, place] - 1) * np.maximum(size / MEMBERS, 1), satisfying).round()
    confidence = (support / (SMOOTHING + satisfying)).astype(np.float32)
    useful = np.flatnonzero((confidence >= MIN_CONFIDENCE) & ((slices != heads ^ 1) | (constants != head_constants)))
    useful = useful[np.lexsort((shared.codes[query, place][useful], -confidence[useful], query[useful]))]
    useful = useful[places_in_runs(run_starts(query[useful])) < RULES_PER_HEAD]
    bodies = np.full((len(useful), MAX_LENGTH), -1)
    bodies[:, 0] = slices[useful]
    both = np.column_stack((head_constants[useful], constants[useful]))
    return Rules(
        (heads[useful] ^ 1).astype(np.int64), bodies, both, support[useful].astype(np.int64), confidence[useful]
    )


@kernel
def _share(graph: Adjacency, members: Array, seen: IntMap, sharing: Array, codes: Array, counts: Array) -> None:
    for query in range(len(members)):
        for member in members[query]:
            row = row_of(graph.ids, member)
            for group in range(graph.group_starts[row], graph.group_starts[row + 1] if row >= 0 else 0):
                if graph.counts[group] <= MAX_FAN_OUT:
                    for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1]):
                        body = enter(seen, np.int64(graph.neighbours[edge]) << SLICE_BITS | graph.slices[group])
                        if body >= 0:
                            sharing[body] += 1
        for body in range(seen.size[0]):
            if sharing[body] > counts[query, 0]:
                offer(counts[query], codes[query], sharing[body], seen.keys[body])
            sharing[body] = 0
        clear(seen)
