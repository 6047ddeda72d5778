"""similar, resolve, classify, taxonomy, fold-in, query and report."""

import random
from collections import defaultdict
from html.parser import HTMLParser

import numpy as np
import pytest

import sparkrel
from sparkrel import InputError
from sparkrel.analysis.sparql import parse
from sparkrel.arrays import unit
from sparkrel.synthetic.people import COUNTRIES, true_facts
from tests.helpers import QUICK, command, files_of, frame, rows_of, triple

ROUTED = {"engine.broadcast_mb": 0.002, "engine.blocks": 3}
MARKUP = "<script>alert('$x$')</script>"


@pytest.fixture(scope="module")
def library(spark, tmp_path_factory):
    """Typed books with four tags each. Two are listed twice, and three have no type."""
    random, kinds = np.random.default_rng(0), ("Novel", "Poem", "Atlas")
    facts = [
        ("Novel", "rdfs:subClassOf", "Fiction"),
        ("Poem", "rdfs:subClassOf", "Fiction"),
        ("Fiction", "rdfs:subClassOf", "Book"),
    ]
    for n in range(45):
        facts += [(f"b{n}", "tag", f"{MARKUP}{tag}") for tag in random.choice(60, 4, replace=False)]
        facts += [(f"b{n}", "shelf", f"{kinds[n % 3]} shelf")] + [(f"b{n}", "rdf:type", kinds[n % 3])] * (n > 2)
    facts += [(f"{s} again", p, o) for s, p, o in facts if s in ("b3", "b5")]
    store = tmp_path_factory.mktemp("library")
    sparkrel.train(frame(spark, facts), store, rank=24)
    return store


def test_similar_entities_equal_a_dense_search_and_similar_predicates_share_their_ends(capsys, spark, people, tmp_path):
    stored = rows_of(people.store / "entity_factors")
    keys, rows = [row["entity"] for row in stored], unit(np.array([row["factors"] for row in stored]))
    cosines = rows @ rows.T - 2 * np.eye(len(rows))
    before = files_of(people.store)
    flags = [word for name, value in ROUTED.items() for word in ("--set", f"{name}={value}")]
    assert (
        command(capsys, "similar", "--store", people.store, "--output", tmp_path / "near", *flags)[1]["row_count"]
        == 10 * rows.any(axis=1).sum()
    )
    for row in rows_of(tmp_path / "near"):
        own = cosines[keys.index(row["entity"])]
        assert (own[keys.index(row["neighbor"])], np.sort(own)[-row["rank"]]) == pytest.approx(
            [row["score"]] * 2, abs=1e-5
        )
    nearest = {
        row.predicate: row.neighbor for row in sparkrel.similar(people.store, of="predicates", top_k=1).collect()
    }
    assert nearest["bornIn"] == "livesIn"
    asked = spark.createDataFrame([("Nobody",), ("Pariss",), ("rome ",), ("Paris",)], "entity string")
    assert {
        row.entity: (row.flag, row.suggestions and row.suggestions[0])
        for row in sparkrel.similar(people.store, entities=asked, top_k=1).collect()
    } == {
        "Nobody": ("unknown_entity", None),
        "Pariss": ("unknown_entity", "Paris"),
        "rome ": ("unknown_entity", "Rome"),
        "Paris": (None, None),
    }
    assert files_of(people.store) == before


def test_resolve_finds_the_twice_listed_books_also_within_a_type_and_with_rows_routed(library):
    def books(**options):
        return {
            (*row[:2], row.cluster): row.score
            for row in sparkrel.resolve(library, **options).collect()
            if row.entity[0] == "b"
        }

    found = books()
    assert set(found) == {("b3", "b3 again", "b3"), ("b5", "b5 again", "b5")}
    fiction = books(type="Fiction", settings=ROUTED)
    assert fiction["b3", "b3 again", "b3"] == pytest.approx(found["b3", "b3 again", "b3"])
    assert not any("b5" in pair for pair in fiction)
    with pytest.raises(InputError, match="No entity has the type 'Film'"):
        sparkrel.resolve(library, type="Film")


def test_resolve_counts_an_exact_value_for_more_than_its_bin_and_names_the_fields(spark, tmp_path):
    draw = random.Random(0)
    people = {
        f"c{n}": (f"first{draw.randrange(25)} last{draw.randrange(25)}", str(20 + n % 50), f"city{draw.randrange(8)}")
        for n in range(400)
    }
    twins = {(f"c{n}", f"c{n}b") for n in range(20)}
    people |= {twin: people[key] for key, twin in twins} | {"namesake": (people["c31"][0], "52", people["c31"][2])}
    fields = (("name", "literal"), ("age", "literal"), ("city", "entity"))
    rows = [(key, p, o, kind) for key, values in people.items() for (p, kind), o in zip(fields, values, strict=True)]
    sparkrel.train(
        spark.createDataFrame(rows, "s string, p string, o string, object_kind string"),
        tmp_path,
        rank=16,
        settings=QUICK,
    )
    rated = {
        row[:2]: row for row in sparkrel.resolve(tmp_path, settings={"analysis.duplicate_probability": 0}).collect()
    }
    assert {pair for pair, row in rated.items() if row.probability >= 0.5} == twins
    assert rated["c0", "c0b"][5:8] == (["age", "city", "name"], [], [])
    assert rated["c31", "namesake"][5:8] == (["city", "name"], ["age"], [])


def test_resolve_scores_every_candidate_alike_with_edges_routed(people):
    everything = {"analysis.duplicate_score": 0, "analysis.duplicate_margin": 0}
    broadcast, routed = (
        {row[:2]: row.score for row in sparkrel.resolve(people.store, settings=everything | way).collect()}
        for way in ({}, ROUTED)
    )
    assert len(broadcast) > 1000
    assert sum(routed.get(pair) == pytest.approx(score, abs=1e-3) for pair, score in broadcast.items()) > 0.99 * len(
        broadcast
    )


def test_classify_gives_missing_types_with_their_superclasses_and_none_that_is_known(library, people):
    given = defaultdict(list)
    for row in sparkrel.classify(library).collect():
        given[row.entity].append(row.label)
    assert (given["b0"][:3], given["b1"][:3], given["b2"][0]) == (
        ["Novel", "Fiction", "Book"],
        ["Poem", "Fiction", "Book"],
        "Atlas",
    )
    assert not {"Novel", "Fiction", "Book"} & set(given["b3"])
    assert {label for some in given.values() for label in some} <= {"Novel", "Poem", "Atlas", "Fiction", "Book"}
    with pytest.raises(InputError, match="with --predicates"):
        sparkrel.classify(people.store)


@pytest.mark.parametrize(("search", "error"), [("exact", 1e-6), ("indexed", 0.01)])
def test_classify_agrees_with_predict_and_makes_one_guess_where_nothing_is_likely(spark, people, search, error):
    queries = frame(spark, [(key, "bornIn", "?") for key in people.unborn])
    predicted = {row.subject: row for row in sparkrel.predict(people.store, queries, top_k=1).collect()}
    settings = {"predict.min_probability": 0.95, "engine.search": search}
    rows = sparkrel.classify(people.store, predicates=["bornIn"], settings=settings).collect()
    guesses = [row for row in rows if row.entity in predicted]
    assert sorted(row.entity for row in guesses) == sorted(predicted)
    assert np.mean([row.label == predicted[row.entity].object for row in guesses]) > 0.95
    assert np.mean([abs(row.probability - predicted[row.entity].probability) for row in guesses]) < error
    assert "Japan" in {row.entity for row in rows}
    assert all(row.probability >= 0.95 for row in rows if row.known_answers)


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


def test_fold_in_places_new_entities_and_moves_no_old_one(spark, people, tmp_path):
    before, new = (
        files_of(people.store),
        [("Zed", "bornIn", "Osaka"), ("Zed", "livesIn", "Osaka"), ("Zed", "owns", "Yen"), ("Yan", "marriedTo", "Zed")],
    )
    rows = sparkrel.fold_in(people.store, frame(spark, new), factors=tmp_path / "rows").collect()
    best = {triple(row): row for row in rows if row.rank == 1}
    assert best["Zed", "citizenOf", "Japan"].probability > 0.5
    assert not set(map(triple, rows)) & set(new)
    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(tmp_path / "rows")}
    assert factors.keys() == {"Zed", "Yan"}
    japan = next(row["factors"] for row in rows_of(people.store / "entity_factors") if row["entity"] == "Japan")
    matrix = next(
        row["factors"]
        for row in rows_of(people.store / "relation_factors")
        if (row["predicate"], row["predicted"]) == ("citizenOf", "object")
    )
    assert (
        0.05
        < best["Zed", "citizenOf", "Japan"].latent_score
        == pytest.approx(factors["Zed"] @ np.reshape(matrix, (32, 32)) @ japan, abs=1e-4)
    )
    routed = (
        sparkrel.fold_in(
            people.store, frame(spark, new), queries=frame(spark, [("Zed", "citizenOf", "?")]), settings=ROUTED
        )
        .where("rank = 1")
        .head()
    )
    assert routed.latent_score == pytest.approx(best[triple(routed)].latent_score, abs=1e-3)
    with pytest.raises(InputError, match="has 0 new entities"):
        sparkrel.fold_in(people.store, frame(spark, [("Paris", "partOf", "Spain")]))
    assert files_of(people.store) == before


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


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_page_in_which_markup_stays_text(capsys, library, people, tmp_path):
    for store, name in ((library, "small.html"), (people.store, "people.html")):
        assert command(capsys, "report", "--store", store, "--output", tmp_path / name)[0] == 0
    small, full = Page(tmp_path / "small.html"), Page(tmp_path / "people.html")
    assert MARKUP in small.text
    assert "script" not in small.tags
    assert [link[:5] for link in full.links] == ["data:"] * 2
    assert all(text in full.text for text in ("citizenOf(?x, ?y) ←", "held-out answers", "encode"))
    assert "circle" in full.tags
    assert command(capsys, "report", "--store", library, "--output", tmp_path / "small.html")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["people.html", "small.html"]
