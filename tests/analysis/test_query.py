from collections import defaultdict

import numpy as np
import pytest

import sparkrel
from sparkrel import InputError
from sparkrel.analysis.query.sparql import parse
from sparkrel.synthetic.people import COUNTRIES, true_facts
from tests.helpers import frame, triple


def test_a_joined_query_is_the_noisy_or_of_known_and_predicted_facts(spark, people):
    def facts(predicate, objects):
        predicted = sparkrel.predict(
            people.store, frame(spark, [("?", predicate, key) for key in objects]), top_k=64
        ).collect()
        known = {(s, o): 1 for s, p, o in people.known if p == predicate and o in objects}
        return known | {
            (row.subject, row.object): min(row.probability, 0.999) for row in predicted if row.probability >= 1e-4
        }

    cities, doubt = (
        {city: chance for (city, _), chance in facts("partOf", ["France"]).items()},
        defaultdict(lambda: 1.0),
    )
    for (person, city), chance in facts("bornIn", cities).items():
        doubt[person] *= 1 - chance * cities[city] * (chance * cities[city] >= 1e-4)
    rows = sparkrel.query(people.store, "?p :bornIn ?c . ?c :partOf :France").collect()
    assert {row.p: row.probability for row in rows} == pytest.approx(
        {key: 1 - left for key, left in doubt.items() if left < 1}, abs=2e-3
    )
    assert all((row.probability == 1) == (not row.assumed) for row in rows)
    french = {s for s, p, o in true_facts() if p == "bornIn" and o in COUNTRIES["France"][1].split()}
    assert np.mean([row.p in french for row in rows[: len(french)]]) > 0.85


def test_a_query_can_check_a_fact_between_two_bound_ends(people):
    person, _, country = next(
        fact
        for fact in people.withheld
        if fact[1] == "citizenOf" and any(known[:2] == (fact[0], "bornIn") for known in people.known)
    )
    best = sparkrel.query(people.store, f'SELECT ?k {{ "{person}" :bornIn [ :partOf ?k ] ; :citizenOf ?k }}').head()
    assert (best.k, triple(best.assumed[-1])) == (country, (person, "citizenOf", country))
    assert sparkrel.query(people.store, "?c :partOf ?c . ?p :bornIn ?c . ?p :livesIn ?c").isEmpty()
    with pytest.raises(InputError, match="no entity :Atlantis"):
        sparkrel.query(people.store, "?p :bornIn :Atlantis")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("?a :p ?b OPTIONAL { ?b :q ?c }", "OPTIONAL"),
        ("?a :p ?b FILTER (?a != ?b)", "FILTER"),
        ("{ ?a :p ?b } UNION { ?a :q ?b }", "UNION"),
        ("?a :p ?b MINUS { ?a :q ?b }", "MINUS"),
        ("?a :p ?b VALUES ?b { :c }", "VALUES"),
        ("?a :p/:q ?b", "property path"),
        ("#" * 80 + "\n?a :p ?b { SELECT ?b { ?b :q ?c } }", "subquery"),
        ("?a ?p :b", "variable as predicate"),
        ("GRAPH :g { ?a :p ?b }", "GRAPH"),
        ("SERVICE :s { ?a :p ?b }", "SERVICE"),
        ("SELECT ?a FROM :g { ?a :p ?b }", "FROM"),
        ("SELECT (COUNT(?a) AS ?n) { ?a :p ?b }", "aggregate"),
        ("SELECT ?a { ?a :p ?b } ORDER BY ?a LIMIT 3", "ORDER BY, LIMIT"),
        ("ASK { ?a :p ?b }", "ASK"),
        ("?a ex:p ?b", "prefix"),
        ("?a :p", "not a SPARQL SELECT"),
        (":a :p :b", "must select variables"),
        ("SELECT ?Rank { ?Rank :p ?b }", r"Rename \?Rank"),
    ],
)
def test_anything_beyond_a_basic_graph_pattern_is_refused_by_name(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_a_key_in_brackets_may_hold_what_an_iri_cannot():
    (pattern,) = parse('<Ada "50%" #1> <born in> ?x # <c d').patterns
    assert (pattern.subject.text, pattern.predicate) == ('Ada "50%" #1', "born in")
    assert parse('?x :p "<a b>"').patterns[0].object.text == "<a b>"
