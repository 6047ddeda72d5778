import numpy as np
import pytest

from sparkrel.engine.lookup import LocalRows
from sparkrel.inference.feedback import Feedback, fit_discounts
from sparkrel.models.edges import Rows

ENTITIES, KINDS, FACTS = 2000, 5, 128


def discounts(seed, reviewed, confirmed_share, stated=0.5):
    """Of new triples whose subject is of kind 0, and of the others, after 60 reviews about the `reviewed` kinds."""
    random, kinds = np.random.default_rng(seed), np.arange(ENTITIES) % KINDS
    rows = (random.normal(size=(KINDS, 32))[kinds] + random.normal(size=(ENTITIES, 32))).astype(np.float32)
    subjects = np.append(random.choice(np.flatnonzero(np.isin(kinds, reviewed)), 60), random.choice(ENTITIES, FACTS))
    objects, places = random.choice(ENTITIES, len(subjects)), np.arange(len(subjects))
    fit = fit_discounts(
        rows[subjects], rows[objects], np.where(places < 60, stated, np.nan), places < 60 * confirmed_share
    )
    if fit is None:
        return 1, 1
    feedback, vectors = (
        Feedback(0 * places, subjects, objects, *fit),
        LocalRows(Rows(rows, rows[:0]), *[places[:0]] * 2),
    )
    ends, slices = (np.arange(ENTITIES), random.permutation(ENTITIES)), np.zeros(ENTITIES, int)
    found = feedback.discounts(vectors, ends[0], slices, ends[1])
    assert feedback.discounts(vectors, ends[1], slices + 1, ends[0]) == pytest.approx(found, abs=1e-4)
    assert (feedback.discounts(vectors, ends[0], slices + 2, ends[1]) == 1).all()
    return found[kinds == 0].mean(), found[kinds > 0].mean()


@pytest.mark.parametrize("seed", range(3))
def test_rejections_of_one_kind_discount_that_kind_alone(seed):
    of_kind, of_others = discounts(seed, [0], 0)
    assert of_kind < 0.5
    assert of_others > 0.95


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("reviewed", "confirmed_share", "stated"),
    [(range(KINDS), 0, 0.5), ([0], 0.5, 0.5), ([0], 0.1, 0.1), ([0], 0, 1e-4)],
    ids=["only rejections, of all kinds", "as stated", "unlikely as stated", "never believed"],
)
def test_the_choice_of_what_was_reviewed_bends_nothing(seed, reviewed, confirmed_share, stated):
    assert min(discounts(seed, reviewed, confirmed_share, stated)) > 0.95
