"""A graph drawn from a stochastic block model."""

import numpy as np

from sparkrel.numeric.arrays import Array

PREDICATES = 4
TRIED_PER_ENTITY = 75


def planted_classes(entities: int, classes: int, seed: int) -> tuple[Array, Array]:
    """Rows of (s, p, o), and each entity's class. A fifth of the blocks are 50 times as dense as the others."""
    random = np.random.default_rng(seed)
    truth = random.choice(classes, entities, p=random.dirichlet(np.full(classes, 5)))
    density = np.where(random.random((PREDICATES, classes, classes)) < 0.2, 1, 0.02)
    cells = random.integers((entities, PREDICATES, entities), size=(entities * TRIED_PER_ENTITY, 3))
    kept = random.random(len(cells)) < density[cells[:, 1], truth[cells[:, 0]], truth[cells[:, 2]]]
    return np.unique(cells[kept], axis=0), truth
