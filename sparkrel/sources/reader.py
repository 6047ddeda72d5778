"""Finds a source, reads it in its format, and checks its rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from os import PathLike, fspath
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from sparkrel.errors import InputError, first_line, redact
from sparkrel.sources.columns import KEYS, ORIGIN, TRIPLE, ReadOptions
from sparkrel.sources.delimited import read_delimited
from sparkrel.sources.files import files_by_format, read_parquet, table_name
from sparkrel.sources.jsonl import read_json_lines
from sparkrel.sources.rdf import SYNTAXES, read_rdf
from sparkrel.sources.records import NEGATED, filtered, read_table
from sparkrel.spark.filesystem import HadoopPath
from sparkrel.spark.transport import Cluster

log = logging.getLogger(__name__)

Source: TypeAlias = DataFrame | pd.DataFrame | str | PathLike[str] | Sequence[str | PathLike[str]]
MAX_KEY_CHARACTERS = 8_192
# The checksum adds up hashes in three parts, none of which can overflow.
HASH_PART_BITS = 22


class Opened(NamedTuple):
    rows: list[DataFrame]
    version: int | None
    is_rdf: bool


@dataclass(frozen=True)
class Triples:
    name: str
    version: int | None
    """Of a Delta table: the version that every scan reads."""
    is_rdf: bool
    rows: DataFrame
    """The good rows, as TRIPLE."""
    rejects: DataFrame
    count: int
    literals: int
    rejected: int
    checksum: str
    """Of the good rows, in any order."""
    negated: DataFrame | None
    """The triples between entities that the source marks as false."""

    @property
    def links(self) -> DataFrame:
        """The triples between entities."""
        return self.rows.where(F.col("object_kind") == "entity").select(*KEYS)

    @property
    def literal_rows(self) -> DataFrame:
        return self.rows.where(F.col("object_kind") == "literal").select(*KEYS)

    def require_links(self) -> "Triples":
        if self.count == self.literals:
            raise InputError(
                f"{self.name} has no triples" + (" between entities, only literals." if self.count else ".")
            )
        return self


def read_triples(cluster: Cluster, source: Source, options: ReadOptions) -> Triples:
    name = describe(source)
    try:
        parts = [_open(cluster.spark, part, options) for part in parts_of(cluster, source)]
        version, is_rdf = parts[0].version if len(parts) == 1 else None, all(part.is_rdf for part in parts)
        rows = reduce(DataFrame.unionByName, (_with_negation(some) for part in parts for some in part.rows))
        rows = rows.withColumn("problem", F.coalesce("problem", _key_problem(options)))
        bad = F.col("problem").isNotNull()
        good = ~bad & ~F.col(NEGATED)
        rows = rows.withColumn("text", F.when(bad, F.substring("text", 1, 1000))).withColumn(
            "file", F.when(bad, F.col("file"))
        )
        # Anything but a pinned table could change between two scans.
        if version is None:
            rows = cluster.persist(rows)
        odd = _oddly_spaced_key() if version is None and not is_rdf else F.lit(None).cast("string")
        hashed = rows.withColumn("hash", F.when(good, F.xxhash64(*(F.coalesce(key, F.lit("")) for key in KEYS))))
        # With a decimal, a string or a struct among its totals, Spark would take twice as long over each row.
        count, negated, literals, rejected, oddities, *sums = hashed.agg(
            F.count_if(good),
            F.count_if(NEGATED),
            F.count_if(good & (F.col("object_kind") == "literal")),
            F.count_if(bad),
            F.count(odd),
            F.sum(F.col("hash").bitwiseAND(2**HASH_PART_BITS - 1)),
            F.sum(F.shiftright("hash", HASH_PART_BITS).bitwiseAND(2**HASH_PART_BITS - 1)),
            F.sum(F.shiftright("hash", 2 * HASH_PART_BITS)),
        ).collect()[0]
        checksum = sum((total or 0) << HASH_PART_BITS * place for place, total in enumerate(sums))
        examples = rows.agg(F.min(F.when(bad, F.struct("text", "file", "problem"))), F.min(odd))
        example, spaced = examples.collect()[0] if rejected or oddities else (Row(), None)
    except (PySparkException, Py4JJavaError) as error:
        raise InputError(f"Can't read {name}: {first_line(error)}") from None
    if rejected > options.settings.max_rejects or (rejected and example.text is None):
        raise InputError(_malformed(example.text, example.file, example.problem, rejected))
    if rejected:
        log.warning("Left out %s malformed rows of %s", f"{rejected:,}", name)
    if spaced:
        log.warning("In %s, keys such as %r have outer or no-break spaces, which set them apart", name, spaced[:200])
    if negated:
        log.info("Left out %s rows that %s marks as false", f"{negated:,}", name)
    rejects = rows.where(bad).select(F.regexp_replace("file", "://[^/]*:[^/]*@", "://").alias("file"), *ORIGIN[1:])
    # The test for bad rows reads every column, which later scans needn't do if there are none.
    kept = (rows.where(good) if rejected or negated else rows).select(*TRIPLE)
    false = rows.where(~bad & F.col(NEGATED) & (F.col("object_kind") == "entity")).select(*KEYS) if negated else None
    return Triples(name, version, is_rdf, kept, rejects, count, literals, rejected, f"{count}:{checksum}", false)


def describe(source: Source) -> str:
    if isinstance(source, str | PathLike):
        return redact(fspath(source))
    if isinstance(source, DataFrame | pd.DataFrame):
        return "a DataFrame"
    if not (isinstance(source, Sequence) and source and all(isinstance(path, str | PathLike) for path in source)):
        raise InputError(f"A source is a DataFrame, a path or a list of paths, and not {redact(repr(source))[:80]}.")
    return describe(source[0]) + f" and {len(source) - 1:,} more" * (len(source) > 1)


def parts_of(cluster: Cluster, source: Source) -> list[DataFrame | str]:
    if isinstance(source, pd.DataFrame):
        # Columns with no names come in the usual order.
        names = KEYS if list(source.columns) == [0, 1, 2] else map(str, source.columns)
        try:
            # A gap makes pandas hold integers as floats, which this undoes.
            columns = [pa.array(column.convert_dtypes()) for _, column in source.items()]
        except pa.ArrowException as error:
            raise InputError(f"A column of the DataFrame mixes types: {first_line(error)}") from None
        plain = [
            column
            if pa.types.is_primitive(column.type) or pa.types.is_nested(column.type)
            else column.cast(pa.string())
            for column in columns
        ]
        return [cluster.small_frame(pa.table(plain, list(names)))]
    if isinstance(source, DataFrame):
        return [source]
    return [fspath(source)] if isinstance(source, str | PathLike) else [fspath(path) for path in source]


def _with_negation(rows: DataFrame) -> DataFrame:
    return rows if NEGATED in rows.columns else rows.withColumn(NEGATED, F.lit(False))


def _malformed(text: str | None, file: str, problem: str, count: int) -> str:
    where = redact(unquote(file).removeprefix("file:").replace("///", "/"))
    if text is None:
        return f"In {where}: {problem}."
    return (
        f"In {where}, the row {text[:200]!r} is malformed: {problem}. Malformed rows in all: {count:,}. "
        "To leave such rows out, set input.max_rejects."
    )


def _oddly_spaced_key() -> Column:
    """Such a key may be meant, so it stays as typed."""
    odd = (F.when(F.col(key).contains("\u00a0") | (F.trim(key) != F.col(key)), F.col(key)) for key in KEYS)
    return F.when(F.col("object_kind") == "entity", F.coalesce(*odd))


def _key_problem(options: ReadOptions) -> Column:
    literal = F.col("object_kind") == "literal"
    problem = F.when(
        ~F.col("object_kind").isin("entity", "literal"), "its object_kind is neither 'entity' nor 'literal'"
    )
    for key in KEYS:
        exempt = literal & F.lit(key == "object")
        if not options.open_places:
            problem = problem.when(F.col(key).isNull() | ((F.col(key) == "") & ~exempt), f"its {key} is NULL or empty")
        too_long = (F.octet_length(key) > MAX_KEY_CHARACTERS) & (F.length(key) > MAX_KEY_CHARACTERS)
        problem = problem.when(
            too_long & ~exempt, f"its {key} is longer than the limit of {MAX_KEY_CHARACTERS:,} characters"
        )
    return problem


def _open(spark: SparkSession, source: DataFrame | str, options: ReadOptions) -> Opened:
    name, files = describe(source), {}
    if isinstance(source, DataFrame):
        table = source
    elif identifier := table_name(spark, source, options):
        table = spark.table(identifier)
        if (version := _delta_version(spark, identifier, options.settings.version)) is not None:
            pinned = spark.read.option("versionAsOf", version).table(identifier)
            return Opened([read_table(pinned, options, name)], version, False)
    else:
        files = files_by_format(HadoopPath.of(spark, source), options)
    if options.settings.version is not None:
        raise InputError(f"--input-version needs a Delta table, and {name} is not one.")
    if not files:
        return Opened([read_table(table, options, name)], None, False)
    rows = [_read_files(kind, alike, options, name) for kind, alike in files.items()]
    return Opened(rows, None, files.keys() <= SYNTAXES.keys())


def _delta_version(spark: SparkSession, identifier: str, wanted: int | None) -> int | None:
    try:
        latest = int(spark.sql(f"DESCRIBE HISTORY {identifier} LIMIT 1").collect()[0]["version"])
    except AnalysisException:
        return None
    return latest if wanted is None else wanted


def _read_files(kind: str, files: list[HadoopPath], options: ReadOptions, name: str) -> DataFrame:
    """TRIPLE and ORIGIN. `kind` is a value of `input.format`."""
    if kind == "parquet":
        return read_table(read_parquet(files), options, name)
    if kind in SYNTAXES:
        return filtered(read_rdf(files, kind), options, name, keep=F.col("problem").isNotNull())
    return (read_json_lines if kind == "jsonl" else read_delimited)(files, options)
