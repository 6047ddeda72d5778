import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import functions as F

from sparkrel.config import EngineSettings, ModelSettings
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import SPREAD, choose_model, plan_layout
from sparkrel.models import MODELS
from sparkrel.spark.transport import Cluster
from sparkrel.training.loop import Start, fit
from sparkrel.training.stopping import ValidationSample
from sparkrel.training.trainer import Trainer
from tests import oracles
from tests.helpers import encoded

RANK = 6
ROW_MB = 4 * RANK / 2**20


@pytest.fixture(scope="module")
def small(spark):
    """40 entities, with a hub, self-loops, and predicates from large to tiny."""
    random = np.random.default_rng(0)
    triples = [(s, p, o) for p, size in enumerate((150, 60, 8, 1)) for s, o in random.integers(40, size=(size, 2))]
    with Cluster(spark) as cluster:
        graph, ids = encoded(cluster, [*triples, *((i, 0, 0) for i in range(40)), (3, 1, 3)])
        yield graph, oracles.dense(ids, graph.shape.entities, 4)


def begin(cluster, graph, name, opening=False, **engine):
    model = choose_model(graph.shape, ModelSettings(name=name, rank=RANK))
    layout = plan_layout(graph.shape, model, EngineSettings(**engine), cluster.cores)
    trainer = Trainer(cluster, graph, model, layout, np.arange(0, 40, 3))
    factors = Factors.of(cluster, layout, None, model.initial_rows)
    return trainer, trainer.start(factors, model.initial_relations(), model.opening_steps() if opening else ())


def all_rows(cluster, state):
    return np.array([row.factors for row in state.factors.to_frame(cluster).orderBy("id").collect()])


def test_rescal_equals_the_dense_oracle_and_reports_its_true_loss(cluster, small):
    graph, x = small
    trainer, state = begin(cluster, graph, "rescal")
    model = trainer.model
    a = model.initial_rows(np.arange(40)).astype(float)
    for _ in range(3):
        r = oracles.rescal_relations(x, a, model.relation_ridge)
        np.testing.assert_allclose(state.factors.shared, a, atol=2e-4)
        np.testing.assert_allclose(state.relations, r, atol=2e-4)
        assert state.loss == pytest.approx(
            oracles.rescal_loss(x, a, r, model.entity_ridge, model.relation_ridge), rel=1e-5
        )
        a, state = oracles.rescal_rows(x, a, r, model.entity_ridge), trainer.iterate(state)


def test_weighted_equals_the_dense_oracle(cluster, small):
    graph, x = small
    trainer, state = begin(cluster, graph, "weighted")
    oracle = oracles.Weighted(x, trainer.model)
    a = trainer.model.initial_rows(np.arange(40)).astype(float)
    r = trainer.model.initial_relations().reshape(8, RANK, RANK).astype(float)
    for _ in range(3):
        assert state.loss == pytest.approx(oracle.loss(a, r), rel=1e-4)
        r = oracle.relations(a, r)
        np.testing.assert_allclose(state.factors.shared, a, atol=3e-4)
        np.testing.assert_allclose(state.relations.reshape(r.shape), r, atol=3e-4)
        a, state = oracle.rows(a, r), trainer.iterate(state)


@pytest.mark.parametrize("name", [name for name, kind in MODELS.items() if not kind.ties_predicates])
def test_results_agree_for_any_blocks_and_any_broadcast_budget(cluster, small, name):
    results, layouts = [], []
    for blocks, rows in ((1, 40), (2, 0), (3, 17), (9, 40), (45, 0))[: 5 if name == "weighted" else 4]:
        trainer, state = begin(cluster, small[0], name, opening=True, blocks=blocks, broadcast_mb=rows * ROW_MB)
        state = trainer.iterate(trainer.iterate(state))
        results.append((all_rows(cluster, state), state.relations, state.watched_rows, state.loss))
        layouts.append(trainer.layout)
    assert any(0 < layout.hubs < 40 for layout in layouts)
    assert any(layout.shared == 0 for layout in layouts)
    assert any(0 < (layout.homes == SPREAD).sum() < 4 for layout in layouts)
    for result in results[1:]:
        for found, expected in zip(result, results[0], strict=True):
            np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("rows", [40, 17])
def test_rows_that_reach_the_driver_a_partition_at_a_time_give_the_same_result(cluster, small, monkeypatch, rows):
    def iterated():
        trainer, state = begin(cluster, small[0], "weighted", blocks=3, broadcast_mb=rows * ROW_MB)
        state = trainer.iterate(state)
        again = Factors.of(cluster, trainer.layout, state.factors.to_frame(cluster), trainer.layout.zeros)
        return again.shared, state.watched_rows, state.relations

    at_once = iterated()
    for module in ("spark.transport", "training.trainer"):
        monkeypatch.setattr(f"sparkrel.{module}.RESULT_BYTES", 1)
    for found, expected in zip(iterated(), at_once, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["weighted", "logistic"])
def test_rows_in_sixteen_bits_train_nearly_alike_with_hubs_and_routed_rows(cluster, small, monkeypatch, name):
    def iterated():
        trainer, state = begin(cluster, small[0], name, opening=True, blocks=9, broadcast_mb=9 * ROW_MB)
        state = trainer.iterate(state)
        return all_rows(cluster, state), state.factors

    exact, _ = iterated()
    monkeypatch.setattr("sparkrel.engine.layout.FLOAT32_BYTES", 0)
    rounded, factors = iterated()
    assert (factors.shared.itemsize, len(factors.shared)) == (2, 18)
    assert 0 < np.linalg.norm(rounded - exact) < 0.02 * np.linalg.norm(exact)


def test_a_large_predicate_is_solved_nearly_alike_from_a_sample_that_any_blocks_share(cluster, monkeypatch):
    subjects, offsets = np.random.default_rng(0).integers((3000, 30), size=(30_000, 2)).T
    graph, _ = encoded(cluster, zip(subjects, offsets // 29, (subjects // 30 * 30 + offsets), strict=True))
    _, whole = begin(cluster, graph, "weighted")
    monkeypatch.setattr("sparkrel.engine.layout.LEAST_SAMPLED_TRIPLES", 0)
    monkeypatch.setattr("sparkrel.engine.layout.SAMPLE_PER_PARAMETER", 128)
    (trainer, sampled), (_, other) = (begin(cluster, graph, "weighted", blocks=blocks) for blocks in (2, 5))
    assert (trainer.layout.sampled < 0.25).tolist() == [True, False]
    np.testing.assert_allclose(other.relations, sampled.relations, atol=1e-4)
    np.testing.assert_allclose(sampled.relations[1], whole.relations[1], atol=1e-4)
    assert 1e-3 < np.abs(sampled.relations - whole.relations).max() < 0.15
    np.testing.assert_allclose(sampled.totals.trace(), whole.totals.trace(), rtol=0.2)


def test_an_iteration_over_many_blocks_shuffles_nothing_if_the_rows_fit(cluster, small):
    def shuffled():
        context = cluster.context._jsc.sc()
        context.listenerBus().waitUntilEmpty()
        return context.statusStore().executorSummary("driver").totalShuffleWrite()

    trainer, state = begin(cluster, small[0], "rescal", blocks=20)
    before = shuffled()
    trainer.iterate(state)
    assert shuffled() == before > 0


def test_lfm_gives_a_like_result_for_any_broadcast_budget_also_with_hubs(cluster, small):
    results = []
    for rows in (40, 0):
        trainer, state = begin(cluster, small[0], "lfm", blocks=9, broadcast_mb=rows * ROW_MB)
        results.append(all_rows(cluster, trainer.iterate(state)))
    assert trainer.layout.hubs
    np.testing.assert_allclose(*results, atol=0.15)
    assert np.abs(results[0] - trainer.model.initial_rows(np.arange(40))).max() > 0.3


def test_fifty_iterations_grow_neither_lineage_nor_memory_nor_disk(cluster, small):
    trainer, state = begin(cluster, small[0], "weighted", blocks=2, broadcast_mb=10 * ROW_MB)
    folder = Path(cluster.context.getConf().get("spark.local.dir"))
    sizes = []
    tracemalloc.start()
    for iteration in range(1, 51):
        earlier, state = state, trainer.iterate(state)
        earlier.storage.close()
        if iteration in (10, 50):
            gc.collect()
            lineage = len(state.factors.routed.toDebugString().splitlines())
            files = sum(path.is_file() for path in folder.rglob("*"))
            sizes.append(
                (lineage, cluster.context._jsc.getPersistentRDDs().size(), files, tracemalloc.get_traced_memory()[0])
            )
    tracemalloc.stop()
    # Spark aborts a job rather than retry a stage that it takes for indeterminate.
    assert state.factors.routed._jrdd.rdd().outputDeterministicLevel().toString() != "INDETERMINATE"
    growth = np.subtract(sizes[1], sizes[0])
    assert (growth <= (0, 0, 10, 1 << 20)).all(), sizes


def test_the_stopping_test_filters_known_answers_and_keeps_a_hubs_query_once(small):
    halved = small[0].triples.withColumn("part", ((F.col("s") + F.col("o")) % 2).cast("byte"))
    graph = small[0].having(halved, small[0].shape.counts + np.array([0, 20, 0, 0]))
    probes, model = ValidationSample.of(graph), choose_model(graph.shape, ModelSettings(rank=RANK))
    rows, relations = model.initial_rows(np.arange(graph.shape.entities)), model.initial_relations()
    edges = list(zip(*(probes.edges[name] for name in ("entity", "slice", "answer")), strict=True))
    reciprocals = []
    for entity, k, answer in edges:
        scores, known = rows[entity] @ model.matrix(relations, k) @ rows.T, small[1][k >> 1]
        negatives = ((known.T if k & 1 else known)[entity] == 0) & (np.arange(len(rows)) != entity)
        reciprocals.append(1 / (1 + np.count_nonzero(scores[negatives] >= scores[answer])))
    assert probes.mean_reciprocal_rank(model, rows, relations) == pytest.approx(np.mean(reciprocals))
    assert probes.known.shape[0] == len({edge[:2] for edge in edges}) < len(edges)


@pytest.mark.parametrize("name", ["rescal", "nonnegative"])
def test_default_ridges_let_a_sparse_graph_of_communities_be_learnt(cluster, name):
    subjects, offsets, predicates = np.random.default_rng(0).integers((8000, 50, 80), size=(40_000, 3)).T
    graph, _ = encoded(cluster, zip(subjects, predicates, subjects // 50 * 50 + offsets, strict=True))
    model = choose_model(graph.shape, ModelSettings(name=name, rank=16, iterations=6))
    layout = plan_layout(graph.shape, model, EngineSettings(), 2)
    state, *_ = fit(graph, model, layout, Start(model.initial_relations()), lambda *_: None)
    rows, triples = state.factors.shared, graph.triples.where("p = 0").toPandas()
    scores = np.einsum("ij,ij->i", rows[triples.s] @ state.relations[0], rows[triples.o])
    assert scores.mean() > 5 * len(triples) / len(rows) ** 2
