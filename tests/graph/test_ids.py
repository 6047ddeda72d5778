from collections import Counter

import numpy as np
import pytest
from pyspark.sql import functions as F

from sparkrel.config import HoldoutSettings
from sparkrel.graph import encoded, ids
from sparkrel.graph.holdout import Holdout, Part

SETTINGS = HoldoutSettings(share=0.25)


@pytest.fixture(scope="module")
def facts():
    """With a hub, self-loops, and keys that differ only in a letter's accent."""
    ends = (np.random.default_rng(0).random((900, 2)) ** 3 * 150).astype(int)
    return sorted({(f"{'eé'[s % 2]}{s // 2}", f"p{n % 3}", f"{'eé'[o % 2]}{o // 2}") for n, (s, o) in enumerate(ends)})


def encode(cluster, rows, **options):
    frame = cluster.spark.createDataFrame(rows, "subject string, predicate string, object string, held_out boolean")
    return ids.encode(cluster, frame, None, Holdout(0, 0), SETTINGS, **options)[0]


def contents(graph):
    keys = dict(graph.entities.select("id", "key").collect())
    triples = [(keys[s], graph.shape.predicates[p], keys[o], part) for s, p, o, part in graph.triples.collect()]
    return [keys[n] for n in range(len(keys))], sorted(triples), graph.shape.counts.tolist()


def test_ids_fall_with_degree_and_depend_on_neither_repeats_nor_budget_nor_parts(cluster, facts, monkeypatch):
    graph = encode(cluster, [(*fact, None) for fact in facts])
    keys, triples, counts = expected = contents(graph)
    degrees = Counter(key for s, _, o in facts for key in (s, o))
    assert [triple[:3] for triple in triples] == facts
    assert [degrees[key] for key in keys] == sorted(degrees.values(), reverse=True)
    assert dict(graph.shape.degrees.tolist()) == Counter(degrees.values())
    assert np.sum(counts, axis=0).tolist() == np.bincount([triple[3] for triple in triples]).tolist()

    monkeypatch.setattr(ids, "PART_TRIPLES", 500)
    monkeypatch.setattr(encoded, "BROADCAST_KEYS", 0)
    for budget_mb, repeats in ((0, facts[-200:] * 3), (1, [])):
        again = encode(cluster, [(*fact, None) for fact in facts + repeats], budget_mb=budget_mb)
        assert contents(again) == expected
        assert bool(again.keys) == bool(budget_mb)
    lacking = again.with_keys(cluster.spark.createDataFrame([[-1], [None], [2]], "id long").coalesce(1), key="id")
    assert [row.key for row in lacking.collect()] == [None, None, keys[2]]


def test_keys_with_one_hash_stay_apart_and_a_triple_that_the_user_held_out_is_never_trained_on(
    cluster, facts, monkeypatch
):
    monkeypatch.setattr(ids, "_hash", lambda key, salt: F.xxhash64(key if salt else F.substring(key, 2, 9)))
    _, triples, _ = contents(encode(cluster, [(*fact, None) for fact in facts] + [(*f, True) for f in facts[:40]]))
    assert [triple[:3] for triple in triples] == facts
    assert Part.TRAIN not in {triple[3] for triple in triples[:40]}
