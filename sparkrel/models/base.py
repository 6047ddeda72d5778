"""What the training loop asks of a model.

An iteration is a row step (new entity factors A) and then a relation step (new R_k). Everything called a sum here
adds up over blocks, so no result depends on how the graph is cut.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sparkrel.config import ModelSettings
from sparkrel.models.edges import Edges, Rows, Tile
from sparkrel.numeric.arrays import Array, draw, sigmoid, windows


class OwnRows(NamedTuple):
    """The entities that a row step updates: their sorted ids, their current rows, and how many edges each has."""

    ids: Array
    rows: Array
    degrees: Array

    def pooled(self, ids: Array) -> Array:
        """The rows of these ids, with zeros for those held elsewhere. Summed over all blocks, it has them all."""
        pool, here = np.zeros((len(ids), self.rows.shape[1])), np.isin(ids, self.ids)
        pool[here] = self.rows[np.searchsorted(self.ids, ids[here])]
        return pool


class Parameters(NamedTuple):
    """The small side of a model, as a row step sees it."""

    relations: Array
    moments: Any
    """What `RowStep.moments` made of all the rows."""
    totals: Array
    """The sum of every `Relation.totals`."""


class Relation(NamedTuple):
    """One predicate after its relation step."""

    parameters: Array
    totals: Array
    loss: float


class RowStep(ABC):
    """One pass that replaces every entity's row, given its own edges and its neighbours' rows."""

    @abstractmethod
    def row_sums(self, own: OwnRows) -> Array:
        """What these rows add to the sums over all rows, such as AᵀA."""

    @abstractmethod
    def moments(self, row_sums: Array) -> Any:
        """Prepares the sums over all rows for the tasks."""

    @abstractmethod
    def new_rows(self, own: OwnRows, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        """The next rows of entities whose edges are all here."""

    @abstractmethod
    def hub_sums(self, hubs: int, edges: Edges, rows: Rows, parameters: Parameters) -> Array:
        """What one block's share of the hubs' edges adds to their equations."""

    @abstractmethod
    def new_hub_rows(self, own: OwnRows, hub_sums: Array, parameters: Parameters) -> Array:
        """What `new_rows` would give if one task held all of each hub's edges."""


@dataclass(frozen=True)
class Model(RowStep):
    settings: ModelSettings
    rank: int
    triples: int
    entities: int
    predicates: int
    iteration: int = 0
    """Seeds what a model samples, so that a resumed run draws the same."""
    hub_degree: int = 0
    """The edges that the best-connected entities, one for each factor, all have."""

    default_rank: ClassVar[int] = 128
    min_iterations: ClassVar[int] = 4
    judged_by: ClassVar[Literal["answers", "predicates", "loss"]] = "answers"
    """What must improve for training to go on: the held-out rank of answers or of predicates, or the loss."""
    ties_predicates: ClassVar[bool] = False
    """Whether the predicates share their parameters. The relation step then takes them all as one."""
    samples_predicates: ClassVar[bool] = False
    """Whether the sums over a sample of a predicate's triples, scaled up, can stand for those over all."""
    gives_logits: ClassVar[bool] = False
    constant_columns: ClassVar[int] = 0
    """How many of a row's last columns are the same for all entities."""

    def at(self, iteration: int) -> "Model":
        return replace(self, iteration=iteration)

    def initial_rows(self, ids: Array) -> Array:
        """Random rows of about unit length. Each depends on the seed and its id alone."""
        rows = np.empty((len(ids), self.rank), np.float32)
        for window in windows(len(ids), 2048):
            rows[window] = (draw(self.settings.seed, ids[window, None], np.arange(self.rank)) - 0.5) * np.sqrt(
                12 / self.rank
            )
        return rows

    def new_entity_rows(self, ids: Array) -> Array:
        """Where entities start that join a trained model."""
        return self.initial_rows(ids)

    def opening_steps(self) -> Sequence[RowStep]:
        """Passes that turn the random rows into a good start."""
        return ()

    @abstractmethod
    def initial_relations(self) -> Array:
        """The parameters of each predicate, along the first axis."""

    def inherited_relations(self, earlier: "Model", relations: Array, numbers: Array) -> Array:
        """A start from an earlier model, in which each predicate had the given number, or -1."""
        inherited = self.initial_relations()
        for p in np.flatnonzero(numbers >= 0):
            if relations[numbers[p]].any():
                inherited[p] = relations[numbers[p]]
        return inherited

    @abstractmethod
    def predicate_sums(self, tiles: Iterable[Tile], rows: Rows, relation: Array, moments: Any) -> Array:
        """What some edges of one predicate add to its equations."""

    @abstractmethod
    def new_relation(self, sums: Array, triples: int, relation: Array, moments: Any) -> Relation:
        """Solves one predicate's equations."""

    @abstractmethod
    def row_penalty(self, row_sums: Array) -> float:
        """The part of the loss that belongs to no predicate."""

    @abstractmethod
    def matrix(self, relations: Array, k: int) -> Array:
        """R for directed slice k: answer x to a query about q scores a_q · R · a_x."""

    def strengths(self, scores: Array) -> Array:
        """Latent scores on the scale where 0 is false and 1 is true."""
        return sigmoid(scores) if self.gives_logits else scores

    def pair_scores(self, relations: Array, subjects: Array, objects: Array) -> Array:
        """Pairs × predicates: the latent score of every triple between each pair of rows."""
        return np.column_stack(
            [np.einsum("ij,ij->i", subjects @ self.matrix(relations, 2 * p), objects) for p in range(self.predicates)]
        )

    def predicate_ranks(
        self, relations: Array, subjects: Array, objects: Array, predicates: Array, among: int
    ) -> Array:
        """Each triple's place among the first predicates for its pair, with ties at their mean."""
        ranks = np.empty(len(predicates))
        for w in windows(len(ranks), 1 + (1 << 23) // self.predicates):
            scores = self.pair_scores(relations, subjects[w], objects[w])[:, :among]
            true = np.take_along_axis(scores, predicates[w, None], axis=1)
            ranks[w] = (scores > true).sum(axis=1) + ((scores == true).sum(axis=1) + 1) / 2
        return ranks
