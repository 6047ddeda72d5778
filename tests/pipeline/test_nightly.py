"""One store through many nights: the gate, repeats, warm starts, rollback and pruning."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparkrel
from sparkrel import GateError, InputError
from sparkrel.store.results import Superseded, publish_tables
from sparkrel.store.runs import find_run
from sparkrel.store.tables import PUBLISHED, Store
from sparkrel.synthetic.people import true_facts
from tests.helpers import QUICK, files_of, frame, rows_of, triple

FACTS = true_facts()
GOOD = {"model.rank": 32, "ranker.enabled": False, "predict.max_queries": 300}


def published_ids(store):
    return {row["run_id"] for name in PUBLISHED for row in rows_of(store / name)}


def statuses(store):
    return {row["run_id"]: row["status"] for row in rows_of(store / "runs")}


@pytest.fixture(scope="module")
def first_night(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("night") / "store"
    sparkrel.run(frame(spark, FACTS[60:]), folder, run_id="one", settings=GOOD)
    return folder


@pytest.fixture
def store(first_night, tmp_path):
    return shutil.copytree(first_night, tmp_path / "store")


def test_repeating_a_finished_run_changes_nothing_and_other_settings_or_input_are_refused(spark, store):
    before = files_of(store)
    assert sparkrel.run(frame(spark, FACTS[60:]), store, run_id="one", settings=GOOD).summary["status"] == "published"
    for facts, rank, cause in ((FACTS, 32, "differs in: input"), (FACTS[60:], 8, r"model.rank \(32, now 8\)")):
        with pytest.raises(InputError, match=cause):
            sparkrel.run(frame(spark, facts), store, run_id="one", rank=rank, settings=GOOD)
    assert files_of(store) == before


def test_the_gate_stops_a_worse_model_until_it_is_forced_and_rollback_works_after_a_vacuum(spark, store):
    original = sorted(map(triple, rows_of(store / "predictions")))
    for _ in range(2):
        with pytest.raises(
            GateError, match=r"below .* the most-frequent-answer baseline.* the published run one"
        ) as raised:
            sparkrel.run(frame(spark, FACTS), store, run_id="two", rank=1, iterations=1, settings=GOOD)
        assert (raised.value.exit_code, published_ids(store), statuses(store)["two"]) == (3, {"one"}, "rejected")
    assert sparkrel.publish(store, force=True).summary["gate"]["forced"]
    assert published_ids(store) == {"two"}
    sparkrel.prune(store, settings={"store.retain_hours": 0})
    assert not sparkrel.rollback(store).summary["gate"]["reasons"]
    assert published_ids(store) == {"one"}
    assert sorted(map(triple, rows_of(store / "predictions"))) == original


def test_the_gate_stops_a_run_that_lost_a_predicate(spark, store):
    with pytest.raises(GateError, match="predicate 'worksFor' shrank"):
        sparkrel.run(frame(spark, [fact for fact in FACTS if fact[1] != "worksFor"]), store, settings=GOOD)
    assert published_ids(store) == {"one"}


def test_a_warm_start_is_quick_holds_out_no_trained_triple_and_old_runs_are_pruned(spark, store):
    changed = [fact for fact in FACTS if "Paris Bank" not in fact] + [("Paris", "twinOf", "Rome")]
    before = {row["entity"]: row["factors"] for row in rows_of(store / "entity_factors")}
    old = set(map(triple, rows_of(store / "predictions")))
    trained_on = set(FACTS[60:]) - held_out(store, "one")
    summary = sparkrel.run(
        frame(spark, changed), store, run_id="two", settings=GOOD | {"store.keep_runs": 1, "holdout.share": 0.12}
    ).summary
    assert (summary["warm_start"], summary["share"], summary["status"]) == ("one", 0.1, "published")
    assert summary["iterations"] <= 3
    assert (
        summary["metrics"]["valid"]["model"]["mrr"] > summary["gate"]["compared_with"]["the published run one"] - 0.03
    )
    assert not held_out(store, "two") & trained_on
    after = {row["entity"]: row["factors"] for row in rows_of(store / "entity_factors")}
    touched = {key for fact in set(changed) ^ set(FACTS[60:]) for key in fact}
    assert {key for key in after if not np.allclose(after[key], before.get(key, np.nan), atol=1e-6)} <= touched
    assert after["Rome"] != before["Rome"]
    rows = rows_of(store / "predictions")
    assert [row["first_published_at"] < row["published_at"] for row in rows] == [triple(row) in old for row in rows]
    assert 0 < len(old & set(map(triple, rows))) < len(rows)
    assert statuses(store) == {"one": "pruned", "two": "published"}
    assert not list(store.glob("run_*/run_id=one/*"))
    with pytest.raises(InputError, match="status is pruned"):
        sparkrel.rollback(store, run="one")


def held_out(store, run_id):
    keys = {row["id"]: row["key"] for row in rows_of(store / "run_entities") if row["run_id"] == run_id}
    chunks = [
        row["data"] for row in rows_of(store / "run_arrays") if (row["run_id"], row["name"]) == (run_id, "predicates")
    ]
    predicates = json.loads(np.load(io.BytesIO(chunks[0])).tobytes())
    return {
        (keys[row["s"]], predicates[row["p"]], keys[row["o"]])
        for row in rows_of(store / "run_triples")
        if row["part"] and row["run_id"] == run_id
    }


def test_an_older_run_never_replaces_a_newer_one_even_past_the_first_check(spark, store):
    sparkrel.train(frame(spark, FACTS), store, run_id="slow", settings=GOOD)
    sparkrel.run(frame(spark, FACTS), store, run_id="fast", settings=GOOD)
    assert sparkrel.publish(store, run="slow").summary["status"] == "superseded"
    tables = Store.at(spark, store)
    slow = find_run(tables, "slow")
    with pytest.raises(Superseded):
        publish_tables(tables, slow, dict.fromkeys(PUBLISHED, spark.range(1)), slow.started_at, 168, [], False)
    assert published_ids(store) == {"fast"}


def test_two_runs_at_once_on_a_new_store_neither_mix_nor_lose_rows(spark, tmp_path):
    def run(name):
        return sparkrel.run(frame(spark.newSession(), FACTS[:900]), tmp_path, run_id=name, settings=QUICK).summary

    with ThreadPoolExecutor() as pool:
        summaries = dict(zip("ab", pool.map(run, "ab"), strict=True))
    newer = max(rows_of(tmp_path / "runs"), key=lambda row: row["started_at"])["run_id"]
    assert published_ids(tmp_path) == {newer}
    assert len(rows_of(tmp_path / "predictions")) == summaries[newer]["predictions"]
    assert len(rows_of(tmp_path / "run_triples")) == 2 * 900
