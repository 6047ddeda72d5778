"""The answers worth scoring for each query: the best by factors, by rules and by words, and the most frequent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparkrel.engine.lookup import View
from sparkrel.graph.adjacency import Adjacency, is_known
from sparkrel.inference.scoring_model import Context, ScoringModel
from sparkrel.inference.text import TextQueries
from sparkrel.numeric.arrays import Array, Columns, kernel, row_of, run_starts, select
from sparkrel.retrieval.topk import SearchRequest
from sparkrel.rules.applying import RuleSupport, apply_rules

LATENT_DEPTH = 64
RULE_DEPTH = 48
FREQUENT_DEPTH = 8
REFLEXIVE = 0.5


class Queries(NamedTuple):
    """A batch's distinct queries, and the rows that asked them, in the same order."""

    entities: Array
    slices: Array
    forced: Array
    """An answer to score whatever else is proposed, or -1."""
    row_starts: Array
    rows: Columns

    @classmethod
    def of(cls, rows: Columns) -> "Queries":
        keys = [rows["slice"], rows["entity"], rows.get("forced", np.full(len(rows["slice"]), -1))]
        order = np.lexsort([*keys, rows.get("answer", keys[0])][::-1])
        keys = [key[order].astype(np.int64) for key in keys]
        starts = run_starts(*keys)
        slices, entities, forced = (key[starts[:-1]] for key in keys)
        return cls(entities, slices, forced, starts, select(rows, order))

    def by_text(self, graph: Adjacency, model: ScoringModel) -> TextQueries:
        return TextQueries.of(graph, model, self.entities, self.slices, self.forced)

    def window(self, queries: slice) -> "Queries":
        starts = self.row_starts[queries.start : queries.stop + 1]
        rows = select(self.rows, slice(starts[0], starts[-1]))
        return Queries(self.entities[queries], self.slices[queries], self.forced[queries], starts - starts[0], rows)


class Candidates(NamedTuple):
    queries: Queries
    support: RuleSupport
    audited: Array
    """Whether the forced answer is a known fact, which must then not vouch for itself."""
    matches: Array
    """Queries × candidates × MATCHES, or none of those if the ranker reads no text."""

    def window(self, queries: slice) -> "Candidates":
        support = RuleSupport(*(part[queries] for part in self.support))
        return Candidates(self.queries.window(queries), support, self.audited[queries], self.matches[queries])


def may_answer_itself(model: ScoringModel) -> Array:
    """By slice. The ranker can weigh a rarely reflexive predicate, which the factors alone can't."""
    share = model.statistics.reflexive_share
    return share >= REFLEXIVE if model.latent_only else share > 0


def latent_request(queries: Queries, view: View, model: ScoringModel) -> SearchRequest:
    """Skips known answers and the query's own entity, which is proposed apart where that makes sense."""
    numbers, rows = np.arange(len(queries.entities)), view.vectors.of(queries.entities)
    asked, skipped = [numbers], [queries.entities]
    for slices in (queries.slices, queries.slices + model.slices):
        starts, answers = view.graph.answers(queries.entities, slices)
        asked.append(np.repeat(numbers, np.diff(starts)))
        skipped.append(answers)
    return SearchRequest.of(model.asking(rows, queries.slices)[0], np.concatenate(asked), np.concatenate(skipped))


def _itself(queries: Queries, view: View, context: Context, latent: Array) -> Array:
    return np.where(may_answer_itself(context.model)[queries.slices], queries.entities, -1)


def _frequent(queries: Queries, view: View, context: Context, latent: Array) -> Array:
    model, asked = context.model, (queries.entities, queries.slices)
    chosen = np.full((len(latent), 0 if model.latent_only else FREQUENT_DEPTH), -1)
    _frequent_unknown(view.graph, *asked, model.statistics.frequent_starts, model.statistics.frequent, chosen)
    return chosen


def _by_words(queries: Queries, view: View, context: Context, latent: Array) -> Array:
    model = context.model
    return queries.by_text(view.graph, model).proposals(view.graph) if model.reads_text else latent[:, :0]


def _listed(queries: Queries, view: View, context: Context, latent: Array) -> Array:
    """The others are scored too, so that a user's list doesn't raise the probabilities of its members."""
    if not context.lists:
        return latent[:, :0]
    return context.lists.best(latent_request(queries, view, context.model), queries.slices, latent.shape[1])


# Each gives an id, or a row of ids, for each query, with -1 for none. To add a source, list it here.
SOURCES: list[Callable[[Queries, View, Context, Array], Array]] = [
    _itself,
    lambda queries, view, context, latent: latent,
    _frequent,
    _by_words,
    _listed,
]


def propose(queries: Queries, latent: Array, view: View, context: Context) -> Candidates:
    """A forced answer comes first, then those of the sources, and then the rules' own."""
    graph, model, audited = view.graph, context.model, np.empty(len(latent), bool)
    _are_known(graph, queries.entities, queries.slices, queries.forced, model.slices, audited)
    proposed = np.column_stack((queries.forced, *(source(queries, view, context, latent) for source in SOURCES)))
    support = apply_rules(graph, context.rule_index, queries.entities, queries.slices, proposed, audited, RULE_DEPTH)
    if not model.reads_text:
        return Candidates(queries, support, audited, np.empty((*support.ids.shape, 0), np.float32))
    return Candidates(queries, support, audited, queries.by_text(graph, model).matches(graph, support.ids))


@kernel
def _frequent_unknown(
    graph: Adjacency, entities: Array, slices: Array, starts: Array, frequent: Array, chosen: Array
) -> None:
    for query in range(len(entities)):
        row, k, count = row_of(graph.ids, entities[query]), slices[query], 0
        for answer in frequent[starts[k] : starts[k + 1]]:
            if count == chosen.shape[1]:
                break
            if not is_known(graph, row, k, answer, len(starts) - 1):
                chosen[query, count] = answer
                count += 1


@kernel
def _are_known(
    graph: Adjacency, entities: Array, slices: Array, answers: Array, slice_count: int, known: Array
) -> None:
    for i in range(len(entities)):
        known[i] = is_known(graph, row_of(graph.ids, entities[i]), slices[i], answers[i], slice_count) or is_known(
            graph, row_of(graph.ids, answers[i]), slices[i] ^ 1, entities[i], slice_count
        )
