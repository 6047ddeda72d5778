"""What a default run on the demo graph publishes, checked through readers that share no code with it."""

import re
import shutil
from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import sparkrel
from sparkrel.inference import default_queries
from sparkrel.inference.features import feature_names
from sparkrel.store import models
from sparkrel.store.runs import find_run
from sparkrel.store.tables import Store
from sparkrel.synthetic.people import COUNTRIES
from tests.helpers import files_of, frame, rows_of, triple


@pytest.fixture(scope="module")
def predictions(people):
    return rows_of(people.store / "predictions")


def query_of(row):
    return row["predicted"], row["predicate"], row["subject" if row["predicted"] == "object" else "object"]


def test_the_run_is_recorded_with_its_pinned_version_and_repeats_count_once(people):
    (run,) = rows_of(people.store / "runs")
    assert (run["run_id"], run["status"], run["input_version"], run["format_version"]) == ("first", "published", 0, 2)
    assert people.result.summary["triples"] == len(people.known)
    assert people.result.summary["gate"]["verdict"] == "passed"


def test_delta_rs_reads_every_table(people):
    tables = sorted(path for path in people.store.iterdir() if path.is_dir())
    assert {"predictions", "entity_factors", "relation_factors", "rules", "metrics", "runs"} <= {
        path.name for path in tables
    }
    for table in tables:
        assert DeltaTable(table).protocol().min_reader_version == 1
        assert {row["run_id"] for row in rows_of(table)} == {"first"}
    assert DeltaTable(people.store / "predictions").version() == 0
    for file in (people.store / "predictions").glob("*.parquet"):
        assert (subjects := pq.read_table(file)["subject"].to_pylist()) == sorted(subjects)


def test_predictions_are_new_ranked_from_one_and_never_likelier_further_down(people, predictions):
    assert not people.known & set(map(triple, predictions))
    by_query = defaultdict(list)
    for row in sorted(predictions, key=lambda row: row["rank"]):
        by_query[query_of(row)].append(row)
    answers = Counter(query for s, p, o in people.known for query in (("object", p, s), ("subject", p, o)))
    for query, rows in by_query.items():
        assert [row["rank"] for row in rows] == list(range(1, len(rows) + 1))
        assert len(rows) <= 10
        assert {row["known_answers"] for row in rows} == {answers[query]}
        for column in ("score", "probability"):
            assert (np.diff([row[column] for row in rows]) <= 0).all()
    assert min(row["probability"] for row in predictions) >= 0.01 - 1e-6


def test_asymmetric_predicates_are_predicted_the_right_way_round(predictions):
    likely = [row for row in predictions if row["predicate"] == "citizenOf" and row["probability"] > 0.3]
    assert {row["predicted"] for row in likely} == {"subject", "object"}
    assert all(row["object"] in COUNTRIES and row["subject"] not in COUNTRIES for row in likely)


def test_latent_scores_follow_from_the_published_factors(people, predictions):
    entities = {row["entity"]: np.array(row["factors"]) for row in rows_of(people.store / "entity_factors")}
    matrices = {
        (row["predicted"], row["predicate"]): np.reshape(row["factors"], (32, 32))
        for row in rows_of(people.store / "relation_factors")
    }
    for row in predictions:
        *slice_, entity = query_of(row)
        expected = entities[entity] @ matrices[tuple(slice_)] @ entities[row[row["predicted"]]]
        assert row["latent_score"] == pytest.approx(expected, abs=1e-4)


def test_default_queries_ask_for_the_missing_birthplaces(people, predictions):
    asked = {row["subject"] for row in predictions if query_of(row)[:2] == ("object", "bornIn")}
    assert len(asked & people.unborn) >= 0.9 * len(people.unborn)
    assert people.result.summary["metrics"]["valid"]["model"]["default_query_coverage"] > 0.95


def test_a_second_birthplace_is_never_confident(predictions):
    second = [
        row["probability"] for row in predictions if query_of(row)[:2] == ("object", "bornIn") and row["known_answers"]
    ]
    assert max(second, default=0) < 0.3


def check_evidence(row, known, rules):
    """Returns the kind of explanation."""
    cited = list(map(triple, row["evidence"]))
    assert set(cited) <= known
    if " ← " not in row["explanation"]:
        assert len(cited) == (row["explanation"] != "the latent factors alone")
        assert all(sum(mine != theirs for mine, theirs in zip(triple(row), fact, strict=True)) == 1 for fact in cited)
        return "example" if cited else "none"
    assert row["explanation"] in rules
    bound = {}
    atoms = re.findall(r"(\w+)\(([^,]+), ([^)]+)\)", row["explanation"])
    for (predicate, *terms), (s, p, o) in zip(atoms, [triple(row), *cited], strict=True):
        assert predicate == p
        for term, key in zip(terms, (s, o), strict=True):
            assert (bound.setdefault(term, key) if term.startswith("?") else term) == key
    return f"path of {len(cited)}" if "?y" in bound else "constant"


def test_every_cited_triple_exists_and_satisfies_its_rule(spark, people, predictions):
    rules = {row["rule"] for row in rows_of(people.store / "rules")}
    assert "citizenOf(?x, ?y) ← bornIn(?x, ?a), partOf(?a, ?y)" in rules
    odd = frame(spark, [("Paris", "partOf", "?"), ("?", "officialLanguage", "French"), ("France", "bornIn", "?")])
    rows = predictions + [row.asDict(True) for row in sparkrel.predict(people.store, odd, top_k=200).collect()]
    rows += [row | {"explanation": why["rule"], "evidence": why["facts"]} for row in rows for why in row["reasons"]]
    kinds = {check_evidence(row, people.known, rules) for row in rows}
    assert kinds >= {"path of 1", "path of 2", "path of 3", "constant", "example"}


def test_up_to_three_different_reasons_come_paths_first(people, predictions):
    rules = {(row["rule"], row["confidence"]): row["support"] for row in rows_of(people.store / "rules")}
    for row in predictions:
        places = []
        for reason in row["reasons"]:
            assert all(key in reason["text"] for fact in reason["facts"] for key in triple(fact)[::2])
            if " ← " in reason["rule"]:
                support = rules[reason["rule"], reason["confidence"]]
                assert f"(held in {support:,} of " in reason["text"]
                places.append((support <= 5, "?y" not in reason["rule"], -reason["confidence"]))
        assert places == sorted(places)
        assert len({reason["text"] for reason in row["reasons"]}) == len(row["reasons"])
        assert [reason["rule"] for reason in row["reasons"][:1]] in ([row["explanation"]], [])
    assert max(len(row["reasons"]) for row in predictions) == 3


def test_candidates_are_cut_before_the_top_k_and_keep_their_probabilities(spark, people, predictions):
    best = next(row for row in predictions if query_of(row)[:2] == ("object", "speaks") and row["rank"] == 2)
    listed = [(best["object"], "speaks"), ("Lyon Labs", "speaks"), ("Nobody", "speaks")]
    queries = frame(spark, [(best["subject"], p, None) for p in ("speaks", "bornIn")])
    candidates = spark.createDataFrame(listed, "Entity string, predicate string")
    rows = sparkrel.predict(people.store, queries, candidates=candidates, top_k=3).collect()
    assert [(row.rank, row.object) for row in rows if row.predicate == "speaks"] == [
        (1, best["object"]),
        (2, "Lyon Labs"),
    ]
    assert (len(rows), rows[3].probability) == (5, pytest.approx(best["probability"], abs=0.005))


def test_predict_answers_every_kind_of_query_and_leaves_the_store_alone(spark, people):
    before = files_of(people.store)
    person, _, country = next(
        fact for fact in people.withheld if fact[1] == "citizenOf" and fact[0] not in people.unborn
    )
    asked = [(person, "citizenOf", None), ("?", "citizenOf", country), (person, "?", country), (person, "?", "?")]
    asked += [("Nobody", "bornIn", "?"), (person, "likes", "?")]
    rows = sparkrel.predict(people.store, frame(spark, asked), top_k=3).collect()
    assert files_of(people.store) == before
    assert Counter(row.predicted for row in rows if not row.flag) == {"object": 6, "subject": 3, "predicate": 3}
    assert {(*triple(row), row.flag, row.score) for row in rows if row.flag} == {
        ("Nobody", "bornIn", None, "unknown_entity", None),
        (person, "likes", None, "unknown_predicate", None),
    }
    assert [triple(row) for row in rows if row.rank == 1 and row.predicted == "predicate"] == [
        (person, "citizenOf", country)
    ]


def test_excluded_triples_do_not_come_back(spark, people, predictions):
    rejected = [
        triple(row) for row in predictions if query_of(row)[:2] == ("object", "citizenOf") and row["rank"] == 1
    ][:20]
    queries = frame(spark, [query for s, p, o in rejected for query in ((s, p, None), (None, p, o))])
    rows = sparkrel.predict(people.store, queries, exclude=frame(spark, rejected)).collect()
    assert len(rows) > 200
    assert not set(map(triple, rows)) & set(rejected)


def test_metrics_follow_from_predictions_by_an_independent_count(spark, people):
    test = [*people.withheld[::3], ("Nobody", "bornIn", "Paris")]
    found = {
        (row.scorer, row.metric): row.value
        for row in sparkrel.evaluate(people.store, frame(spark, test)).collect()
        if not row.predicate
    }
    queries = frame(spark, [query for s, p, o in test for query in ((s, p, None), (None, p, o))])
    lists = defaultdict(list)
    for row in sparkrel.predict(people.store, queries, top_k=64).where("flag IS NULL").collect():
        lists[query_of(row)].append(triple(row))
    truths, ranks = set(test), []
    for fact in test:
        for query in (("object", fact[1], fact[0]), ("subject", fact[1], fact[2])):
            filtered = [listed for listed in lists[query] if listed == fact or listed not in truths]
            ranks.append(filtered.index(fact) + 1 if fact in filtered else np.inf)
    assert (found["model", "triples"], found["model", "unseen_triples"]) == (len(test), 1)
    assert found["model", "mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=0.002)
    assert found["model", "hits@3"] == pytest.approx(np.mean(np.array(ranks) <= 3), abs=0.002)
    assert found["model", "mrr"] > 3 * found["baseline", "mrr"]


def test_scoring_agrees_with_the_published_rows_and_with_nothing_broadcast(spark, people, predictions):
    chosen = sorted({triple(row) for row in predictions if row["probability"] > 0.5})[::5]
    triples, results = frame(spark, [*chosen, ("Nobody", "bornIn", "Paris")]), []
    for settings in ({}, {"engine.broadcast_mb": 0, "engine.blocks": 3}, {"engine.broadcast_mb": 0.03}):
        rows = sparkrel.score(people.store, triples, settings=settings).collect()
        results.append({(*triple(row), row.predicted): row.probability for row in rows if not row.flag})
        assert results[-1] == pytest.approx(results[0], abs=1e-3)
        assert [row.subject for row in rows if row.flag] == ["Nobody"]
    # A triple is rated from its likelier end, where it may stand too far down its list to have been published.
    published = {(*triple(row), row["predicted"]): row["probability"] for row in predictions}
    both = results[0].keys() & published.keys()
    assert len(results[0]) == len(chosen) < 1.1 * len(both)
    assert {key: results[0][key] for key in both} == pytest.approx({key: published[key] for key in both}, abs=1e-3)


def test_the_index_finds_nearly_the_same_answers_as_exact_search(spark, people):
    def mrr(**settings):
        rows = sparkrel.evaluate(people.store, frame(spark, people.withheld), settings={"engine": settings})
        return {row.scorer: row.value for row in rows.where("predicate IS NULL AND metric = 'mrr'").collect()}

    assert mrr(search="indexed", broadcast_mb=0.03) == pytest.approx(mrr(search="exact"), abs=0.01)


def share_kept(rows, of):
    """Of the probability, or of the rows if they have none."""
    kept = {(*triple(row), row["predicted"]) for row in rows}
    weights = [row["probability"] or 1 for row in of]
    return np.average([(*triple(row), row["predicted"]) in kept for row in of], weights=weights)


def test_the_search_probes_until_it_finds_95_percent_of_what_exact_search_would(spark, people, tmp_path, monkeypatch):
    # Without rules, which would find the likely answers anyway.
    settings = {"model.rank": 16, "model.iterations": 2, "ranker.enabled": False, "gate.enabled": False}
    sparkrel.run(frame(spark, people.known), tmp_path, settings=settings)
    exact = rows_of(tmp_path / "predictions")
    for module in ("spark.transport", "engine.shards"):
        monkeypatch.setattr(f"sparkrel.{module}.RESULT_BYTES", 1)
    summary = sparkrel.publish(tmp_path, settings={"engine.search": "indexed"}).summary
    assert summary["index_probes"] > 1
    assert summary["index_recall"] >= 0.95
    assert share_kept(rows_of(tmp_path / "predictions"), exact) == pytest.approx(summary["index_recall"], abs=0.02)


@pytest.mark.long
def test_a_run_held_as_a_large_one_stores_its_adjacency_and_index_and_forget_drops_them(
    spark, people, tmp_path, monkeypatch
):
    monkeypatch.setattr("sparkrel.engine.layout.FLOAT32_BYTES", 0)
    monkeypatch.setattr("sparkrel.graph.encoded.BROADCAST_KEYS", 0)
    monkeypatch.setattr("sparkrel.engine.waves.FEW_BATCHES", 0)
    monkeypatch.setattr("sparkrel.pipeline.save.STORED_TRIPLES", 0)
    settings = {"model.rank": 8, "model.iterations": 2, "holdout.share": 0.01, "engine.search": "indexed"}
    sparkrel.run(frame(spark, people.known), tmp_path, predicates=["citizenOf"], settings=settings)
    first, factors = rows_of(tmp_path / "predictions"), rows_of(tmp_path / "entity_factors")
    assert not (np.array([row["factors"] for row in factors], np.float32).view(np.uint32) & 0xFFFF).any()
    with monkeypatch.context() as without_building:
        for name in ("pipeline.load.early_shards", "inference.trained.cluster_entities"):
            without_building.setattr(f"sparkrel.{name}", lambda *_: pytest.fail("built again"))
        sparkrel.publish(tmp_path, settings={"engine.search": "indexed", "engine.broadcast_mb": 0.02})
    scores = [
        {(*triple(r), r["predicted"]): r["score"] for r in rows} for rows in (first, rows_of(tmp_path / "predictions"))
    ]
    assert len(scores[0].keys() & scores[1].keys()) > 0.95 * len(first) > 100
    sparkrel.forget(tmp_path, spark.createDataFrame([[first[0]["subject"]]], "entity string"))
    assert not [*tmp_path.glob("run_adjacency/*/*.parquet"), *tmp_path.glob("run_index/*/*.parquet")]


def test_a_ranker_reads_its_features_by_name_and_one_that_is_unknown_is_refused(spark, people, cluster, monkeypatch):
    store = Store.at(spark, people.store)
    run, trained_with = find_run(store, None), feature_names(False)
    monkeypatch.setattr(models, "FEATURES", dict.fromkeys(("new", *reversed(trained_with))))
    assert models.load_model(cluster, store, run)[1].features == trained_with
    monkeypatch.delitem(models.FEATURES, "latent")
    with pytest.raises(sparkrel.InputError, match="reads the feature 'latent', which this sparkrel lacks"):
        models.load_model(cluster, store, run)


def test_a_pilot_leaves_out_many_queries_and_few_facts(people, predictions, tmp_path, monkeypatch):
    monkeypatch.setattr(default_queries, "PILOT_FROM", 0)
    store = shutil.copytree(people.store, tmp_path / "store")
    summary, rows = sparkrel.publish(store).summary, rows_of(store / "predictions")
    assert summary["queries"] < 0.8 * people.result.summary["queries"]
    assert share_kept(rows, predictions) > 0.98


def test_a_pilot_keeps_the_queries_about_an_attribute_though_they_have_no_probability(
    spark, people, tmp_path, monkeypatch
):
    monkeypatch.setattr(default_queries, "PILOT_FROM", 0)
    born = sorted({s for s, p, _ in people.known if p == "bornIn"})
    rows = [(*fact, "entity") for fact in people.known] + [
        (s, "age", str(n % 70), "literal") for n, s in enumerate(born)
    ]
    source = spark.createDataFrame(rows, "subject string, predicate string, object string, object_kind string")
    with patch.object(default_queries, "_yields", wraps=default_queries._yields) as pilot:
        sparkrel.run(source, tmp_path, rank=8, iterations=2, predicates=["age", "citizenOf"])
    assert pilot.call_count == 1
    assert "pilot.yields" in {row["name"] for row in rows_of(tmp_path / "run_arrays")}
    published = rows_of(tmp_path / "predictions")
    assert any(row["probability"] for row in published)
    assert len({row["subject"] for row in published if row["predicate"] == "age"}) > 0.9 * len(born)


def test_the_run_knows_how_many_rows_are_true_and_how_many_missing_facts_they_hold(people, predictions):
    summary, withheld = people.result.summary, set(people.withheld)
    assert summary["expected_true"] == round(sum(row["probability"] for row in predictions))
    # The run assumes one missing fact for every nine that it has, and this graph lacks a few more.
    expected = summary["expected_true"] * 9 * len(withheld) / len(people.known)
    assert expected == pytest.approx(sum(triple(row) in withheld for row in predictions), rel=0.15)
    held = len(withheld & set(map(triple, predictions))) / len(withheld)
    assert summary["metrics"]["valid"]["model"]["publication_recall"] == pytest.approx(held, abs=0.1)


def test_sql_has_each_predicted_triple_once_and_changes_nothing(spark, people, predictions):
    assert sparkrel.sql(people.store, "select * from Predicted_Triples;").count() == len(set(map(triple, predictions)))
    assert not spark.catalog.tableExists("predictions")
    for text, cause in (("DELETE FROM predictions", "changes nothing"), ("SELECT nope FROM rules", "nope")):
        with pytest.raises(sparkrel.InputError, match=cause):
            sparkrel.sql(people.store, text)


def test_score_gives_what_predict_gives_from_either_end_and_both_follow_the_missing_rate(spark, people):
    person = min(people.unborn)
    queries = frame(spark, [(person, "bornIn", "?"), ("?", "speaks", "Polish")])
    rows = {triple(row): row for row in sparkrel.predict(people.store, queries).collect()}
    rated = sparkrel.score(people.store, frame(spark, list(rows))).collect()
    assert {triple(row): row[f"{rows[triple(row)].predicted}_probability"] for row in rated} == pytest.approx(
        {key: row.probability for key, row in rows.items()}, abs=1e-4
    )
    assert all(row.probability == max(row.subject_probability, row.object_probability) for row in rated)
    fewer = sparkrel.predict(people.store, queries, settings={"ranker.missing_rate": 0.01}).collect()
    assert all(0 < row.probability < 0.5 * rows[triple(row)].probability for row in fewer)
