from collections import defaultdict
from itertools import product

import numpy as np
import pytest

from sparkrel.config import RuleSettings
from sparkrel.engine.shards import adjacency_table, build_shards
from sparkrel.graph.statistics import measure
from sparkrel.rules.mining import mine
from sparkrel.rules.ruleset import SMOOTHING
from sparkrel.spark.transport import Cluster
from tests.helpers import encoded


def mined(cluster, graph, budget_mb, blocks):
    shards = build_shards(cluster, graph.shape, graph.pieces, blocks)
    table = adjacency_table(cluster, shards, graph.shape.entities, budget_mb)
    return mine(cluster, shards, table, measure(shards, graph.shape.slices), 1, RuleSettings(max_length=3))


@pytest.fixture(scope="module")
def planted(spark):
    random = np.random.default_rng(0)
    a, b, c = ({tuple(pair) for pair in random.integers(60, size=(70, 2))} for _ in range(3))
    two = {(x, z) for x, y in a for y2, z in b if y == y2}
    three = {(x, w) for x, z in two for w, z2 in c if z == z2}
    relations = {
        **{"a": a, "b": b, "c": c, "d_inverse": {(y, x) for x, y in a}, "e_two": two, "f_three": three},
        **{"g_lives": {(x, 100 + x % 3) for x in range(60)}, "h_speaks": {(x, 200 + x % 3) for x in range(50)}},
    }
    with Cluster(spark) as cluster:
        graph, ids = encoded(cluster, [(s, p, o) for p, pairs in relations.items() for s, o in pairs])
        edges = defaultdict(set)
        for s, p, o in ids:
            edges[s, 2 * p].add(o)
            edges[o, 2 * p + 1].add(s)
        yield graph, dict(edges), mined(cluster, graph, 256, 2)


def ends(edges, start, body):
    paths = [(start,)]
    for k in body[body >= 0]:
        paths = [(*path, end) for path in paths for end in edges.get((path[-1], k), ()) if end not in path]
    return {path[-1] for path in paths}


def test_planted_rules_are_found_with_high_confidence(planted):
    rules = planted[2]
    paths = rules.take(rules.constants[:, 0] < 0)
    found = {
        (head, tuple(body)): confidence
        for head, body, confidence in zip(paths.heads, paths.bodies, paths.confidence, strict=True)
    }
    assert min(found[6, (1, -1, -1)], found[8, (0, 2, -1)], found[10, (0, 2, 5)]) > 0.85
    assert (
        (rules.heads == 14) & (rules.bodies[:, 0] == 12) & (rules.constants[:, 0] >= 0) & (rules.confidence > 0.6)
    ).sum() == 3


def test_every_rules_support_and_confidence_equal_a_naive_count(planted):
    graph, edges, rules = planted
    assert len(rules.heads) > 500
    for head, body, (head_constant, body_constant), support, confidence in zip(*rules, strict=True):
        if head_constant < 0:
            pairs = [
                (x, end) for x in range(graph.shape.entities) if (x, head) in edges for end in ends(edges, x, body)
            ]
        else:
            pairs = list(product(edges[body_constant, body[0] ^ 1], [head_constant]))
        assert support == sum(end in edges.get((x, head), ()) for x, end in pairs)
        assert confidence == pytest.approx(support / (SMOOTHING + len(pairs)))


@pytest.mark.parametrize("budget_mb", [0, 0.01])
def test_rules_are_the_same_when_the_adjacency_is_not_broadcast(cluster, planted, budget_mb):
    for found, expected in zip(mined(cluster, planted[0], budget_mb, 3), planted[2], strict=True):
        np.testing.assert_array_equal(found, expected)
