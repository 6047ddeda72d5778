import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkrel.retrieval import topk

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 5000), st.integers(1, 20))
def test_top_k_over_two_shards_equals_a_full_sort(seed, entities, depth):
    random = np.random.default_rng(seed)
    rows, vectors = (random.integers(-99, 99, (count, 4)).astype(np.float32) for count in (entities, 7))
    queries, skipped = random.integers(7, size=30), random.integers(entities, size=30)
    question, ids, cut = topk.SearchRequest.of(vectors, queries, skipped), np.arange(entities), entities // 3
    near = topk.TopK.above(question.floors, depth).scan(question, ids[:cut], rows[:cut])
    far = topk.TopK.above(near.scores[:, 0], depth).scan(question, ids[cut:], rows[cut:])
    best = near.merged([far.hits(question)])
    scores = np.pad(vectors @ rows.T, ((0, 0), (0, depth)), constant_values=-np.inf)
    scores[queries, skipped] = -np.inf
    np.testing.assert_array_equal(best.scores, -np.sort(-scores)[:, :depth])
    np.testing.assert_array_equal(np.take_along_axis(scores, best.ids, 1), best.scores)
