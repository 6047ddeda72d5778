"""RDF: the syntaxes with one statement a line are parsed a batch of lines at a time, and the others by the file."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, parse
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from sparkrel.sources.columns import ORIGIN, TRIPLE
from sparkrel.sources.lines import UTF8, Row, as_batches, head_of, on_all_cores, read_lines, read_whole
from sparkrel.spark.filesystem import HadoopPath
from sparkrel.spark.transport import tune_worker

SCHEMA = pa.schema(dict.fromkeys((*TRIPLE, *ORIGIN), pa.string()))
SYNTAXES = {"ntriples": "nt", "nquads": "nq", "turtle": "ttl", "trig": "trig", "rdfxml": "rdf", "jsonld": "jsonld"}
LINE_SYNTAXES = ("ntriples", "nquads")
# Relative IRIs resolve against this and then lose it. The file's own path would give each day's dump new keys.
BASE = "sparkrel://relative/"
# All that is asked of an IRI. Real dumps such as Wikidata's have some that break the finer rules.
IRI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20]*\Z")


def read_rdf(files: list[HadoopPath], syntax: str) -> DataFrame:
    """A quad's graph is dropped."""
    if syntax not in LINE_SYNTAXES:
        limited = "RDF that can't be split into lines. Convert it to N-Triples"
        return read_whole(files, partial(_parse_document, syntax), SCHEMA, limited)
    # This refuses a file that is no text before a task holds all of it as one line.
    head_of(files[0], len(files))
    return parse_statements(on_all_cores(read_lines(dict.fromkeys(files, UTF8)), files), syntax)


def parse_statements(lines: DataFrame, syntax: str) -> DataFrame:
    """From the columns of ORIGIN, with one statement in each text."""

    def parse_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for batch in batches:
            for file, some in groupby(zip(*batch.to_pydict().values(), strict=True), lambda line: line[0]):
                yield from as_batches(_parse_lines([line[1:] for line in some], file, syntax), SCHEMA)

    return lines.select(*ORIGIN).mapInArrow(parse_batches, from_arrow_schema(SCHEMA))


def _quads(text: Any, syntax: str, base: str | None = None) -> Iterable[Quad]:
    return parse(text, RdfFormat.from_extension(SYNTAXES[syntax]), base_iri=base, lenient=True)


def _parse_lines(lines: list[tuple[str, str | None]], file: str, syntax: str) -> list[Row]:
    """Halves a batch that fails until the bad lines stand alone."""
    problem = next((problem for _, problem in lines if problem), None)
    if not problem:
        try:
            scope = _scope(file)
            return [_row(quad, file, scope, None) for quad in _quads("\n".join(text for text, _ in lines), syntax)]
        except SyntaxError as error:
            problem = error.msg.split(": ", 1)[-1]
    if len(lines) == 1:
        return [(*[None] * len(TRIPLE), file, lines[0][0], problem)]
    middle = len(lines) // 2
    return _parse_lines(lines[:middle], file, syntax) + _parse_lines(lines[middle:], file, syntax)


def _parse_document(syntax: str, file: str, stream: Any) -> Iterator[Row]:
    # The parser names anonymous nodes at random, so they are numbered as they come.
    numbers: dict[str, int] = {}
    scope = _scope(file)
    try:
        for quad in _quads(io.TextIOWrapper(stream, "utf-8-sig", newline=""), syntax, BASE):
            yield _row(quad, file, scope, numbers)
    except (SyntaxError, OSError, UnicodeError) as error:
        # With no text, the row can't be allowed as a reject: the rest of the file is lost with it.
        yield (*[None] * len(TRIPLE), file, None, getattr(error, "msg", str(error)))


def _scope(file: str) -> str:
    """Keeps the blank nodes of different files apart."""
    return hashlib.sha256(file.encode()).hexdigest()[:16]


def _row(quad: Quad, file: str, scope: str, numbers: dict[str, int] | None) -> Row:
    def key(term: Any) -> str:
        if isinstance(term, NamedNode):
            if not IRI.match(iri := term.value):
                raise SyntaxError(f"the IRI {iri[:200]!r} has a space, or no scheme")
            return iri.removeprefix(BASE) or iri
        if isinstance(term, BlankNode):
            return f"_:{scope}-{term.value if numbers is None else numbers.setdefault(term.value, len(numbers))}"
        raise SyntaxError("a triple inside a triple (RDF 1.2) is not supported")

    value = quad.object
    described = (
        (value.value, "literal", key(value.datatype), value.language)
        if isinstance(value, Literal)
        else (key(value), "entity", None, None)
    )
    if isinstance(quad.graph_name, NamedNode):
        key(quad.graph_name)
    return key(quad.subject), key(quad.predicate), *described, file, None, None
