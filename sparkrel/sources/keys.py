"""A list of entities: a table with one column or a column `entity`, or a text file with one key a line."""

from functools import reduce
from os import fspath

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.config import InputSettings
from sparkrel.errors import InputError
from sparkrel.places import Place, quoted
from sparkrel.sources.columns import Reading, plain
from sparkrel.sources.delimited import read_fields
from sparkrel.sources.dialect import SEPARATORS, split
from sparkrel.sources.files import files_by_format, read_parquet, table_name
from sparkrel.sources.lines import head_of, read_lines
from sparkrel.sources.reader import Source, describe, parts_of
from sparkrel.transport import Cluster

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
    spark, reading = cluster.spark, Reading(InputSettings())
    if isinstance(source, DataFrame):
        return [source]
    if identifier := table_name(spark, source, reading):
        return [spark.table(identifier)]
    (kind, files), *others = files_by_format(Place.of(spark, fspath(source)), reading).items()
    if others or kind not in ("parquet", "delimited"):
        raise InputError(f"{describe(source)} must be a table, Parquet, or text with one key on each line.")
    return [read_parquet(files)] if kind == "parquet" else [_text_keys(file, len(files)) for file in files]


def _text_keys(file: Place, files: int) -> DataFrame:
    encoding, head = head_of(file, files)
    header, text = next(filter(str.strip, head), ""), F.col("text")
    names = {separator: list(map(plain, split(header, separator))) for separator in SEPARATORS}
    named = [separator for separator, found in names.items() if "entity" in found]
    if wide := [separator for separator in named if len(names[separator]) > 1]:
        columns = names[wide[0]]
        lines, key = read_fields({file: encoding}, wide[0], len(columns)), F.get("fields", columns.index("entity"))
        misshapen = F.when(F.size("fields") != len(columns), f"it doesn't have {len(columns)} fields")
    else:
        # A spreadsheet quotes a key that holds a comma.
        unquoted = F.replace(F.regexp_extract(text, '^ *"((?:[^"]|"")++)" *$', 1), F.lit('""'), F.lit('"'))
        lines, key = read_lines({file: encoding}), F.coalesce(F.nullif(unquoted, F.lit("")), F.btrim(text, F.lit("\t")))
        misshapen = F.when(key.contains("\t"), "it has several columns, and no header names one of them 'entity'")
    lines = lines.where(text != header) if named else lines
    if bad := lines.withColumn("problem", F.coalesce("problem", misshapen)).dropna(subset="problem").head():
        raise InputError(f"In {file}, {bad.text[:200]!r} is not one key: {bad.problem}.")
    return lines.select(key.alias("entity"))
