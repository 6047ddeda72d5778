"""One run with labels, reviews and candidates, on a graph in which only words tell who makes what."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import sparkrel
from sparkrel.synthetic.people import save
from tests.helpers import ROUTED, command, frame, rows_of, traces, triple

PRODUCTS, MAKERS = 2400, 600
REJECTED, CONFIRMED = ("p2399", "madeBy", "m599"), ("p2398", "madeBy", "m3")
FALSE, OVERRULED = ("p2397", "madeBy", "m597"), ("p0", "madeBy", "m0")
UNLINKED = range(PRODUCTS - 60, PRODUCTS)
SOLD_OUT = {f"m{n}" for n in range(560, 570)}


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """The last products have no link, and the description of each product names its maker."""
    folder, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    labels = [(f"m{n}", f"Brand{n}", "a maker") for n in range(MAKERS)] + [("madeBy", "is made by", "")]
    labels += [(f"p{n}", f"Item{n}", f"kind{random.integers(40)} by brand{n % MAKERS}") for n in range(PRODUCTS)]
    facts = [(f"p{n}", "madeBy", f"m{n % MAKERS}", "1") for n in range(UNLINKED.start)] + [(*FALSE, "0")]
    store = folder / "store"
    reviewed = sparkrel.review(store, confirm=frame(spark, [CONFIRMED]), reject=frame(spark, [OVERRULED]))
    assert reviewed.summary == {"confirmed": 1, "rejected": 1}
    spark.sql(f"INSERT INTO delta.`{store / 'reviews'}` VALUES {(*REJECTED, ' Rejected')!r}"[:-1] + ", NULL)")
    result = sparkrel.run(
        save(facts, folder / "facts.tsv"),
        store,
        labels=save(labels, folder / "labels.tsv"),
        candidates=save([[key] for key, *_ in labels if key not in SOLD_OUT], folder / "stock.txt"),
        rank=8,
        iterations=2,
        settings={"holdout.share": 0.2},
    )
    return SimpleNamespace(store=store, summary=result.summary, rows=rows_of(store / "predictions"))


def test_words_alone_predict_and_reasons_and_rows_have_names(shop):
    assert (shop.summary["ranker"], shop.summary["entities"]) == ("fitted", PRODUCTS + MAKERS)
    best = {row["subject"]: row for row in shop.rows if row["predicted"] == "object" and row["rank"] == 1}
    free = [n for n in UNLINKED[:-3] if f"m{n % MAKERS}" not in SOLD_OUT]
    assert [best[f"p{n}"]["object"] for n in free] == [f"m{n % MAKERS}" for n in free]
    row = best["p2340"]
    assert (row["subject_name"], row["object_name"]) == ("Item2340", "Brand540")
    assert row["reasons"][0]["text"].startswith('Item2340 has "brand540" in its description, and ')
    assert any("is made by" in reason["text"] for row in shop.rows for reason in row["reasons"])
    assert all(row["entity_name"] for row in rows_of(shop.store / "entity_factors"))


def test_no_answer_is_sold_out_reviewed_or_marked_false(shop):
    assert not SOLD_OUT & {row[row["predicted"]] for row in shop.rows}
    assert not {REJECTED, CONFIRMED, FALSE, OVERRULED} & set(map(triple, shop.rows))
    assert (shop.summary["reviewed"], shop.summary["triples"]) == (3, UNLINKED.start)


def test_later_reviews_count_at_once_and_routed_rows_give_the_same(spark, shop, tmp_path, capsys):
    store, wrong = shutil.copytree(shop.store, tmp_path / "store"), ("p2340", "madeBy", "m540")
    files = [save([fact], tmp_path / f"{name}.tsv") for name, fact in (("wrong", wrong), ("back", REJECTED))]
    assert command(capsys, "review", "--store", store, "--confirm", files[0], "--reject", files[0])[0] == 2
    assert command(capsys, "review", "--store", store, "--reject", files[0], "--withdraw", files[1]) == (
        0,
        {"confirmed": 1, "rejected": 2},
    )
    queries = frame(spark, [(fact[0], "madeBy", None) for fact in (wrong, REJECTED, ("p2341",))])
    rows = {triple(row): row for row in sparkrel.predict(store, queries, top_k=1, settings=ROUTED).collect()}
    assert REJECTED in rows
    assert wrong not in rows
    (before,) = (row for row in shop.rows if (row["subject"], row["predicted"], row["rank"]) == ("p2341", "object", 1))
    after = rows[triple(before)].asDict(True)
    assert (after["reasons"], after["object_name"]) == (before["reasons"], before["object_name"])
    assert after["probability"] == pytest.approx(before["probability"], abs=1e-3)


def test_forget_erases_names_words_and_reviews(spark, shop, tmp_path):
    store = shutil.copytree(shop.store, tmp_path / "store")
    sparkrel.sql(store, "SELECT subject_name, get(reasons, 0).text AS why FROM predictions", output=store / "plain")
    assert {path.relative_to(store).parts[0] for path in traces(store, "Item2398") | traces(store, "p2398")} >= {
        "run_names",
        "reviews",
    }
    assert traces(store / "plain", "Item2341")
    sparkrel.forget(store, spark.createDataFrame([["p2398"], ["p2341"]], "entity string"))
    assert not [text for text in ("Item2398", "p2398", "Item2341") if traces(store, text)]
    assert traces(store / "plain", "Item2342")


def test_rdf_has_its_own_names_and_every_command_follows_reviews_and_candidates(spark, tmp_path):
    label, kind = "http://www.w3.org/2000/01/rdf-schema#label", "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
    lines = [f'<x:b{n}> <x:on> <x:s{n % 3}> ; <{label}> "Book {n}"@en, "Buch {n}"@de .' for n in range(30)]
    lines += [f"<x:b{n}> a <x:K{n % 3}> ." for n in range(2, 30)] + [f'<x:on> <{label}> "stands on" .']
    (tmp_path / "books.ttl").write_text("\n".join([*lines, '<x:K1> <http://schema.org/name> "Poem" .']))
    store, rejected, confirmed = tmp_path / "store", ("x:b0", kind, "x:K0"), ("x:b0", "x:on", "x:s1")
    sparkrel.train(tmp_path / "books.ttl", store, rank=8, iterations=2)
    sparkrel.review(store, reject=frame(spark, [rejected]), confirm=frame(spark, [confirmed]))

    rated = {triple(row): row for row in sparkrel.score(store, frame(spark, [rejected, confirmed])).collect()}
    assert [(rated[fact].flag, rated[fact].known) for fact in (rejected, confirmed)] == [
        ("rejected", False),
        (None, True),
    ]
    assert rated[rejected].subject_name == "Book 0"
    assert rated[rejected].reasons[0].text.startswith("Book 0 stands on x:s0")
    classes = spark.createDataFrame([["x:K0"], ["x:K1"]], "entity string")
    labels = {
        (row.entity_name, row.label, row.label_name) for row in sparkrel.classify(store, candidates=classes).collect()
    }
    assert ("Book 1", "x:K1", "Poem") in labels
    assert not [row for row in labels if row[:2] == ("Book 0", "x:K0") or row[1] == "x:K2"]
    certain = sparkrel.query(store, "?b <x:on> <x:s1>").where("probability = 1")
    assert {row.b_name for row in certain.collect()} == {f"Book {n}" for n in (0, *range(1, 30, 3))}
    (tmp_path / "new.ttl").write_text(f'<x:new> <x:on> <x:s2> ; <{label}> "Newcomer" .')
    asked = frame(spark, [("x:new", kind, None)])
    rows = sparkrel.fold_in(store, tmp_path / "new.ttl", queries=asked, candidates=classes).collect()
    assert {(row.subject_name, row.object) for row in rows} == {("Newcomer", "x:K0"), ("Newcomer", "x:K1")}
