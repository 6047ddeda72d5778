import sparkrel
from sparkrel.config import AttributeSettings
from sparkrel.graph.attributes import MARK, attribute_triples
from tests.helpers import frame, rows_of, triple


def test_literals_become_shared_words_and_quantile_bins(spark):
    literals = [
        (f"e{n}", "size", text)
        for n, text in enumerate(("-1", "2.50", "10", " 1e3", "1999-12-31", "2001-02-03T04:05:06Z"))
    ]
    literals += [("a", "name", "Zoë's CAFÉ, café"), ("b", "note", "le café"), ("c", "name", ""), ("c", "size", "NaN")]
    found = {
        tuple(key.removeprefix(MARK) for key in row)
        for row in attribute_triples(frame(spark, literals), AttributeSettings(bins=2)).collect()
    }
    bins = ["[-1, 2.5]"] * 2 + ["[10, 1000]"] * 2 + ["[1999-12-31, 1999-12-31]", "[2001-02-03, 2001-02-03]"]
    words = {(*start, word) for start in (("a", "name"), ("b", "note")) for word in ('"café"', "a word of its own")}
    assert found == {(f"e{n}", "size", name) for n, name in enumerate(bins)} | words | {
        ("c", "size", "a word of its own")
    }


def test_attributes_inform_links_are_predicted_when_asked_for_and_are_forgotten(spark, tmp_path):
    trades = {"baker": "Oven", "pilot": "Plane", "judge": "Court"}
    people = {f"p{n}": list(trades)[n % 3] for n in range(60)}
    links = [(person, "worksAt", trades[trade], "entity") for person, trade in list(people.items())[3:]]
    texts = [(person, "bio", f"A keen {trade}", "literal") for person, trade in people.items() if person != "p59"]
    texts += [(person, "bio", "Secretive", "literal") for person in ("p10", "p11")]
    rows = spark.createDataFrame(links + texts, "subject string, predicate string, object string, object_kind string")
    summary = sparkrel.run(rows, tmp_path, rank=8).summary
    assert [summary[name] for name in ("triples", "entities", "predicates", "attributes")] == [57, 63, 1, 6]
    published = rows_of(tmp_path / "predictions")
    assert {(row["predicate"], row["object_kind"]) for row in published} == {("worksAt", "entity")}
    assert {("p0", "worksAt", "Oven"), ("p1", "worksAt", "Plane")} <= {
        triple(row) for row in published if row["rank"] == 1
    }
    keys = {*people, *trades.values()}
    assert (
        {row["entity"] for row in rows_of(tmp_path / "entity_factors")}
        == keys
        >= {row[end] for row in published for end in ("subject", "object")}
    )
    assert MARK not in str([rows_of(tmp_path / name) for name in ("predictions", "rules", "metrics")])
    for predicate in ("bio", "?"):
        answers = sparkrel.predict(tmp_path, frame(spark, [("p59", predicate, "?")]), top_k=3, predicates="bio")
        assert {(row.object, row.object_kind) for row in answers.collect()} == {
            (f'"{word}"', "literal") for word in ("a", "keen", "judge")
        }
    sparkrel.forget(tmp_path, spark.createDataFrame([("p10",), ("p11",)], "entity string"))
    assert "secretive" not in str([rows_of(table) for table in tmp_path.iterdir()])
