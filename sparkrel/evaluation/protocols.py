"""The papers' ways to judge factors: ranking a pair's predicates, and cross-validation over all cells."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.stats import rankdata

from sparkrel.config import EngineSettings
from sparkrel.engine.layout import plan_layout
from sparkrel.engine.lookup import Batches, View, vector_table
from sparkrel.engine.waves import in_waves
from sparkrel.errors import InputError
from sparkrel.evaluation.metrics import Metric
from sparkrel.graph.encoded import Graph
from sparkrel.graph.holdout import Part
from sparkrel.inference.trained import Trained
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array, Columns, draw, select, stack, unit
from sparkrel.numeric.bfloat16 import widened
from sparkrel.spark.transport import Cluster, collect_columns, columns_of, in_parallel
from sparkrel.training.loop import Start, fit
from sparkrel.training.trainer import one_blas_thread

FOLDS = 10
MAX_CELLS = 10_000_000
TOP_PERCENTS = (5, 20)


def rank_predicates(trained: Trained, test: DataFrame) -> list[Metric]:
    """Unfiltered, as in Jenatton et al. The baseline ranks by frequency, and stands in where an entity is unseen."""
    graph, model = trained.graph, trained.model.factorization
    cluster, count = graph.cluster, graph.shape.link_predicates
    triples = cluster.persist(graph.encode(test.distinct()).select("s", "p", "o"))
    seen = F.col("s").isNotNull() & F.col("p").isNotNull() & F.col("o").isNotNull()
    # Ranks are doubled, which makes the means of ties whole. An unseen predicate comes last.
    by_frequency = np.append(2 * rankdata(-graph.shape.counts[:count].sum(axis=1)), 2 * count).astype(int)
    baseline, ours = np.zeros((2, 2 * count + 1), np.int64)
    for p, is_seen, number in triples.groupBy(F.coalesce("p", F.lit(count)), seen).count().collect():
        baseline[by_frequency[p]] += number
        ours[by_frequency[p]] += 0 if is_seen else number
    unseen = ours.sum()
    vectors, relations = vector_table(trained.factors), cluster.broadcast(trained.model.relations)

    def histogram(rows: Columns, view: View) -> Array:
        ranks = model.predicate_ranks(
            relations.value, view.vectors.of(rows["entity"]), view.vectors.of(rows["o"]), rows["p"], count
        )
        return np.bincount((2 * ranks).astype(int), minlength=2 * count + 1)

    def work(batches: Batches[Columns]) -> Batches[Array]:
        return batches.fetch(vectors, lambda rows, _: np.append(rows["entity"], rows["o"])).map(histogram)

    rows = columns_of(triples.where(seen).withColumnRenamed("s", "entity"))
    ours += in_waves(cluster, rows, int(baseline.sum()), (vectors,), work).values().fold(0, np.add)
    return [
        Metric("test", scorer, None, name, float(value))
        for scorer, counts in (("latent", ours), ("baseline", baseline))
        for name, value in (_rank_figures(counts) | {"triples": counts.sum(), "unseen_triples": unseen}).items()
    ]


def _rank_figures(counts: Array) -> dict[str, float]:
    ranks, shares = np.arange(len(counts)) / 2, counts / counts.sum()
    return {
        "median_rank": ranks[np.searchsorted(np.cumsum(2 * counts), counts.sum())],
        "mean_rank": ranks @ shares,
        **{f"top_{percent}_percent": shares[ranks <= ranks[-1] * percent / 100].sum() for percent in TOP_PERCENTS},
    }


def cell_folds(shape: tuple[int, int, int], seed: int) -> Array:
    """The fold of each cell of a predicates × entities × entities tensor."""
    return (draw(seed, *np.indices(shape, sparse=True)) * FOLDS).astype(np.int8)


def precision_recall_areas(truth: Array, scores: Array, judged: Array) -> list[float]:
    """For the scores as they are, and with each pair's scaled to unit length across predicates."""
    from sklearn.metrics import auc, precision_recall_curve

    curves = (precision_recall_curve(truth[judged], some[judged]) for some in (scores, unit(scores.T).T))
    return [auc(recall, precision) for precision, recall, _ in curves]


@one_blas_thread
def cross_validate(trained: Trained, unknown: DataFrame | None) -> list[Metric]:
    """Trains the run's model afresh for each fold, whose cells count as false meanwhile. `unknown` isn't judged."""
    graph, model = trained.graph, trained.model.factorization
    shape = (model.predicates, model.entities, model.entities)
    if np.prod(shape, dtype=float) > MAX_CELLS:
        raise InputError(
            f"--protocol cells scores every cell, and takes up to {MAX_CELLS:,}. "
            f"This graph has {' × '.join(f'{size:,}' for size in shape)}. Use --protocol links."
        )
    triples = stack(collect_columns(graph.triples))
    truth, folds = np.zeros(shape, bool), cell_folds(shape, model.settings.seed)
    truth[triples["p"], triples["s"], triples["o"]] = True
    folds[graph.shape.link_predicates :] = -1
    for cells in [] if unknown is None else collect_columns(graph.encode(unknown).select("s", "p", "o").dropna()):
        folds[cells["p"], cells["s"], cells["o"]] = -1
    fold_of_triple = folds[triples["p"], triples["s"], triples["o"]]
    if not np.isin(np.arange(FOLDS), fold_of_triple).all():
        raise InputError(f"The graph has too few triples for each of {FOLDS} folds to get one.")

    def areas(fold: int) -> list[float]:
        with Cluster(graph.cluster.spark) as cluster:
            scores = _fitted_scores(replace(graph, cluster=cluster), model, select(triples, fold_of_triple != fold))
        return precision_recall_areas(truth, scores, folds == fold)

    # A tensor this small is one task's work, so the folds run side by side.
    found = np.array(in_parallel((partial(areas, fold) for fold in range(FOLDS)), graph.cluster.cores))
    return [
        Metric("cells", "latent", None, name + suffix, float(value))
        for name, values in zip(("auc_pr", "auc_pr_normalized"), found.T, strict=True)
        for suffix, value in (("", values.mean()), ("_standard_error", values.std(ddof=1) / np.sqrt(FOLDS)))
    ]


def _fitted_scores(graph: Graph, model: Model, triples: Columns) -> Array:
    counts = np.zeros_like(graph.shape.counts)
    counts[:, Part.TRAIN] = np.bincount(triples["p"], minlength=len(counts))
    frame = graph.cluster.small_frame(pa.table(triples | {"part": np.zeros_like(triples["part"])}))
    graph = graph.having(frame, counts)
    model = replace(model, triples=int(counts.sum()))
    layout = plan_layout(graph.shape, model, EngineSettings(blocks=1), 1)
    state, *_ = fit(graph, model, layout, Start(model.initial_relations()), lambda *_: None)
    rows = widened(state.factors.shared)
    return model.strengths(np.array([rows @ model.matrix(state.relations, 2 * p) @ rows.T for p in range(len(counts))]))
