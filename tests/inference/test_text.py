from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkrel.engine.blocks import directed
from sparkrel.graph.adjacency import Adjacency
from sparkrel.graph.names import Field
from sparkrel.inference.text import MATCHES, TextQueries

ENTITIES, WORDS = 12, 9
FIELDS = np.array([Field.ENTITY, 0, Field.NAME, 0, Field.TEXT, 0], np.int8)


@given(st.integers(0, 1000))
def test_matches_equal_dense_tf_idf_and_every_unknown_match_is_proposed(seed):
    random = np.random.default_rng(seed)
    links, (name, text) = random.random((ENTITIES, ENTITIES)) < 0.15, random.random((2, ENTITIES, WORDS)) < 0.25
    triples = [(s, 0, o) for s, o in np.argwhere(links)]
    triples += [(s, p, ENTITIES + w) for p, words in ((1, name), (2, text)) for s, w in np.argwhere(words)]
    graph = Adjacency.of(np.arange(ENTITIES + WORDS), directed(dict(zip("spo", np.array(triples).T, strict=True))))
    entities, slices = np.arange(ENTITIES), np.zeros(ENTITIES, np.int64)
    examples = graph.sample_answers(entities, slices, 3)
    queries = TextQueries(entities, slices, examples, FIELDS, ENTITIES + WORDS)

    weights, others = (
        np.log(1 + (ENTITIES + WORDS) / np.maximum(name.sum(0) + text.sum(0), 1)) ** 2,
        1 - np.eye(ENTITIES),
    )
    both = name.astype(int) + text

    def share(own, theirs):
        return (own * weights) @ theirs.T / np.maximum(own @ weights, 1e-9)[:, None] * others

    overlap, expected = share(both, both), defaultdict(float)
    for own, own_words in (("name", name), ("text", text)):
        expected |= {f"{own}_in_{field}": share(own_words, words) for field, words in (("name", name), ("text", text))}
    expected |= {
        "shared_name_words": both @ name.T * others,
        "overlap": overlap,
        "overlap_with_answers": np.array([overlap[row[row >= 0]].sum(axis=0) for row in examples]),
        "votes": overlap @ (links / np.sqrt(np.maximum(links.sum(axis=1, keepdims=True), 1))),
        "best_vote": (overlap[:, :, None] * links).max(axis=1),
    }
    found = queries.matches(graph, np.tile(entities, (ENTITIES, 1)))
    for place, match in enumerate(MATCHES):
        assert found[:, :, place] == pytest.approx(expected[match], abs=1e-4), match
    for row, matched, known in zip(queries.proposals(graph), found.any(axis=2), links, strict=True):
        assert set(row) - {-1} == set(np.flatnonzero(matched & ~known))
