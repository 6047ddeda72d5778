from collections import defaultdict

import numpy as np
import pytest

import sparkrel
from sparkrel.numeric.arrays import unit
from tests.helpers import ROUTED, command, files_of, rows_of, triple


def test_similar_entities_equal_a_dense_search_and_similar_predicates_share_their_ends(capsys, spark, people, tmp_path):
    stored = rows_of(people.store / "entity_factors")
    keys, rows = [row["entity"] for row in stored], unit(np.array([row["factors"] for row in stored]))
    cosines = rows @ rows.T - 2 * np.eye(len(rows))
    before = files_of(people.store)
    flags = [word for name, value in ROUTED.items() for word in ("--set", f"{name}={value}")]
    assert (
        command(capsys, "similar", "--store", people.store, "--output", tmp_path / "near", *flags)[1]["row_count"]
        == 10 * rows.any(axis=1).sum()
    )
    edges = defaultdict(set)
    for s, p, o in people.known:
        edges[s].add((None, p, o))
        edges[o].add((s, p, None))
    for row in rows_of(tmp_path / "near"):
        common = edges[row["entity"]] & edges[row["neighbor"]]
        listed = {tuple(None if key == row["entity"] else key for key in triple(fact)) for fact in row["shared"]}
        assert listed <= common
        assert len(listed) == min(3, len(common))
        own = cosines[keys.index(row["entity"])]
        assert (own[keys.index(row["neighbor"])], np.sort(own)[-row["rank"]]) == pytest.approx(
            [row["score"]] * 2, abs=1e-5
        )
    nearest = {
        row.predicate: row.neighbor for row in sparkrel.similar(people.store, of="predicates", top_k=1).collect()
    }
    assert nearest["bornIn"] == "livesIn"
    asked = spark.createDataFrame([("Nobody",), ("Pariss",), ("rome ",), ("Paris",)], "entity string")
    assert {
        row.entity: (row.flag, row.suggestions and row.suggestions[0])
        for row in sparkrel.similar(people.store, entities=asked, top_k=1).collect()
    } == {
        "Nobody": ("unknown_entity", None),
        "Pariss": ("unknown_entity", "Paris"),
        "rome ": ("unknown_entity", "Rome"),
        "Paris": (None, None),
    }
    assert files_of(people.store) == before
