import numpy as np

import sparkrel
from sparkrel.config import OntologySettings
from sparkrel.graph.ontology import same_as_aliases
from tests.helpers import frame


def test_same_as_chains_and_forks_end_at_their_least_key(spark):
    order = np.random.default_rng(0).permutation(40)
    links = [(f"{a:02}", "owl:sameAs", f"{b:02}") for a, b in zip(order[:-1], order[1:], strict=True)]  # noqa: RUF007
    found = same_as_aliases(
        frame(spark, [*links, ("z", "owl:sameAs", "y"), ("z", "owl:sameAs", "z"), ("q", "p", "y")]), OntologySettings()
    )
    assert dict(found.collect()) == {f"{n:02}": "00" for n in range(1, 40)} | {"z": "y"}


def test_types_restrict_the_answers_and_aliases_answer_as_their_entity(spark, tmp_path):
    facts = [(f"p{i}", "livesIn", f"c{i % 4}") for i in range(12)] + [(f"p{i}", "isA", "Person") for i in range(13)]
    facts += [
        ("c0", "isA", "City"),
        ("c1", "isA", "Capital"),
        ("c2", "isA", "Capital"),
        ("c3", "isA", "HadoopPath"),
        ("twin", "livesIn", "c1"),
    ]
    facts += [
        ("Capital", "rdfs:subClassOf", "City"),
        ("City", "rdfs:subClassOf", "HadoopPath"),
        ("livesIn", "rdfs:range", "HadoopPath"),
        ("twin", "owl:sameAs", "p0"),
    ]
    ontology = {"constrain_types": True, "merge_same_as": True, "type": "isA"}
    sparkrel.train(frame(spark, facts), tmp_path, settings={"ontology": ontology})
    queries, typed = frame(spark, [("twin", "livesIn", "?")]), {s for s, p, _ in facts if p == "isA"}
    rows = sparkrel.predict(tmp_path, queries, top_k=100).collect()
    assert {(row.subject, row.known_answers) for row in rows} == {("p0", 2)}
    assert {row.object for row in rows} & typed == {"c2", "c3"}
    assert "p5" in {
        row.object
        for row in sparkrel.predict(
            tmp_path, queries, top_k=100, settings={"ontology.constrain_types": False}
        ).collect()
    }
