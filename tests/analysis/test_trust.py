import pytest

from sparkrel.analysis.report.trust import Quality


@pytest.mark.parametrize(
    ("triples", "mrr", "hits", "trust"),
    [
        (9, 0.9, 1, "too few to judge"),
        (50, 0.29, 0.6, "no better than counting"),
        (50, 0.31, 0.4, "leads only"),
        (50, 0.6, 0.7, "trusted"),
    ],
)
def test_a_predicate_is_trusted_only_if_it_beats_counting_beyond_the_noise(triples, mrr, hits, trust):
    assert Quality("p", triples, mrr, 0.2, 0.05, hits).trust == trust
