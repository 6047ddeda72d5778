"""A taxonomy. A sample of entities is clustered by average linkage, and every entity joins its nearest leaf.

An entity is described by its factors and by its roles, which are the slices in which it has edges.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy.cluster.hierarchy import fcluster, linkage

from sparkrel.analysis.similar import CosineSpace
from sparkrel.engine.lookup import Batches, View
from sparkrel.errors import InputError
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.statistics import role_matrix
from sparkrel.numeric.arrays import Array, Columns, draw, stack, unit, windows
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import StoredRun, all_shards
from sparkrel.spark.transport import collect_values, columns_of, split

SAMPLE = 4_000
ROLES = 256
FACTOR_SHARE = 0.3
# The mean cosine distance up to which clusters merge, and the most clusters, by level.
LEVELS = ((0.7, 16), (0.5, 96), (0.3, 512))
DESCRIBED = 5
MEMBERS = pa.schema({"id": pa.int64(), "leaf": pa.int32(), "typicality": pa.float64()})


class Tree(NamedTuple):
    centres: Array
    """Of the leaves."""
    paths: Array
    """Leaves × levels: which cluster each leaf is in."""


def build_taxonomy(job: Job, run: StoredRun) -> DataFrame:
    """One row for each entity and level, with the cluster's description."""
    cluster, graph, layout = job.cluster, run.graph, run.layout
    if (count := graph.named.count()) < 2:
        raise InputError("A taxonomy needs at least two entities.")
    roles, vectors = run.model.statistics.roles, CosineSpace(job, run, graph.named).vectors
    places = np.where(roles < ROLES, roles, -1)
    shards = all_shards(job, run)
    parts = shards.getNumPartitions()
    # Each batch has the entities of one shard, and so needs no other edges.
    everyone = columns_of(graph.named.select("id"), lambda rows: split(rows, rows["id"] % parts))
    blocks = Batches.of(cluster, everyone, parts, vectors).fetch(vectors, lambda rows, _: rows["id"])
    blocks = replace(blocks, deliveries=(*blocks.deliveries, shards))

    def described(ids: Array, view: View) -> Array:
        (shard,) = view.delivered(Adjacency)
        roles = role_matrix(shard.take(ids // parts), places, places.max() + 1).toarray()
        return np.hstack((FACTOR_SHARE**0.5 * view.vectors.of(ids), (1 - FACTOR_SHARE) ** 0.5 * unit(roles)))

    def sampled(rows: Columns, view: View) -> Columns:
        ids = np.sort(rows["id"][draw(rows["id"]) * count < SAMPLE])
        return {"id": ids, "features": described(ids, view)}

    sample = stack(collect_values(blocks.map(sampled).results()))
    features = sample["features"][np.argsort(sample["id"])]
    tree = _grow(features)
    shared = cluster.broadcast(tree.centres)

    def join_leaves(rows: Columns, view: View) -> Columns:
        ids = np.sort(rows["id"])
        found = [_nearest(described(ids[some], view), shared.value) for some in windows(len(ids), SAMPLE)]
        return dict(zip(MEMBERS.names, (ids, *map(np.concatenate, zip(*found, strict=True))), strict=True))

    members = cluster.frame(blocks.map(join_leaves).results(), MEMBERS)
    slices = np.argsort(places)[-places.max() - 1 :]
    role_names = [graph.shape.names[k >> 1] + " (as object)" * (k & 1) for k in slices]
    branches = cluster.small_frame(
        _branches(tree, _nearest(features, tree.centres)[0], features[:, layout.rank :] > 0, role_names)
    )
    members = cluster.persist(graph.with_keys(members, entity="id"))
    return graph.with_names(_with_descriptions(members, F.broadcast(branches)), "entity")


def _grow(features: Array) -> Tree:
    distances = np.maximum(1 - features @ features.T, 0)[np.triu_indices(len(features), 1)]
    merges = linkage(distances, "average")
    cuts = ((fcluster(merges, height, "distance"), fcluster(merges, most, "maxclust")) for height, most in LEVELS)
    paths, leaves = np.unique(np.column_stack([min(cut, key=np.max) for cut in cuts]), axis=0, return_inverse=True)
    return Tree(unit(_sums(leaves.ravel(), features, len(paths))), paths)


def _sums(groups: Array, rows: Array, count: int) -> Array:
    sums = np.zeros((count, rows.shape[1]), np.float32)
    np.add.at(sums, groups, rows)
    return sums


def _nearest(features: Array, centres: Array) -> tuple[Array, Array]:
    cosines = features @ centres.T
    return cosines.argmax(axis=1), cosines.max(axis=1)


def _branches(tree: Tree, leaves: Array, has_role: Array, role_names: list[str]) -> pa.Table:
    """For each leaf and level: its cluster, named like 2.1.3 by falling size, and the roles that mark it out."""
    rows, parents = [], [""] * len(tree.paths)
    for level, of_leaf in enumerate(tree.paths.T, 1):
        sizes = np.bincount(of_leaf[leaves], minlength=of_leaf.max() + 1)
        shares = _sums(of_leaf[leaves], has_role, len(sizes)) / np.maximum(sizes, 1)[:, None]
        marks = shares * (1.1 - has_role.mean(axis=0))
        children: Counter[str] = Counter()
        for node in np.argsort(-sizes, kind="stable"):
            roles = [role_names[role] for role in np.argsort(-marks[node])[:DESCRIBED] if shares[node, role] >= 0.25]
            below = np.flatnonzero(of_leaf == node).tolist()
            for leaf in below:
                parent = parents[leaf]
                children[parent] += leaf == below[0]
                parents[leaf] = f"{parent}.{children[parent]}".lstrip(".")
                rows.append((leaf, level, parents[leaf], parent or None, roles))
    kinds = {
        "leaf": pa.int32(),
        "level": pa.int32(),
        "cluster": pa.string(),
        "parent": pa.string(),
        "predicates": pa.list_(pa.string()),
    }
    return pa.table(list(map(list, zip(*rows, strict=True))), pa.schema(kinds))


def _with_descriptions(members: DataFrame, branches: DataFrame) -> DataFrame:
    """A cluster's typical members are those of its largest leaves, best connected first among equals."""
    order = F.round("typicality", 1).desc(), "id"
    best = members.withColumn("place", F.row_number().over(Window.partitionBy("leaf").orderBy(*order))).where(
        F.col("place") <= DESCRIBED
    )
    leaves = best.join(members.groupBy("leaf").count(), "leaf").join(branches, "leaf")
    ranked = F.sort_array(F.collect_list(F.struct((F.col("place") / F.col("count")).alias("turn"), "entity")))
    clusters = leaves.groupBy("cluster").agg(
        F.sum(F.when(F.col("place") == 1, F.col("count"))).alias("size"),
        F.slice(ranked["entity"], 1, DESCRIBED).alias("typical_members"),
    )
    rows = members.join(branches, "leaf").join(F.broadcast(clusters), "cluster")
    return rows.select("level", "cluster", "parent", "size", "typical_members", "predicates", "entity", "typicality")
