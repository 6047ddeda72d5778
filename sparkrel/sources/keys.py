"""A list of entities: a table with one column or a column `entity`, or a text file with one key a line."""

from functools import reduce
from os import fspath

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import InputSettings
from sparkrel.errors import InputError
from sparkrel.sources.columns import ReadOptions, plain
from sparkrel.sources.delimited import read_fields
from sparkrel.sources.dialect import SEPARATORS, TITLE_LINES, split
from sparkrel.sources.files import files_by_format, read_parquet, table_name
from sparkrel.sources.lines import head_of, read_lines
from sparkrel.sources.reader import Source, describe, parts_of
from sparkrel.spark.filesystem import HadoopPath, quoted
from sparkrel.spark.transport import Cluster

MAX_KEYS = 1_000_000


def read_keys(cluster: Cluster, source: Source) -> DataFrame:
    """key. Spaces around a key are part of it, since another entity may have the key without them."""
    name = describe(source)
    tables = [table for part in parts_of(cluster, source) for table in _tables(cluster, part)]
    keys = reduce(DataFrame.union, (_key_column(table, name) for table in tables)).where(F.col("key") != "")
    if not 0 < (count := keys.limit(MAX_KEYS + 1).count()) <= MAX_KEYS:
        raise InputError(f"{name} has {'more than the limit of ' + format(MAX_KEYS, ',') if count else 'no'} keys.")
    return keys


def _key_column(table: DataFrame, name: str) -> DataFrame:
    columns = [column for column in table.columns if plain(column) == "entity" or len(table.columns) == 1]
    if len(columns) != 1:
        raise InputError(f"{name} needs one column, or a column 'entity'. Its columns are: {', '.join(table.columns)}.")
    return table.select(F.col(quoted(columns[0])).cast("string").alias("key"))


def _tables(cluster: Cluster, source: DataFrame | str) -> list[DataFrame]:
    spark, options = cluster.spark, ReadOptions(InputSettings())
    if isinstance(source, DataFrame):
        return [source]
    if identifier := table_name(spark, source, options):
        return [spark.table(identifier)]
    (kind, files), *others = files_by_format(HadoopPath.of(spark, fspath(source)), options).items()
    if others or kind not in ("parquet", "delimited"):
        raise InputError(f"{describe(source)} must be a table, Parquet, or text with one key on each line.")
    return [read_parquet(files)] if kind == "parquet" else [_text_keys(file, len(files)) for file in files]


def _text_keys(file: HadoopPath, files: int) -> DataFrame:
    encoding, head = head_of(file, files)
    top, text = list(filter(str.strip, head))[:TITLE_LINES], F.col("text")
    rows = ((number, separator, split(line, separator)) for number, line in enumerate(top) for separator in SEPARATORS)
    headers = [(number, separator, row) for number, separator, row in rows if "entity" in map(plain, row)]
    if wide := next((header for header in headers if len(header[2]) > 1), None):
        number, separator, names = wide
        if any(sum(map(bool, split(line, separator))) >= len(names) and line[0] != "#" for line in top[:number]):
            raise InputError(f"In {file}, {top[number]!r} looks like a header, but rows of data stand above it.")
        lines, skipped = read_fields({file: encoding}, separator, len(names)), top[: number + 1]
        key = F.get("fields", list(map(plain, names)).index("entity"))
        misshapen = F.when(F.size("fields") != len(names), f"it doesn't have {len(names)} fields")
    else:
        # With one column, a title can't be told from a key, so only the first line may be a header.
        lines, skipped = read_lines({file: encoding}), top[: any(number == 0 for number, *_ in headers)]
        # A spreadsheet quotes a key that holds a comma.
        unquoted = F.replace(F.regexp_extract(text, '^ *"((?:[^"]|"")++)" *$', 1), F.lit('""'), F.lit('"'))
        key = F.coalesce(F.nullif(unquoted, F.lit("")), F.btrim(text, F.lit("\t")))
        misshapen = F.when(key.contains("\t"), "it has several columns, and no header names one of them 'entity'")
    lines = lines.where(~text.isin(skipped))
    if bad := lines.withColumn("problem", F.coalesce("problem", misshapen)).dropna(subset="problem").head():
        raise InputError(f"In {file}, {bad.text[:200]!r} is not one key: {bad.problem}.")
    return lines.select(key.alias("entity"))
