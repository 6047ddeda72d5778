import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkrel.engine.blocks import NO_EDGES
from sparkrel.graph.adjacency import Adjacency, Prefix


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 2**40)), min_size=1))
def test_adjacency_keeps_every_edge_through_taking_and_joining(edges):
    entity, k, answer = np.array(sorted(edges)).T
    whole = Adjacency.of(np.arange(10), {"entity": entity, "slice": k, "answer": answer})
    graph = Adjacency.merged([whole.take(np.arange(start, 10, 3)) for start in (2, 0, 1)])
    for query in {edge[:2] for edge in edges} | {(9, 4)}:
        _, answers = graph.answers(*np.array([query]).T)
        assert answers.tolist() == sorted(edge[2] for edge in edges if edge[:2] == query)


@given(
    st.sets(st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 9) | st.just(2**40))),
    st.lists(st.sets(st.integers(4, 9)), max_size=5),
    st.sampled_from([0, 0.5, 9]),
)
def test_a_prefix_stays_whole_whatever_rows_follow_it_in_turn(edges, deliveries, room):
    def rows(ids):
        columns = np.array([edge for edge in edges if edge[0] in ids], np.int64).reshape(-1, 3).T
        return Adjacency.of(np.array(sorted(ids), np.int64), dict(zip(NO_EDGES, columns, strict=True)))

    prefix = Prefix(Adjacency.merged([rows(range(4))], room), 4)
    for ids in deliveries:
        np.testing.assert_equal(prefix.followed_by(rows(ids)), rows({*range(4), *ids}))
        np.testing.assert_equal(prefix.rows, rows(range(4)))


@given(st.dictionaries(st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 9)), st.booleans()))
def test_the_union_of_two_adjacencies_is_that_of_all_their_edges_and_keeps_what_samples_left_out(edges):
    def of(entities, chosen):
        columns = np.array(chosen, np.int64).reshape(-1, 3).T
        return Adjacency.of(np.arange(entities), dict(zip(NO_EDGES, columns, strict=True)))

    early = [edge for edge, is_early in edges.items() if is_early and edge[0] < 7]
    base, whole = of(7, early), of(10, list(edges))
    base.counts[:1] += 100
    whole.counts[whole.groups(*np.array(sorted(early)[:1], int).reshape(-1, 3).T[:2])] += 100
    np.testing.assert_equal(base.union(of(10, [edge for edge in edges if edge not in early])), whole)
