"""A small neural network that adds a correction to a given score, fitted by Adam."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from sparkrel.numeric.arrays import Array, run_starts, spans, starts_of, windows

HIDDEN = (32, 16)
STEPS = 5_000
MAX_EPOCHS = 8
BATCH_ROWS = 1_500
LEARNING_RATE = 0.015


class Examples(NamedTuple):
    """Rows of features, in runs that belong to one query."""

    starts: Array
    features: Array
    slices: Array
    offsets: Array
    """The score that the network corrects."""
    labels: Array
    weights: Array

    @classmethod
    def joined(cls, parts: "list[Examples]") -> "Examples":
        starts = starts_of(np.concatenate([np.diff(part.starts) for part in parts]))
        return cls(starts, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))

    @classmethod
    def of(cls, queries: Array, features: Array, *columns: Array) -> "Examples":
        return cls(run_starts(queries), features.astype(np.float16), *columns)

    def take(self, queries: Array) -> "Examples":
        sizes = self.starts[queries + 1] - self.starts[queries]
        rows = spans(self.starts[queries], sizes)
        return Examples(starts_of(sizes), *(column.take(rows, axis=0) for column in self[1:]))


Gradient = Callable[[Array, Examples], Array]


class Network(NamedTuple):
    centre: Array
    scale: Array
    first: Array
    first_bias: Array
    slice_bias: Array
    """Lets each directed slice shift the first layer."""
    second: Array
    second_bias: Array
    output: Array
    direct: Array
    bias: Array

    @classmethod
    def mean(cls, members: "list[Network]") -> "Network":
        """One wider network that gives the members' mean."""
        members = [member._centred_like(members[0]) for member in members]
        each = cls(*zip(*members, strict=True))  # type: ignore[arg-type]
        return members[0]._replace(
            **{
                name: np.concatenate(getattr(each, name), axis=-1)
                for name in ("first", "first_bias", "slice_bias", "second_bias")
            },
            second=block_diag(*each.second),
            output=np.concatenate(each.output) / len(members),
            direct=np.mean(each.direct, axis=0),
            bias=np.mean(each.bias, axis=0),
        )

    def __call__(self, features: Array, slices: Array) -> Array:
        return self._layers(features, slices)[-1]

    def _centred_like(self, other: "Network") -> "Network":
        """The same function, on the other's standardized inputs."""
        ratio, shift = self.scale / other.scale, (other.centre - self.centre) * self.scale
        return self._replace(
            **{"centre": other.centre, "scale": other.scale},
            **{"first": self.first * ratio[:, None], "first_bias": self.first_bias + shift @ self.first},
            **{"direct": self.direct * ratio, "bias": self.bias + shift @ self.direct},
        )

    def _layers(self, features: Array, slices: Array) -> tuple[Array, Array, Array, Array]:
        inputs = features - self.centre
        inputs *= self.scale
        first = inputs @ self.first
        first += (self.slice_bias + self.first_bias).take(slices, axis=0)
        second = np.maximum(first, 0, out=first) @ self.second
        second += self.second_bias
        return inputs, first, second, np.maximum(second, 0, out=second) @ self.output + inputs @ self.direct + self.bias

    def _gradients(self, batch: Examples, gradient: Gradient) -> list[Array]:
        inputs, first, second, scores = self._layers(batch.features.astype(np.float32), batch.slices)
        on_scores = gradient(scores + batch.offsets, batch).astype(np.float32)
        on_second = np.outer(on_scores, self.output)
        on_second *= second > 0
        on_first = on_second @ self.second.T
        on_first *= first > 0
        by_query = np.add.reduceat(on_first, batch.starts[:-1])
        on_slices = np.zeros_like(self.slice_bias)
        np.add.at(on_slices, batch.slices[batch.starts[:-1]], by_query)
        return [
            *(inputs.T @ on_first, by_query.sum(axis=0), on_slices),
            *(first.T @ on_second, np.ones_like(on_scores) @ on_second),
            *(on_scores @ second, on_scores @ inputs, on_scores.sum(keepdims=True)),
        ]


def fit_network(examples: Examples, gradient: Gradient, slices: int, decay: float, seed: int) -> Network:
    """`gradient` gives the loss's derivative by each row's score."""
    random = np.random.default_rng(seed)
    network = _initial_network(examples.features, slices, random)
    weights = network[2:]
    momenta, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    queries = len(examples.starts) - 1
    batch_queries = max(1, BATCH_ROWS * queries // len(examples.labels))
    batches = [
        order[window]
        for order in (random.permutation(queries) for _ in range(MAX_EPOCHS))
        for window in windows(queries, batch_queries)
    ][:STEPS]
    # The matrices are too small for threads to pay.
    with threadpool_limits(1):
        for step, chosen in enumerate(batches, 1):
            rate = LEARNING_RATE * min(step / 30, 1 - (step - 1) / len(batches))
            slopes = network._gradients(examples.take(chosen), gradient)
            for weight, slope, momentum, square in zip(weights, slopes, momenta, squares, strict=True):
                momentum += 0.1 * (slope - momentum)
                square += 0.01 * (slope * slope - square)
                weight -= rate * (momentum / (np.sqrt(square / (1 - 0.99**step)) + 1e-6) + decay * weight)
    return network


def _initial_network(features: Array, slices: int, random: np.random.Generator) -> Network:
    """Its correction starts at zero."""
    sample = features[:: max(1, len(features) // 100_000)].astype(np.float64)
    width, (wide, narrow) = features.shape[1], HIDDEN
    arrays = (
        *(sample.mean(axis=0), 1 / np.maximum(sample.std(axis=0), 0.1)),
        *(random.normal(0, width**-0.5, (width, wide)), np.zeros(wide), np.zeros((slices, wide))),
        *(random.normal(0, wide**-0.5, (wide, narrow)), np.zeros(narrow)),
        *(np.zeros(narrow), np.zeros(width), np.zeros(1)),
    )
    return Network(*(array.astype(np.float32) for array in arrays))
