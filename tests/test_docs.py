import re
from pathlib import Path

import duckdb
import pytest
from deltalake import DeltaTable

import sparkrel
from sparkrel.cli.commands import COMMANDS
from sparkrel.config import NAMES, resolve
from sparkrel.store.results import PREDICTED_TRIPLES
from sparkrel.synthetic.people import true_facts
from tests.helpers import frame

ROOT = Path(__file__).parents[1]
COOKBOOK = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "tables.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("query", [*COOKBOOK, (ROOT / "conf" / "demo.sql").read_text()], ids=lambda query: query[7:30])
def test_documented_queries_give_the_same_rows_in_spark_and_duckdb(people, query):
    other = duckdb.connect()
    for name in ("predictions", "rules", "metrics"):
        other.read_parquet(
            DeltaTable(people.store / name).file_uris(), hive_partitioning=name == "metrics"
        ).create_view(name)
    other.sql(PREDICTED_TRIPLES.format(predictions="predictions")).create_view("predicted_triples")
    ours, theirs = (
        sorted(str(row[0]) for row in rows)
        for rows in (sparkrel.sql(people.store, query).collect(), other.sql(query).fetchall())
    )
    assert ours == theirs != []


def test_the_python_example_runs(spark, tmp_path, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "settings.md").read_text(), re.DOTALL)
    given = {"triples": frame(spark, true_facts(480)), "queries": frame(spark, [("?", "bornIn", "Lyon")])}
    exec(example.replace('"kg"', repr(str(tmp_path))), given)
    assert capsys.readouterr().out.count("Lyon") >= 3


def test_the_manual_names_every_setting_and_command():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in (*NAMES, *COMMANDS) if f"`{name}`" not in page] == []


def test_every_command_has_its_job():
    jobs = {path.stem.replace("_", "-"): path.read_text() for path in (ROOT / "jobs").glob("*.py")}
    assert [name for name in COMMANDS if f'main(["{name}", ' not in jobs.get(name, "")] == []


def test_the_readmes_query_is_the_demos():
    assert (ROOT / "conf" / "demo.sql").read_text() in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_settings_are_valid(path):
    assert resolve({"config": path}).given()


def test_the_cookbooks_why_keeps_every_row_once_and_finds_every_rule(people):
    (why,) = (query.split("WHERE")[0] for query in COOKBOOK if "support" in query)
    rows = sparkrel.sql(people.store, why).collect()
    assert len(rows) == people.result.summary["predictions"]
    assert all((row.confidence is not None) == (" ← " in row.explanation) for row in rows)
