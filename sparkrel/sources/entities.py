"""Sources with a row for each entity: lists of keys, candidates, and labels."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import InputSettings
from sparkrel.errors import InputError, first_line
from sparkrel.sources.columns import ReadOptions, plain
from sparkrel.sources.delimited import is_remark, read_fields
from sparkrel.sources.dialect import SEPARATOR_LINES, SEPARATORS, TITLE_LINES, split
from sparkrel.sources.files import files_by_format, read_parquet, table_name
from sparkrel.sources.lines import head_of, read_lines
from sparkrel.sources.reader import Source, describe, parts_of
from sparkrel.spark.filesystem import HadoopPath, quoted
from sparkrel.spark.transport import Cluster

MAX_KEYS = 1_000_000
CANDIDATES, LABELS = ("entity", "predicate"), ("entity", "name", "description")
# A column of labels may go by another name, where none has the usual one.
LABEL_SYNONYMS = {
    "entity": ("key", "id", "iri", "uri"),
    "name": ("label", "title"),
    "description": ("desc", "comment", "definition"),
}


class Listing(NamedTuple):
    rows: DataFrame
    size: int
    checksum: str


def read_keys(cluster: Cluster, source: Source) -> DataFrame:
    """key. Spaces around a key are part of it, since another entity may have the key without them."""
    return _read(cluster, source, ("entity",), MAX_KEYS).rows.toDF("key")


def read_candidates(cluster: Cluster, source: Source) -> Listing:
    """CANDIDATES. A row with no predicate is a candidate for all."""
    return _read(cluster, source, CANDIDATES, MAX_KEYS)


def read_labels(cluster: Cluster, source: Source) -> Listing:
    return _read(cluster, source, LABELS, None)


def _read(cluster: Cluster, source: Source, columns: Sequence[str], limit: int | None) -> Listing:
    name = describe(source)
    try:
        tables = [table for part in parts_of(cluster, source) for table in _tables(cluster, part, columns)]
        rows = reduce(DataFrame.union, (_named_columns(table, columns, name) for table in tables))
        rows = cluster.persist(rows.dropna(subset="entity"))
        hashes = rows.select(F.xxhash64(*(F.coalesce(column, F.lit("")) for column in columns)).alias("hash"))
        hashes = hashes.limit(limit + 1) if limit else hashes
        count, total = hashes.agg(F.count("*"), F.sum(F.col("hash").cast("decimal(38)"))).collect()[0]
    except (PySparkException, Py4JJavaError) as error:
        raise InputError(f"Can't read {name}: {first_line(error)}") from None
    if not 0 < count <= (limit or count):
        raise InputError(f"{name} has {'more than the limit of ' + format(limit, ',') if count else 'no'} keys.")
    return Listing(rows, count, f"{count}:{total}")


def _places(names: Sequence[str], columns: Sequence[str]) -> list[list[int]]:
    """Where each of the columns could be among these names."""

    def holding(*words: str) -> list[int]:
        return [place for place, name in enumerate(names) if plain(name) in words]

    return [holding(column) or (holding(*LABEL_SYNONYMS[column]) if columns == LABELS else []) for column in columns]


def _is_header(names: Sequence[str], columns: Sequence[str]) -> bool:
    return all(_places(names, columns)[: 1 + (columns == LABELS)])


def _named_columns(table: DataFrame, columns: Sequence[str], where: str) -> DataFrame:
    names = table.columns
    places = _places(["entity"] if len(names) == 1 else names, columns)
    if not _is_header(["entity"] if len(names) == 1 else names, columns) or max(map(len, places)) > 1:
        needed = (
            "the columns 'entity' and 'name', once each" if columns == LABELS else "one column, or a column 'entity'"
        )
        raise InputError(f"{where} needs {needed}. Its columns are: {', '.join(names[:30])}.")
    values = (F.col(quoted(names[found[0]])) if found else F.lit(None) for found in places)
    return table.select(*(F.nullif(value.cast("string"), F.lit("")) for value in values)).toDF(*columns)


def _tables(cluster: Cluster, source: DataFrame | str, columns: Sequence[str]) -> list[DataFrame]:
    spark, options = cluster.spark, ReadOptions(InputSettings())
    if isinstance(source, DataFrame):
        return [source]
    if identifier := table_name(spark, source, options):
        return [spark.table(identifier)]
    (kind, files), *others = files_by_format(HadoopPath.of(spark, source), options).items()
    if others or kind not in ("parquet", "jsonl", "delimited"):
        raise InputError(f"{describe(source)} must be a table, Parquet, JSON Lines, or text with one key on each line.")
    if kind == "jsonl":
        return [spark.read.json([file.literal for file in files], primitivesAsString=True, mode="FAILFAST")]
    return [read_parquet(files)] if kind == "parquet" else [_text_rows(file, len(files), columns) for file in files]


def _text_rows(file: HadoopPath, files: int, columns: Sequence[str]) -> DataFrame:
    encoding, head = head_of(file, files)
    top, text, size = list(filter(str.strip, head))[:SEPARATOR_LINES], F.col("text"), F.size("fields")
    rows = (
        (n, separator, split(line, separator)) for n, line in enumerate(top[:TITLE_LINES]) for separator in SEPARATORS
    )
    headers = [(number, separator, row) for number, separator, row in rows if _is_header(row, columns)]
    wide = next((header for header in headers if len(header[2]) > 1), None)
    if wide or columns == LABELS:
        number, separator, names = wide or _label_columns(file, top)
        if any(
            sum(map(bool, split(line, separator))) >= len(names) and line[0] != "#" for line in top[: max(number, 0)]
        ):
            raise InputError(f"In {file}, {top[number]!r} looks like a header, but rows of data stand above it.")
        lines, skipped = read_fields({file: encoding}, separator, len(names)), top[: number + 1]
        # A key to forget must never pass for a comment.
        lines = lines.where(~is_remark(len(names))) if len(columns) > 1 else lines
        values = [F.get("fields", place) for place in range(len(names))]
        # A row may leave out a last field that it doesn't need.
        optional = len(columns) > 1 and _places(names, columns)[-1] == [len(names) - 1]
        misshapen = F.when(~size.between(len(names) - optional, len(names)), f"it doesn't have {len(names)} fields")
    else:
        # With one column, a title can't be told from a key, so only the first line may be a header.
        lines, skipped = read_lines({file: encoding}), top[: any(number == 0 for number, *_ in headers)]
        # A spreadsheet quotes a key that holds a comma.
        unquoted = F.replace(F.regexp_extract(text, '^ *"((?:[^"]|"")++)" *$', 1), F.lit('""'), F.lit('"'))
        names, values = ["entity"], [F.coalesce(F.nullif(unquoted, F.lit("")), F.btrim(text, F.lit("\t")))]
        misshapen = F.when(values[0].contains("\t"), "it has several columns, and no header names one of them 'entity'")
    lines = lines.where(~text.isin(skipped))
    if bad := lines.withColumn("problem", F.coalesce("problem", misshapen)).dropna(subset="problem").head():
        raise InputError(f"In {file}, the row {bad.text[:200]!r} is malformed: {bad.problem}.")
    return lines.select(*values).toDF(*names)


def _label_columns(file: HadoopPath, lines: list[str]) -> tuple[int, str, list[str]]:
    """With no header, the columns come in the order of LABELS. Gives the number of a title's last line, or -1."""
    if not lines:
        raise InputError(f"{file} is empty.")
    tables = {separator: [split(line, separator) for line in lines] for separator in SEPARATORS}
    fitting = [separator for separator, rows in tables.items() if 2 * sum(len(row) > 1 for row in rows) > len(rows)]
    advice = "Add a header that names the columns entity, name and perhaps description."
    # Names often hold commas, but hardly ever tabs.
    if not fitting or (len(fitting) > 1 and fitting[0] != "\t"):
        raise InputError(f"{file} has no header, and its separator is not clear from {lines[0][:200]!r}. {advice}")
    rows = tables[fitting[0]]
    first = next(number for number, row in enumerate(rows) if sum(map(bool, row)) > 1 or number + 1 == len(rows))
    if len(rows[first:]) > 2 and len({tuple(row[1:2]) for row in rows[first:]}) == 1:
        raise InputError(f"In {file}, the second column is always {rows[first][1]!r}, so it has no names. {advice}")
    return first - 1, fitting[0], list(LABELS)
