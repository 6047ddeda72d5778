"""Works out a delimited file's separator, header and key columns from its first lines, and checks them on its data."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from typing import NamedTuple

from sparkrel.errors import InputError
from sparkrel.sources.columns import SYNONYMS, WEAK_SYNONYMS, KeyColumns, ReadOptions, plain
from sparkrel.sources.records import FALSE, TRUE

log = logging.getLogger(__name__)

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
COMMENT = r"^ *(?:#+|%+|//|-- )(?:\s|$)"
RULED_LINE = r"^[\s|+:,;]*[-=][-=\s|+:,;]*$"
HEADER_WORDS = {"id", "name", "category", *(word for words in SYNONYMS + WEAK_SYNONYMS for word in words.split())}
TITLE_LINES = 20
SEPARATOR_LINES = 200
# A first row that shares nothing with the others stands out if they are this many, and so few of them are like it.
LEAST_ROWS, MOST_ISOLATED = 8, 0.02
# One column has few values beside another if it has under a third as many.
FEW = 3
Rows = Sequence[Sequence[str]]


class Dialect(NamedTuple):
    separator: str
    names: tuple[str, ...]
    """With no header: c1, c2 and so on."""
    places: KeyColumns
    order_assumed: bool
    skipped: tuple[str, ...]
    """The lines of the title and the header."""


def record_texts(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Joins the lines that a quoted cell spans. A quote that opens no well-formed cell is an ordinary character."""
    lines = iter(lines)
    while (line := next(lines, None)) is not None:
        if '"' in line and not line.startswith("#"):
            lines, further = _further_lines(line, lines, separator)
            line = "\n".join([line, *islice(lines, further)])
        yield line


def _further_lines(line: str, lines: Iterator[str], separator: str) -> tuple[Iterator[str], int]:
    """The following lines, all still unread, and how many of them belong to this one's record."""
    lines, ahead = tee(lines)
    spanned = (f"{text}\n" for text in chain([line], ahead))
    reader = csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return lines, 0
    # In a TSV, whole rows with their tabs stand between two lone quotes, and a cell hardly ever has a tab.
    return lines, 0 if separator == "\t" and "\t" in "".join(cells) else reader.line_num - 1


def split(text: str, separator: str) -> list[str]:
    fields = text.split(separator)
    if quotes := text.count('"'):
        with suppress(csv.Error):
            fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=quotes % 2 == 1))
    return [field.strip(" ") for field in fields]


def sniff(
    lines: list[str], options: ReadOptions, where: str, recurs: Callable[[str, str], bool]
) -> tuple[Dialect, Rows]:
    """Also the rows of data. `recurs(separator, line)` tells whether the file has any of a line's fields again."""
    content = [line for line in lines if line.strip(" \t\x1a") and not re.match(f"{COMMENT}|{RULED_LINE}", line)]
    if not content:
        return Dialect(
            "\t", ("c1", "c2", "c3"), KeyColumns(0, None if options.settings.predicate else 1, 2), False, ()
        ), []
    separator = _separator(content[:SEPARATOR_LINES], options, where)
    texts = [text for text in record_texts(lines, separator) if text.strip(f' \t\x1a"{separator}')]
    comments = [
        text for text in texts[: texts.index(content[0]) if content[0] in texts else 0] if re.match(COMMENT, text)
    ]
    texts = [text for text in texts if not re.match(f"{COMMENT}|{RULED_LINE}", text)] or content
    rows = [split(text, separator) for text in texts]

    names: Sequence[str]
    if (number := _named_header(rows, options, where)) is not None:
        names, first = rows[number], number + 1
    else:
        # A title fills one cell, or is narrower than the rows under it.
        width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
        is_data = (len(row) >= min(width, 3) and (_filled(row) > 1 or options.open_places) for row in rows)
        first = next((number for number, found in enumerate(is_data) if found), 0)
        first *= all(_filled(row) <= 1 or row[0].startswith("#") for row in rows[:first])
        for title in texts[:first]:
            log.info("Skipping the title %r of %s", title[:100], where)
        names = split(comments[-1], separator) if comments else []
        if len(names) != width or not options.key_places(names, where):
            has_header = _is_header(rows[first:], options, lambda: recurs(separator, texts[first]))
            names, first = (rows[first], first + 1) if has_header else ([], first)
    rows = rows[first:]
    names, places, assumed = _columns(names, rows, options, where)
    return Dialect(separator, tuple(names), places, assumed, tuple(texts[:first])), rows


def misplaced_predicates(rows: Rows, places: KeyColumns, whole_graph: bool) -> int | None:
    """The place of an end that looks more like the predicates than their own column does.

    Predicates are few, and are seldom entities too. The first test suits only a whole graph: the facts about one
    entity have more predicates than subjects.
    """
    subjects, predicates, objects = (
        {row[place] for row in rows if place < len(row)} - {"", "?"} for place in places.used
    )
    for place, own, other in ((places.object, objects, subjects), (places.subject, subjects, objects)):
        few = whole_graph and FEW * len(own) < min(len(predicates), len(other)) and len(predicates) >= LEAST_ROWS
        apart = len(own) < len(predicates) <= FEW * len(predicates & other) and not own & (other | predicates)
        if few or (apart and len(rows) >= LEAST_ROWS):
            return place
    return None


def _separator(lines: list[str], options: ReadOptions, where: str) -> str:
    given, least = options.settings.separator, 2 if options.settings.predicate else 3
    candidates = [given] if given and options.main else dict.fromkeys([*(given or ""), *SEPARATORS])
    tables = {separator: [split(line, separator) for line in lines] for separator in candidates}
    for separator, rows in tables.items():
        if _named_header(rows, options, where) is not None:
            return separator
    fits = {separator: sum(len(row) >= least for row in rows) for separator, rows in tables.items()}
    best = [separator for separator, count in fits.items() if count == max(fits.values())]
    # Keys often hold commas and spaces, but hardly ever tabs.
    if 2 * fits.get("\t", 0) > fits[best[0]]:
        return "\t"
    if 2 * fits[best[0]] < sum(len(row) == 2 for row in next(iter(tables.values()))) or not fits[best[0]]:
        raise InputError(
            f"{where} doesn't have {'two' if least == 2 else 'three'} columns between tabs, commas or semicolons: "
            f"{lines[0][:200]!r}. For an edge list add --predicate NAME, for another separator set input.separator, "
            "and for another format input.format."
        )
    if len(best) > 1 and best[0] != given:
        raise InputError(
            f"{where} could be separated by {' or by '.join(SEPARATORS[s] for s in best)}. Set input.separator."
        )
    return best[0]


def _named_header(rows: Rows, options: ReadOptions, where: str) -> int | None:
    """The number of the row that names the keys."""
    if options.settings.header is False and options.main:
        return None
    uncommented = sum(row[0].startswith("#") for row in rows[:SEPARATOR_LINES]) + TITLE_LINES
    for number, row in enumerate(rows[:uncommented]):
        if options.key_places(row, where):
            if any(_filled(above) >= _filled(row) and not above[0].startswith("#") for above in rows[:number]):
                raise InputError(
                    f"In {where}, {', '.join(row)!r} looks like a header, but rows of data stand above it. "
                    "Remove them, or set input.header=false if it is a triple."
                )
            return number
    return None


def _is_header(rows: Rows, options: ReadOptions, recurs: Callable[[], bool]) -> bool:
    """Whether the first row is a header whose names say nothing of the keys. Its fields then occur nowhere else."""
    settings, first = options.settings, rows[0]
    if settings.header is False or (options.main and (settings.header or (settings.columns and not options.numbered))):
        return settings.header is not False
    data = [row for row in rows[1:] if len(row) == len(first)]
    columns = [Counter(column) for column in zip(*data, strict=True)]
    if "?" in first or any(name and name in column for name, column in zip(first, columns, strict=False)):
        return False
    if (named := sum(plain(name) in HEADER_WORDS and len(name) > 1 for name in first) > 1) or not data:
        return named
    isolated = sum(all(column[field] == 1 for field, column in zip(row, columns, strict=True) if field) for row in data)
    unlike = any(
        name and not re.search(r"\d", name) and all(re.search(r"\d", field) for field in column)
        for name, column in zip(first, columns, strict=True)
    )
    stands_out = (len(data) >= LEAST_ROWS and isolated <= MOST_ISOLATED * len(data)) or (unlike and len(data) > FEW)
    has_words = not all(field.isdecimal() for field in data[0])
    return (has_words and _is_numbering(first)) or (
        stands_out and not {*first} & {*options.known_predicates()} and not recurs()
    )


def _is_numbering(names: Sequence[str]) -> bool:
    """Such as pandas' 0, 1, 2, Spark's _c0, _c1, _c2 and R's V1, V2, V3."""
    names = list(filter(None, map(plain, names)))
    return any(
        names == [f"{prefix}{number}" for number in range(start, start + len(names))]
        for prefix in ("", "c", "v", "x", "col", "column", "field")
        for start in (0, 1)
    )


def _columns(
    header: Sequence[str], rows: Rows, options: ReadOptions, where: str
) -> tuple[Sequence[str], KeyColumns, bool]:
    """The names, the keys' places, and whether their order is only assumed."""
    numbered = options.numbered
    if header and not (numbered and options.main) and (places := options.key_places(header, where)):
        return header, places, False
    if header and not (numbered or _is_numbering(header) or (options.settings.header and not options.settings.columns)):
        try:
            options.require_key_places(header, where)
        except InputError as error:
            raise InputError(f"{error} If that line is a triple, set input.header=false.") from None
    width = len(header) or Counter(map(len, rows)).most_common(1)[0][0]
    names = list(header or (f"c{place + 1}" for place in range(width)))
    full = [row for row in rows if len(row) == width]
    used = [place for place in range(width) if names[place] and (width <= 3 or any(row[place] for row in full))]
    if not header and len(used) == 4 and all(re.fullmatch(f"{TRUE}|{FALSE}", row[used[3]], re.I) for row in full):
        names[used.pop()] = "label"
    counts = (3,) if not options.settings.predicate else (2,) if options.main else (2, 3)
    usual = KeyColumns.of(used) if len(used) in counts else None
    if numbered and max(numbered.used) < width and (options.main or _follows_input(numbered, usual, full, options)):
        return names, numbered, False
    if usual is None or (numbered and options.main):
        raise InputError(
            f"{where} has {width} columns and no header that names the subject, predicate and object: "
            f"{', '.join(header or rows[0])[:200]!r}. Give their names, or their places such as 1,2,3, with --columns."
        )
    return names, usual, usual.predicate is not None


def _follows_input(numbered: KeyColumns, usual: KeyColumns | None, rows: Rows, options: ReadOptions) -> bool:
    """Whether a further source has the input's columns. If only the usual order has its predicates, it has that."""
    if usual is None or usual.predicate in (None, numbered.predicate):
        return True
    known = options.known_predicates()

    def hits(place: int | None) -> int:
        return sum(row[place] in known for row in rows) if place is not None else 0

    return hits(numbered.predicate) >= hits(usual.predicate)


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))
