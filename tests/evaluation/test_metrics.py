from collections import Counter

import numpy as np
import pytest

import sparkrel
from tests.helpers import QUICK, frame, rows_of, triple


def test_the_baseline_and_latent_ranks_equal_a_dense_count_with_ties_at_their_mean(spark, tmp_path):
    random = np.random.default_rng(0)
    facts = sorted({(f"e{s}", f"p{p}", f"e{o}") for s, p, o in random.integers((30, 2, 20), size=(260, 3)) if s != o})
    test, valid = facts[::6], facts[1::12]
    train = sorted(set(facts) - set(test) - set(valid))
    result = sparkrel.run(
        frame(spark, train),
        tmp_path,
        valid=frame(spark, valid),
        test=frame(spark, test),
        settings=QUICK | {"predict.max_queries": 50},
    )
    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(tmp_path / "entity_factors")}
    matrices = {
        (row["predicate"], row["predicted"]): np.reshape(row["factors"], (8, 8))
        for row in rows_of(tmp_path / "relation_factors")
    }
    ranks = {"baseline": [], "model": []}
    for fact in test:
        for place, side in ((0, "subject"), (2, "object")):
            own, counts = fact[2 - place], Counter(known[place] for known in train if known[1] == fact[1])
            negatives = [key for key in factors if (*fact[:place], key, *fact[place + 1 :]) not in facts]
            latent = {
                key: -np.inf if key == own else factors[own] @ matrices[fact[1], side] @ factors[key] for key in factors
            }
            for scorer, scores in (("baseline", counts), ("model", latent)):
                true = scores[fact[place]]
                ranks[scorer].append(1 + sum((scores[key] > true) + (scores[key] == true) / 2 for key in negatives))
    for scorer, found in ranks.items():
        figures = result.summary["metrics"]["test"][scorer]
        assert (figures["mrr"], figures["hits@10"]) == pytest.approx(
            (np.mean(1 / np.array(found)), np.mean(np.array(found) <= 10))
        )
    assert 45 <= result.summary["queries"] <= 50 < result.summary["queries_over_budget"] + 50
    assert not set(valid) & set(map(triple, rows_of(tmp_path / "predictions")))
