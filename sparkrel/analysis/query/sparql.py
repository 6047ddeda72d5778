"""Reads a SPARQL SELECT over one basic graph pattern, with RDFLib's parser."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from sparkrel.errors import InputError

MAX_CHARACTERS = 20_000
MAX_PATTERNS = 12
# What the prefix `:` stands for unless the query says otherwise.
LOCAL = "sparkrel:local/"
# A key in brackets may hold spaces and other signs that an IRI can't, so it passes the parser percent-encoded.
ESCAPED = "sparkrel:escaped/"
# Strings, plain IRIs and comments are matched first, and left as they are. `< ?x` and `<=` are comparisons.
TERM = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|<[^<>"{}|^`\\\s]*>|#.*|<(?! *[?=])([^<>\n]*)>"""
RESULT_COLUMNS = ("rank", "probability", "assumed", "run_id")
FEATURES = {
    **{"LeftJoin": "OPTIONAL", "Filter": "FILTER or HAVING", "Union": "UNION", "Minus": "MINUS", "Graph": "GRAPH"},
    **{"Extend": "BIND or an expression", "values": "VALUES"},
    **{"ServiceGraphPattern": "SERVICE", "Group": "GROUP BY or an aggregate", "OrderBy": "ORDER BY"},
    **{"Slice": "LIMIT or OFFSET", "AskQuery": "ASK", "ConstructQuery": "CONSTRUCT", "DescribeQuery": "DESCRIBE"},
}


class Term(NamedTuple):
    text: str
    is_variable: bool


class Pattern(NamedTuple):
    subject: Term
    predicate: str
    object: Term


class Query(NamedTuple):
    selected: list[str]
    patterns: list[Pattern]


def parse(text: str) -> Query:
    """Triple patterns with no SELECT around them ask for their first variable."""
    from rdflib import BNode, Variable
    from rdflib.paths import Path
    from rdflib.plugins.sparql import prepareQuery
    from rdflib.plugins.sparql.algebra import traverse
    from rdflib.plugins.sparql.parser import parseQuery

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The query is longer than the limit of {MAX_CHARACTERS:,} characters.")
    bare = not re.match(
        r"(\s|#.*\n)*(PREFIX|BASE|SELECT|ASK|CONSTRUCT|DESCRIBE|INSERT|DELETE)\b(?!:)", text, re.IGNORECASE
    )
    text = f"SELECT * {{{text}\n}}" if bare else text
    text = re.sub(TERM, _escaped, text)
    try:
        algebra = prepareQuery(text, initNs={"": LOCAL}).algebra
    # RDFLib raises a bare Exception for an unknown prefix.
    except Exception as error:
        raise InputError(f"This is not a SPARQL SELECT or a list of triple patterns: {error}") from None
    nodes: list[Any] = []
    traverse(algebra, visitPost=nodes.append)
    names = {getattr(node, "name", None) for node in nodes}
    refused = [feature for name, feature in FEATURES.items() if name in names] + ["FROM"] * bool(algebra.datasetClause)
    triples = [triple for node in nodes if getattr(node, "name", None) == "BGP" for triple in node.triples]
    refused += ["a property path" for _, p, _ in triples if isinstance(p, Path)]
    refused += ["a variable as predicate" for _, p, _ in triples if isinstance(p, Variable)]
    # Some of the features above bring these nodes along.
    refused = refused or ["a subquery or a nested group"] * bool(names & {"ToMultiSet", "Join"})
    if refused:
        raise InputError(f"`query` takes only basic graph patterns, and this has: {', '.join(dict.fromkeys(refused))}.")

    def term(node: Any) -> Term:
        return Term(f"_:{node}" if isinstance(node, BNode) else _key(node), isinstance(node, BNode | Variable))

    # The algebra has the variables of `*` in no fixed order. The parse tree has them as written.
    written: list[Any] = []
    traverse(parseQuery(text)[1], visitPost=written.append)
    ordered = dict.fromkeys(str(node) for node in written if isinstance(node, Variable) and node in algebra.PV)
    patterns = [Pattern(term(s), _key(p), term(o)) for s, p, o in dict.fromkeys(triples)]
    return _checked(Query(list(ordered)[: 1 if bare else None], patterns))


def _escaped(term: re.Match[str]) -> str:
    return term[0] if term[1] is None else f"<{ESCAPED}{quote(term[1])}>"


def _key(node: str) -> str:
    return unquote(node.removeprefix(ESCAPED)) if node.startswith(ESCAPED) else str(node)


def _checked(query: Query) -> Query:
    if not 0 < len(query.patterns) <= MAX_PATTERNS:
        raise InputError(f"A query has 1 to {MAX_PATTERNS} triple patterns, and this has {len(query.patterns)}.")
    variables = {
        end.text for pattern in query.patterns for end in pattern[::2] if isinstance(end, Term) and end.is_variable
    }
    if not query.selected or set(query.selected) - variables:
        raise InputError("A query must select variables of its patterns. To rate whole triples, use `sparkrel score`.")
    columns = [name.lower() for name in (*query.selected, *RESULT_COLUMNS)]
    if clashes := [name for name in query.selected if columns.count(name.lower()) > 1]:
        raise InputError(f"Rename ?{clashes[0]}: the result has another column of that name, whatever the case.")
    return query
