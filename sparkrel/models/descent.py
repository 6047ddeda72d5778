"""Conjugate gradients on many small quadratics at once, one to a row."""

from collections.abc import Callable

import numpy as np

from sparkrel.numeric.arrays import Array, kernel
from sparkrel.numeric.simd import add_scaled, dot

PRODUCTS = 3


def newton_steps(gradients: Array, curve: Callable[[Array], Array], products: int = PRODUCTS) -> Array:
    """Nearly −H⁻¹g for each row g, where `curve` multiplies each row by its own H."""
    residuals = -gradients
    directions, steps = residuals.copy(), np.zeros_like(residuals)
    for _ in range(products):
        _conjugate_steps(steps, residuals, directions, curve(directions).astype(steps.dtype, copy=False))
    return steps


@kernel
def conjugate_step(step: Array, residual: Array, direction: Array, curved: Array) -> None:
    before = dot(residual, residual)
    if before >= 1e-20:
        length = before / dot(direction, curved)
        add_scaled(step, length, direction)
        add_scaled(residual, -length, curved)
        kept = dot(residual, residual) / before
        for j in range(len(residual)):
            direction[j] = residual[j] + kept * direction[j]


@kernel
def _conjugate_steps(steps: Array, residuals: Array, directions: Array, curved: Array) -> None:
    for i in range(len(steps)):
        conjugate_step(steps[i], residuals[i], directions[i], curved[i])
