import pytest

from sparkrel.engine.shards import build_shards
from sparkrel.graph.adjacency import GROUP_EDGES
from tests.helpers import encoded


def test_a_huge_group_is_sampled_but_keeps_its_count_and_loses_no_triple(cluster):
    size = 3 * GROUP_EDGES
    graph, _ = encoded(cluster, [(i, "type", "Person") for i in range(size)])
    shard = build_shards(cluster, graph.shape, graph.pieces, 1).values().first()
    assert shard.counts[0] == size
    assert shard.edge_starts[1] == pytest.approx(GROUP_EDGES, rel=0.05)
    assert shard.neighbours[shard.edge_starts[1] :].tolist() == [0] * size
