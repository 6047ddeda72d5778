"""The score of a pair of entities, beside a naive one."""

from types import SimpleNamespace

import numpy as np
import pytest

from sparkrel.analysis.resolve import agreement
from sparkrel.analysis.resolve.active_set import split_active
from sparkrel.analysis.resolve.candidates import proposing_groups, with_proposals
from sparkrel.analysis.resolve.edge_weights import LOOK_ALIKES, LookAlikes, Weights, as_look_alikes, rarity
from sparkrel.config import AnalysisSettings
from sparkrel.engine.blocks import directed
from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import select, stack
from sparkrel.spark.transport import collect_values, map_messages

ENTITIES, PREDICATES = 30, 3
EVERYONE = np.arange(ENTITIES)


def graph_of(triples):
    return Adjacency.of(EVERYONE, directed(dict(zip("spo", np.array(triples).T, strict=True))))


def look_alikes(shares):
    """From an entities × entities matrix."""
    ids = np.argsort(-shares, axis=1)[:, :LOOK_ALIKES]
    return LookAlikes(EVERYONE, as_look_alikes(ids, np.take_along_axis(shares, ids, 1)))


@pytest.mark.parametrize("seed", range(5))
def test_scores_and_the_sums_of_best_matches_equal_a_naive_count(seed):
    random = np.random.default_rng(seed)
    triples = np.unique(random.integers(0, (ENTITIES, PREDICATES, ENTITIES), (150, 3)), axis=0)
    shares = random.uniform(0.1, 0.9, (ENTITIES,) * 2) * (random.random((ENTITIES,) * 2) < 0.2) * (1 - np.eye(ENTITIES))
    weights = Weights.of(EVERYONE + 1, random.uniform(1, 5, ENTITIES), -1, random.uniform(0.5, 2, 2 * PREDICATES))
    ends = {(e, k): [] for e in EVERYONE for k in range(2 * PREDICATES)}
    for s, p, o in triples:
        ends[s, 2 * p].append(o)
        ends[o, 2 * p + 1].append(s)

    def in_slice(mine, theirs):
        own, other = (weights.rarities[some].sum() / max(len(some), 1) ** 0.5 for some in (mine, theirs))
        if not (mine and theirs):
            return 0, own + other
        alike = (shares + np.eye(ENTITIES))[np.ix_(mine, theirs)]
        best, matches = alike.max(axis=1), np.array(theirs)[alike.argmax(axis=1)]
        agreed = best @ weights.rarities[mine] / len(mine) ** 0.5
        return agreed + min(best @ weights.rarities[matches] / len(theirs) ** 0.5, other), own + other

    def naive(x, y):
        return np.array([in_slice(ends[x, k], ends[y, k]) for k in range(2 * PREDICATES)]).T

    others = (EVERYONE[:, None] + np.arange(1, 6)) % ENTITIES
    ids, scores, sums = agreement.compare(graph_of(triples), look_alikes(shares), weights, EVERYONE, others)
    for x in EVERYONE:
        agreed, total = np.array([naive(x, y) @ weights.slices for y in ids[x]]).T
        own = [in_slice(ends[x, k], [])[1] for k in range(2 * PREDICATES)]
        doubt = weights.rarities[-1] * np.average(weights.slices, weights=own)
        assert scores[x] == pytest.approx(agreed / (total + doubt), abs=1e-4)
    assert (np.sort(ids) == np.sort(others)).all()
    assert (np.diff(scores) <= 0).all()
    assert sums == pytest.approx(sum(naive(x, ids[x, 0]) for x in EVERYONE), rel=1e-3)


def test_a_common_type_alone_makes_no_duplicates_however_well_types_agree():
    graph, rarities = graph_of([(n, 0, 0) for n in EVERYONE[1:]]), np.log1p(ENTITIES / np.where(EVERYONE, 1, 29))
    weights = Weights.of(EVERYONE + 1, rarities, -1, np.full(2 * PREDICATES, 100.0))
    _, scores, _ = agreement.compare(
        graph, look_alikes(np.zeros((ENTITIES,) * 2)), weights, np.array([1]), np.array([[2]])
    )
    assert 0 < scores[0, 0] < AnalysisSettings().duplicate_score / 2


def test_entities_that_share_a_neighbour_or_its_look_alike_are_proposed_once():
    graph = graph_of([(0, 0, 10), (1, 0, 10), (2, 0, 11), (3, 0, 12), (4, 1, 10), (5, 0, 10)])
    shares = np.zeros((ENTITIES,) * 2)
    shares[10, 11] = 0.5
    weights = Weights.of(EVERYONE + 1, np.ones(ENTITIES), -1, np.ones(2 * PREDICATES))
    (found,) = with_proposals(graph, look_alikes(shares), weights, np.array([0]), np.array([[5, -1]]))
    assert sorted(found[found >= 0]) == [1, 2, 5]


def test_the_groups_that_propose_give_the_same_candidates_as_the_whole_graph():
    random = np.random.default_rng(0)
    graph = graph_of(np.unique(random.integers(0, (ENTITIES, PREDICATES, ENTITIES), (150, 3)), axis=0))
    alike = look_alikes(random.random((ENTITIES,) * 2) * (random.random((ENTITIES,) * 2) < 0.06))
    weights = Weights.of(EVERYONE + 1, random.uniform(1, 5, ENTITIES), -1, np.ones(2 * PREDICATES))
    for entity in EVERYONE[:, None]:
        table = SimpleNamespace(of=lambda ids: alike.rows[ids])
        own = np.arange(*graph.group_starts[[entity[0], entity[0] + 1]])
        needed = np.union1d(own, graph.groups(*proposing_groups(graph, table, entity)))
        part = graph.take_groups(needed[needed >= 0])
        whole, fetched = (with_proposals(some, alike, weights, entity, np.array([[-1]])) for some in (graph, part))
        assert len(part.slices) < len(graph.slices) / 2
        assert (whole == fetched).all()


def test_an_entity_is_scored_again_for_its_own_best_score_or_its_neighbours_matches(cluster):
    edges = directed(
        dict(zip("spo", np.array([(2, 0, 0), (2, 0, 5), *((3, 0, n) for n in (0, 5, 6, 7))]).T, strict=True))
    )
    best = np.array([0.9, 0.35, 0, 0, 0.1, 0.1])
    shards = map_messages(
        cluster.partitions(2),
        lambda block, _: Adjacency.of(np.arange(block, 8, 2), select(edges, edges["entity"] % 2 == block)),
    )
    rows = cluster.context.parallelize([(0, {"entity": np.arange(6), "scores": best[:, None]})])
    *parts, count = split_active(cluster, shards, rows, 0.6)
    active, settled = (sorted(stack(collect_values(part))["entity"]) for part in parts)
    assert (active, settled, count) == ([0, 1, 2], [3, 4, 5], 3)


def test_an_ids_rarity_is_that_of_its_degree_on_a_graph_with_more_ids_than_ranges():
    bounds = np.cumsum([1, 1, 2, 3, 900, 70_000, 1_000_000])
    weights = Weights.of(bounds, np.arange(7.0), -1, np.ones(2))
    ids = np.concatenate((bounds - 1, bounds[:-1]))
    assert [rarity(weights, entity) for entity in ids] == [*range(7), *range(1, 7)]
