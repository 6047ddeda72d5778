import pytest
from pyspark.sql import functions as F

import sparkrel
from sparkrel.store import results
from sparkrel.store.tables import Table
from tests.helpers import QUICK


def test_a_generated_graph_is_seeded_and_a_lookup_by_iri_skips_nearly_all_files(spark, tmp_path, monkeypatch):
    graph = sparkrel.generate(tmp_path / "graph", size=20_000, withheld=tmp_path / "withheld")
    assert graph.count() == pytest.approx(20_000, rel=0.15)
    assert graph.exceptAll(sparkrel.generate(tmp_path / "again", size=20_000)).isEmpty()
    assert graph.intersect(Table.at(spark, tmp_path / "withheld").read()).isEmpty()
    monkeypatch.setattr(results, "FILE_ROWS", 2_000)
    sparkrel.run(
        tmp_path / "graph", tmp_path / "store", settings=QUICK | {"predict.max_queries": 4_000, "gate.enabled": False}
    )
    predictions = Table.at(spark, tmp_path / "store" / "predictions").read()
    lookup = predictions.where(F.col("subject") == predictions.head().subject)
    assert len(predictions.inputFiles()) >= 15
    assert lookup.collect()
    assert lookup._jdf.queryExecution().executedPlan().collectLeaves().head().metrics().apply("numFiles").value() <= 2
