import numpy as np

from sparkrel.engine.factors import Vectors
from sparkrel.inference.candidate_lists import CandidateLists
from sparkrel.retrieval.topk import SearchRequest


def test_a_predicates_list_adds_to_the_general_one_and_one_with_no_list_is_free():
    ids = np.array([2, 5, 1, 7])
    members = Vectors(ids, ids[:, None].astype(np.float32))
    general = CandidateLists(np.array([True, True]), np.array([0, 2, 2, 4]), members)
    own = CandidateLists(np.array([False, True]), np.array([0, 0, 0, 2]), members.take(slice(2, 4)))
    slices, every = np.array([1, 2]), np.tile(np.arange(8), (2, 1))
    assert [list(np.flatnonzero(row)) for row in general.allows(slices, every)] == [[2, 5], [1, 2, 5, 7]]
    assert [list(np.flatnonzero(row)) for row in own.allows(slices, every)] == [list(range(8)), [1, 7]]
    skipping_7 = SearchRequest.of(np.ones((2, 1), np.float32), np.array([1]), np.array([7]))
    assert general.best(skipping_7, slices, 3).tolist() == [[5, 2, -1], [5, 2, 1]]
