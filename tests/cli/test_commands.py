import re
import subprocess
import sys

import pytest

import sparkrel
from sparkrel.cli import display, main
from sparkrel.synthetic.people import save
from tests.helpers import command, files_of, frame, rows_of, triple

TWENTY = [(f"p{i}", "knows", f"p{(i + 1) % 10}") for i in range(10)] + [
    (f"p{i}", "livesIn", f"c{i % 3}") for i in range(10)
]


@pytest.fixture
def twenty(spark, tmp_path):
    return save(TWENTY, tmp_path / "twenty.tsv")


@pytest.mark.parametrize("flags", [(), ("--model", "rescal")])
def test_a_twenty_line_file_runs_with_defaults(capsys, twenty, tmp_path, flags):
    code, summary = command(capsys, "run", "--input", twenty, "--store", tmp_path / "store", *flags)
    assert (code, summary["status"], summary["ranker"], summary["gate"]["verdict"]) == (
        0,
        "published",
        "fixed blend",
        "not assessed",
    )
    rows = rows_of(tmp_path / "store" / "predictions")
    assert len(rows) == summary["predictions"] > 100
    assert {row["probability"] for row in rows} == {None}
    assert all(row["subject"] != row["object"] and triple(row) not in TWENTY for row in rows)


def test_train_publishes_nothing_and_publish_remembers_its_queries(capsys, twenty, tmp_path):
    store, queries = ("--store", tmp_path / "my store"), save([("p1", "livesIn", "?")], tmp_path / "queries.tsv")
    assert (
        command(capsys, "train", "--input", twenty, *store, "--queries", queries, "--iterations", 3)[1]["iterations"]
        == 3
    )
    assert not (tmp_path / "my store" / "predictions").exists()
    assert command(capsys, "predict", *store, "--queries", queries, "--run", "published")[0] == 2
    queries.unlink()
    assert command(capsys, "publish", *store, "--top-k", 2)[1]["predictions"] == 2
    assert command(capsys, "sql", *store, "SELECT DISTINCT subject FROM predictions")[1]["rows"] == [{"subject": "p1"}]
    assert (
        command(capsys, "publish", *store, "--queries", save([("?", "knows", "p1")], queries))[1]["predictions"] == 10
    )
    assert [row["current"] for row in command(capsys, "runs", *store)[1]["rows"]] == [True]


def test_an_output_table_replaces_nothing_unasked(capsys, people, tmp_path):
    query = ("sql", "--store", people.store, "SELECT * FROM rules LIMIT 3", "--output")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    before = files_of(people.store)
    assert command(capsys, *query, tmp_path / "out") == (0, {"output": str(tmp_path / "out"), "row_count": 3})
    assert command(capsys, *query, tmp_path / "out")[0] == 2
    assert command(capsys, *query, tmp_path / "out", "--overwrite")[0] == 0
    for place in (
        tmp_path / "mine",
        people.store,
        people.store / "predictions",
        people.store / "triples",
        people.store / "rules" / "x",
    ):
        assert command(capsys, *query, place, "--overwrite")[0] == 2
    assert files_of(people.store) == before


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (("--input", "nowhere"), 2, "nowhere doesn't exist"),
        (("--input", "table:no.such"), 2, "no table 'no.such'"),
        (("--input", "empty.tsv"), 2, "empty.tsv has no triples"),
        (("--columns", "a,b,c"), 2, "no column 'a', 'b', 'c'"),
        (("--where", "colour = 1"), 2, "colour"),
        (("--where", "subject = 'x'"), 2, "has no triples"),
        (("--input-version", "3"), 2, "needs a Delta table"),
        (("--set", "model.rnak=3"), 2, "Did you mean 'model.rank'"),
        (("--model", "rescall"), 2, "no model 'rescall'. The models are: weighted, rescal"),
        (("--top-k", "0"), 2, "predict.top_k"),
        (("--rank", "14"), 2, "more than the graph's 13 entities"),
        (("--predicates", "nope"), 2, "'nope', which the graph lacks"),
        (("--queries", "twenty.tsv"), 2, "in the place to predict"),
        (("--valid", "twenty.tsv"), 2, "none is left to train on"),
        (("--run-id", "../x"), 2, "run id"),
        (("--run-id", "first"), 2, "differs in: input"),
        (("--model", "rescal", "--set", "model.entity_ridge=1e4", "--set", "model.relation_ridge=1e4"), 1, "collapsed"),
        (("--set", "model.unknown_weight=1e38"), 1, "diverged"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_store_as_it_was(capsys, people, twenty, flags, code, cause):
    (twenty.parent / "empty.tsv").touch()
    flags = [twenty.parent / flag if flag.endswith((".tsv", "nowhere")) else flag for flag in flags]
    before = files_of(people.store)
    found, summary = command(capsys, "run", "--input", twenty, "--store", people.store, *flags)
    assert (found, files_of(people.store)) == (code, before)
    assert cause in summary["error"]


def test_null_keys_and_keys_of_the_wrong_type_are_refused(spark, tmp_path):
    floats = spark.createDataFrame([(1.5, "p", "o")], "s double, p string, o string")
    for source, cause in (
        (frame(spark, [*TWENTY, ("a", "b", None)]), "'a, b, NULL' is malformed"),
        (floats, "is double"),
    ):
        with pytest.raises(sparkrel.InputError, match=cause):
            sparkrel.run(source, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_table_that_something_else_made_is_never_replaced(spark, twenty, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path / "store" / "rules"))
    before = files_of(tmp_path)
    with pytest.raises(sparkrel.InputError, match="didn't create it"):
        sparkrel.run(twenty, tmp_path / "store")
    assert files_of(tmp_path) == before


def test_a_mistake_in_the_settings_answers_without_spark_and_the_models_never_import_it():
    script = """
import sys, sparkrel.cli, sparkrel.models
try:
    sparkrel.cli.main(["run", "--input", "a", "--store", "b", "--rank", "0"])
except SystemExit as ended:
    print(ended.code, "pyspark" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2 False\n"


def test_a_missing_java_gets_a_one_line_remedy(tmp_path):
    arguments = [sys.executable, "-m", "sparkrel", "runs", "--store", tmp_path]
    done = subprocess.run(arguments, capture_output=True, text=True, env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Java 17" in done.stderr


def test_the_version_is_printed(capsys):
    main(["--version"])
    assert re.fullmatch(r"sparkrel \d+\.\d+\.\d+\n", capsys.readouterr().out)


@pytest.mark.parametrize(("width", "lines"), [(200, 3), (60, 4)])
def test_a_narrow_terminal_never_cuts_a_key(spark, capsys, monkeypatch, width, lines):
    keys = [f"http://example.org/ontology#{name}" for name in ("ada", "knows", "bob")]
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    display.show(frame(spark, [keys]), False, None, False)
    printed = capsys.readouterr().out
    assert all(key in printed for key in keys)
    assert printed.count("\n") == lines
