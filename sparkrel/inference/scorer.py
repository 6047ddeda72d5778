"""The one scoring path: fitting the ranker, evaluating, predicting and auditing all send their queries through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pyspark import RDD

from sparkrel.engine.factors import Vectors
from sparkrel.engine.lookup import Batches, ShardedTable, View
from sparkrel.engine.waves import in_waves
from sparkrel.graph.adjacency import Adjacency, Prefix
from sparkrel.inference.candidate_lists import CandidateLists
from sparkrel.inference.candidates import LATENT_DEPTH, Candidates, Queries, latent_request, propose
from sparkrel.inference.profiles import profiles_of, requests
from sparkrel.inference.scored import Scored
from sparkrel.inference.scoring_model import Constraints, Context, ScoringModel
from sparkrel.inference.signals import Signals, examples_of
from sparkrel.inference.text import TextQueries
from sparkrel.numeric.arrays import Array, Columns, draw, select, stack, windows
from sparkrel.retrieval.index import count_lists
from sparkrel.retrieval.search import Search
from sparkrel.rules.applying import needed_entities
from sparkrel.rules.ruleset import RuleIndex
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster, Partitioned, collect_values

T = TypeVar("T")

CHUNK_QUERIES = 128
BLIND_SALT = 17
SAMPLED_QUERIES = 1_000
# Probes, and the recall that they must keep. Fewer than four save too little time to give up much for.
EFFORTS = ((1, 0.995), *((4 * 3**step, 0.95) for step in range(9)))
USUAL_PROBES = 12


class Effort(NamedTuple):
    probes: int
    """How many lists of the index a query scans, or 0 for exact search."""
    recall: float = np.nan
    """The share that it finds of the probability that exact search gives out."""


@dataclass(frozen=True)
class Scorer:
    cluster: Cluster
    tables: Cluster
    """Closing it frees the adjacency and the index, and leaves the results."""
    model: ScoringModel
    shards: Partitioned[Adjacency]
    graph: ShardedTable[Prefix]
    vectors: ShardedTable[Vectors]
    search: Search
    constraints: Constraints
    lists: CandidateLists | None = None
    effort: Effort | None = None
    """For searches that are large enough to need the index. With none, each chooses its own."""

    def with_model(self, **changes: Any) -> "Scorer":
        return replace(self, model=self.model._replace(**changes))

    def with_usual_effort(self) -> "Scorer":
        """For samples that are scored to learn from, and not to be given out."""
        return replace(self, effort=Effort(USUAL_PROBES))

    def run(
        self,
        rows: RDD,
        count: int,
        read: Callable[[Scored], T],
        finish: Callable[[Batches[list[T]]], Batches] = lambda batches: batches,
        depth: int = 0,
        blind_share: float = 0,
        effort: Effort | None = None,
    ) -> RDD:
        """Scores about `count` queries, given as columns `entity`, `slice`, and maybe `answer` or `forced`.

        `read` sees them a few at a time. A batch's value is the list of what it returned, which `finish` may change.
        """
        with portion(0 if effort or self.effort else 0.1):
            probes, depth = (effort or self.effort_for(rows, count)).probes, max(depth, LATENT_DEPTH)
        with self.cluster.scope() as scope:
            rule_index = RuleIndex.of(self.model.rules, self.model.slices)
            context = scope.broadcast(Context(self.model, rule_index, self.constraints, self.lists))

            def work(batches: Batches[Columns]) -> Batches:
                queries = self._start(batches.using(context))
                candidates = self._propose(queries, context, depth, probes).with_deliveries_of(queries)
                return finish(self._score(candidates, context, read, blind_share).with_deliveries_of(None))

            # Sorting by slice takes a pass over the rows, which pays only where candidates are far apart in memory.
            tables, slices = (self.graph, self.vectors), self.model.slices * bool(probes)
            return in_waves(self.cluster, rows, count, tables, work, depth / LATENT_DEPTH, slices)

    def effort_for(self, rows: RDD, count: int, top_k: int = 10, min_probability: float = 0) -> Effort:
        """The fewest probes that keep their recall on a sample of these queries."""
        if not self.search.is_indexed(count):
            return Effort(0)
        if self.effort:
            return self.effort
        rate = min(1, SAMPLED_QUERIES / max(count, 1))

        def given_out(scored: Scored) -> Columns:
            query, _, column, chances = scored.published(top_k, min_probability)
            # In a run that has no probabilities, all rows count alike.
            return {"key": scored.hashes(query, column), "chance": np.nan_to_num(chances, nan=1)}

        def answers(probes: int) -> Columns:
            # The whole search needs the index, though the sample alone would not.
            readings = self.run(sample, min(count, SAMPLED_QUERIES), given_out, depth=top_k, effort=Effort(probes))
            return stack([dict.fromkeys(("key", "chance"), np.empty(0)), *collect_readings(readings)])

        with self.cluster.scope() as scratch:
            sample = scratch.persist(
                rows.mapValues(lambda some: select(some, draw(3, some["entity"], some["slice"]) < rate))
            )
            exact = answers(0)
            for probes, wanted in EFFORTS:
                found = np.isin(exact["key"], answers(probes)["key"])
                recall = float(np.average(found, weights=exact["chance"])) if exact["chance"].any() else 1
                if recall >= wanted or probes >= count_lists(self.search.layout.entities):
                    break
        return Effort(probes, recall)

    def _start(self, rows: Batches[Columns]) -> Batches[Queries]:
        batches = rows.map(lambda some, _: Queries.of(some))
        batches = batches.fetch(self.graph, lambda queries, _: np.concatenate((queries.entities, queries.forced)))
        return batches.fetch(self.vectors, lambda queries, _: queries.entities)

    def _propose(
        self, batches: Batches[Queries], context: Broadcast[Context], depth: int, probes: int
    ) -> Batches[Candidates]:
        def needed(queries: Queries, view: View) -> Array:
            return needed_entities(view.graph, context.value.rule_index, queries.entities, queries.slices)

        for _ in range(max(self.model.rules.longest - 1, 1) if len(self.model.rules.heads) else 0):
            batches = batches.fetch(self.graph, needed)

        def by_text(queries: Queries, view: View) -> TextQueries:
            return queries.by_text(view.graph, context.value.model)

        if self.model.reads_text:
            batches = batches.fetch(self.graph, lambda queries, view: by_text(queries, view).answers)
            batches = batches.fetch(self.graph, lambda queries, view: by_text(queries, view).words(view.graph))
            batches = batches.fetch(self.graph, lambda queries, view: by_text(queries, view).voters(view.graph))
        return self.search.top(
            batches,
            lambda queries, view: latent_request(queries, view, context.value.model),
            depth,
            probes,
            lambda queries, best, view: propose(queries, best.ids, view, context.value),
        )

    def _score(
        self, batches: Batches[Candidates], context: Broadcast[Context], read: Callable[[Scored], T], blind_share: float
    ) -> Batches[list[T]]:
        def with_examples(candidates: Candidates, view: View) -> Array:
            ids = np.column_stack((candidates.support.ids, examples_of(candidates.queries, view.graph)))
            feedback = context.value.model.feedback
            return np.append(ids, feedback.ends(candidates.queries.slices)) if feedback else ids

        def score(candidates: Candidates, view: View) -> list[T]:
            model, profiles, readings = context.value.model, profiles_of(candidates, view, context.value), []
            for window in windows(len(candidates.audited), CHUNK_QUERIES):
                chunk = candidates.window(window)
                blind = chunk.audited | (draw(BLIND_SALT, chunk.queries.entities, chunk.queries.slices) < blind_share)
                signals = Signals(chunk, profiles[window], view, model, blind)
                readings.append(read(Scored(chunk, signals, model, view.graph, context.value.lists)))
            return readings

        if self.graph.shards is not None:
            slices, shards = self.model.slices, self.graph.shards.getNumPartitions()
            batches = batches.ask(
                self.graph.shards,
                lambda candidates, view: requests(candidates, view, slices, shards),
                lambda shard, request: request.answered(shard, context.value),
            )
        return batches.fetch(self.vectors, with_examples).map(score)


def collect_readings(readings: Partitioned[list[T]]) -> list[T]:
    return [reading for batch in collect_values(readings) for reading in batch]
