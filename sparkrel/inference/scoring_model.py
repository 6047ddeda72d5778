"""The small side of a trained run: everything that scoring needs but entity rows and edges."""

from typing import NamedTuple

import numpy as np

from sparkrel.graph.encoded import Shape
from sparkrel.graph.names import fields_of
from sparkrel.graph.statistics import Statistics
from sparkrel.inference.calibration import Calibration
from sparkrel.inference.candidate_lists import CandidateLists
from sparkrel.inference.feedback import Feedback
from sparkrel.inference.network import Network
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array, group_by
from sparkrel.rules.ruleset import RuleIndex, Rules

# Starts the names of the features that go by words.
TEXT = "text_"


class Pilot(NamedTuple):
    """What a sample of the default queries found."""

    request: Array
    """What was asked for: the top k, the least probability, and then whether each slice is wanted."""
    yields: Array


class ScoringModel(NamedTuple):
    factorization: Model
    relations: Array
    link_slices: int
    """The slices from here on are those of attributes."""
    fields: Array
    """The `Field` of each slice."""
    statistics: Statistics
    rules: Rules
    latent_only: bool
    ranker: Network | None = None
    calibration: Calibration | None = None
    features: tuple[str, ...] = ()
    """What the ranker and the calibration read, in order."""
    pilot: Pilot | None = None
    feedback: Feedback | None = None

    @classmethod
    def of_factors(cls, factorization: Model, relations: Array, shape: Shape, latent_only: bool) -> "ScoringModel":
        """Before anything has been counted or mined."""
        statistics = Statistics(*[np.empty(0)] * len(Statistics._fields))
        link_slices, fields = 2 * shape.link_predicates, fields_of(shape)
        return cls(factorization, relations, link_slices, fields, statistics, Rules.empty(), latent_only)

    @property
    def reads_text(self) -> bool:
        return any(name.startswith(TEXT) for name in self.features)

    @property
    def slices(self) -> int:
        return 2 * self.factorization.predicates

    def asking(self, rows: Array, slices: Array) -> tuple[Array, Array]:
        """Vectors whose product with an answer's row is its score for the query, and for the inverse query."""
        forward, backward = np.empty_like(rows), np.empty_like(rows)
        for k, queries in group_by(slices):
            forward[queries] = rows[queries] @ self.factorization.matrix(self.relations, k)
            backward[queries] = rows[queries] @ self.factorization.matrix(self.relations, k ^ 1).T
        return forward, backward


class Constraints(NamedTuple):
    starts: Array
    classes: Array
    """The classes of which a typed answer must have one, by slice."""
    erased: Array
    """The sorted ids of forgotten entities."""


class Context(NamedTuple):
    """What one pass over some queries broadcasts."""

    model: ScoringModel
    rule_index: RuleIndex
    constraints: Constraints
    lists: CandidateLists | None
