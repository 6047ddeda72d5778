import numpy as np

from sparkrel.inference.fitting import _softmax_gradient
from sparkrel.inference.network import Examples, _initial_network


def test_the_rankers_gradients_match_finite_differences():
    random = np.random.default_rng(0)
    labels, queries = np.isin(np.arange(12), (0, 1, 7)), np.arange(12) // 6
    batch = Examples.of(queries, random.normal(size=(12, 5)), queries, random.normal(size=12), labels, 1.0 + ~labels)
    network = _initial_network(batch.features, 2, random)
    network = type(network)(*(weight + random.normal(0, 0.1, weight.shape) for weight in network))

    def loss():
        strengths = batch.weights * np.exp(network(batch.features.astype(float), batch.slices) + batch.offsets)
        negatives = np.bincount(queries, strengths * ~labels)[queries]
        return -np.log(strengths / (strengths + negatives))[labels].sum()

    for weight, slope in zip(network[2:], network._gradients(batch, _softmax_gradient), strict=True):
        direction, before = random.normal(size=weight.shape), loss()
        weight += 1e-7 * direction
        np.testing.assert_allclose((loss() - before) / 1e-7, np.vdot(slope, direction), rtol=1e-3, atol=1e-4)


def test_the_mean_of_networks_gives_the_mean_of_their_scores():
    random = np.random.default_rng(0)
    features, slices = random.normal(size=(9, 5)), np.arange(9) % 2
    start = _initial_network(features, 2, random)
    members = [type(start)(*start[:2], *(random.normal(size=weight.shape) for weight in start[2:])) for _ in range(3)]
    np.testing.assert_allclose(
        type(start).mean(members)(features, slices), np.mean([net(features, slices) for net in members], axis=0)
    )
