"""What a store holds after any order of commands, and on tables that their owner has set up in other ways."""

import json
import os
import random
import re
import shutil
import time
from dataclasses import dataclass, field
from unittest.mock import patch

import pytest
from deltalake import DeltaTable

import sparkrel
from sparkrel import GateError, InputError, pipeline
from sparkrel.pipeline import train as training
from sparkrel.spark.tuning import sql_settings
from sparkrel.store.tables import Table
from tests.helpers import QUICK, command, frame, rows_of, traces, triple

GRAPHS = {
    kind: [(f"{kind}:{n:02}", p, f"{kind}:{(n + step) % 40:02}") for n in range(40) for p, step in (("p", 1), ("q", 7))]
    for kind in ("red", "blue")
}
RED = GRAPHS["red"]
TINY = QUICK | {"model.iterations": 1, "predict.top_k": 2}
SEEDS = range(int(os.environ.get("SPARKREL_TEST_SEEDS", 1)))


@dataclass
class Expected:
    """A store as its manual describes it. The gate lets a run follow only one on the same graph."""

    kept: dict = field(default_factory=dict)
    """The graph of each run that has its data, oldest first."""
    publications: list = field(default_factory=list)
    keep_runs: int = 3
    forgotten: set = field(default_factory=set)

    def publish(self, run_id):
        self.publications = [*(other for other in self.publications if other != run_id), run_id]
        self.prune(self.keep_runs)

    def prune(self, keep_runs):
        staying = {*list(self.kept)[-keep_runs:], *self.publications[-min(2, keep_runs) :]}
        self.kept = {run_id: kind for run_id, kind in self.kept.items() if run_id in staying}
        self.publications = [run_id for run_id in self.publications if run_id in staying]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_commands_leaves_what_a_simple_model_says(spark, tmp_path, seed):
    draw, expected = random.Random(seed), Expected()
    steps = ["run", "run", "force", "rollback", "rollback", "prune", "forget"]
    for number, step in enumerate(["run", "run", *draw.sample(steps, len(steps))]):
        if step == "run":
            run_id, kind, keep_runs = f"r{number}", draw.choice(["red", "red", "blue"]), draw.choice([None, None, 2, 5])
            passes = not expected.publications or expected.kept[expected.publications[-1]] == kind
            expected.kept[run_id] = kind
            source, settings = frame(spark, GRAPHS[kind]), TINY | {"store.keep_runs": keep_runs if passes else None}
            if passes:
                sparkrel.run(source, tmp_path, run_id=run_id, settings=settings)
                expected.keep_runs = keep_runs or expected.keep_runs
                expected.publish(run_id)
            else:
                with pytest.raises(GateError):
                    sparkrel.run(source, tmp_path, run_id=run_id, settings=settings)
        elif step == "force":
            sparkrel.publish(tmp_path, run=(run_id := draw.choice(list(expected.kept))), force=True)
            expected.publish(run_id)
        elif step == "rollback" and len(expected.publications) > 1:
            sparkrel.rollback(tmp_path)
            expected.publications.pop()
            expected.prune(expected.keep_runs)
        elif step == "rollback":
            with pytest.raises(InputError, match="no earlier published run"):
                sparkrel.rollback(tmp_path)
        elif step == "prune":
            sparkrel.prune(tmp_path, settings={"store.keep_runs": (keep_runs := draw.choice([1, 2, 4]))})
            expected.prune(keep_runs)
        else:
            expected.forgotten |= {f"{kind}:{draw.randrange(40):02}" for kind in GRAPHS}
            sparkrel.forget(tmp_path, spark.createDataFrame([[key] for key in expected.forgotten], "entity string"))

        predictions, current = rows_of(tmp_path / "predictions"), expected.publications[-1]
        assert {(row["run_id"], row["subject"].split(":")[0]) for row in predictions} == {
            (current, expected.kept[current])
        }, (number, step)
        assert {row["run_id"] for row in rows_of(tmp_path / "runs") if row["status"] != "pruned"} == set(expected.kept)
        stored = {path.parent.name.removeprefix("run_id=") for path in tmp_path.glob("run_triples/run_id=*/*.parquet")}
        assert stored == set(expected.kept), (number, step)
        assert not [path for key in expected.forgotten for path in traces(tmp_path, key)], (number, step)


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "store"
    sparkrel.run(frame(spark, RED), folder, run_id="one", queries=frame(spark, [("red:00", "p", "?")]), settings=TINY)
    return folder


@pytest.fixture
def store(first, tmp_path):
    return shutil.copytree(first, tmp_path / "store")


def test_a_publication_remembers_its_exclusions_and_a_rollback_its_settings(spark, store):
    query, best = frame(spark, [("red:00", "p", "?")]), triple(rows_of(store / "predictions")[0])
    sparkrel.publish(store, exclude=frame(spark, [best]), top_k=5)
    assert best not in set(map(triple, sparkrel.predict(store, query, top_k=40).collect()))
    before = sorted(map(triple, rows_of(store / "predictions")))
    sparkrel.rollback(store, run="one")
    assert sorted(map(triple, rows_of(store / "predictions"))) == before
    assert (len(before), best in before) == (5, False)


def test_the_store_never_replaces_a_commands_output(spark, store, tmp_path):
    sparkrel.sql(store, "SELECT 1 AS mine", output=tmp_path / "lake" / "predictions")
    with pytest.raises(InputError, match="holds a command's --output"):
        sparkrel.run(frame(spark, RED), tmp_path / "lake")
    assert rows_of(tmp_path / "lake" / "predictions") == [{"mine": 1}]


def test_a_failure_on_the_test_triples_keeps_the_model_and_a_repeat_does_the_rest(spark, tmp_path, monkeypatch):
    def train():
        return sparkrel.train(frame(spark, RED[5:]), tmp_path, test=frame(spark, RED[:5]), run_id="a", settings=TINY)

    monkeypatch.setattr("sparkrel.pipeline.evaluate.evaluate_test", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert [row["status"] for row in rows_of(tmp_path / "runs")] == ["trained"]
    monkeypatch.undo()
    monkeypatch.delattr(training, "fit")
    assert train().summary["metrics"]["test"]["model"]["triples"] == 5
    assert {row["split"] for row in rows_of(tmp_path / "metrics")} == {"test"}


def test_a_run_whose_reviews_changed_since_it_failed_drops_its_checkpoint(spark, tmp_path):
    def train():
        return sparkrel.train(frame(spark, RED), tmp_path, run_id="a", settings=TINY | {"store.checkpoint_seconds": 0})

    with patch.object(pipeline, "mine_rules", lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        train()
    assert rows_of(tmp_path / "run_checkpoints")
    sparkrel.review(tmp_path, confirm=frame(spark, [("new", "p", "newer")]))
    with patch.object(training, "fit", wraps=training.fit) as fit:
        assert train().summary["entities"] == 42
    assert fit.call_args.args[3].rows is None


def test_a_run_that_loses_every_copy_of_its_routed_rows_goes_on_to_the_same_result(spark, first, tmp_path, monkeypatch):
    def losing(*arguments):
        monkeypatch.undo()
        for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
            if rdd.rdd().isLocallyCheckpointed() and rdd.id() > before:
                spark.sparkContext._jsc.sc().unpersistRDD(rdd.id(), True)
        return pipeline.mine_rules(*arguments)

    before, query = spark.sparkContext.emptyRDD().id(), frame(spark, [("red:00", "p", "?")])
    monkeypatch.setattr(pipeline, "mine_rules", losing)
    with patch.object(training, "fit", wraps=training.fit) as fit:
        sparkrel.run(frame(spark, RED), tmp_path, queries=query, settings=TINY | {"engine.broadcast_mb": 0.0005})
    assert (fit.call_count, [row["status"] for row in rows_of(tmp_path / "runs")]) == (2, ["published"])
    assert {*map(triple, rows_of(tmp_path / "predictions"))} == {*map(triple, rows_of(first / "predictions"))}


def age(table, days):
    """Makes it look as if all of a table's files had been written, and replaced, that long ago."""
    then = time.time() - days * 86_400
    for path in table.rglob("*"):
        if path.suffix == ".json":
            actions = [json.loads(line) for line in path.read_text().splitlines()]
            for action in actions:
                action.get("remove", {})["deletionTimestamp"] = int(then * 1000)
            path.write_text("\n".join(map(json.dumps, actions)))
        if path.suffix == ".crc":
            path.unlink()
        else:
            os.utime(path, (then, then))


def test_replaced_files_stay_as_long_as_the_store_or_the_tables_owner_says(spark, store, tmp_path):
    own = {
        "delta.deletedFileRetentionDuration": "interval 8 weeks",
        "delta.logRetentionDuration": "60 days",
        "team": "graphs",
    }
    Table.at(spark, store / "entity_factors").set_properties(own)
    old = {name: next((store / name).glob("*.parquet")).name for name in ("predictions", "entity_factors")}
    sparkrel.publish(store, settings={"store.retain_hours": 750})
    assert DeltaTable(store / "entity_factors").metadata().configuration.items() >= own.items()
    for days, left in ((10, [True, True]), (40, [False, True])):
        aged = shutil.copytree(store, tmp_path / str(days))
        for name in old:
            age(aged / name, days)
        sparkrel.prune(aged)
        assert [(aged / name / file).exists() for name, file in old.items()] == left


def test_pruning_and_forgetting_work_with_column_mapping_sidecars_and_dynamic_overwrites(spark, tmp_path):
    defaults = {"columnMapping.mode": "name", "checkpointPolicy": "v2", "checkpointInterval": "1"}
    platform = {f"spark.databricks.delta.properties.defaults.{key}": value for key, value in defaults.items()}
    with sql_settings(spark, platform | {"spark.sql.sources.partitionOverwriteMode": "dynamic"}):
        for kind in ("blue", "red"):
            sparkrel.train(frame(spark, GRAPHS[kind]), tmp_path, exclude=frame(spark, RED[:1]), settings=TINY)
        sparkrel.prune(tmp_path, settings={"store.keep_runs": 1})
        assert not [path for path in traces(tmp_path, "blue:") if "_delta_log" not in path.parts]
        assert any("_sidecars" in path.parts for path in traces(tmp_path, "red:00"))
        assert sparkrel.forget(tmp_path, spark.createDataFrame([["red:00"]], "entity string")).summary["found"] == 1
    assert not traces(tmp_path, "red:00")
    assert sparkrel.sql(tmp_path, "SELECT key FROM run_entities WHERE key IS NOT NULL").count() == 39


def test_forget_names_what_it_did_not_find_reaches_outputs_and_survives_a_crash(capsys, spark, store, monkeypatch):
    nested = "SELECT map(key, array(id)) AS ids, 'p(?x, red:00) ← q(?x, ?y)' AS why FROM run_entities"
    sparkrel.sql(
        store, f"{nested} UNION ALL SELECT map(key, array(id)), '' FROM run_entities", output=store / "a" / "b"
    )
    sparkrel.sql(store, "SELECT key AS kind, key AS predicted FROM run_entities", output=store / "renamed")
    keys = store.parent / "keys.csv"
    keys.write_text("<red:00>\nred:01 \nred:02,asked by mail\nnobody\n")

    def crash(table, other, *arguments):
        if table.place.name == "run_triples":
            raise OSError("cut short")
        create_like(table, other, *arguments)

    create_like = Table.create_like
    monkeypatch.setattr(Table, "create_like", crash)
    assert command(capsys, "forget", "--store", store, "--entities", keys)[0] == 1
    monkeypatch.undo()
    with pytest.raises(InputError, match=r"cut short\. If so, run it again"):
        sparkrel.publish(store)
    code, result = command(capsys, "forget", "--store", store, "--entities", keys)
    assert code == 2
    assert re.search(r"'red:01 ', but has 'red:01'.* but has 'red:02'.*not found: 'nobody', ", result["error"])
    assert not traces(store, "red:00")
    assert len(rows_of(store / "a" / "b")) == len(rows_of(store / "renamed")) == 39
    assert len(rows_of(store / "run_triples")) == len(RED) - 4
    assert sparkrel.rollback(store, run="one").summary["predictions"] == 0
