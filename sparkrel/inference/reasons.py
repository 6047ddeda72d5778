"""Picks the rows to give out, and for each the chain of known triples that supports it. All in ids.

A chain starts at the query's entity or at the answer, takes up to three steps, and visits `stop_1` and `stop_2`
on the way. Where a step has no stop, it ends at the answer.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from sparkrel.engine.lookup import Batches, ShardedTable, View
from sparkrel.inference.scored import Scored
from sparkrel.inference.signals import EXAMPLES
from sparkrel.numeric.arrays import Array, Columns, select, stack, unit, windows

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("entity", "answer", "stop_1", "stop_2", "known_answers"), pa.int64()),
        **dict.fromkeys(("slice", "rank", "reason", "step_1", "step_2", "step_3"), pa.int32()),
        **dict.fromkeys(("score", "latent_score", "probability", "strength"), pa.float32()),
        **dict.fromkeys(("from_answer", "known"), pa.bool_()),
    }
)


class Reason(IntEnum):
    NONE = 0
    PATH = 1
    CONSTANT = 2
    EXAMPLE = 3


def top_rows(scored: Scored, count: int, min_probability: float | None) -> Columns:
    """With no minimum, every query gets a row: one with answer -1 if it has no candidate."""
    rows = _rows(scored, *scored.published(count, min_probability or 0))
    if min_probability is not None:
        return rows
    empty = np.flatnonzero(~scored.signals.allowed.any(axis=1))
    blank = {field.name: np.full(len(empty), -1).astype(field.type.to_pandas_dtype()) for field in SCHEMA}
    return stack((rows, blank | _of_queries(scored, empty)))


def label_rows(scored: Scored, count: int, min_probability: float) -> Columns:
    """The likely answers. A query with no known answer also gets all down to the first that is in use as a label."""
    query, rank, column, chances = scored.published(count, 0)
    in_use = np.take_along_axis(scored.padded(scored.signals.attested, False), scored.order, 1)
    guesses = np.where(in_use.any(axis=1), in_use.argmax(axis=1) + 1, count) * (scored.known_answers(False) == 0)
    kept = ~(chances < min_probability) | (rank < guesses[query])
    return _rows(scored, query[kept], rank[kept], column[kept], chances[kept])


def forced_rows(scored: Scored) -> Columns:
    query, rank = np.nonzero(scored.order == 0)
    chances = scored.probabilities(int(rank.max()) + 1)[query, rank]
    return _rows(scored, query, rank, np.zeros_like(query), chances)


def _of_queries(scored: Scored, query: Array) -> Columns:
    return {
        "entity": scored.queries.entities[query],
        "slice": scored.queries.slices[query],
        "known_answers": scored.known_answers(False)[query],
        "known": scored.candidates.audited[query],
    }


def _rows(scored: Scored, query: Array, rank: Array, column: Array, chances: Array) -> Columns:
    rules, rows = scored.model.rules, scored.rows[query, column]
    rule, stop_1, stop_2 = scored.candidates.support.reasons[query, column].T
    steps, reason, from_answer = np.full((len(rule), 3), -1), np.zeros(len(rule), np.int32), np.zeros(len(rule), bool)
    ruled = np.flatnonzero(rule >= 0)
    constant = rules.constants[rule[ruled], 1]
    steps[ruled] = rules.bodies[rule[ruled]]
    reason[ruled] = np.where(constant < 0, Reason.PATH, Reason.CONSTANT)
    stop_1[ruled] = np.where(constant < 0, stop_1[ruled], constant)
    from_answer[ruled] = rules.heads[rule[ruled]] != scored.queries.slices[query[ruled]]
    return _of_queries(scored, query) | {
        **{"answer": scored.ids[query, column], "rank": rank + 1, "score": scored.scores[query, column]},
        **{"latent_score": scored.signals.latent[rows], "probability": chances, "strength": scored.signals.blend[rows]},
        **{"reason": reason, "from_answer": from_answer, "stop_1": stop_1, "stop_2": stop_2},
        **{f"step_{number}": step for number, step in enumerate(steps.T, 1)},
    }


def with_examples(readings: Batches[list[Columns]], graph: ShardedTable, vectors: ShardedTable) -> Batches[Columns]:
    """Explains each row that no rule backs by the known triple that differs least from it, at one end."""
    batches = readings.map(lambda some, _: stack(some)).fetch(graph, lambda rows, _: _ends(rows))
    batches = batches.fetch(vectors, lambda rows, view: np.append(_ends(rows), _examples(rows, view)[1]))
    return batches.map(_nearest_examples)


def _lacking(rows: Columns) -> Array:
    return np.flatnonzero((rows["reason"] == Reason.NONE) & (rows["answer"] >= 0))


def _ends(rows: Columns) -> Array:
    return np.column_stack((rows["answer"], rows["entity"]))[_lacking(rows)]


def _examples(rows: Columns, view: View) -> tuple[Array, Array]:
    """The rows with no reason, and for each some other answers of its query and of its inverse query."""
    lacking = _lacking(rows)
    some = select(rows, lacking)
    sides = [
        np.where(found == some[replaced][:, None], -1, found)
        for kept, replaced, slices in (("entity", "answer", some["slice"]), ("answer", "entity", some["slice"] ^ 1))
        for found in [view.graph.sample_answers(some[kept], slices, EXAMPLES)]
    ]
    return lacking, np.stack(sides, axis=1)


def _nearest_examples(rows: Columns, view: View) -> Columns:
    (lacking, examples), ends = _examples(rows, view), _ends(rows)
    for window in windows(len(lacking), 1024):
        which, found = lacking[window], examples[window]
        row, side, _ = np.nonzero(found >= 0)
        replaced = unit(view.vectors.of(ends[window]))
        cosines = np.full(found.shape, -np.inf)
        cosines[found >= 0] = np.einsum("ij,ij->i", unit(view.vectors.of(found[found >= 0])), replaced[row, side])
        side, place = np.divmod(cosines.reshape(len(which), -1).argmax(axis=1), EXAMPLES)
        nearest = found[np.arange(len(which)), side, place]
        which, side = which[nearest >= 0], side[nearest >= 0]
        rows["reason"][which], rows["from_answer"][which] = Reason.EXAMPLE, side
        rows["step_1"][which], rows["stop_1"][which] = rows["slice"][which] ^ side, nearest[nearest >= 0]
    return rows
