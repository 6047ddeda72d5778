import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import sparkrel
from sparkrel.config import Settings
from sparkrel.engine.blocks import build_blocks
from sparkrel.engine.layout import choose_model, plan_layout
from sparkrel.planning.costs import Workload
from sparkrel.synthetic.people import save, true_facts
from tests.helpers import command, encoded, frame


def test_a_plan_has_the_graphs_own_figures_and_writes_nothing(capsys, people, tmp_path):
    source = save(people.known, tmp_path / "facts.tsv")
    code, plan = command(capsys, "plan", "--input", source, "--store", tmp_path / "store", "--rank", 32)
    assert code == 0
    assert [plan[name] for name in ("triples", "entities", "predicates")] == [
        people.result.summary[name] for name in ("triples", "entities", "predicates")
    ]
    assert not (tmp_path / "store").exists()


def test_more_cores_shorten_a_plan_and_too_little_memory_is_named(spark):
    few, many, tight = (
        sparkrel.plan(size=10**9, executors=executors, cores=8, memory=memory).summary
        for executors, memory in ((4, 64), (40, 64), (4, 8))
    )
    assert many["minutes"] < few["minutes"] / 4
    huge = sparkrel.plan(size=10**10, executors=40, cores=8, memory=64).summary
    # With a message from each block to each, ten times the graph would take a hundred times as many.
    assert 0 < many["messages"] / many["blocks"] < huge["messages"] / huge["blocks"] < 100 * 1100
    assert huge["network_gib"] > 0.9 * huge["shuffle_gib"] > 0
    assert "--num-executors 40 --executor-cores 8" in many["spark_submit"]
    assert (few["fits"], tight["fits"]) == (True, False)
    assert "more memory or fewer cores" in tight["problem"]


def test_the_planned_exchange_is_near_what_the_blocks_ask_for(cluster):
    graph, _ = encoded(cluster, true_facts())
    settings = Settings().changed({"engine.blocks": 6, "engine.broadcast_mb": 0.01})
    model = choose_model(graph.shape, settings.model)
    layout = plan_layout(graph.shape, model, settings.engine, 2)
    blocks = build_blocks(cluster, graph.pieces, layout, None).blocks.values().collect()
    asked = np.sum([len(block.wanted) for block in blocks]) * 4 * model.rank
    assert 0.5 < Workload(graph.shape, model, layout, settings, 10, 1, 2).exchange_bytes / asked < 2


def test_a_run_that_cannot_fit_is_refused_with_the_remedy_before_it_stores_anything(spark, tmp_path, monkeypatch):
    triples = frame(spark, [(f"e{n}", f"p{n}", f"e{n + 1}") for n in range(2000)])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8 << 30))
    with pytest.raises(
        sparkrel.InputError, match=r"2,000 predicates at rank 1000 need .* Use --rank \d+, or --model lfm"
    ):
        sparkrel.run(triples, tmp_path / "store", rank=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(sparkrel.InputError, match=r"scratch disk.*SPARK_LOCAL_DIRS"):
        sparkrel.run(triples, tmp_path / "store")
    assert not (tmp_path / "store").exists()
