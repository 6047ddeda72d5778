import numpy as np
import pytest

import sparkrel
from sparkrel import InputError
from tests.helpers import ROUTED, files_of, frame, rows_of, triple


def test_fold_in_places_new_entities_and_moves_no_old_one(spark, people, tmp_path):
    before, new = (
        files_of(people.store),
        [("Zed", "bornIn", "Osaka"), ("Zed", "livesIn", "Osaka"), ("Zed", "owns", "Yen"), ("Yan", "marriedTo", "Zed")],
    )
    rows = sparkrel.fold_in(people.store, frame(spark, new), factors=tmp_path / "rows").collect()
    best = {triple(row): row for row in rows if row.rank == 1}
    assert best["Zed", "citizenOf", "Japan"].probability > 0.5
    assert not set(map(triple, rows)) & set(new)
    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(tmp_path / "rows")}
    assert factors.keys() == {"Zed", "Yan"}
    japan = next(row["factors"] for row in rows_of(people.store / "entity_factors") if row["entity"] == "Japan")
    matrix = next(
        row["factors"]
        for row in rows_of(people.store / "relation_factors")
        if (row["predicate"], row["predicted"]) == ("citizenOf", "object")
    )
    assert (
        0.05
        < best["Zed", "citizenOf", "Japan"].latent_score
        == pytest.approx(factors["Zed"] @ np.reshape(matrix, (32, 32)) @ japan, abs=1e-4)
    )
    routed = (
        sparkrel.fold_in(
            people.store, frame(spark, new), queries=frame(spark, [("Zed", "citizenOf", "?")]), settings=ROUTED
        )
        .where("rank = 1")
        .head()
    )
    assert routed.latent_score == pytest.approx(best[triple(routed)].latent_score, abs=1e-3)
    with pytest.raises(InputError, match="has 0 new entities"):
        sparkrel.fold_in(people.store, frame(spark, [("Paris", "partOf", "Spain")]))
    assert files_of(people.store) == before
