import sparkrel
from sparkrel.synthetic.people import save, true_facts
from tests.helpers import frame, rows_of, traces


def test_forget_leaves_no_trace_in_any_file_and_keeps_the_entities_out(spark, tmp_path):
    # These sort first and last, so the file statistics in Delta's log quote them.
    secrets = {"Paris": "!secret city", "Ada Berg": "~secret person"}
    facts = [tuple(secrets.get(key, key) for key in fact) for fact in true_facts(480)]
    store, source = tmp_path / "store", save([*facts, ("~secret person", "broken")], tmp_path / "facts.tsv")
    settings = {"model.rank": 8, "input.max_rejects": 1, "store.checkpoint_seconds": 0}
    sparkrel.ingest(source, store, settings=settings)
    sparkrel.run(
        source, store, run_id="one", exclude=frame(spark, [("~secret person", "speaks", "Polish")]), settings=settings
    )

    assert {path.relative_to(store).parts[0] for path in traces(store, "secret")} >= {
        "predictions",
        "rules",
        "rejects",
        "run_requests",
        "triples",
    }
    (tmp_path / "keys.txt").write_text('!secret city\r\n"~secret person"\r\nnobody\r\n')
    assert sparkrel.forget(store, tmp_path / "keys.txt").summary == {"keys": 3, "found": 2, "not_found": ["nobody"]}
    assert not traces(store, "secret")
    assert len(rows_of(store / "triples")) == sum("secret" not in str(fact) for fact in facts)
    answers = sparkrel.predict(store, frame(spark, [("?", "partOf", "France")]), top_k=1000).collect()
    assert len(answers) > 500
    assert all(row.subject and row.explanation for row in answers)
    sparkrel.publish(store)
    assert all(row["rule"] for row in rows_of(store / "rules"))
    assert sparkrel.run(save(facts[1:], source), store, settings=settings).summary["warm_start"] is None
    assert not traces(store, "secret")
