import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import sparkrel
from sparkrel.store.tables import Store, Table
from sparkrel.synthetic.people import true_facts
from tests.helpers import files_of, frame, rows_of, triple


def test_a_store_that_the_first_release_wrote_opens_whole_and_takes_new_runs(spark, tmp_path, monkeypatch):
    # As if it were large.
    monkeypatch.setattr("sparkrel.pipeline.save.STORED_TRIPLES", 0)
    monkeypatch.setattr("sparkrel.engine.layout.FLOAT32_BYTES", 0)
    shutil.unpack_archive(Path(__file__).with_name("store-format-1.tar.xz"), tmp_path)
    stored = {(*triple(row), row["predicted"]): row for row in rows_of(tmp_path / "predictions")}
    assert sparkrel.sql(tmp_path, "SELECT * FROM predicted_triples").count() > 20
    files, replace_run = files_of(tmp_path), Table.replace_run

    def cut_short(table, *arguments):
        replace_run(table, *arguments)
        raise KeyboardInterrupt

    # The migration only adds, and a second try goes on from its last commit.
    with patch.object(Table, "replace_run", cut_short), pytest.raises(KeyboardInterrupt):
        sparkrel.publish(tmp_path, settings={"engine.search": "indexed"})
    assert files_of(tmp_path).items() >= {path: time for path, time in files.items() if path.suffix != ".crc"}.items()
    assert Store.at(spark, tmp_path)["runs"].properties()["sparkrel.format"] == "2"
    assert [(tmp_path / name).exists() for name in ("run_adjacency", "run_index")] == [True, False]
    with patch("sparkrel.pipeline.load.early_shards", lambda *_: pytest.fail("built again")):
        sparkrel.publish(tmp_path)
    again = {(*triple(row), row["predicted"]): row for row in rows_of(tmp_path / "predictions")}
    assert {key: row["probability"] for key, row in again.items()} == pytest.approx(
        {key: row["probability"] for key, row in stored.items()}, abs=1e-4
    )
    # That release gave the most confident rule alone.
    cited = [stored[key]["explanation"] in [why["rule"] for why in row["reasons"]] for key, row in again.items()]
    assert sum(cited) > 0.9 * len(cited)
    assert {row["first_published_at"] for row in again.values()} == {row["published_at"] for row in stored.values()}
    summary = sparkrel.run(
        frame(spark, true_facts(500)[10:]), tmp_path, rank=8, settings={"rules.constants": False}
    ).summary
    assert (summary["warm_start"], summary["status"]) == ("released", "published")
