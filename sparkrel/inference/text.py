"""What words say of a query's candidates: TF-IDF overlap, names in descriptions, and the answers of similar entities.

A word is an attribute, so its row of the adjacency lists the entities that have it, and is the inverted index.
"""

from typing import NamedTuple

import numpy as np

from sparkrel.graph.adjacency import Adjacency, group_in, is_known
from sparkrel.graph.names import Field
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.numeric.arrays import Array, kernel, offer, row_of
from sparkrel.numeric.int_map import IntMap, clear, enter, find, new_int_map

# The first four are the share of the weight of the query entity's name, or other text, that the candidate has in its.
MATCHES = (
    *("name_in_name", "name_in_text", "text_in_name", "text_in_text"),
    *("shared_name_words", "overlap", "overlap_with_answers", "votes", "best_vote"),
)
NAME_IN_TEXT, TEXT_IN_NAME, NAME_WORDS, OVERLAP, WITH_ANSWERS, VOTES, BEST_VOTE = 1, 2, 4, 5, 6, 7, 8
# Each proposes the best DEPTH entities by that match.
PROPOSING = np.array([NAME_IN_TEXT, TEXT_IN_NAME, OVERLAP, WITH_ANSWERS, VOTES])
DEPTH = 20
# A commoner word says little, and would cost much.
MAX_ENTITIES_OF_WORD = 1_000
TEXT_STEPS = 8_000
COMPARED_ANSWERS = 3
VOTERS, VOTER_ANSWERS = 24, 64
REACHED = (1 + COMPARED_ANSWERS) * (TEXT_STEPS + MAX_ENTITIES_OF_WORD) + VOTERS * VOTER_ANSWERS
NAME = Field.NAME.value


class TextQueries(NamedTuple):
    entities: Array
    slices: Array
    answers: Array
    """A few known answers of each, or -1."""
    fields: Array
    entity_count: int

    @classmethod
    def of(cls, graph: Adjacency, model: ScoringModel, entities: Array, slices: Array, forced: Array) -> "TextQueries":
        answers = graph.sample_answers(entities, slices, COMPARED_ANSWERS)
        answers[answers == forced[:, None]] = -1
        return cls(entities, slices, answers, model.fields, model.factorization.entities)

    def words(self, graph: Adjacency) -> Array:
        """Of the queries' entities and answers, whose rows must be at hand."""
        ids = np.unique(np.append(self.entities, self.answers[self.answers >= 0]))
        edges = graph.take(np.searchsorted(graph.ids, ids)).edges()
        return edges["answer"][np.isin(edges["slice"], np.flatnonzero(self.fields))]

    def voters(self, graph: Adjacency) -> Array:
        """The entities whose text is most like that of each query's entity."""
        voters = np.empty((len(self.entities), VOTERS), np.int64)
        _list_voters(graph, self, _Scratch.new(), voters)
        return voters

    def proposals(self, graph: Adjacency) -> Array:
        ids = np.full((len(self.entities), len(PROPOSING), DEPTH), -1)
        _propose(graph, self, _Scratch.new(), PROPOSING, np.zeros(ids.shape, np.float32), ids)
        return ids.reshape(len(ids), -1)

    def matches(self, graph: Adjacency, candidates: Array) -> Array:
        """Queries × candidates × MATCHES"""
        matches = np.zeros((*candidates.shape, len(MATCHES)), np.float32)
        _describe(graph, self, _Scratch.new(), candidates, matches)
        return matches


class _Scratch(NamedTuple):
    reached: IntMap
    sums: Array
    weights: Array
    """Of one entity's name, and of its other text."""
    voters: Array
    overlaps: Array

    @classmethod
    def new(cls) -> "_Scratch":
        sums, weights = np.empty((REACHED, len(MATCHES)), np.float32), np.empty(2, np.float32)
        return cls(new_int_map(REACHED), sums, weights, np.empty(VOTERS, np.int64), np.empty(VOTERS, np.float32))


@kernel
def _reach(scratch: _Scratch, entity: int) -> int:
    size = scratch.reached.size[0]
    place = enter(scratch.reached, entity)
    if place == size:
        for column in range(len(MATCHES)):
            scratch.sums[place, column] = 0
    return place


@kernel
def _entities_of(graph: Adjacency, row: int) -> int:
    count = 0
    for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
        count += graph.counts[group]
    return count


@kernel
def _field(queries: TextQueries, k: int) -> int:
    """0 for a name, 1 for other text, and -1 for a slice that leads to no word."""
    return queries.fields[k] - NAME if k < len(queries.fields) else -1


@kernel
def _match(graph: Adjacency, queries: TextQueries, entity: int, scratch: _Scratch, column: int) -> None:
    """Adds to each other entity's `column` the share of this one's squared IDF weights that the two have in common."""
    row, weights, steps = row_of(graph.ids, entity), scratch.weights, 0
    weights[0] = weights[1] = 0
    # The first pass adds up the weights. The second goes from the rarest word on, and may run out of steps.
    for sharing in range(2):
        for group in range(graph.group_starts[row], graph.group_starts[row + 1]):
            own = _field(queries, graph.slices[group])
            for edge in range(graph.edge_starts[group + 1] - 1 if own >= 0 else -1, graph.edge_starts[group] - 1, -1):
                word = row_of(graph.ids, graph.neighbours[edge])
                count = _entities_of(graph, word)
                weight = np.log(1 + queries.entity_count / max(count, 1)) ** 2
                if not sharing:
                    weights[own] += weight
                elif count <= MAX_ENTITIES_OF_WORD and steps < TEXT_STEPS:
                    _share_word(graph, queries, entity, word, own, weight, scratch, column)
                    steps += count


@kernel
def _share_word(
    graph: Adjacency,
    queries: TextQueries,
    entity: int,
    word: int,
    own: int,
    weight: float,
    scratch: _Scratch,
    column: int,
) -> None:
    of_field, of_all = weight / scratch.weights[own], weight / (scratch.weights[0] + scratch.weights[1])
    for group in range(graph.group_starts[word], graph.group_starts[word + 1]):
        theirs = _field(queries, graph.slices[group] ^ 1)
        for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1] if theirs >= 0 else 0):
            if graph.neighbours[edge] != entity:
                sums = scratch.sums[_reach(scratch, graph.neighbours[edge])]
                sums[column] += of_all
                if column == OVERLAP:
                    sums[2 * own + theirs] += of_field
                    sums[NAME_WORDS] += theirs == 0


@kernel
def _find_voters(graph: Adjacency, queries: TextQueries, query: int, scratch: _Scratch) -> None:
    clear(scratch.reached)
    _match(graph, queries, queries.entities[query], scratch, OVERLAP)
    for i in range(VOTERS):
        scratch.voters[i], scratch.overlaps[i] = -1, 0
    for place in range(scratch.reached.size[0]):
        if scratch.sums[place, OVERLAP] > scratch.overlaps[0]:
            offer(scratch.overlaps, scratch.voters, scratch.sums[place, OVERLAP], scratch.reached.keys[place])


@kernel
def _match_query(graph: Adjacency, queries: TextQueries, query: int, scratch: _Scratch) -> None:
    _find_voters(graph, queries, query, scratch)
    for i in range(VOTERS):
        group = group_in(graph, row_of(graph.ids, scratch.voters[i]), queries.slices[query])
        if group >= 0 and graph.counts[group] <= VOTER_ANSWERS:
            for edge in range(graph.edge_starts[group], graph.edge_starts[group + 1]):
                sums = scratch.sums[_reach(scratch, graph.neighbours[edge])]
                sums[VOTES] += scratch.overlaps[i] / np.sqrt(graph.counts[group])
                sums[BEST_VOTE] = max(sums[BEST_VOTE], scratch.overlaps[i])
    for answer in queries.answers[query]:
        if answer >= 0:
            _match(graph, queries, answer, scratch, WITH_ANSWERS)


@kernel
def _list_voters(graph: Adjacency, queries: TextQueries, scratch: _Scratch, voters: Array) -> None:
    for query in range(len(voters)):
        _find_voters(graph, queries, query, scratch)
        for i in range(VOTERS):
            voters[query, i] = scratch.voters[i]


@kernel
def _propose(
    graph: Adjacency, queries: TextQueries, scratch: _Scratch, columns: Array, best: Array, ids: Array
) -> None:
    for query in range(len(ids)):
        _match_query(graph, queries, query, scratch)
        row, k = row_of(graph.ids, queries.entities[query]), queries.slices[query]
        for place in range(scratch.reached.size[0]):
            for i in range(len(columns)):
                value, entity = scratch.sums[place, columns[i]], scratch.reached.keys[place]
                if value > best[query, i, 0] and not is_known(graph, row, k, entity, len(queries.fields)):
                    offer(best[query, i], ids[query, i], value, entity)


@kernel
def _describe(graph: Adjacency, queries: TextQueries, scratch: _Scratch, candidates: Array, matches: Array) -> None:
    for query in range(len(candidates)):
        _match_query(graph, queries, query, scratch)
        for column in range(candidates.shape[1]):
            place = find(scratch.reached, candidates[query, column])
            for i in range(len(MATCHES) if place >= 0 else 0):
                matches[query, column, i] = scratch.sums[place, i]
