"""What the factors, the rules and the edges say of each candidate. The ranker's features are made of these."""

from typing import Any

import numpy as np

from sparkrel.engine.lookup import View
from sparkrel.graph.adjacency import Adjacency, holds, is_known
from sparkrel.graph.statistics import MIN_PLAUSIBILITY, Statistics
from sparkrel.inference.candidates import REFLEXIVE, Candidates, Queries, may_answer_itself
from sparkrel.inference.profiles import PROFILE, profile_entity
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.text import MATCHES
from sparkrel.models.edges import row
from sparkrel.numeric.arrays import Array, kernel, row_of
from sparkrel.numeric.int_map import IntMap, clear, enter, find, new_int_map
from sparkrel.numeric.simd import dot
from sparkrel.rules.applying import FAMILIES, SUMMARY

EXAMPLES = 16
LINKS = 4_096
SIMILARITY = np.dtype([(name, np.float32) for name in ("latent", "inverse", "length", "cosine", "nearest", "typical")])


def examples_of(queries: Queries, graph: Adjacency) -> Array:
    """Some known answers of each query, but not the one under audit."""
    examples = graph.sample_answers(queries.entities, queries.slices, EXAMPLES)
    return np.where(examples == queries.forced[:, None], -1, examples)


class Signals:
    """One value for each candidate that may be predicted, in the order of `allowed`, unless it says otherwise.

    `blind` queries get nothing from the factors, and nor do those about an entity that was never trained. That is how
    facts which the factors trained on are judged.
    """

    def __init__(self, candidates: Candidates, profiles: Array, view: View, model: ScoringModel, blind: Array) -> None:
        (queries, support, audited, matches), graph, vectors = candidates, view.graph, view.vectors
        ids, self.statistics = support.ids, model.statistics
        self.own: Any = np.zeros(len(ids), PROFILE)
        """By query: the profile of its entity."""
        self.allowed, links, similarity = (np.zeros(ids.shape, kind) for kind in (bool, np.float32, SIMILARITY))
        asked = may_answer_itself(model), (queries.entities, queries.slices, queries.forced), audited, ids
        scratch = new_int_map(LINKS), np.empty(LINKS, np.float32)
        _relate(graph, self.statistics, model.fields, *asked, *scratch, self.own, profiles, links, self.allowed)
        rows, numbers = vectors.of(queries.entities), map(vectors.numbers, (examples_of(queries, graph), ids))
        _compare(*vectors.rows, rows, *model.asking(rows, queries.slices), *numbers, similarity)

        places = np.flatnonzero(self.allowed)
        self.queries = places // ids.shape[1]
        self.slices, self.sighted = queries.slices[self.queries], (~blind & rows.any(axis=1))[self.queries]
        self.answer: Any = profiles.take(places)
        self.similarity: Any = similarity.take(places)
        summary = support.summary.reshape(ids.size, -1).take(places, axis=0)
        self.rules = dict(zip(SUMMARY, summary.T.copy(), strict=True))
        self.text = dict(zip(MATCHES, matches[self.allowed].T, strict=False))
        edges = queries.entities[self.queries], self.slices, ids.take(places)
        self.discounts = model.feedback.discounts(vectors, *edges) if model.feedback else np.ones(0)
        """What the reviews multiply its probability by, if the run has learnt from some."""
        self.itself, self.other_links = ids.take(places) == queries.entities[self.queries], links.take(places)
        self.credible = ~self.itself | (self.statistics.reflexive_share >= REFLEXIVE)[self.slices]
        """Factors score an entity highly as its own answer, whether or not the predicate ever works that way."""
        self.latent = self.similarity["latent"].copy()
        self.strength, self.inverse_strength = (
            np.maximum(model.factorization.strengths(scores), 0) * (self.sighted & self.credible)
            for scores in (self.latent, self.similarity["inverse"])
        )
        bests, doubts = ([self.rules[f"{family}_{what}"] for family in FAMILIES] for what in ("best", "doubt"))
        self.backing = np.maximum.reduce(bests) + 0.25 * (1 - np.multiply.reduce(doubts))
        """How strongly the rules alone back it."""
        self.edges = self.statistics.edges.astype(np.float32) + 1
        """By slice."""
        self.attested, self.share = self.answer["count"] > 0, self.answer["count"] / self.edges[self.slices]
        """Whether it answers some query of this slice already, and its share of the slice's answers."""
        self.blend = np.log(0.003 + self.strength + 1.5 * self.backing + 0.2 * self.share).astype(np.float32)
        """A fixed mix of factors, rules and frequency, on a log scale. The ranker learns a correction to it."""
        self.top_strength, self.top_backing = map(self.best_of_query, (self.strength, self.backing))

    def best_of_query(self, values: Array) -> Array:
        padded = np.zeros(self.allowed.shape, np.float32)
        padded[self.allowed] = values
        return padded.max(axis=1)[self.queries]

    def unsuited(self) -> Array:
        """Whether it, or the query's entity, would take a role that it lacks and that its other roles don't suggest."""
        own, answer = ((end["count"] == 0) & (end["role"] < MIN_PLAUSIBILITY) for end in (self.own, self.answer))
        is_role = self.statistics.roles >= 0
        return own[self.queries] & is_role[self.slices] | answer & is_role[self.slices ^ 1]


@kernel
def _relate(
    graph: Adjacency,
    statistics: Statistics,
    fields: Array,
    reflexive: Array,
    queries: tuple[Array, Array, Array],
    audited: Array,
    ids: Array,
    linked: IntMap,
    links: Array,
    own: Array,
    profiles: Array,
    shared_links: Array,
    allowed: Array,
) -> None:
    """What the edges of each query's entity say. A fact under audit is taken out of both ends' counts."""
    entities, slices, forced = queries
    slice_count = len(statistics.roles)
    for query in range(len(ids)):
        entity, k = entities[query], slices[query]
        own_row = row_of(graph.ids, entity)
        profile_entity(graph, statistics, fields, own_row, k, own[query])
        if audited[query] and (
            holds(graph, own_row, k, forced[query]) or holds(graph, row_of(graph.ids, forced[query]), k ^ 1, entity)
        ):
            for end in (own[query], profiles[query, 0]):
                end.count, end.degree = end.count - 1, end.degree - 1
        clear(linked)
        for group in range(graph.group_starts[own_row], graph.group_starts[own_row + 1]):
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
            allowed[query, column] = answer == forced[query] or (
                profiles[query, column].eligible > 0
                and (answer != entity or reflexive[k])
                and not is_known(graph, own_row, k, answer, slice_count)
            )
            link = find(linked, answer)
            shared_links[query, column] = links[link] if link >= 0 else 0


@kernel
def _compare(
    shared: Array,
    routed: Array,
    own_rows: Array,
    forward: Array,
    backward: Array,
    examples: Array,
    answers: Array,
    similarity: Array,
) -> None:
    """`examples` and `answers` are numbers in `Rows`."""
    for query in range(len(own_rows)):
        own = own_rows[query]
        own_length = np.sqrt(dot(own, own)) + 1e-12
        found, count = similarity[query], 0
        while count < answers.shape[1] and answers[query, count] >= 0:
            answer = row(shared, routed, answers[query, count])
            length = np.sqrt(dot(answer, answer)) + 1e-12
            found[count].latent, found[count].inverse = dot(forward[query], answer), dot(backward[query], answer)
            found[count].length, found[count].cosine = length, dot(own, answer) / (own_length * length)
            count += 1
        seen = 0
        for number in examples[query]:
            if number >= 0:
                seen += 1
                example = row(shared, routed, number)
                example_length = np.sqrt(dot(example, example)) + 1e-12
                for column in range(count):
                    answer = row(shared, routed, answers[query, column])
                    cosine = dot(example, answer) / (example_length * found[column].length)
                    found[column].nearest = max(found[column].nearest, cosine)
                    found[column].typical += (cosine - found[column].typical) / seen
