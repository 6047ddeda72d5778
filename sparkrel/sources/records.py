"""Turns rows with named columns into triples, whether they come from a table or from text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import CharType, DecimalType, IntegralType, NullType, StringType, VarcharType

from sparkrel.errors import InputError, first_line
from sparkrel.sources.columns import HOW_TO_NAME, KEYS, ORIGIN, TRIPLE, KeyColumns, ReadOptions, plain
from sparkrel.spark.filesystem import quoted

KEY_TYPES = (StringType, VarcharType, CharType, IntegralType, NullType)
# The column that says whether its source marks a row as false.
NEGATED = "sparkrel_negated"
TRUE, FALSE = r"(?:\+?1(?:\.0+)?|true|t|yes|y)", r"(?:(?:0|-1)(?:\.0+)?|false|f|no|n)"
# By a column's name, the values that negate a row: those of KGX, SSSOM and the Gene Ontology's annotations.
NEGATIONS = {"negated": TRUE, "isnegated": TRUE, "predicatemodifier": "not", "qualifier": r"not(?:\|.*)?"}
# These count only if all their values are true or false.
TRUTH_COLUMNS = ("label", "truth", "istrue", "true")
NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?")
MAX_PROVENANCES = 50


@dataclass(frozen=True)
class Records:
    rows: DataFrame
    names: Sequence[str]
    value: Callable[[int], Column]
    """The text of the column at a place."""
    places: KeyColumns
    options: ReadOptions
    where: str

    def columns(self) -> list[Column]:
        """TRIPLE and NEGATED"""
        self._require_no_provenance()
        return [*self.options.triple(self.names, self.places, self.value, self.where), self._negated().alias(NEGATED)]

    def text_triples(self, sample: Sequence[Sequence[str]]) -> DataFrame:
        """`--where` sees the text's own columns beside TRIPLE, as numbers where the sample has only those."""
        own: dict[str, Column] = {}
        for place, name in enumerate(self.names):
            if name.lower() not in (*TRIPLE, *own) and self._filters_on(name):
                numbers = all(NUMBER.fullmatch(row[place]) for row in sample if place < len(row) and row[place])
                kind = "double" if numbers and place not in self.places else "string"
                own[name.lower()] = F.nullif(self.value(place), F.lit("")).cast(kind).alias(name)
        origin = F.struct(*ORIGIN).alias("sparkrel_origin")
        rows = self.rows.select(*self.columns(), *own.values(), origin)
        rows = filtered(rows, self.options, self.where, keep=F.col("sparkrel_origin.problem").isNotNull())
        return rows.select(*TRIPLE, NEGATED, "sparkrel_origin.*")

    def _filters_on(self, name: str) -> bool:
        return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.options.settings.where or "", re.I))

    def _negated(self) -> Column:
        """A `--where` that names such a column decides in its stead."""
        negated = F.lit(False)
        for place, name in enumerate(self.names):
            if self.options.facts and not self._filters_on(name) and place not in self.places[::2]:
                if plain(name) in NEGATIONS and place != self.places.predicate:
                    negated |= _matches(self.value(place), NEGATIONS[plain(name)])
                elif plain(name) in TRUTH_COLUMNS and self._holds_truth(place):
                    negated |= _matches(self.value(place), FALSE)
        return F.coalesce(negated, F.lit(False))

    def _holds_truth(self, place: int) -> bool:
        if place == self.places.predicate and self.options.settings.columns:
            return False
        only_truth = self.rows.where(~_matches(self.value(place), f"{TRUE}|{FALSE}|")).isEmpty()
        if only_truth and place == self.places.predicate and not self.rows.isEmpty():
            raise InputError(f"In {self.where}, {self.names[place]!r} says true or false. {HOW_TO_NAME}")
        return only_truth

    def _require_no_provenance(self) -> None:
        """Beside other columns, one called `source` may say where a fact came from."""
        subject, _, target = self.places
        if self.options.settings.columns or plain(self.names[subject]) not in ("source", "src", "sourceid"):
            return
        meaningful = ("id", *NEGATIONS, *TRUTH_COLUMNS, *map(plain, TRIPLE))
        others = [
            place
            for place, name in enumerate(self.names)
            if name and place not in self.places and plain(name) not in meaningful
        ]
        if not others:
            return
        ends = self.rows.select(self.value(subject), self.value(target)).toDF("source", "target")
        sources, targets = ends.agg(*map(F.approx_count_distinct, ends.columns)).collect()[0]
        if others[0] < target < subject or (sources <= MAX_PROVENANCES and sources**2 < targets):
            raise InputError(
                f"In {self.where}, {self.names[subject]!r} could be the subject, or say where each fact came from. "
                f"Its columns are: {', '.join(self.names[:30])}. {HOW_TO_NAME}"
            )


def read_table(table: DataFrame, options: ReadOptions, name: str) -> DataFrame:
    names = table.columns
    places = options.require_key_places(names, name)
    for key, place in zip(KEYS, places, strict=True):
        kind = NullType() if place is None else table.schema[place].dataType
        if not isinstance(kind, KEY_TYPES) and not (isinstance(kind, DecimalType) and kind.scale == 0):
            raise InputError(
                f"The {key} column {names[place or 0]!r} of {name} is {kind.simpleString()}. "
                "Keys must be strings or integers."
            )
    records = Records(table, names, lambda place: F.col(quoted(names[place])).cast("string"), places, options, name)
    rows = filtered(table, options, name).select(records.columns())
    text = F.concat_ws(", ", *(F.coalesce(key, F.lit("NULL")) for key in KEYS))
    return rows.withColumns({"file": F.lit(name), "text": text, "problem": F.lit(None).cast("string")})


def filtered(rows: DataFrame, options: ReadOptions, name: str, keep: bool | Column = False) -> DataFrame:
    if options.settings.where is None:
        return rows
    try:
        return rows.where(F.expr(options.settings.where) | F.lit(keep))
    except AnalysisException as error:
        raise InputError(f"--where {options.settings.where!r} doesn't fit {name}: {first_line(error)}") from None


def whole_number(text: Column) -> Column:
    """7.0 as 7, and any other text as it is."""
    return F.regexp_replace(text, r"^(-?\d+)\.0+$", "$1")


def _matches(value: Column, pattern: str) -> Column:
    return value.rlike(f"(?i)^(?:{pattern})$")
