"""Finds each query's best entities by latent score: exactly while that is cheap, and otherwise through the index."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from sparkrel.engine.factors import Vectors
from sparkrel.engine.layout import Layout
from sparkrel.engine.lookup import Batches, ShardedTable, View
from sparkrel.numeric.arrays import Array
from sparkrel.retrieval.index import Clustering, Index, Lists, build_index
from sparkrel.retrieval.topk import Hits, SearchRequest, TopK
from sparkrel.spark.progress import portion
from sparkrel.spark.transport import Cluster

R = TypeVar("R")
T = TypeVar("T")

# Multiply-adds. About as many as building the index of a million entities costs.
EXACT_WORK = 5e11
# With fewer entities, the probed lists are too large a share of them to gain much.
MIN_INDEXED_ENTITIES = 50_000
MOST_SPREAD = 24


@dataclass(frozen=True)
class _Searching(Generic[T]):
    batch: T
    request: SearchRequest
    best: TopK
    probed: Array


def needs_index(layout: Layout, queries: float, method: str) -> bool:
    costly = layout.entities >= MIN_INDEXED_ENTITIES and queries * layout.entities * layout.rank > EXACT_WORK
    return method == "indexed" or (method == "auto" and costly)


@dataclass(frozen=True)
class Search:
    cluster: Cluster
    vectors: ShardedTable[Vectors]
    layout: Layout
    method: str
    clustering: Callable[[], Clustering]
    """Called only if a search needs the index."""

    def is_indexed(self, queries: int) -> bool:
        return needs_index(self.layout, queries, self.method)

    def among(self, vectors: Vectors) -> "Search":
        """Finds only these entities."""
        return replace(self, vectors=ShardedTable(self.cluster.broadcast(vectors), None), method="exact")

    @cached_property
    def index(self) -> Index:
        with portion(0.4):
            return build_index(self.cluster, self.vectors, self.layout, self.clustering())

    def top(
        self,
        batches: Batches[T],
        ask: Callable[[T, View], SearchRequest],
        depth: int,
        probes: int,
        then: Callable[[T, TopK, View], R],
    ) -> Batches[R]:
        """Scans so many lists of the index, or with no `probes` all entities.

        The rows at hand go first: they hold most good answers, so the shards have a high score to beat.
        """
        shared, (local, lists) = self.vectors.shared, self.index if probes else (None, None)

        def nearby(batch: T, view: View) -> _Searching[T]:
            request = ask(batch, view)
            best, probed = TopK.above(request.floors, depth), np.empty(0)
            if local:
                local.value.scan(best, request, shared.value.rows, probed := local.value.probed(request, probes))
            else:
                best.scan(request, *shared.value)
            return _Searching(batch, request._replace(floors=best.scores[:, 0]), best, probed)

        states = batches.map(nearby)
        if local and lists is not None:
            # The probed lists are spread over the shards, so no one shard is likely to hold many of the best.
            share = min(depth, 4 * depth // min(probes, lists.getNumPartitions(), MOST_SPREAD))
            search = partial(Lists.search, depth=share)
            states = states.ask(lists, lambda state, _: local.value.route(state.request, state.probed), search)
        elif self.vectors.shards is not None:
            count = self.vectors.shards.getNumPartitions()
            states = states.ask(
                self.vectors.shards,
                lambda state, _: enumerate([state.request] * count),
                lambda shard, request: TopK.above(request.floors, depth).scan(request, *shard).hits(request),
            )
        return states.map(lambda state, view: then(state.batch, state.best.merged(view.delivered(Hits)), view))
