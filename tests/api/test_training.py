import sparkrel
from sparkrel.synthetic.people import true_facts
from tests.helpers import QUICK, frame, rows_of, triple


def cached_rdds(spark):
    """But for Delta's own cache of each table's log."""
    return {
        number for number, rdd in spark.sparkContext._jsc.getPersistentRDDs().items() if "Delta" not in str(rdd.name())
    }


def test_a_seed_reproduces_a_run_whatever_the_test_triples_and_the_session_is_left_as_it_was(spark, tmp_path):
    facts = true_facts(500)
    settings, cached = (
        spark.sql("SET").where("key NOT LIKE '%lastCommitVersionInSession'").collect(),
        cached_rdds(spark),
    )
    sparkrel.ingest(frame(spark, facts[100:]), tmp_path / "b")
    sparkrel.run(frame(spark, facts[:99:-1]), tmp_path / "a", rank=8, test=frame(spark, facts[:150]))
    sparkrel.run(tmp_path / "b" / "triples", tmp_path / "b", rank=8)
    sparkrel.train(frame(spark, facts[100:]), tmp_path / "c", seed=1, settings=QUICK)
    assert spark.sql("SET").where("key NOT LIKE '%lastCommitVersionInSession'").collect() == settings
    assert cached_rdds(spark) <= cached
    assert spark.sparkContext.getLocalProperty("spark.job.description") is None
    first, second = (
        {
            (*triple(row), row["predicted"], row["rank"], row["probability"])
            for row in rows_of(tmp_path / name / "predictions")
        }
        for name in "ab"
    )
    assert first == second
    assert None not in {row[-1] for row in first}
    held_out = [
        sorted(tuple(row.values())[1:] for row in rows_of(tmp_path / name / "run_triples") if row["part"])
        for name in "abc"
    ]
    assert held_out[0] == held_out[1] != held_out[2]
    known = [row["value"] for row in rows_of(tmp_path / "a" / "metrics") if row["metric"] == "already_known_triples"]
    assert known == [50]
