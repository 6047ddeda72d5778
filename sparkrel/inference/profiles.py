"""What a candidate's own edges say of it. Its shard works that out, as the edges are many times the answer's size."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sparkrel.engine.lookup import View
from sparkrel.graph.adjacency import GROUP_EDGES, Adjacency, group_in, holds, is_known, is_value
from sparkrel.graph.names import Field
from sparkrel.graph.statistics import Statistics
from sparkrel.inference.candidates import Candidates
from sparkrel.inference.scoring_model import Constraints, Context
from sparkrel.numeric.arrays import Array, group_by, inlined, kernel, position

PROFILE = np.dtype(
    [
        *((name, np.float32) for name in ("count", "degree", "role", "words")),
        ("name_words", np.int16),
        ("eligible", np.int16),
    ]
)
NAME = Field.NAME.value


class Profiles(NamedTuple):
    places: Array
    values: Array


class Request(NamedTuple):
    """Some candidates of a batch, by their places in its flattened ids."""

    places: Array
    rows: Array
    slices: Array
    askers: Array
    """The query's entity if that keeps only a sample of its answers, so that the candidate must check. Else -1."""

    def answered(self, graph: Adjacency, context: Context) -> Profiles:
        model, constraints = context.model, context.constraints
        values, latest = np.empty(len(self.places), PROFILE), np.full(len(graph.ids), -1, np.int32)
        _profile_answers(graph, model.statistics, model.fields, constraints, model.link_slices, self, latest, values)
        return Profiles(self.places, values)


def requests(candidates: Candidates, view: View, slices: int, shards: int) -> Iterator[tuple[int, Request]]:
    """For the candidates that aren't broadcast."""
    routed = candidates.support.ids >= len(view.shared(Adjacency).ids)
    whole = _request(candidates, view.graph, slices, routed, shards)
    return (
        (shard, Request(*(column[some] for column in whole)))
        for shard, some in group_by(candidates.support.ids[routed] % shards)
    )


def profiles_of(candidates: Candidates, view: View, context: Context) -> Array:
    """Queries × candidates"""
    ids, shared = candidates.support.ids, view.shared(Adjacency)
    at_hand = _request(candidates, view.graph, context.model.slices, (ids >= 0) & (ids < len(shared.ids)), 1)
    profiles = np.zeros(ids.shape, PROFILE)
    for places, values in (at_hand.answered(shared, context), *view.delivered(Profiles)):
        profiles.put(places, values)
    return profiles


def _request(candidates: Candidates, graph: Adjacency, slices: int, chosen: Array, shards: int) -> Request:
    queries, counts = candidates.queries, chosen.sum(axis=1)
    known = np.maximum(*(graph.answer_counts(queries.entities, queries.slices + hidden) for hidden in (0, slices)))
    numbers = np.flatnonzero(chosen), candidates.support.ids[chosen] // shards, np.repeat(queries.slices, counts)
    askers = np.repeat(np.where(known > GROUP_EDGES, queries.entities, -1), counts)
    return Request._make((*(column.astype(np.int32) for column in numbers), askers))


@inlined
def profile_entity(graph: Adjacency, statistics: Statistics, fields: Array, row: int, k: int, profile: Any) -> None:
    """An entity's edges in slice k, in all and to words, and how well role k would suit it."""
    role = statistics.roles[k]
    count, degree, words, name_words, fit = 0, 0, 0, 0, np.float32(0)
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        j = graph.slices[group]
        if j >= len(statistics.roles):
            break
        degree += graph.counts[group]
        if fields[j]:
            words, name_words = words + graph.counts[group], name_words + graph.counts[group] * (fields[j] == NAME)
        if j == k:
            count = graph.counts[group]
        if role >= 0 and statistics.roles[j] >= 0:
            fit += statistics.role_weights[role, statistics.roles[j]]
    profile.count, profile.degree, profile.role = count, degree, fit
    profile.words, profile.name_words = words, min(name_words, 2**15 - 1)


@kernel
def _fits_type(graph: Adjacency, constraints: Constraints, row: int, k: int) -> bool:
    class_slice = 2 * (len(constraints.starts) - 1)
    if constraints.starts[k] == constraints.starts[k + 1] or group_in(graph, row, class_slice) < 0:
        return True
    for i in range(constraints.starts[k], constraints.starts[k + 1]):
        if holds(graph, row, class_slice, constraints.classes[i]):
            return True
    return False


@kernel
def _profile_answers(
    graph: Adjacency,
    statistics: Statistics,
    fields: Array,
    constraints: Constraints,
    link_slices: int,
    request: Request,
    latest: Array,
    profiles: Array,
) -> None:
    """Queries come by slice and share their best-connected candidates, so a row's `latest` profile often serves."""
    rows, slices, askers, slice_count = request.rows, request.slices, request.askers, len(statistics.roles)
    for i in range(len(rows)):
        row, k = np.int64(rows[i]), np.int64(slices[i])
        if latest[row] >= 0 and slices[latest[row]] == k:
            profiles[i] = profiles[latest[row]]
        else:
            profile_entity(graph, statistics, fields, row, k ^ 1, profiles[i])
        latest[row] = i
        profiles[i].eligible = (
            not (askers[i] >= 0 and is_known(graph, row, k ^ 1, askers[i], slice_count))
            and is_value(graph, row, link_slices, slice_count) == (k >= link_slices)
            and _fits_type(graph, constraints, row, k)
            and position(constraints.erased, 0, len(constraints.erased), graph.ids[row]) < 0
        )
