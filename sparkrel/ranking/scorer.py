"""The one scoring path: fitting the ranker, evaluating, predicting and auditing all send their queries through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyspark import RDD, Broadcast

from sparkrel.arrays import Array, draw, parts_needed, windows
from sparkrel.engine.lookup import Batches, Table, View
from sparkrel.engine.waves import in_waves, one_wave
from sparkrel.ranking.candidates import LATENT_DEPTH, Candidates, Queries, latent_question, propose
from sparkrel.ranking.features import describe, examples_of
from sparkrel.ranking.knowledge import Knowledge
from sparkrel.ranking.profiles import Constraints, profiles_of, requests
from sparkrel.ranking.scored import Scored
from sparkrel.ranking.search import Search
from sparkrel.ranking.topk import Question
from sparkrel.rules.applying import needed_entities
from sparkrel.rules.ruleset import RuleIndex, Rules
from sparkrel.transport import Cluster, gather

CHUNK_QUERIES = 128
BLIND_SALT = 17
RECALL_QUERIES = 500


@dataclass(frozen=True)
class Scorer:
    cluster: Cluster
    knowledge: Knowledge
    shards: RDD
    graph: Table
    vectors: Table
    search: Search
    constraints: Constraints

    def knowing(self, **changes: Any) -> "Scorer":
        return replace(self, knowledge=self.knowledge._replace(**changes))

    def run(
        self,
        rows: RDD,
        count: int,
        read: Callable[[Scored], Any],
        finish: Callable[[Batches], Batches] = lambda batches: batches,
        depth: int = 0,
        blind_share: float = 0,
    ) -> RDD:
        """Scores about `count` queries, given as columns `entity`, `slice`, and maybe `answer` or `forced`.

        `read` sees them a few at a time. A batch's value is the list of what it returned, which `finish` may change.
        """
        depth, indexed = max(depth, LATENT_DEPTH), self.search.is_indexed(count)
        with self.cluster.scope() as scope:
            shared = scope.share(
                (self.knowledge, RuleIndex.of(self.knowledge.rules, self.knowledge.slices), self.constraints)
            )

            def work(batches: Batches) -> Batches:
                started = self._start(batches.using(shared))
                candidates = self._propose(started, shared, depth, indexed).seeing(started)
                return finish(self._score(candidates, shared, read, blind_share).seeing(None))

            return in_waves(self.cluster, rows, count, (self.graph, self.vectors), work, depth / LATENT_DEPTH)

    def latent_top(self, cluster: Cluster, rows: RDD, count: int, depth: int, indexed: bool, one_in: int = 1) -> RDD:
        """The ids of the best unknown answers by latent score alone, for all queries or a sample of them."""
        shared = cluster.share(self.knowledge._replace(rules=Rules.empty()))
        batches = self._start(one_wave(cluster, rows, count, (self.graph, self.vectors), 0, one_in))
        return self.search.top(
            batches,
            lambda queries, view: _question(queries, view, shared.value),
            depth,
            indexed,
            lambda _, best, __: best.ids,
        ).results()

    def recall(self, rows: RDD, count: int) -> float:
        """The share of the exact latent top 10 that the index finds, on a sample of these queries."""
        with self.cluster.scope() as scratch:
            one_in = parts_needed(count, RECALL_QUERIES)
            exact, found = (
                gather(self.latent_top(scratch, rows, count, LATENT_DEPTH, way, one_in)) for way in (False, True)
            )
        hits = [(best[:, :10, None] == some[:, None, :10]).any(axis=2) for best, some in zip(exact, found, strict=True)]
        return float(np.concatenate(hits).mean())

    def _start(self, batches: Batches) -> Batches:
        batches = batches.map(lambda rows, _: Queries.of(rows))
        batches = batches.fetch(self.graph, lambda queries, _: np.concatenate((queries.entities, queries.forced)))
        return batches.fetch(self.vectors, lambda queries, _: queries.entities)

    def _propose(self, batches: Batches, shared: Broadcast[Any], depth: int, indexed: bool) -> Batches:
        rules = self.knowledge.rules
        for _ in range(max(rules.longest - 1, 1) if len(rules.heads) else 0):
            batches = batches.fetch(
                self.graph,
                lambda queries, view: needed_entities(view.graph, shared.value[1], queries.entities, queries.slices),
            )
        return self.search.top(
            batches,
            lambda queries, view: _question(queries, view, shared.value[0]),
            depth,
            indexed,
            lambda queries, best, view: propose(queries, best.ids, view.graph, *shared.value[:2]),
        )

    def _score(
        self, batches: Batches, shared: Broadcast[Any], read: Callable[[Scored], Any], blind_share: float
    ) -> Batches:
        def with_examples(candidates: Candidates, view: View) -> Array:
            return np.column_stack((candidates.support.ids, examples_of(candidates.queries, view.graph)))

        def score(candidates: Candidates, view: View) -> list[Any]:
            knowledge, _, constraints = shared.value
            profiles, readings = profiles_of(candidates, view, knowledge, constraints), []
            for window in windows(len(candidates.audited), CHUNK_QUERIES):
                chunk = candidates.window(window)
                blind = chunk.audited | (draw(BLIND_SALT, chunk.queries.entities, chunk.queries.slices) < blind_share)
                described = describe(chunk, profiles[window], view.graph, view.vectors, knowledge, blind)
                readings.append(read(Scored(chunk, described, knowledge, view.graph)))
            return readings

        if self.graph.shards is not None:
            slices, shards = self.knowledge.slices, self.graph.shards.getNumPartitions()
            batches = batches.ask(
                self.graph.shards,
                lambda candidates, view: requests(candidates, view, slices, shards),
                lambda shard, request: request.answered(shard, shared.value[0], shared.value[2]),
            )
        return batches.fetch(self.vectors, with_examples).map(score)


def _question(queries: Queries, view: View, knowledge: Knowledge) -> Question:
    return latent_question(queries, view.vectors.of(queries.entities), view.graph, knowledge)
