from collections import defaultdict

import sparkrel
from sparkrel.synthetic.people import true_facts
from tests.helpers import ROUTED


def test_the_taxonomy_is_a_tree_that_sets_people_cities_and_employers_apart(people):
    rows = sparkrel.taxonomy(people.store, settings=ROUTED).collect()
    members, about = defaultdict(set), {row.cluster: row for row in rows}
    for row in rows:
        members[row.cluster].add(row.entity)
    assert len(rows) == 3 * people.result.summary["entities"]
    for name, row in about.items():
        assert set(row.typical_members) <= members[name] <= members[row.parent or name]
        assert (row.size, row.level) == (len(members[name]), name.count(".") + 1)
    top = [name for name, row in about.items() if row.level == 1]
    for predicate in ("marriedTo", "partOf", "basedIn"):
        kind = {s for s, p, _ in true_facts() if p == predicate}
        assert max(len(kind & members[name]) for name in top) > 0.9 * len(kind)
    employers = next(name for name in top if "Paris Bank" in members[name])
    assert "worksFor (as object)" in about[employers].predicates
    assert len(members[employers]) < 160
