"""Finds the tables and files that a source names, and their formats."""

import re

from pyspark.sql import DataFrame, SparkSession

from sparkrel.errors import InputError
from sparkrel.sources.columns import ReadOptions
from sparkrel.sources.lines import CODECS
from sparkrel.sources.rdf import SYNTAXES
from sparkrel.spark.filesystem import HadoopPath, catalog_name
from sparkrel.spark.tuning import sql_settings

MAX_FILES = 100_000
FORMATS = {
    **dict.fromkeys(("tsv", "csv", "txt", "tab", "sif", "edges", "edgelist"), "delimited"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **{"parquet": "parquet", "owl": "turtle"},
    **{ending: syntax for syntax, ending in SYNTAXES.items()},
}
# These endings serve two formats, which differ in how they start.
OTHER_FORMATS = {"owl": (rb"^\W*<(\?xml|!|rdf:RDF)", "rdfxml"), "json": (rb'"@(context|graph|id)"\s*:', "jsonld")}


def table_name(spark: SparkSession, text: str, options: ReadOptions) -> str | None:
    if text.startswith("table:"):
        identifier = catalog_name(text.removeprefix("table:"))
        if not spark.catalog.tableExists(identifier):
            raise InputError(f"The catalog has no table {text.removeprefix('table:')!r}.")
        return identifier
    place = HadoopPath.of(spark, text)
    is_delta = (options.main and options.settings.format == "delta") or (place / "_delta_log").exists()
    return place.delta_name if is_delta else None


def files_by_format(place: HadoopPath, options: ReadOptions) -> dict[str, list[HadoopPath]]:
    pending, files = place.matches(), []
    if not pending:
        raise InputError(f"{place} doesn't exist. For a table in the catalog, write table:NAME.")
    while pending:
        found = pending.pop(0)
        if found.name == "_delta_log":
            raise InputError(f"{place} holds the Delta table {found.parent}. Name that table itself.")
        if found.name.startswith(("_", ".")):
            if found == place:
                raise InputError(
                    f"Spark doesn't read files whose names start with '_' or '.', such as {place}. Rename it."
                )
        elif found.is_folder():
            pending += found.children()
        else:
            files.append(found)
        if len(files) + len(pending) > MAX_FILES:
            raise InputError(
                f"{place} has more than the limit of {MAX_FILES:,} files. Merge them, or use a Delta table."
            )
    if not files:
        raise InputError(f"{place} has no files.")
    by_format: dict[str, list[HadoopPath]] = {}
    for file in files:
        by_format.setdefault(_format(file, options, len(files) == 1), []).append(file)
    _require_outside_delta(place, by_format.get("parquet", []))
    # Given the folder, Spark also finds the columns that its subfolders are named for.
    return {"parquet": [place]} if set(by_format) == {"parquet"} and place.is_folder() else by_format


def read_parquet(files: list[HadoopPath]) -> DataFrame:
    """With the columns of all files. Partition values stay text, so that 007 is not 7."""
    spark = files[0].spark
    with sql_settings(spark, {"spark.sql.sources.partitionColumnTypeInference.enabled": "false"}):
        return spark.read.option("mergeSchema", True).parquet(*(file.literal for file in files))


def _require_outside_delta(place: HadoopPath, files: list[HadoopPath]) -> None:
    """A Delta table's files still hold the rows that it has deleted."""
    folders = {file.parent for file in files}
    # Under column mapping, a table's subfolders have two random letters for a name.
    tops = {re.sub(r"(/[^/]+=[^/]*)+$|/\w\w$", "", folder.uri) for folder in folders}
    for table in {files[0].parent, *(HadoopPath(place.spark, top) for top in tops)} if files else ():
        if (table / "_delta_log").exists():
            raise InputError(
                f"{place} is part of the Delta table {table}, whose files also hold deleted rows. "
                "Name that table itself, and choose its rows with --where."
            )


def _format(file: HadoopPath, options: ReadOptions, alone: bool) -> str:
    given = None if options.settings.format in ("auto", "delta") else options.settings.format
    if given and options.main:
        return given
    name = file.name.lower()
    stem, _, ending = next((name.removesuffix(end) for end in CODECS if name.endswith(end)), name).rpartition(".")
    if stem and ending in OTHER_FORMATS and re.search(OTHER_FORMATS[ending][0], file.head(4096)):
        return OTHER_FORMATS[ending][1]
    if stem and ending in FORMATS:
        return FORMATS[ending]
    if not stem and (alone or ending.startswith("part-")):
        return "parquet" if file.head(4) == b"PAR1" else "delimited"
    if given:
        return given
    raise InputError(
        f"The name of {file} doesn't tell its format. Known endings: {', '.join(FORMATS)}. Or set input.format."
    )
