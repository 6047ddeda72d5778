import numpy as np
import pytest

import sparkrel
from benchmarks.planted_classes import planted_classes
from tests.helpers import figures, frame, rows_of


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
