"""JSON Lines: one object on each line."""

import json
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.sources.columns import KEYS, ReadOptions, plain
from sparkrel.sources.lines import head_of, on_all_cores, read_lines
from sparkrel.sources.records import Records, whole_number
from sparkrel.spark.filesystem import HadoopPath, quoted

# Writers leave out what a row lacks, so these may first occur anywhere.
OPTIONAL = ("object_kind", "datatype", "language", "negated", "predicate_modifier")
MAX_COLUMNS = 1_000


def read_json_lines(files: list[HadoopPath], options: ReadOptions) -> DataFrame:
    """The keys 7, 7.0 and "7" are one. A list of objects gives a triple for each."""
    encodings, sample = {}, list[dict[str, Any]]()
    for file in files:
        encodings[file], lines = head_of(file, len(files))
        sample = sample or _objects(lines, file)
    by_plain_name = {plain(name): name for row in sample for name in row}
    by_plain_name |= {plain(name): by_plain_name.get(plain(name), name) for name in (*OPTIONAL, *KEYS * (not sample))}
    names, where = list(by_plain_name.values())[:MAX_COLUMNS], str(files[0])
    places = options.require_key_places(names, where)
    rows = on_all_cores(read_lines(encodings), files).withColumn(
        "entries", F.map_entries(F.from_json("text", "map<string,string>"))
    )

    def text(place: int) -> Column:
        return F.get(F.filter("entries", lambda entry: F.lower(entry["key"]) == names[place].lower()), 0)["value"]

    def is_a(kind: str, place: int) -> Column:
        """The text alone doesn't tell a list from a string that looks like one."""
        return F.from_json(F.lower("text"), f"{quoted(names[place].lower())} {kind}")[names[place].lower()].isNotNull()

    def is_list(place: int) -> Column:
        return text(place).startswith("[") & is_a("array<string>", place)

    def key(place: int) -> Column:
        return F.when(
            text(place).endswith("0") & text(place).contains(".") & is_a("double", place), whole_number(text(place))
        ).otherwise(text(place))

    listed = F.transform(F.from_json(text(places.object), "array<string>"), whole_number)
    objects = F.when(is_list(places.object), listed).otherwise(F.array(key(places.object)))
    problem = F.when(F.isnull("entries"), "it is not a JSON object")
    for place in places.used:
        is_object = text(place).startswith("{") & is_a("map<string,string>", place)
        is_nested = is_list(place) & (
            F.exists(listed, lambda item: item.rlike(r"^[\[{]")) | F.lit(place != places.object)
        )
        problem = problem.when(is_object | is_nested, f"its {names[place]} is a JSON list or object, and not a key")
    rows = rows.select("file", "text", F.coalesce("problem", problem).alias("problem"), "entries", F.explode(objects))

    def value(place: int) -> Column:
        return F.col("col") if place == places.object else key(place) if place in places else text(place)

    fields = [[str(row.get(name) or "") for name in names] for row in sample] if options.settings.where else []
    return Records(rows, names, value, places, options, where).text_triples(fields)


def _objects(lines: list[str], file: HadoopPath) -> list[dict[str, Any]]:
    objects = []
    for line in filter(str.strip, lines):
        try:
            objects.append({**json.loads(line)})
        except (ValueError, TypeError, RecursionError):
            if not objects:
                raise InputError(f"{file} doesn't have one JSON object on each line: {line[:200]!r}") from None
    return objects
