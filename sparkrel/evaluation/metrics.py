"""Filtered ranks of held-out triples, from both ends, with ties at their mean rank."""

from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.graph.adjacency import Adjacency, is_known
from sparkrel.graph.encoded import Graph, both_ways
from sparkrel.graph.statistics import Statistics
from sparkrel.inference.candidates import LATENT_DEPTH, RULE_DEPTH
from sparkrel.inference.scored import Scored
from sparkrel.inference.scorer import Scorer
from sparkrel.numeric.arrays import Array, kernel, position, row_of
from sparkrel.spark.transport import columns_of, tree_reduce

SCORERS = ("model", "latent", "rules", "baseline")
HITS = (1, 3, 10)
# The figures over all predicates, by split, scorer and metric.
Headline = dict[str, dict[str, dict[str, float]]]


class Metric(NamedTuple):
    split: str
    scorer: str
    predicate: str | None
    metric: str
    value: float


def evaluate(scorer: Scorer, graph: Graph, triples: DataFrame, split: str) -> list[Metric]:
    """Ranks the triples (s, p, o) that are `judged`. The others are true too, and so only filtered out.

    A triple with a NULL id, which the model has never seen, is a miss for every scorer.
    """
    predicates, entities = len(graph.shape.predicates), graph.shape.entities
    seen = F.col("s").isNotNull() & F.col("o").isNotNull() & F.col("p").isNotNull()
    counts = np.zeros((predicates + 1, 2), np.int64)
    by_predicate = triples.groupBy(F.coalesce("p", F.lit(predicates)))
    for p, *numbers in by_predicate.agg(F.count_if("judged"), F.count_if(F.col("judged") & ~seen)).collect():
        counts[p] = numbers
    if not counts.any():
        return []

    def add_up(scored: Scored) -> tuple[Array, Array]:
        judged = scored.queries.rows["judged"]
        return scored.queries.rows["slice"][judged] >> 1, _ranks(scored, entities)[:, judged]

    def sums(readings: list[tuple[Array, Array]]) -> Array:
        totals = np.zeros((predicates + 1, len(SCORERS), 2 + len(HITS)))
        for which, ranks in readings:
            np.add.at(totals, which, np.stack([1 / ranks, ranks**-2.0, *(ranks <= k for k in HITS)]).T)
        return totals

    edges = both_ways(triples.where(seen), "judged")
    # A query with no judged answer needs no scoring.
    matters = F.max("judged").over(Window.partitionBy("entity", "slice"))
    rows = scorer.cluster.persist(columns_of(edges.withColumn("matters", matters).where("matters").drop("matters")))
    readings = scorer.run(rows, 2 * int(counts[:, 0].sum()), add_up)
    totals = tree_reduce(readings.mapValues(sums) + scorer.cluster.context.parallelize([(0, sums([]))], 1), np.add)
    groups = [(None, totals.sum(axis=0), counts.sum(axis=0)), *zip(graph.shape.names, totals, counts, strict=False)]
    return [
        Metric(split, name, predicate, metric, float(value))
        for predicate, by_scorer, (triple_count, unseen) in groups
        if triple_count
        for name, scorer_sums in zip(SCORERS, by_scorer, strict=True)
        for metric, value in _summarize(scorer_sums, triple_count, unseen).items()
    ]


def headline(metrics: list[Metric]) -> Headline:
    nested: Headline = {}
    for split, scorer, predicate, metric, value in metrics:
        if predicate is None:
            nested.setdefault(split, {}).setdefault(scorer, {})[metric] = value
    return nested


def _summarize(sums: Array, triples: int, unseen: int) -> dict[str, float]:
    mean, square, *hits = sums / (2 * triples)
    return {
        "mrr": mean,
        # Counted by triple: the two ranks of a triple are far from independent.
        "mrr_standard_error": np.sqrt(max(square - mean**2, 0) / triples),
        **{f"hits@{k}": share for k, share in zip(HITS, hits, strict=True)},
        "triples": triples,
        "unseen_triples": unseen,
    }


def _ranks(scored: Scored, entities: int) -> Array:
    """Scorers × the queries' rows. An answer that is not among the candidates has an infinite rank."""
    queries, signals = scored.queries, scored.signals
    ranks = np.full((len(SCORERS), len(queries.rows["answer"])), np.inf)
    query, column = np.nonzero(scored.answer_rows >= 0)
    negatives = scored.answer_rows[query] < 0
    latent = scored.padded(np.where(signals.credible, signals.latent, -np.inf))
    backing = scored.padded(np.where(signals.backing > 0, signals.backing, -np.inf))
    # Past its own depth, a part of the model would meet only the negatives that the other parts happened to propose.
    for place, (scores, depth) in enumerate(((scored.scores, np.inf), (latent, LATENT_DEPTH), (backing, RULE_DEPTH))):
        true = scores[query, column, None]
        above, level = scores[query] > true, scores[query] == true
        rank = 1 + (above & negatives).sum(axis=1) + (level & negatives).sum(axis=1) / 2
        found = np.isfinite(true[:, 0]) & (above.sum(axis=1) < depth)
        ranks[place, scored.answer_rows[query, column][found]] = rank[found]
    known = sum(scored.known_answers(hidden) for hidden in (False, True))
    asked = queries.entities, queries.slices, queries.row_starts, queries.rows["answer"]
    _baseline_ranks(scored.graph, scored.model.statistics, asked, entities - known, ranks[-1])
    return ranks


@kernel
def _baseline_ranks(
    graph: Adjacency, statistics: Statistics, queries: tuple[Array, ...], unknown: Array, ranks: Array
) -> None:
    """The slice's frequent answers score their count, and all other entities tie below them."""
    entities, slices, starts, answers = queries
    for query in range(len(entities)):
        row, k = row_of(graph.ids, entities[query]), slices[query]
        first, last = starts[query], starts[query + 1]
        negatives, place, end = 0, statistics.frequent_starts[k], statistics.frequent_starts[k + 1]
        for i in range(first, last):
            ranks[i] = -1
        while place < end:
            level, tied = place, 0
            while place < end and statistics.frequent_counts[place] == statistics.frequent_counts[level]:
                entity = statistics.frequent[place]
                tied += position(answers, first, last, entity) < 0 and not is_known(
                    graph, row, k, entity, len(statistics.edges)
                )
                place += 1
            for entity in statistics.frequent[level:place]:
                i = position(answers, first, last, entity)
                if i >= 0:
                    ranks[i] = 1 + negatives + tied / 2
            negatives += tied
        for i in range(first, last):
            if ranks[i] < 0:
                ranks[i] = 1 + negatives + (unknown[query] - (last - first) - negatives) / 2
