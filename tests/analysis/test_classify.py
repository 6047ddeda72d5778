from collections import defaultdict

import numpy as np
import pytest

import sparkrel
from sparkrel import InputError
from tests.helpers import frame


def test_classify_gives_missing_types_with_their_superclasses_and_none_that_is_known(library, people):
    given = defaultdict(list)
    for row in sparkrel.classify(library).collect():
        given[row.entity].append(row.label)
    assert (given["b0"][:3], given["b1"][:3], given["b2"][0]) == (
        ["Novel", "Fiction", "Book"],
        ["Poem", "Fiction", "Book"],
        "Atlas",
    )
    assert not {"Novel", "Fiction", "Book"} & set(given["b3"])
    assert {label for some in given.values() for label in some} <= {"Novel", "Poem", "Atlas", "Fiction", "Book"}
    with pytest.raises(InputError, match="with --predicates"):
        sparkrel.classify(people.store)


@pytest.mark.parametrize(("search", "error"), [("exact", 1e-6), ("indexed", 0.01)])
def test_classify_agrees_with_predict_and_makes_one_guess_where_nothing_is_likely(spark, people, search, error):
    queries = frame(spark, [(key, "bornIn", "?") for key in people.unborn])
    predicted = {row.subject: row for row in sparkrel.predict(people.store, queries, top_k=1).collect()}
    settings = {"predict.min_probability": 0.95, "engine.search": search}
    rows = sparkrel.classify(people.store, predicates=["bornIn"], settings=settings).collect()
    guesses = [row for row in rows if row.entity in predicted]
    assert sorted(row.entity for row in guesses) == sorted(predicted)
    assert np.mean([row.label == predicted[row.entity].object for row in guesses]) > 0.95
    assert np.mean([abs(row.probability - predicted[row.entity].probability) for row in guesses]) < error
    assert "Japan" in {row.entity for row in rows}
    assert all(row.probability >= 0.95 for row in rows if row.known_answers)
