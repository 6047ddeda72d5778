import pytest
from pyspark.sql import SparkSession

import sparkrel
from sparkrel.spark import tuning


@pytest.mark.parametrize("place", [{"valid": "table:held"}, {"exclude": ["a.tsv", "table:known"]}])
def test_a_catalog_table_anywhere_in_a_call_gets_a_lasting_catalog(monkeypatch, place):
    def stop(builder):
        raise InterruptedError(builder._options.get("spark.sql.catalogImplementation"))

    monkeypatch.setattr(SparkSession, "getActiveSession", lambda: None)
    monkeypatch.setattr(SparkSession.Builder, "getOrCreate", stop)
    with pytest.raises(InterruptedError, match="hive"):
        sparkrel.run("facts.tsv", "store", **place)


def test_commands_that_end_in_any_order_give_the_callers_settings_back(spark):
    key = "spark.sql.adaptive.enabled"
    first, second = (tuning.Sizing(spark) for _ in range(2))
    first.expect(10)
    second.expect(10)
    first.close()
    assert spark.conf.get(key) == "false"
    second.expect(tuning.FEW_ROWS)
    second.expect(10)
    assert spark.conf.get(key) == "true"
    second.close()
    assert spark.conf.get(key, None) is None
