import bz2
import csv
import gzip
import json
import logging
import random

import pandas as pd
import pyarrow as pa
import pytest

import sparkrel
from sparkrel import InputError
from sparkrel.config import InputSettings
from sparkrel.graph.ids import count_predicates
from sparkrel.sources.columns import ReadOptions
from sparkrel.sources.entities import read_keys, read_labels
from sparkrel.sources.lines import MAX_LINE_BYTES
from sparkrel.sources.reader import read_triples
from sparkrel.spark.tuning import WORKING, sql_settings
from tests.helpers import frame, rows_of, triple

CLEAN = [("007", "NA", "null"), ('5" disk', "is", '"big'), ("Zoë", "is", "a, b; c")]
TSV = "".join("\t".join(row) + "\n" for row in CLEAN)
CSV = '007,NA,null\n5" disk,is,"""big"\nZoë,is,"a, b; c"\n'
RING = "".join(f"n{n},next,n{(n + 1) % 9}\n" for n in range(9))
SAVED = {
    "clean.tsv": TSV,
    "upper.TSV.gz": gzip.compress(TSV.encode()),
    "packed.tsv.bz2": bz2.compress(TSV.encode()),
    "windows [1].txt": "\ufeffSubject\tPredicate\tObject\r\n\r\n" + TSV.replace("\n", "\r\n") + "\t\t\r\n",
    "packed.tsv.zst": pa.compress(TSV.encode(), "zstd", asbytes=True),
    "excel.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "excel.csv": CSV.encode("cp1252"),
    "remarks.csv": "# made, by, me\n#s,p,o\n---,---,---\n" + CSV + "#end\n# rows, in all, 3\n",
    "plain.csv": CSV,
    "titled.csv": "My graph,,\n,,\ns,p,o\n" + CSV,
    "title-only.csv": "My graph\n" + CSV,
    "spaced.csv": 'head, relation, tail\n007, NA, null\n5" disk , is, """big"\nZoë, is, "a, b; c"',
    "shuffled.csv": 'n;TAIL;Head;Relation;note\n1;null;007;NA;x\n2;"""big";5" disk;is\n3;"a, b; c";"Zoë";"is";\n',
    "offset.tsv": "".join(f"\t{line}\t\n" for line in TSV.splitlines()),
    "lines.jsonl": '{"S":"007","P":"NA","O":"null"}\n\n{"o":"\\"big","s":"5\\" disk","p":"is"}\n'
    '{"s":"Zoë","p":"is","o":"a, b; c","x":1}',
}


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(cluster, source, **settings):
    return read_triples(cluster, source, ReadOptions(InputSettings(**settings)))


def links(cluster, source, **settings):
    return sorted(map(tuple, read(cluster, source, **settings).links.collect()))


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_clean_triples(cluster, tmp_path, name):
    assert links(cluster, write(tmp_path, name, SAVED[name])) == sorted(CLEAN)


def test_a_folder_or_a_pattern_may_mix_dialects(cluster, tmp_path):
    for name in ("clean.tsv", "titled.csv", "shuffled.csv", "lines.jsonl"):
        write(tmp_path, name, SAVED[name])
    write(tmp_path, "_SUCCESS", "")
    assert links(cluster, tmp_path) == sorted(CLEAN * 4)
    assert links(cluster, tmp_path / "*.csv") == sorted(CLEAN * 2)


def test_lone_quotes_in_two_fields_of_a_tsv_stay_as_typed(cluster, tmp_path):
    assert links(cluster, write(tmp_path, "a.tsv", 'a\tb\tc\n"x\tis\t5"\n')) == [('"x', "is", '5"'), ("a", "b", "c")]


@pytest.mark.parametrize(("separator", "letters"), [(",", 'ab ,;"#\\é\n'), (";", 'ab ,;"\té'), ("\t", 'ab ,"é\n')])
def test_what_a_csv_library_writes_is_read_back_even_across_tasks(spark, cluster, tmp_path, separator, letters):
    draw = random.Random(0)
    rows = [tuple("a" + "".join(draw.choices(letters, k=draw.randrange(6))) for _ in "spo") for _ in range(400)]
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("s", "p", "o"), *rows])
    with sql_settings(spark, {"spark.sql.files.maxPartitionBytes": "3000"}):
        assert links(cluster, tmp_path / "a.csv") == sorted(rows)


def test_the_shared_cases_are_read_right_or_refused_with_a_way_on(cluster, public_data):
    folder, wrong = public_data.parent / "cases" / "files", []
    for name, case in json.loads((folder / "expected.json").read_text()).items():
        try:
            found = sorted(row[:3] for row in read(cluster, folder / name).rows.collect())
            right = case["triples"] is not None and found == sorted(map(tuple, case["triples"]))
        except InputError as error:
            found, right = error, case["may_refuse"] and ("--" in str(error) or "input." in str(error))
        wrong += [] if right else [(name, found)]
    assert not wrong, "\n".join(map(str, wrong))


RDF_XML = (
    '<?xml version="1.0"?><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:a="a:">'
    '<rdf:Description rdf:about="#ada"><a:p rdf:resource="bob"/></rdf:Description></rdf:RDF>'
)


@pytest.mark.parametrize(
    ("name", "content", "settings", "expected"),
    [
        ("tags.tsv", '#ai\tis\tx\n"# of legs"\tis\ty\n# a\tis\tremark\n', {}, ["# of legs is y", "#ai is x"]),
        ("late.csv", b"a,b,c\n" * 30_000 + "a,b,é\n".encode("cp1252"), {"where": "object > 'c'"}, ["a b é"]),
        ("own.csv", "s,p,o,text,Score\na,b,c,x,0.5\nd,e,f,x,2\n", {"where": "score > 1 AND text = 'x'"}, ["d e f"]),
        ("marks.csv", "s,p,o,label\na,b,c,0\nd,e,f,1\n", {"where": "label = 0"}, ["a b c"]),
        ("classes.csv", "s,p,o,label\na,b,c,0\nd,e,f,2\n", {}, ["a b c", "d e f"]),
        ("places.csv", "from,to,kind\na,b,c\n", {"columns": "1,3,2"}, ["a c b"]),
        ("names.csv", "who,does,what\n" + RING, {"columns": "3,2,1", "where": "who < 'n1'"}, ["n1 next n0"]),
        ("snap.txt", "# Nodes: 3, directed, toy\n1\t2\n2\t3\n", {"predicate": "to"}, ["1 to 2", "2 to 3"]),
        ("scored.txt", "a b w\nx y 3\n", {"predicate": "to", "columns": "a,b", "separator": " "}, ["x to y"]),
        ("floats.csv", "7,p,8.0\n8,p,7.0\n", {}, ["7 p 8", "8 p 7"]),
        ("versions.csv", "a,p,1.0\nb,p,2.0\n", {}, ["a p 1.0", "b p 2.0"]),
        (
            "mixed.jsonl",
            '{"s":7.0,"p":"p","o":[7,"b"]}\n{"s":"7.0","p":"p","o":"[x]"}\n{"s":1,"p":"p","o":2,"negated":true}',
            {},
            ["7 p 7", "7 p b", "7.0 p [x]"],
        ),
        ("monday.ttl", "<#ada> <a:p> <bob> .", {}, ["#ada a:p bob"]),
        ("tuesday.owl", RDF_XML, {}, ["#ada a:p bob"]),
        ("linked.json", '{"@id": "#ada", "a:p": {"@id": "bob"}}', {}, ["#ada a:p bob"]),
        ("loose.nt", "<a:50%> <a:p> <a:x[1]> .", {}, ["a:50% a:p a:x[1]"]),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-6:-1] and len(value) < 15 else "",
)
def test_other_tools_files_give_the_right_triples(cluster, tmp_path, name, content, settings, expected):
    assert list(map(" ".join, links(cluster, write(tmp_path, name, content), **settings))) == expected


def test_further_sources_follow_the_inputs_columns_and_separator_where_those_fit(cluster, tmp_path):
    def other(content, **options):
        reading = ReadOptions(
            InputSettings(columns="1,3,2", separator=" "), False, known_predicates=lambda: {"p"}, **options
        )
        return read_triples(cluster, write(tmp_path, "a.txt", content), reading).links.collect()

    assert other("a b p\n") == other("a\tp\tb\n") == other("o,s,p\nb,a,p\n") == [("a", "p", "b")]
    # Its first row shares nothing with the others, but a header would name no predicate.
    assert len(other("a,b,p\n" + RING)) == 10
    assert (other("a b p -1\n"), other("a b p -1\n", facts=False)) == ([], [("a", "p", "b")])


def test_parquet_keeps_partition_values_and_late_columns_and_a_delta_partition_is_refused(spark, cluster, tmp_path):
    for key, columns in (("007", {}), ("7", {}), ("8", {"negated": [True]})):
        (tmp_path / "parquet" / f"s={key}").mkdir(parents=True)
        pd.DataFrame({"p": ["p"], "o": ["x"], **columns}).to_parquet(tmp_path / "parquet" / f"s={key}" / "a.parquet")
    assert links(cluster, tmp_path / "parquet") == [("007", "p", "x"), ("7", "p", "x")]
    (tmp_path / "parquet" / "_delta_log").mkdir()
    for part in ("s=7", "s=*/a.parquet"):
        with pytest.raises(InputError, match=r"part of the Delta table .*--where"):
            read(cluster, tmp_path / "parquet" / part)


def test_numbers_in_columns_are_a_tables_names_before_they_are_places(cluster):
    table = pd.DataFrame([list("abcd")])
    assert links(cluster, table, columns="1,2,3") == [("b", "c", "d")]
    assert links(cluster, table.add_prefix("x"), columns="1,2,3") == [("a", "b", "c")]


def test_keys_that_differ_only_in_spaces_or_case_stay_apart_and_are_pointed_out(cluster, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(logging.Logger, "warning", lambda _, text, *values: said.append(text % values))
    triples = read(cluster, write(tmp_path, "a.csv", "a b,is,c\na\u00a0b,IS,c\n"))
    assert list(count_predicates(triples.links)) == ["IS", "is"]
    assert ("'a\\xa0b'" in said[0], "'IS' and 'is'" in said[1]) == (True, True)


def test_a_pandas_frame_and_a_list_of_paths_are_sources(cluster, tmp_path):
    table = pd.DataFrame({"head": [7, 8], "relation": pd.Categorical(["p", "p"]), "tail": [8.0, 7.0]})
    assert links(cluster, table) == [("7", "p", "8"), ("8", "p", "7")]
    assert links(cluster, [write(tmp_path, "a.tsv", TSV), str(write(tmp_path, "b.csv", CSV))]) == sorted(CLEAN * 2)
    with pytest.raises(InputError, match="a list of paths"):
        read(cluster, CLEAN)


@pytest.mark.parametrize("content", ['Ada \n"Berg, A"\n', 'Erasures;\nwhy;Entity\nasked;"Ada "\n\nleft;Berg, A\n'])
def test_a_list_of_keys_keeps_their_spaces_and_may_have_named_columns(cluster, tmp_path, content):
    assert read_keys(cluster, write(tmp_path, "keys.csv", content)).collect() == [("Ada ",), ("Berg, A",)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("four.csv", "a,b,c,d\ne,f,g,h\n", "4 columns and no header"),
        ("either.csv", "a,b;c,d;e\n", "commas or by semicolons"),
        ("spaces.txt", "a b c\n", "three columns"),
        ("twice.csv", "s,p,o,O\na,b,c,d\n", "could be 'o' and 'O'"),
        ("odd.csv", "subject,verb,object\na,b,c\n", "no column 'predicate'"),
        ("short.tsv", "a\tb\tc\nd\te\n", r"short.tsv, the row 'd\\te' is malformed: it has 2 fields"),
        ("hole.csv", "a,b,c\nd,,f\n", "predicate is NULL or empty"),
        ("mixed.csv", "a,b,Zoë\n".encode() + "a,b,René\n".encode("cp1252"), "other lines of the file are not"),
        ("names.csv", "who,does,what\n" + RING, "no column 'subject'.*--columns.*input.header=false"),
        ("order.csv", "".join(f"u{n},i{n % 10},bought\n" for n in range(30)), "--columns 1,3,2"),
        ("origin.csv", "source,drug,rel,target\n" + "".join(f"db,{row}\n" for row in RING.split()), "came from"),
        ("pairs.csv", "head,tail,label\na,b,1\nc,d,0\n", "says true or false.*--predicate"),
        ("deep.jsonl", '{"s": "a", "p": "b", "o": {"id": 1}}', "its o is a JSON list or object"),
        ("long-key.csv", "a,b," + "c" * 9000, "limit of 8,192"),
        ("one-line.nt", "x" * (MAX_LINE_BYTES + 9), "limit of 8 MiB"),
        ("cut.tsv.gz", gzip.compress(TSV.encode() * 99)[:-20], "cut.tsv.gz"),
        ("bad.nt", "<a:s> <a:p> <a:o> .\n<a:s> <a:p> oops .\n", "bad.nt, the row '<a:s> <a:p> oops .'"),
        ("bad.ttl", "<a:s> <a:p> <a:o> .\n<a:s> nope:p 1 .\n", "bad.ttl.*line 2"),
        ("array.json", '[{"s": 1}]', "one JSON object on each line"),
        ("book.xlsx", "PK", "doesn't tell its format"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-5:] and len(value) < 15 else "",
)
def test_what_is_malformed_or_ambiguous_is_named(cluster, tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(cluster, write(tmp_path, name, content))


def test_columns_can_be_given_by_name_or_by_place(cluster, tmp_path):
    assert links(cluster, write(tmp_path, "a.csv", "n,x,y,z\n1,a,b,c\n"), columns="Z,y,x") == [("c", "b", "a")]
    assert links(cluster, write(tmp_path, "b.csv", "1,a,b,c\n"), columns="2,4,3") == [("a", "c", "b")]


def test_a_table_is_pinned_filtered_and_may_have_integer_keys_types_and_literals(spark, cluster, tmp_path):
    rows = [
        (42, "bought", 42, "customer", "product", None, 1),
        (42, "age", 7, "customer", None, "literal", 1),
        (1, "x", 2, "a", "b", None, 0),
    ]
    table = spark.createDataFrame(
        rows, "`a.b` int, verb string, c long, st string, ot string, object_kind string, live int"
    )
    path = str(tmp_path / "odd `name` ${x}")
    table.write.format("delta").save(path)
    settings = {"columns": "a.b,verb,c", "where": "live = 1", "subject_type_column": "st", "object_type_column": "ot"}
    with sql_settings(spark, WORKING):
        pinned = read(cluster, path, **settings)
        table.write.format("delta").mode("append").save(path)
        assert (pinned.version, pinned.literals, pinned.links.collect()) == (
            0,
            1,
            [("customer:42", "bought", "product:42")],
        )
        assert [read(cluster, path, version=version, **settings).count for version in (0, None)] == [2, 4]
    table.write.partitionBy("verb").parquet(str(tmp_path / "parquet"))
    assert links(cluster, tmp_path / "parquet", columns="a.b,verb,c") == [("1", "x", "2"), ("42", "bought", "42")]


def test_rdf_keeps_literals_and_each_files_blank_nodes_apart(cluster, tmp_path):
    statements = '_:x <a:p> "chat"@fr .\n_:x <a:q> <a:o> .\n'
    write(tmp_path, "one.nt.bz2", bz2.compress(statements.encode()))
    write(tmp_path, "two.nq", statements.replace(" .", " <a:graph> ."))
    write(tmp_path, "three.ttl.gz", gzip.compress(b'\xef\xbb\xbf@prefix a: <a:> . [] a:p "chat"@fr ; a:q a:o .'))
    rows = read(cluster, tmp_path).rows.collect()
    assert len({row.subject for row in rows}) == 3
    assert {(row.predicate, row.object, row.object_kind, row.language) for row in rows} == {
        ("a:p", "chat", "literal", "fr"),
        ("a:q", "a:o", "entity", None),
    }
    assert set(read(cluster, tmp_path).rows.collect()) == set(rows)


@pytest.mark.parametrize("suite", ["w3c-ntriples", "w3c-nquads"])
def test_the_w3c_syntax_tests_come_out_as_expected(cluster, public_data, suite):
    expected = dict(line.split("\t") for line in (public_data / suite / "expected.tsv").read_text().splitlines())
    rejects = read(cluster, public_data / suite / "*.n[tq]", max_rejects=1000).rejects.collect()
    assert len(expected) >= 70
    assert {row.file.rsplit("/", 1)[-1] for row in rejects} == {
        name for name, kind in expected.items() if kind == "negative"
    }


@pytest.mark.parametrize(
    ("name", "count", "literals"),
    [("aifb.nt.gz", 29_043, 8_705), ("schemaorg.nt.gz", 17_199, 5_879), ("dcat.nq.gz", 1_695, 1_381)],
)
def test_real_dumps_load_with_their_published_counts(cluster, public_data, name, count, literals):
    triples = read(cluster, public_data / "rdf-samples" / name)
    assert (triples.count, triples.literals) == (count, literals)


def test_ingest_replaces_nothing_unasked_and_keeps_allowed_rejects(spark, tmp_path):
    store, source = tmp_path / "store", write(tmp_path, "a.tsv", TSV + TSV + "broken\n")
    summary = sparkrel.ingest(source, store, settings={"input.max_rejects": 1}).summary
    assert (summary["triples"], summary["rejected_rows"]) == (3, 1)
    assert [row["text"] for row in rows_of(store / "rejects")] == ["broken"]
    more = frame(spark, [CLEAN[0], ("new", "is", "new")])
    for source, flags in ((more, {}), (write(tmp_path, "empty.nt", ""), {"overwrite": True})):
        with pytest.raises(InputError, match=r"--append|no triples"):
            sparkrel.ingest(source, store, **flags)
    assert sparkrel.ingest(more, store, append=True).summary["added"] == 1
    sparkrel.ingest(more, store, overwrite=True)
    assert sorted(map(triple, rows_of(store / "triples"))) == [CLEAN[0], ("new", "is", "new")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.tsv", '007\tBond, James\ta "spy"\n\nq\tQ\n'),
        ("titled.csv", 'Cast\r\nDescription;ID;Label\r\n"a ""spy""";007;Bond, James\r\n;;\r\n;q;Q\r\n'),
        (
            "rows.jsonl",
            '{"entity": "007", "name": "Bond, James", "description": "a \\"spy\\""}\n{"entity": "q", "name": "Q"}',
        ),
    ],
)
def test_labels_are_read_as_people_save_them(cluster, tmp_path, name, content):
    rows = read_labels(cluster, write(tmp_path, name, content)).rows.collect()
    assert sorted(map(tuple, rows)) == [("007", "Bond, James", 'a "spy"'), ("q", "Q", None)]


def test_triples_are_not_taken_for_labels(cluster, tmp_path):
    with pytest.raises(InputError, match="second column is always 'called'"):
        read_labels(cluster, write(tmp_path, "names.tsv", "".join(f"e{n}\tcalled\tE{n}\n" for n in range(4))))
