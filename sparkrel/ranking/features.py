"""Describes each candidate answer to the ranker."""

from typing import NamedTuple

import numpy as np

from sparkrel.arrays import Array, Tally, clear, dot, enter, find, kernel, new_tally, position, row_of
from sparkrel.engine.lookup import GROUP_EDGES, Vectors
from sparkrel.graph.adjacency import Adjacency, group_in, holds, is_known, is_value
from sparkrel.graph.statistics import Statistics
from sparkrel.ranking.candidates import REFLEXIVE, Candidates, Queries, may_answer_itself
from sparkrel.ranking.knowledge import Knowledge
from sparkrel.rules.applying import FAMILIES, SUMMARY

EXAMPLES = 16
LINKS = 4_096
# What `_profile` and `_compare` measure, in order.
PROFILE = ("count", "degree", "role", "links")
LIKENESS = ("latent", "inverse", "length", "cosine", "nearest", "typical")


class Constraints(NamedTuple):
    starts: Array
    classes: Array
    """The classes of which a typed answer must have one, by slice."""
    erased: Array
    """The sorted ids of forgotten entities."""


class Described(NamedTuple):
    """One row for each candidate that may be predicted, in the order of `allowed`."""

    allowed: Array
    queries: Array
    features: Array
    latent: Array
    credible: Array
    """Whether the latent score alone may speak for it."""
    backing: Array
    """How strongly the rules alone back it."""
    blend: Array
    """A fixed mix of factors, rules and frequency, on a log scale. The ranker learns a correction to it."""


def examples_of(queries: Queries, graph: Adjacency) -> Array:
    """Some known answers of each query, but not the one under audit."""
    examples = graph.sample_answers(queries.entities, queries.slices, EXAMPLES)
    return np.where(examples == queries.forced[:, None], -1, examples)


def describe(
    candidates: Candidates,
    graph: Adjacency,
    vectors: Vectors,
    knowledge: Knowledge,
    constraints: Constraints,
    blind: Array,
) -> Described:
    """`blind` queries get no features from the factors, and nor do those about an entity that was never trained.

    That is how facts which the factors trained on are judged.
    """
    queries, support, audited = candidates
    statistics, ids = knowledge.statistics, support.ids
    own, profile = np.zeros((len(ids), len(PROFILE)), np.float32), np.zeros((*ids.shape, len(PROFILE)), np.float32)
    allowed, likeness = np.zeros(ids.shape, bool), np.zeros((*ids.shape, len(LIKENESS)), np.float32)
    links = new_tally(LINKS), np.empty(LINKS, np.float32)
    _profile(
        graph,
        statistics,
        constraints,
        may_answer_itself(knowledge),
        knowledge.link_slices,
        queries[:3],
        audited,
        ids,
        *links,
        own,
        profile,
        allowed,
    )
    rows = vectors.of(queries.entities)
    asking, blind = knowledge.asking(rows, queries.slices), blind | ~rows.any(axis=1)
    _compare(*vectors, queries.entities, *asking, examples_of(queries, graph), ids, likeness)

    query, _ = np.nonzero(allowed)
    measured = {
        name: column
        for names, values in ((PROFILE, profile), (LIKENESS, likeness), (SUMMARY, support.summary))
        for name, column in zip(names, np.ascontiguousarray(values[allowed].T), strict=True)
    }

    def best_of_query(values: Array) -> Array:
        padded = np.zeros(ids.shape, np.float32)
        padded[allowed] = values
        return padded.max(axis=1)[query]

    slices, sighted = queries.slices, ~blind[query]
    itself = ids[allowed] == queries.entities[query]
    reflexive = statistics.reflexive_share[slices][query]
    # Factors score an entity highly as its own answer, whether or not the predicate ever works that way.
    credible = ~itself | (reflexive >= REFLEXIVE)
    latent, inverse = (
        np.maximum(knowledge.model.strengths(measured[name]), 0) * (sighted & credible)
        for name in ("latent", "inverse")
    )
    bests = [measured[f"{family}_best"] for family in FAMILIES]
    doubts = [measured[f"{family}_doubt"] for family in FAMILIES]
    backing = np.maximum.reduce(bests) + 0.25 * (1 - np.multiply.reduce(doubts))
    edges = statistics.edges.astype(np.float32) + 1
    share = measured["count"] / edges[slices][query]
    blend = np.log(0.003 + latent + 1.5 * backing + 0.2 * share)
    top_latent, top_inverse, top_backing = map(best_of_query, (latent, inverse, backing))

    from_factors = [
        *(measured[name] for name in ("latent", "inverse", "cosine", "nearest", "typical")),
        *(np.log(value + 0.003) for value in (latent, inverse, measured["length"], top_latent)),
        latent / (top_latent + 1e-6),
        inverse / (top_inverse + 1e-6),
    ]
    from_rules = [
        *bests,
        *(np.log(best + 0.003) for best in bests),
        *(measured[f"{family}_second"] for family in FAMILIES),
        *(np.log(0.01 - np.log(doubt)) for doubt in doubts),
        np.log(measured["path_count"] + 0.01),
        np.log(measured["path_chance"] + 1e-5),
        backing / (top_backing + 1e-6),
        top_backing,
    ]
    from_counts = [
        *(np.log1p(measured[name]) for name in ("count", "degree")),
        measured["count"] == 0,
        np.log(share + 1e-5),
        measured["role"],
        np.minimum(measured["links"], 2),
        itself,
        itself * reflexive,
    ]
    of_query = [
        *(np.log1p(own[:, 0]), own[:, 0] == 0, np.log1p(own[:, 1]), own[:, 2], blind),
        np.log(edges)[slices],
        *(np.log(edges / (statistics.queries + 1))[k] for k in (slices, slices ^ 1)),
        *(statistics.several_share[k] for k in (slices, slices ^ 1)),
    ]
    columns = (
        [column * sighted for column in from_factors]
        + from_rules
        + from_counts
        + [column[query] for column in of_query]
    )
    # The clip keeps stored examples within half precision.
    features = np.clip(np.array(columns, np.float32), -100, 100).T
    return Described(allowed, query, features, measured["latent"], credible, backing, blend.astype(np.float32))


@kernel
def _profile_entity(graph: Adjacency, statistics: Statistics, row: int, k: int, less: int, profile: Array) -> None:
    """An entity's edges in slice k and in all, `less` the fact under audit, and how well role k would suit it."""
    role = statistics.roles[k]
    count, degree, fit = 0, 0, np.float32(0)
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        j = graph.slices[group]
        if j >= len(statistics.roles):
            break
        degree += graph.counts[group]
        if j == k:
            count = graph.counts[group]
        if role >= 0 and statistics.roles[j] >= 0:
            fit += statistics.role_weights[role, statistics.roles[j]]
    profile[0], profile[1], profile[2] = count - less, degree - less, fit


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
def _profile(
    graph: Adjacency,
    statistics: Statistics,
    constraints: Constraints,
    reflexive: Array,
    link_slices: int,
    queries: tuple[Array, Array, Array],
    audited: Array,
    ids: Array,
    linked: Tally,
    links: Array,
    own: Array,
    profiles: Array,
    allowed: Array,
) -> None:
    entities, slices, forced = queries
    slice_count = len(statistics.roles)
    for query in range(len(ids)):
        entity, k = entities[query], slices[query]
        row = row_of(graph.ids, entity)
        as_evidence = audited[query] and (
            holds(graph, row, k, forced[query]) or holds(graph, row_of(graph.ids, forced[query]), k ^ 1, entity)
        )
        _profile_entity(graph, statistics, row, k, as_evidence, own[query])
        clear(linked)
        sampled = False
        for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
            sampled |= graph.counts[group] > GROUP_EDGES
            if graph.slices[group] < slice_count and graph.slices[group] != k and graph.counts[group] <= LINKS:
                for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1]):
                    size = linked.size[0]
                    link = enter(linked, graph.neighbours[edge])
                    if link >= 0:
                        links[link] = 1 if link == size else links[link] + 1
        for column in range(ids.shape[1]):
            answer = ids[query, column]
            if answer < 0:
                break
            answer_row, asked_for = row_of(graph.ids, answer), answer == forced[query]
            allowed[query, column] = asked_for or (
                (answer != entity or reflexive[k])
                and not is_known(graph, row, k, answer, slice_count)
                and not (sampled and is_known(graph, answer_row, k ^ 1, entity, slice_count))
                and is_value(graph, answer_row, link_slices, slice_count) == (k >= link_slices)
                and _fits_type(graph, constraints, answer_row, k)
                and position(constraints.erased, 0, len(constraints.erased), answer) < 0
            )
            _profile_entity(graph, statistics, answer_row, k ^ 1, asked_for and as_evidence, profiles[query, column])
            link = find(linked, answer)
            profiles[query, column, 3] = links[link] if link >= 0 else 0


@kernel
def _compare(
    ids: Array,
    rows: Array,
    entities: Array,
    forward: Array,
    backward: Array,
    examples: Array,
    answers: Array,
    likeness: Array,
) -> None:
    for query in range(len(entities)):
        own = rows[row_of(ids, entities[query])]
        own_length = np.sqrt(dot(own, own)) + 1e-12
        found, count = likeness[query], 0
        while count < answers.shape[1] and answers[query, count] >= 0:
            answer = rows[row_of(ids, answers[query, count])]
            length = np.sqrt(dot(answer, answer)) + 1e-12
            found[count, 0], found[count, 1] = dot(forward[query], answer), dot(backward[query], answer)
            found[count, 2], found[count, 3] = length, dot(own, answer) / (own_length * length)
            count += 1
        seen = 0
        for example_id in examples[query]:
            if example_id >= 0:
                seen += 1
                example = rows[row_of(ids, example_id)]
                example_length = np.sqrt(dot(example, example)) + 1e-12
                for column in range(count):
                    cosine = dot(example, rows[row_of(ids, answers[query, column])]) / (
                        example_length * found[column, 2]
                    )
                    found[column, 4] = max(found[column, 4], cosine)
                    found[column, 5] += (cosine - found[column, 5]) / seen
