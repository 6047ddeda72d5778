"""The contract that every model keeps, the papers' protocols, and attributes."""

import numpy as np
import pytest

import sparkrel
from sparkrel.config import AttributeSettings
from sparkrel.graph.attributes import MARK, attribute_triples
from sparkrel.models import MODELS
from sparkrel.pipeline import training
from sparkrel.synthetic.classes import planted_classes
from sparkrel.synthetic.people import true_facts, withhold
from tests.helpers import frame, rows_of, triple

KNOWN, WITHHELD = withhold(true_facts(300))


def figures(rows):
    return {(row.scorer, row.metric): row.value for row in rows.where("predicate IS NULL").collect()}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_resumes_publishes_predicts_scores_evaluates_and_starts_warm(spark, tmp_path, monkeypatch, name):
    settings = {
        "model.name": name,
        "model.rank": 16,
        "model.max_iterations": 10,
        "ranker.enabled": False,
        "gate.enabled": False,
    }
    settings |= {"predict.max_queries": 100, "store.checkpoint_seconds": 0}
    first, losses, checkpointer = frame(spark, KNOWN[20:]), [], training.checkpointer

    def crashing(job, run):
        """Saves the first iteration alone, and fails at the next better one."""

        def save(state, history):
            if len(history) > 1:
                losses.extend(step.loss for step in history)
                raise OSError("out of power")
            checkpointer(job, run)(state, history)

        return save

    monkeypatch.setattr(training, "checkpointer", crashing)
    with pytest.raises(OSError, match="out of power"):
        sparkrel.run(first, tmp_path, run_id="one", settings=settings)
    resumed = []
    monkeypatch.setattr(training, "checkpointer", lambda *_: lambda _, history: resumed.append(list(history)))
    sparkrel.run(first, tmp_path, run_id="one", settings=settings)
    assert [step.loss for step in resumed[0]] == pytest.approx(losses, rel=1e-5)

    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(tmp_path / "entity_factors")}
    matrices = {
        (row["predicate"], row["predicted"]): np.reshape(row["factors"], (16, 16))
        for row in rows_of(tmp_path / "relation_factors")
    }
    asked = sparkrel.predict(tmp_path, frame(spark, [("?", "bornIn", "Lyon")])).collect()
    rated = sparkrel.score(tmp_path, frame(spark, [triple(asked[0])])).collect()
    for row in (*rows_of(tmp_path / "predictions"), *asked, *rated):
        own = row["object" if row["predicted"] == "subject" else "subject"]
        expected = factors[own] @ matrices[row["predicate"], row["predicted"]] @ factors[row[row["predicted"]]]
        assert row["latent_score"] == pytest.approx(expected, abs=1e-3)
    found = figures(sparkrel.evaluate(tmp_path, frame(spark, WITHHELD), protocol="predicates"))
    assert found["latent", "mean_rank"] < 0.9 * found["baseline", "mean_rank"]

    warm = sparkrel.train(frame(spark, [*KNOWN, ("Lyon", "twinOf", "Leeds")]), tmp_path, settings=settings).summary
    assert warm["warm_start"] == "one"
    assert warm["iterations"] <= 4
    assert warm["metrics"]["valid"]["latent"]["hits@10"] > 0.1


def test_predicate_ranks_follow_from_the_published_factors(spark, people):
    test = [*people.withheld[::5], ("Paris", "unheardOf", "Rome")]
    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(people.store / "entity_factors")}
    matrices = {
        row["predicate"]: np.reshape(row["factors"], (32, 32))
        for row in rows_of(people.store / "relation_factors")
        if row["predicted"] == "object"
    }
    ranks = [
        sum(factors[s] @ other @ factors[o] >= factors[s] @ matrices[p] @ factors[o] for other in matrices.values())
        for s, p, o in test[:-1]
    ] + [len(matrices)]
    found = figures(sparkrel.evaluate(people.store, frame(spark, test), protocol="predicates"))
    expected = np.mean(ranks), np.median(ranks), np.mean(np.array(ranks) <= 0.2 * len(matrices)), 1
    names = "mean_rank", "median_rank", "top_20_percent", "unseen_triples"
    assert [found["latent", name] for name in names] == pytest.approx(expected, abs=0.02)


def test_cross_validation_finds_planted_structure_and_none_in_noise(spark, tmp_path, people):
    planted, _ = planted_classes(30, 3, seed=1)
    noise = np.column_stack((planted[:, :2], np.random.default_rng(0).integers(30, size=len(planted))))
    noise[:, 0] = np.random.default_rng(1).permutation(noise[:, 0])
    areas = []
    for name, triples in (("planted", planted), ("noise", noise)):
        keys = frame(spark, triples.astype(str).tolist())
        sparkrel.train(keys, tmp_path / name, model="rescal", rank=4, iterations=2, settings={"ranker.enabled": False})
        areas.append(figures(sparkrel.evaluate(tmp_path / name, protocol="cells"))["latent", "auc_pr"])
    assert areas[0] > 2 * areas[1]
    assert areas[1] == pytest.approx(len(noise) / 3600, abs=0.06)
    with pytest.raises(sparkrel.InputError, match="Give either --test"):
        sparkrel.evaluate(people.store)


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
