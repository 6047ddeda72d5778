import pytest
from pyspark.errors import AnalysisException

from sparkrel.store.tables import Table
from tests.helpers import rows_of


def test_a_writer_that_loses_the_race_to_create_a_table_writes_to_the_winners(spark, tmp_path, monkeypatch):
    table = Table.at(spark, tmp_path)

    def lose(*_):
        monkeypatch.undo()
        table.replace_run("winner", spark.range(1))
        raise AnalysisException("[DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION] Cannot create table")

    monkeypatch.setattr(Table, "_creator", lose)
    table.replace_run("loser", spark.range(1))
    assert sorted(row["run_id"] for row in rows_of(tmp_path)) == ["loser", "winner"]


def test_a_table_is_made_among_a_dead_writers_files_and_never_over_a_living_ones_commit(spark, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "part-0.parquet").touch()
    table = Table.at(spark, tmp_path)
    table.replace_run("winner", spark.range(1))
    with pytest.raises(AnalysisException, match="ALREADY_EXISTS"):
        table._create(table._creator(spark.range(1)))
    assert rows_of(tmp_path) == [{"run_id": "winner", "id": 0}]
