"""A run's adjacency and index. They follow from its triples and factors, and are stored as they take long to build."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.graph.adjacency import Adjacency
from sparkrel.numeric.arrays import Array, Columns
from sparkrel.numeric.packing import Packed, pack, unpack
from sparkrel.retrieval.index import Clustering, Members
from sparkrel.spark.transport import Cluster, columns_of, map_blocks, materialize
from sparkrel.store.runs import Run
from sparkrel.store.tables import DERIVED, Store

ADJACENCY, INDEX = DERIVED


def count_pieces(store: Store, run: Run, name: str) -> int:
    """0 if the run has none in that table."""
    store.require_ours(name)
    last = store[name].read_run(run.run_id).agg(F.max("piece")).collect()[0][0] if store[name].exists() else None
    return 0 if last is None else last + 1


def adjacency_rows(cluster: Cluster, shards: RDD) -> DataFrame:
    return _rows(cluster, map_blocks(shards, lambda piece, shard: _row(piece, shard._asdict())), Adjacency._fields)


def index_rows(cluster: Cluster, clustering: Clustering) -> DataFrame:
    """The first piece also has the centroids."""
    centroids = clustering.centroids.ravel()

    def rows(piece: int, members: Iterable[tuple[int, Members]]) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        for number, (_, some) in enumerate(members):
            yield 0, _row(piece, some._asdict() | {"centroids": centroids[: 0 if piece or number else None]})

    return _rows(cluster, clustering.members.mapPartitionsWithIndex(rows), (*Members._fields, "centroids"))


def load_adjacency(cluster: Cluster, store: Store, run: Run) -> RDD | None:
    if not (count := count_pieces(store, run, ADJACENCY)):
        return None
    with cluster.scope() as scratch:
        pieces = scratch.shuffle(_pieces(store, run, ADJACENCY, Adjacency._fields), count)
        shards = cluster.persist(map_blocks(pieces, lambda _, fields: _packed(Adjacency, fields)))
        materialize(shards)
    return shards


def load_index(cluster: Cluster, store: Store, run: Run, rank: int) -> Clustering | None:
    if not count_pieces(store, run, INDEX):
        return None
    first = store[INDEX].read_run(run.run_id).where(F.col("piece") == 0).select("centroids").collect()
    members = _pieces(store, run, INDEX, Members._fields).mapValues(lambda fields: _packed(Members, fields))
    return Clustering(unpack(max((row[0] for row in first), key=len)).reshape(-1, rank), cluster.persist(members))


def _row(piece: int, arrays: Mapping[str, Array]) -> dict[str, list[Any]]:
    return {"piece": [piece]} | {name: [pack(array)] for name, array in arrays.items()}


def _rows(cluster: Cluster, rows: RDD, fields: Iterable[str]) -> DataFrame:
    return cluster.frame(rows, pa.schema({"piece": pa.int32(), **dict.fromkeys(fields, pa.binary())}))


def _pieces(store: Store, run: Run, name: str, fields: tuple[str, ...]) -> RDD:
    def by_piece(columns: Columns) -> Iterator[tuple[int, list[bytes]]]:
        return ((int(piece), data) for piece, *data in zip(*columns.values(), strict=True))

    return columns_of(store[name].read_run(run.run_id).select("piece", *fields), by_piece)


def _packed(kind: type, fields: list[bytes]) -> Packed:
    return Packed(kind, [Packed(unpack, [data]) for data in fields])
