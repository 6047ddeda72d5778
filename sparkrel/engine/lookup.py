"""Lets batches of queries look entities up, wherever those are.

A `ShardedTable` keeps its best-connected entities in a broadcast and the others in shards. A batch says which
entities it needs next, and one join brings it those that aren't broadcast. When a table fits its budget, no join runs.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from pyspark import RDD

from sparkrel.engine.factors import Factors, Vectors
from sparkrel.graph.adjacency import Adjacency, Prefix, group_key, of_group_key
from sparkrel.models.edges import Rows
from sparkrel.numeric.arrays import Array, Columns, distinct, group_by, sort_rows, stack
from sparkrel.numeric.packing import compressed
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import (
    Cluster,
    Partitioned,
    flatten,
    map_blocks,
    map_messages,
    with_broadcasts,
    zip_blocks,
)

R = TypeVar("R")
T = TypeVar("T")


class LocalRows(NamedTuple):
    """The broadcast rows and the delivered ones, left where they are."""

    rows: Rows
    routed_ids: Array
    """Sorted."""
    routed_numbers: Array

    def numbers(self, entities: Array) -> Array:
        """In `rows`. Negative ids stay as they are."""
        numbers, routed = entities.astype(np.int64), entities >= len(self.rows.shared)
        numbers[routed] = self.routed_numbers[np.searchsorted(self.routed_ids, entities[routed])]
        return numbers

    def of(self, entities: Array) -> Array:
        return self.rows.take(self.numbers(entities).ravel()).reshape(*entities.shape, self.rows.shared.shape[1])


@dataclass(frozen=True)
class ShardedTable(Generic[T]):
    shared: Broadcast[T]
    shards: RDD | None
    """Shard i has the entities with id % shards = i. None if all are broadcast."""


def vector_table(factors: Factors) -> ShardedTable[Vectors]:
    return ShardedTable(factors.broadcast, factors.routed_vectors())


class View:
    """What a batch can see: the broadcasts, and all that has been delivered to it."""

    def __init__(self, shared: list[Broadcast[Any]], delivered: list[Any]) -> None:
        self._shared, self._delivered = shared, delivered

    def delivered(self, kind: type[T]) -> list[T]:
        return [part for part in self._delivered if isinstance(part, kind)]

    def shared(self, kind: type[T]) -> T:
        return next(value for value in map(_rows_of, self._shared) if isinstance(value, kind))

    def lacks(self, kind: type[Adjacency | Vectors], ids: Array) -> Array:
        routed = ids >= len(self.shared(kind).ids)
        if have := [part.ids for part in self.delivered(kind)]:
            routed[routed] = np.isin(ids[routed], np.concatenate(have), invert=True)
        return routed

    @cached_property
    def graph(self) -> Adjacency:
        prefix = next(shared.value for shared in self._shared if isinstance(shared.value, Prefix))
        return prefix.followed_by(Adjacency.merged(parts)) if (parts := self.delivered(Adjacency)) else prefix.rows

    @cached_property
    def vectors(self) -> LocalRows:
        shared = self.shared(Vectors)
        ids, rows = Vectors.joined([shared.take(np.arange(0)), *self.delivered(Vectors)])
        ids, places = sort_rows(ids, np.arange(len(ids)))
        return LocalRows(Rows(shared.rows, rows), ids, places + len(shared.ids))


@dataclass(frozen=True)
class Batches(Generic[T]):
    """One value a partition, or None where a partition got no rows."""

    cluster: Cluster
    values: Partitioned[T | None]
    tables: tuple[ShardedTable, ...]
    deliveries: tuple[RDD, ...] = ()
    held: tuple[Broadcast[Any], ...] = ()
    """What the workers keep loaded from step to step."""

    @staticmethod
    def of(cluster: Cluster, rows: RDD, count: int, *tables: ShardedTable) -> "Batches[Columns]":
        """Gathers (batch, columns) messages."""
        held = tuple(table.shared for table in tables)
        arrived = cluster.shuffle(with_broadcasts(rows, held), count)
        values = map_messages(arrived, lambda _, parts: stack(parts) if parts else None)
        return Batches(cluster, with_broadcasts(values, held), tables, held=held)

    def using(self, shared: Broadcast[Any]) -> "Batches[T]":
        return replace(self, held=(*self.held, shared))

    def map(self, work: Callable[[T, View], R]) -> "Batches[R]":
        shared = [table.shared for table in self.tables]

        def run(_: int, value: T | None, delivered: list[Any]) -> R | None:
            return None if value is None else work(value, View(shared, delivered))

        values = with_broadcasts(zip_blocks(self.values, self.deliveries, run), self.held)
        return Batches(self.cluster, values, self.tables, self.deliveries, self.held)

    def with_deliveries_of(self, earlier: "Batches | None") -> "Batches[T]":
        """Keeps only what had been delivered to `earlier`. Each step reads all deliveries that are kept."""
        return replace(self, deliveries=earlier.deliveries if earlier else ())

    def results(self) -> RDD:
        return self.values.filter(lambda pair: pair[1] is not None)

    def ask(
        self, shards: RDD, questions: Callable[[T, View], Iterable[tuple[int, R]]], answer: Callable[[Any, R], Any]
    ) -> "Batches[T]":
        """Sends each batch's (shard, question) pairs out, and delivers the answers."""
        if not self.values.is_cached:
            cached: RDD = self.cluster.persist(self.values.mapValues(compressed))
            return replace(self, values=cached).ask(shards, questions, answer)
        asked = map_blocks(self.map(questions).values, lambda batch, pairs: ((to, (batch, q)) for to, q in pairs or ()))
        arrived = self.cluster.shuffle(flatten(asked), shards.getNumPartitions())
        answers = zip_blocks(shards, [arrived], lambda _, shard, pairs: ((to, answer(shard, q)) for to, q in pairs))
        delivery = self.cluster.shuffle(with_broadcasts(flatten(answers), self.held), self.values.getNumPartitions())
        return replace(self, deliveries=(*self.deliveries, delivery))

    def fetch(self, table: ShardedTable, wanted: Callable[[T, View], Array]) -> "Batches[T]":
        """Makes sure that each batch can see the entities that it names. Negative ids name nothing."""
        if table.shards is None:
            return self
        count, shared = table.shards.getNumPartitions(), table.shared

        def questions(value: T, view: View) -> Iterator[tuple[int, Array]]:
            ids = wanted(value, view)
            ids = distinct(ids[view.lacks(type(_rows_of(shared)), ids)]).astype(np.int64)
            return ((shard, ids[rows]) for shard, rows in group_by(ids % count))

        return self.ask(table.shards, questions, lambda shard, ids: shard.take((ids - shard.ids[0]) // count))

    def fetch_groups(
        self, table: ShardedTable, wanted: Callable[[T, View], tuple[Array, Array]], limit: int
    ) -> "Batches[T]":
        """Brings the named entities' edges in the named slices, where those are at most `limit`.

        The entities then look as if they had no others, so drop this delivery before another fetch.
        """
        if table.shards is None:
            return self
        count = table.shards.getNumPartitions()

        def questions(value: T, view: View) -> Iterator[tuple[int, Array]]:
            ids, slices = wanted(value, view)
            keys = distinct(group_key(ids, slices)[view.lacks(Adjacency, ids)])
            return ((shard, keys[rows]) for shard, rows in group_by(of_group_key(keys)[0] % count))

        def answer(shard: Adjacency, keys: Array) -> Adjacency:
            groups = shard.groups(*of_group_key(keys))
            groups = groups[groups >= 0]
            return shard.take_groups(groups[shard.counts[groups] <= limit])

        return self.ask(table.shards, questions, answer)


def _rows_of(shared: Broadcast[Any]) -> Any:
    return shared.value.rows if isinstance(shared.value, Prefix) else shared.value
