import numpy as np
import pytest

from sparkrel.config import EngineSettings, ModelSettings
from sparkrel.engine.blocks import _deal, assemble
from sparkrel.engine.layout import SPREAD, Layout, choose_model, plan_layout
from sparkrel.graph.encoded import Shape
from sparkrel.training.trainer import Trainer
from tests.helpers import encoded

RANK = 6


def test_a_hub_with_a_third_of_all_edges_leaves_the_blocks_even(cluster):
    random = np.random.default_rng(1)
    triples = [(s, int(random.random() > 0.8), o) for s, o in random.integers(1, 3000, size=(2000, 2))]
    graph, _ = encoded(cluster, triples + [(i, 0, 0) for i in range(1, 3000)])
    model = choose_model(graph.shape, ModelSettings(rank=RANK))
    layout = plan_layout(graph.shape, model, EngineSettings(blocks=8, broadcast_mb=0), 2)
    trainer = Trainer(cluster, graph, model, layout, np.arange(1))
    blocks = trainer._blocks.blocks.values().collect()
    work = [sum(len(edges.answers) for edges in (block.edges, block.hub_edges, block.home_edges)) for block in blocks]
    assert layout.hubs == 1
    assert max(work) < 1.3 * np.median(work)


def test_ids_past_two_to_the_31_reach_their_rows():
    big = 2**33
    layout = Layout(big + 10, RANK, blocks=2**31, hubs=0, shared=0, homes=np.array([SPREAD]))
    triples = {"s": np.array([big + 5]), "p": np.array([0]), "o": np.array([2**31 + 7])}
    block = assemble(5, [payload for to, payload in _deal(triples, layout) if to == 5], layout)
    assert block.own_ids[block.edges.entities].tolist() == [big + 5]
    assert block.wanted[block.edges.answers].tolist() == [2**31 + 7]


def test_no_array_of_a_task_nears_two_gibibytes_on_a_huge_graph():
    shape = Shape(["p"], np.array([[10**10, 0, 0, 0]]), np.array([[10**9, 1], [19, 10**9]]))
    layout = plan_layout(shape, choose_model(shape, ModelSettings(rank=128)), EngineSettings(), 1000)
    assert layout.shared * 128 * 2 == 256 << 20
    assert 2 * 10**10 / layout.blocks * 512 < 1 << 30
    assert layout.hubs == 1


@pytest.mark.parametrize(("entities", "rank"), [(20, 20), (500_000, 128), (500_001, 64), (5_000_001, 32)])
def test_the_default_rank_follows_the_number_of_entities(entities, rank):
    shape = Shape(["p"], np.array([[5 * entities, 0, 0, 0]]), np.array([[10, entities]]))
    assert choose_model(shape, ModelSettings()).rank == rank
