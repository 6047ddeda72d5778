"""CSV and TSV as people save them. The start of each file shows its dialect, and Spark then parses the lines."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import groupby
from operator import itemgetter, or_

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.sources.columns import KEYS, ReadOptions
from sparkrel.sources.dialect import (
    COMMENT,
    RULED_LINE,
    Dialect,
    Rows,
    misplaced_predicates,
    record_texts,
    sniff,
    split,
)
from sparkrel.sources.lines import (
    BLANKS,
    HEAD_LINES,
    LINES,
    Row,
    as_batches,
    has_more_than,
    head_of,
    on_all_cores,
    read_lines,
)
from sparkrel.sources.rdf import parse_statements
from sparkrel.sources.records import Records, whole_number
from sparkrel.spark.filesystem import HadoopPath

# One more field after each line's own. It counts them, and goes missing where a quote is left open.
END = "\ufdd1"
SPARE_FIELDS = 8


def read_delimited(files: list[HadoopPath], options: ReadOptions) -> DataFrame:
    groups: dict[Dialect, tuple[dict[HadoopPath, str], list]] = {}
    for file in files:
        encoding, lines = head_of(file, len(files))
        dialect, rows = sniff(lines, options, str(file), partial(_recurs, {file: encoding}))
        alike, sample = groups.setdefault(dialect, ({}, []))
        alike[file] = encoding
        sample += rows[: HEAD_LINES - len(sample)]
    return reduce(DataFrame.union, (_read(*group, dialect, options) for dialect, group in groups.items()))


def read_fields(files: Mapping[HadoopPath, str], separator: str, width: int) -> DataFrame:
    """LINES with their `fields`, where a line is a whole record."""
    lines = read_lines(files, keep_blank=True)
    if not lines.where(F.col("text").contains('"') & F.isnull(_parsed(separator, width))).isEmpty():
        lines = _joined(lines, separator)
    else:
        lines = on_all_cores(lines, files)
    text, parsed = F.col("text"), F.col("parsed")
    bare = F.split(text, f"\\{separator}" if separator in ".$|()[{^?*+\\" else separator)
    # Two lone quotes in one row of a TSV don't make a field that holds tabs.
    lone_quotes = F.lit(separator == "\t") & (F.size(bare) == width) & (F.size(parsed) != width)
    padded = text.contains(f" {separator}") | text.contains(f"{separator} ") | (F.trim(text) != text)
    fields = F.when(parsed.isNotNull() & ~lone_quotes, parsed).when(
        padded, F.transform(bare, lambda field: F.trim(field))
    )
    lines = lines.where(has_more_than(f'{BLANKS}"{separator}'))
    lines = lines.withColumn("parsed", F.when(text.contains('"'), _parsed(separator, width)))
    return lines.withColumn("fields", fields.otherwise(bare)).drop("parsed")


def _parsed(separator: str, width: int) -> Column:
    """The fields by Spark's CSV parser, or NULL if a quote is left open."""
    names = [f"c{place}" for place in range(width + SPARE_FIELDS)]
    options = {"sep": separator.replace("\\", "\\\\"), "escape": '"'}
    options |= dict.fromkeys(("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace"), "true")
    record = F.from_csv(F.concat("text", F.lit(separator + END)), " string, ".join(names) + " string", options)

    def before_end(fields: Column) -> Column:
        count = F.array_position(fields, END) - 1
        return F.when(count >= 0, F.slice(fields, 1, count.cast("int")))

    # Passing through `transform` names a value, which Spark would otherwise compute again for each use.
    listed = F.transform(F.array(record), lambda row: F.array(*(F.coalesce(row[name], F.lit("")) for name in names)))
    return F.transform(listed, before_end)[0]


def _joined(lines: DataFrame, separator: str) -> DataFrame:
    """Only from a file's start can a line break within a cell be told from one between rows, so each is one task."""

    def records(rows: Iterable[Row]) -> Iterator[Row]:
        for (file, problem), some in groupby(rows, itemgetter(0, 3)):
            yield from ((file, 0, text, problem) for text in record_texts(map(itemgetter(2), some), separator))

    def join(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        return as_batches(records(rows), LINES)

    ordered = lines.withColumn("line", F.monotonically_increasing_id()).repartition("file")
    ordered = ordered.sortWithinPartitions("file", "block", "line").drop("line")
    return ordered.mapInArrow(join, ", ".join(map(" ".join, lines.dtypes)))


def _recurs(files: Mapping[HadoopPath, str], separator: str, line: str) -> bool:
    names = split(line, separator)
    again = reduce(or_, (F.get("fields", place) == name for place, name in enumerate(names) if name))
    return not read_fields(files, separator, len(names)).where(again & (F.col("text") != line)).isEmpty()


def _read(files: Mapping[HadoopPath, str], sample: Rows, dialect: Dialect, options: ReadOptions) -> DataFrame:
    separator, names, places, width = dialect.separator, dialect.names, dialect.places, len(dialect.names)
    where, text, size = str(next(iter(files))), F.col("text"), F.size("fields")
    # The results of a SPARQL query are RDF terms, whose quotes are not those of CSV.
    is_sparql = separator == "\t" and all(name.startswith("?") for name in names)
    rows = (
        read_lines(files).withColumn("fields", F.split(text, "\t"))
        if is_sparql
        else read_fields(files, separator, width)
    )
    rows = rows.where(~text.isin(list(dialect.skipped)) & ~is_remark(width))
    overflow = F.concat_ws("", F.slice("fields", width + 1, 2**30)) != ""
    misshapen = F.when((size <= max(places.used)) | overflow, F.format_string(f"it has %d fields, not {width}", size))
    rows = rows.withColumn("problem", F.coalesce("problem", misshapen))
    if dialect.order_assumed and misplaced_predicates(sample, places, options.main) is not None:
        _require_usual_order(rows, dialect, options, where)
    floats = _whole_floats(sample, dialect)

    def value(place: int) -> Column:
        return whole_number(F.get("fields", place)) if place in floats else F.get("fields", place)

    triples = Records(rows, names, value, places, options, where).text_triples(sample)
    return (
        parse_statements(triples.withColumn("text", F.concat_ws(" ", *KEYS, F.lit("."))), "turtle")
        if is_sparql
        else triples
    )


def is_remark(width: int) -> Column:
    """A comment or a ruled line. A key such as a hashtag may start with #, in a row as wide as the others."""
    text = F.col("text")
    remark = text.rlike(f"{COMMENT}|{RULED_LINE}") | (text.startswith("#") & (F.size("fields") != width))
    return text.substr(1, 1).isin(*"#%/-=+|:,; \t") & remark


def _require_usual_order(rows: DataFrame, dialect: Dialect, options: ReadOptions, where: str) -> None:
    """The start of a sorted file may mislead, so a sample of all its rows decides."""
    sample = [row.fields for row in rows.orderBy(F.xxhash64("text")).limit(HEAD_LINES).select("fields").collect()]
    if (place := misplaced_predicates(sample, dialect.places, options.main)) is not None:
        used = dialect.places.used
        subject, target = (other + 1 for other in used if other != place)
        raise InputError(
            f"In {where}, column {place + 1} looks more like the predicates than column {used[1] + 1} does. "
            f"If it holds them, give --columns {subject},{place + 1},{target}, and if the order is the usual one, "
            f"--columns {','.join(str(other + 1) for other in used)}. "
            f"For an edge list, give --columns {subject},{target} --predicate NAME."
        )


def _whole_floats(sample: Rows, dialect: Dialect) -> list[int]:
    """The ends that write as 7.0 the ids that are 7 elsewhere, as pandas does in a column that once had a gap."""
    ends = {
        place: {row[place] for row in sample if place < len(row)} - {"", "?"}
        for place in (dialect.places.subject, dialect.places.object)
    }
    whole = [place for place, keys in ends.items() if all(re.fullmatch(r"-?\d+(\.0+)?", key) for key in keys)]
    spellings = {"." in key for place in whole for key in ends[place]}
    return whole if len(spellings) == 2 else []
