"""The calibration on made-up cases whose true chances are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.isotonic import isotonic_regression

from sparkrel.inference.calibration import FOLDS, combine_folds, count_cases, fit_fold, pool_violators
from sparkrel.inference.network import Examples, Network

LABELLED = 0.3


def cases(chances, slices, features):
    labels = np.random.default_rng(1).random(len(chances)) < LABELLED * chances
    zeros = np.zeros(len(chances), np.float32)
    return Examples.of(np.arange(len(chances)), features, slices, zeros, labels, zeros + 1)


@pytest.fixture(scope="module")
def fitted():
    """Slice 0 is never likelier than 0.3. Slice 1 has more labels than the assumed missing rate allows."""
    features, slices = np.random.default_rng(0).normal(3, 1, (60_000, 4)), np.arange(60_000) % 2
    examples = cases(expit(3 * features[:, 0] - 11) * np.where(slices, 2.5, 0.3), slices, features)
    folds = [fit_fold(examples, fold, LABELLED, 2, 0) for fold in range(FOLDS)]
    return combine_folds(examples, folds, LABELLED), [network for network, _ in folds]


def chances(calibration, firsts, k):
    features = np.column_stack((firsts, np.full((len(firsts), 3), 3))).astype(np.float32)
    return calibration.chances(features, np.full(len(firsts), k), np.zeros(len(firsts)))


def test_chances_are_right_where_there_are_cases_and_claim_no_more_far_from_them(fitted):
    firsts = np.array([2, 3, 3.5, 4, 5])
    assert chances(fitted[0], firsts, 0) == pytest.approx(0.3 * expit(3 * firsts - 11), abs=0.05)
    assert chances(fitted[0], [50], 0) < 0.4
    assert 0.95 < chances(fitted[0], [50], 1) < 0.9999
    assert chances(fitted[0], [-50], 1) > 1e-5


def test_the_mean_network_gives_the_mean_of_networks_that_saw_other_rows(fitted):
    features, slices = np.random.default_rng(2).normal(0, 3, (50, 4)).astype(np.float32), np.arange(50) % 2
    members = [
        network._replace(centre=network.centre + n, scale=network.scale * (n + 1))
        for n, network in enumerate(fitted[1])
    ]
    expected = np.mean([member(features, slices) for member in members], axis=0)
    assert Network.mean(members)(features, slices) == pytest.approx(expected, abs=1e-3)


def test_few_cases_support_little_however_sure_the_networks_are():
    def highest(count):
        examples = cases(np.full(count, 1 / LABELLED), np.zeros(count, int), np.zeros((count, 1)))
        return count_cases(np.ones(count), examples, 1.0, 1)

    assert (highest(8).found[-1], highest(8).ceilings[0], highest(998).found[-1]) == pytest.approx(
        (0.9, 2 / 3, 0.999), rel=0.01
    )


def test_the_sure_cases_of_a_slice_do_not_vouch_for_an_entity_that_is_unsuited_to_its_role():
    # As when all customers have a city, and a product scores like a customer whose city was held out.
    strata = (np.arange(200) >= 190).astype(int)
    examples = cases(np.where(strata, 0, 1 / LABELLED), strata, np.zeros((200, 1)))
    suited, unsuited = count_cases(np.ones(200), examples, LABELLED, 1).ceilings
    assert suited > 1
    assert unsuited < 0.02


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10))
def test_pooling_gives_the_nearest_list_that_never_rises(values):
    pooled = np.array([values])
    pool_violators(pooled)
    assert pooled[0] == pytest.approx(isotonic_regression(values, increasing=False), abs=1e-9)


def test_another_missing_rate_rescales_the_chances_as_the_count_of_unseen_facts(fitted):
    # Of 100 true cases, 70 were missing at a rate of 0.1. At 0.2 the odds are 2.25 times as high, so 157.5 are.
    more = fitted[0].assuming(0.2, 0.1)
    assert more.still_unseen == pytest.approx(157.5 / 187.5)
    assert chances(more, [3], 0) == pytest.approx(1.875 * chances(fitted[0], [3], 0))
