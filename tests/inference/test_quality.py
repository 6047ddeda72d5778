import numpy as np

import sparkrel
from benchmarks import calibration
from sparkrel.synthetic.people import COUNTRIES, true_facts
from tests.helpers import frame, triple


def test_probabilities_are_reliable_and_no_constant_is(spark):
    known, withheld, rules = calibration.people_graph(10_000)
    triples, chances = calibration.published(known, 0.1, rank=32)
    should_find = calibration.implied(known, withheld, rules)
    _, table, covered = calibration.passes(triples, chances, set(withheld), should_find)
    # At this size a middle band rests on about a hundred held-out triples, so bands count by their rows here.
    _, rows, means, shares = np.transpose(table)
    assert np.average(np.abs(means - shares), weights=rows) < 0.06
    assert (np.diff(shares) > 0).all()
    assert covered > 0.9
    assert not any(
        calibration.passes(triples, np.full(len(triples), c), set(withheld), should_find)[0]
        for c in (0.1, 0.3, 0.5, 0.81, 0.99)
    )


def test_the_audit_finds_planted_errors_and_no_fact_is_its_own_evidence(spark, tmp_path):
    facts = true_facts(600)
    citizens = [fact for fact in facts if fact[1] == "citizenOf"]
    wrong = {(s, p, next(c for c in sorted(COUNTRIES)[n:] * 2 if c != o)) for n, (s, p, o) in enumerate(citizens[::70])}
    replaced = {fact[:2] for fact in wrong}
    graph = [fact for fact in facts if fact[:2] not in replaced] + sorted(wrong)
    sparkrel.train(frame(spark, graph), tmp_path, rank=32)
    rows = sparkrel.score(tmp_path).collect()
    assert sorted(map(triple, rows)) == sorted(graph)
    assert all(row.known and triple(row) not in map(triple, row.evidence) for row in rows)
    least = [triple(row) for row in rows if row.predicate == "citizenOf"][: 2 * len(wrong)]
    assert len(wrong & set(least)) >= len(wrong) - 1
