import random

import pytest

import sparkrel
from sparkrel import InputError
from tests.helpers import QUICK, ROUTED


def test_resolve_finds_the_twice_listed_books_also_within_a_type_and_with_rows_routed(library):
    def books(**options):
        return {
            (*row[:2], row.cluster): row.score
            for row in sparkrel.resolve(library, **options).collect()
            if row.entity[0] == "b"
        }

    found = books()
    assert set(found) == {("b3", "b3 again", "b3"), ("b5", "b5 again", "b5")}
    fiction = books(type="Fiction", settings=ROUTED)
    assert fiction["b3", "b3 again", "b3"] == pytest.approx(found["b3", "b3 again", "b3"])
    assert not any("b5" in pair for pair in fiction)
    with pytest.raises(InputError, match="No entity has the type 'Film'"):
        sparkrel.resolve(library, type="Film")


def test_resolve_counts_an_exact_value_for_more_than_its_bin_and_names_the_fields(spark, tmp_path):
    draw = random.Random(0)
    people = {
        f"c{n}": (f"first{draw.randrange(25)} last{draw.randrange(25)}", str(20 + n % 50), f"city{draw.randrange(8)}")
        for n in range(400)
    }
    twins = {(f"c{n}", f"c{n}b") for n in range(20)}
    people |= {twin: people[key] for key, twin in twins} | {"namesake": (people["c31"][0], "52", people["c31"][2])}
    fields = (("name", "literal"), ("age", "literal"), ("city", "entity"))
    rows = [(key, p, o, kind) for key, values in people.items() for (p, kind), o in zip(fields, values, strict=True)]
    sparkrel.train(
        spark.createDataFrame(rows, "s string, p string, o string, object_kind string"),
        tmp_path,
        rank=16,
        settings=QUICK,
    )
    rated = {
        row[:2]: row for row in sparkrel.resolve(tmp_path, settings={"analysis.duplicate_probability": 0}).collect()
    }
    assert {pair for pair, row in rated.items() if row.probability >= 0.5} == twins
    assert rated["c0", "c0b"][5:8] == (["age", "city", "name"], [], [])
    assert rated["c31", "namesake"][5:8] == (["city", "name"], ["age"], [])


def test_resolve_scores_every_candidate_alike_with_edges_routed(people):
    everything = {"analysis.duplicate_score": 0, "analysis.duplicate_margin": 0}
    broadcast, routed = (
        {row[:2]: row.score for row in sparkrel.resolve(people.store, settings=everything | way).collect()}
        for way in ({}, ROUTED)
    )
    assert len(broadcast) > 1000
    assert sum(routed.get(pair) == pytest.approx(score, abs=1e-3) for pair, score in broadcast.items()) > 0.99 * len(
        broadcast
    )
