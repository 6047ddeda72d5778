"""Picks the rows to give out, each with its reasons. All in ids.

A reason is a rule and the stops of one of its paths, or a rule with constants and its body's constant as the first
stop. A row that no rule backs may instead have an example: a known triple with another entity at one end.
"""

import numpy as np
import pyarrow as pa

from sparkrel.engine.lookup import Batches, ShardedTable, View
from sparkrel.inference.scored import Scored
from sparkrel.inference.signals import EXAMPLES
from sparkrel.numeric.arrays import Array, Columns, select, stack, unit, windows
from sparkrel.rules.applying import REASONS
from sparkrel.rules.ruleset import HANDFUL

RULES = tuple(f"rule_{slot}" for slot in range(REASONS))
STOPS = tuple(f"{stop}_stop_{slot}" for slot in range(REASONS) for stop in ("first", "second"))
# An example stands in the first stop. It replaces the row's answer, or else its entity.
EXAMPLE = STOPS[0]
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("entity", "answer", *STOPS, "known_answers"), pa.int64()),
        **dict.fromkeys(("slice", "rank", *RULES), pa.int32()),
        **dict.fromkeys(("score", "latent_score", "probability", "strength"), pa.float32()),
        **dict.fromkeys(("replaces_entity", "known"), pa.bool_()),
    }
)


def top_rows(scored: Scored, count: int, min_probability: float | None) -> Columns:
    """With no minimum, every query gets a row: one with answer -1 if it has no candidate."""
    rows = _rows(scored, *scored.published(count, min_probability or 0))
    if min_probability is not None:
        return rows
    empty = np.flatnonzero(~scored.offered.any(axis=1))
    blank = {field.name: np.full(len(empty), -1).astype(field.type.to_pandas_dtype()) for field in SCHEMA}
    return stack((rows, blank | _of_queries(scored, empty)))


def label_rows(scored: Scored, count: int, min_probability: float) -> Columns:
    """The likely answers. A query with no known answer also gets all down to the first that is in use as a label."""
    query, rank, column, chances = scored.published(count, 0)
    in_use, guesses = scored.signals.attested[scored.rows[query, column]], np.full(len(scored.ids), count)
    np.minimum.at(guesses, query[in_use], rank[in_use] + 1)
    kept = ~(chances < min_probability) | (rank < (guesses * (scored.known_answers(False) == 0))[query])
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
    rows, reasons = scored.rows[query, column], _in_order(scored.candidates.support.reasons[query, column], scored)
    return _of_queries(scored, query) | {
        **{"answer": scored.ids[query, column], "rank": rank + 1, "score": scored.scores[query, column]},
        **{"latent_score": scored.signals.latent[rows], "probability": chances, "strength": scored.signals.blend[rows]},
        **dict(zip(RULES, reasons[:, :, 0].T, strict=True)),
        **dict(zip(STOPS, reasons[:, :, 1:].reshape(-1, len(STOPS)).T.astype(np.int64), strict=True)),
        "replaces_entity": np.zeros(len(rows), bool),
    }


def _in_order(reasons: Array, scored: Scored) -> Array:
    """Paths before rules with constants, and rules that rest on a handful of cases after both."""
    cited, places = reasons[:, :, 0] >= 0, np.full(reasons.shape[:2], np.inf)
    rules = scored.model.rules.take(reasons[:, :, 0][cited])
    places[cited] = 2 * (rules.support <= HANDFUL) + (rules.constants[:, 0] >= 0) - rules.confidence
    return np.take_along_axis(reasons, np.argsort(places, axis=1, kind="stable")[:, :, None], 1)


def with_examples(readings: Batches[list[Columns]], graph: ShardedTable, vectors: ShardedTable) -> Batches[Columns]:
    """Explains each row that no rule backs by the known triple that differs least from it, at one end."""
    batches = readings.map(lambda some, _: stack(some)).fetch(graph, lambda rows, _: _ends(rows))
    batches = batches.fetch(vectors, lambda rows, view: np.append(_ends(rows), _examples(rows, view)[1]))
    return batches.map(_nearest_examples)


def _lacking(rows: Columns) -> Array:
    return np.flatnonzero((rows[RULES[0]] < 0) & (rows["answer"] >= 0))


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
        rows[EXAMPLE][which], rows["replaces_entity"][which] = nearest, side
    return rows
