"""Each model's maths against a dense oracle or a numerical gradient, without Spark."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import betaln, digamma, softmax
from sklearn.metrics import adjusted_rand_score

from benchmarks.planted_classes import planted_classes
from sparkrel.config import ModelSettings
from sparkrel.models import MODELS, blockmodel, lfm, logistic, nonnegative, weighted_rows
from sparkrel.models.base import OwnRows, Parameters
from sparkrel.models.descent import newton_steps
from sparkrel.models.edges import Edges, Rows
from tests import oracles

RANK = 4
X = np.random.default_rng(0).random((3, 9, 9)) < 0.3


class Bench:
    """A model's steps on one whole tensor."""

    def __init__(self, name, x=X, rank=RANK, **settings):
        p, s, o = np.nonzero(x)
        self.x, self.ids = x, np.arange(x.shape[1])
        self.model = MODELS[name](ModelSettings(name=name, **settings), rank, len(p), x.shape[1], len(x))
        self.edges = Edges.of(np.append(2 * p, 2 * p + 1), np.append(s, o), np.append(o, s))
        self.a, self.r = self.model.initial_rows(self.ids), self.model.initial_relations()

    @property
    def own(self):
        return OwnRows(self.ids, self.a, (self.x.sum(axis=(0, 1)) + self.x.sum(axis=(0, 2))).astype(np.float32))

    @property
    def rows(self):
        return Rows(self.a, self.a[:0])

    def relation_step(self):
        model, sums = self.model, self.model.row_sums(self.own)
        moments = model.moments(sums)
        solved = [
            model.new_relation(
                model.predicate_sums(self.edges.tiles(p), self.rows, r, moments), self.x[p].sum(), r, moments
            )
            for p, r in enumerate(self.r)
        ]
        self.r = np.array([relation.parameters for relation in solved], np.float32)
        self.parameters = Parameters(self.r, moments, sum(relation.totals for relation in solved))
        return sum(relation.loss for relation in solved) + model.row_penalty(sums)

    def row_step(self):
        self.a = self.model.new_rows(self.own, self.edges, self.rows, self.parameters)
        self.model = self.model.at(self.model.iteration + 1)


def numerical_gradient(loss, at):
    steps = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(loss(at + step) - loss(at - step)) / 2e-5 for step in steps], at.shape)


def test_nonnegative_equals_the_dense_updates_and_reports_its_true_loss():
    bench = Bench("nonnegative")
    ridge, a, r = bench.model.entity_ridge, bench.a.astype(float), bench.r.astype(float)
    for _ in range(3):
        loss, gram = bench.relation_step(), a.T @ a
        for _ in range(nonnegative.UPDATES):
            r = r * (a.T @ X @ a) / (gram @ r @ gram + ridge * r)
        np.testing.assert_allclose(bench.r, r, rtol=2e-3, atol=1e-6)
        assert loss == pytest.approx(oracles.rescal_loss(X, a, r, ridge, ridge), rel=1e-4)
        bench.row_step()
        up = sum(xk @ a @ rk.T + xk.T @ a @ rk for xk, rk in zip(X, r, strict=True))
        for _ in range(nonnegative.UPDATES):
            a = a * up / (a @ sum(rk @ gram @ rk.T + rk.T @ gram @ rk for rk in r) + ridge * a)
        np.testing.assert_allclose(bench.a, a, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("negatives", [100, 1])
def test_logistic_settles_where_the_dense_bernoulli_loss_is_flat(monkeypatch, negatives):
    monkeypatch.setattr(logistic, "NEGATIVES", negatives)
    bench = Bench("logistic", entity_ridge=0.5, relation_ridge=0.5)

    def dense_loss(a, r):
        scores = a @ r @ a.T
        cells = np.where(X, np.logaddexp(0, -scores), min(1, negatives * X.mean()) * np.logaddexp(0, scores))
        return cells.sum() + ((a**2).sum() + (r**2).sum()) / 4

    for _ in range(300):
        bench.relation_step()
        bench.row_step()
    a, r = bench.a.astype(float), bench.r.astype(float)
    assert np.abs(r[:, 1:]).max() > 0.1
    assert bench.relation_step() == pytest.approx(dense_loss(a, r), rel=1e-4)
    assert np.abs(numerical_gradient(lambda a: dense_loss(a, r), a)).max() < 0.02
    assert np.abs(numerical_gradient(lambda r: dense_loss(a, r), r)).max() < 0.02


def test_logistic_samples_weigh_as_much_as_all_the_cells_of_a_huge_graph():
    model = MODELS["logistic"](ModelSettings(), RANK, 10**10, 10**9, 300)
    assert len(set(model.pool[0])) == logistic.POOL
    assert model.pool[1].sum() == pytest.approx(10**9)
    mean = np.mean([model.at(iteration).pairs[2].sum() for iteration in range(50)])
    assert mean == pytest.approx(model.unknown_weight * 600 * 10**9, rel=0.05)


def test_lfm_has_the_papers_energy_and_the_gradients_of_its_loss():
    bench, random = Bench("lfm", shared_factors=5, weight_limit=9), np.random.default_rng(1)
    model, (p, s, o) = bench.model, np.nonzero(X)
    vectors, weights, a = random.normal(0, 0.5, (13, 3)), random.normal(size=(3, 5)), random.normal(0, 0.5, (9, 3))

    def energies(vectors, weights, a):
        (z, y, y_prime), r = vectors[10:], np.einsum("kj,ja,jb->kab", weights, vectors[:5], vectors[5:10])
        return (y @ r @ y_prime)[:, None, None] + (a @ r @ z)[:, :, None] + (z @ r @ a.T)[:, None] + a @ r @ a.T

    def loss(*parameters):
        found = energies(*parameters)[:, s, o]
        own = np.arange(3)[:, None] == p
        return np.where(own, np.logaddexp(0, -found), lfm.NEGATIVE_WEIGHT / 3 * np.logaddexp(0, found)).sum()

    shared, bench.a = lfm.Shared(vectors, weights), np.column_stack((a, np.ones(9))).astype(np.float32)
    packed = shared.packed()[None]
    scores = [bench.a @ model.matrix(packed, 2 * k) @ bench.a.T for k in range(3)]
    np.testing.assert_allclose(scores, energies(vectors, weights, a), atol=1e-4)
    np.testing.assert_allclose(
        model.pair_scores(packed, bench.a[s], bench.a[o]).T, np.array(scores)[:, s, o], atol=1e-4
    )
    assert model.loss(shared, a[s], p, a[o], np.arange(3)) == pytest.approx(loss(vectors, weights, a))
    found = (
        *model.gradients(shared, a[s], p, a[o], np.arange(3)),
        model.hub_sums(9, bench.edges, bench.rows, Parameters(packed, None, None)),
    )
    expected = (
        numerical_gradient(lambda some: loss(some, weights, a), vectors),
        numerical_gradient(lambda some: loss(vectors, some, a), weights),
        numerical_gradient(lambda some: loss(vectors, weights, some), a),
    )
    for gradient, numerical in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient, numerical, rtol=1e-3, atol=1e-2)


def test_lfm_keeps_only_its_vectors_and_the_nonzero_weights_and_stays_in_its_balls():
    bench = Bench("lfm", shared_factors=20, weight_limit=0.5)
    model = bench.model
    sums = model.predicate_sums(bench.edges.tiles(), bench.rows, bench.r[0], None)
    packed = model.new_relation(sums, model.triples, bench.r[0], None).parameters
    vectors, weights = model.unpack(packed)
    assert 0 < weights.nnz < 40
    assert len(packed) == (2 * 20 + 3) * (RANK - 1) + 3 + 2 * weights.nnz
    assert max(np.linalg.norm(vectors, axis=1).max(), 2 * abs(weights).sum(axis=1).max()) < 1.0001


@given(arrays(np.float32, (2, 6), elements=st.floats(-4, 4, width=32)), st.floats(0.1, 8))
def test_no_corner_of_the_l1_ball_leads_nearer_than_the_projection(rows, radius):
    inside = lfm._in_l1_ball(rows, radius)
    assert (np.abs(inside).sum(axis=1) <= radius + 1e-4).all()
    assert (radius * np.abs(rows - inside).max(axis=1) <= ((rows - inside) * inside).sum(axis=1) + 1e-3).all()


def test_blockmodel_equals_dense_mean_field():
    bench = Bench("blockmodel")
    a = bench.a = np.random.default_rng(2).dirichlet([4, 3, 2, 1], 9).astype(np.float32)
    prior = blockmodel.PRIOR_TRIPLES * np.array([np.ones(3), 1 / X.mean(axis=(1, 2))])[:, :, None, None]
    true, false = prior + np.array([a.T @ X @ a, a.T @ ~X @ a])
    bench.relation_step()
    np.testing.assert_allclose(bench.r[:, 0], true / (true + false), rtol=1e-4)
    cells = np.einsum("tkij,tkcd->ijcd", np.array([X, ~X]), digamma([true, false]) - digamma(true + false))
    sizes, log_prior, rest = a.sum(axis=0), np.zeros(RANK), 0
    for place, c in enumerate(order := np.argsort(-sizes)):
        taken, left = 1 + sizes[c], 1 + sizes[order[place + 1 :]].sum()
        log_prior[c] = rest + (digamma(taken) - digamma(taken + left)) * (place < RANK - 1)
        rest += digamma(left) - digamma(taken + left)
    best = softmax(log_prior + np.einsum("ijcd,jd->ic", cells, a) + np.einsum("jidc,jd->ic", cells, a), axis=1)
    bench.row_step()
    np.testing.assert_allclose(bench.a, a + blockmodel.ROW_STEP * (best - a), atol=1e-4)


def test_a_mergers_gain_is_the_change_in_evidence():
    counts = np.random.default_rng(3).random((2, 4, 4)) * 9

    def evidence(cells):
        return betaln(1 + cells[0], 2 + cells[1]) - betaln(1, 2)

    joined = np.eye(3)[[0, 1, 2, 1]]
    expected = evidence(joined.T @ counts @ joined).sum() - evidence(counts).sum()
    assert blockmodel._merger_gains(counts, evidence)[[1, 3], [3, 1]] == pytest.approx([expected] * 2)


def test_blockmodel_finds_planted_classes_and_their_number():
    triples, classes = planted_classes(300, 5, seed=0)
    bench = Bench("blockmodel", oracles.dense(triples, 300, 4) > 0, rank=32)
    for _ in range(bench.model.min_iterations):
        bench.relation_step()
        bench.row_step()
    assert adjusted_rand_score(classes, bench.a.argmax(axis=1)) > 0.95
    assert len(set(bench.a.argmax(axis=1))) == 5


def test_weighted_keeps_lowering_its_loss_on_a_dense_graph_at_full_rank():
    random = np.random.default_rng(4)
    bench, losses = (
        Bench("weighted", random.random((55, 14, 14)) < 0.6 * np.outer(*random.random((2, 14))), rank=14),
        [],
    )
    for _ in range(15):
        losses.append(bench.relation_step())
        bench.row_step()
    assert (np.diff(losses[2:]) < 0).all()


@pytest.mark.parametrize(("window_edges", "few_answers"), [(10_000, 99), (40, 4), (1, 4), (40, 0)])
def test_weighted_rows_take_the_dense_steps_however_the_entities_are_cut(monkeypatch, window_edges, few_answers):
    monkeypatch.setattr(weighted_rows, "MOST_WINDOW_BYTES", window_edges * 8 * 6)
    monkeypatch.setattr(weighted_rows, "CARRIED_NUMBERS", 6 * few_answers)
    random = np.random.default_rng(5)
    bench = Bench("weighted", random.random((3, 30, 30)) < 0.4 * random.random((30, 1)) * (np.arange(30) < 28), 6)
    bench.relation_step()
    terms = bench.model._quadratics(bench.own, bench.parameters)
    hessians = terms.weights[:, None, None] * terms.totals + terms.ridges[:, None, None] * np.eye(6)
    targets = np.zeros((30, 6))
    for p, s, o in np.argwhere(bench.x):
        for side, (entity, answer) in enumerate(((s, o), (o, s))):
            forward, backward = bench.r[p, side], bench.r[p, 1 - side]
            u, w = forward @ bench.a[answer], bench.a[answer] @ backward
            hessians[entity] += forward @ terms.unknown @ forward.T + np.outer(u, u) + np.outer(w, w)
            targets[entity] += u + w

    def curve(vectors):
        return np.einsum("hij,hj->hi", hessians, vectors)

    found = weighted_rows.descent_steps(bench.a, bench.edges, bench.rows, terms)
    np.testing.assert_allclose(found, newton_steps(curve(bench.a) - targets, curve), rtol=1e-3, atol=1e-4)
