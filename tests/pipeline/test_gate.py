"""What the gate stops, and what it lets through."""

import random
import shutil

import pytest

import sparkrel
from sparkrel import GateError
from sparkrel.synthetic.people import true_facts
from tests.helpers import frame, rows_of

FACTS = true_facts(500)
CHEAP = {"model.rank": 24, "ranker.enabled": False, "predict.max_queries": 50}


def shuffled(facts):
    subjects, predicates, objects = zip(*facts, strict=True)
    return list(zip(subjects, predicates, random.Random(0).sample(objects, len(objects)), strict=True))


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate") / "store"
    # An experiment that was never published must not change what later runs hold out.
    sparkrel.train(frame(spark, FACTS), folder, iterations=1, settings=CHEAP | {"holdout.share": 0.03})
    summary = sparkrel.run(frame(spark, FACTS), folder, run_id="good", settings=CHEAP).summary
    assert (summary["share"], summary["gate"]["verdict"]) == (0.1, "passed")
    return folder


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        (shuffled(FACTS), "of the triples of the published graph are no longer in the input"),
        ([(o, p, s) if p == "bornIn" else (s, p, o) for s, p, o in FACTS], "100% of the triples of predicate 'bornIn'"),
        (random.Random(0).sample(FACTS, len(FACTS) * 55 // 100), "the input shrank"),
        (FACTS + shuffled(FACTS * 2), "clearly below .* run good on its own input"),
    ],
    ids=["objects shuffled", "one predicate swapped", "45% lost", "noise added"],
)
def test_a_destroyed_input_is_not_published(spark, published, tmp_path, facts, reason):
    store = shutil.copytree(published, tmp_path / "store")
    with pytest.raises(GateError, match=reason):
        sparkrel.run(frame(spark, facts), store, settings=CHEAP)
    assert {row["run_id"] for row in rows_of(store / "predictions")} == {"good"}


def test_a_graph_with_nothing_to_learn_is_refused_as_such(spark, tmp_path):
    draw = random.Random(0)
    facts = [(f"e{draw.randrange(800)}", f"p{draw.randrange(4)}", f"e{draw.randrange(800)}") for _ in range(6000)]
    with pytest.raises(GateError, match=r"published: its held-out MRR of 0\.0\d+ is no better than guessing\. "):
        sparkrel.run(frame(spark, facts), tmp_path, settings=CHEAP)
