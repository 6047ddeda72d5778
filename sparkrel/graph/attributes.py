"""Turns literals into attributes: words for text, and quantile bins for numbers and dates.

An attribute gets a row like an entity, and each predicate of literals a slice of its own. With W those rows, that
slice is the entity × attribute matrix D_p ≈ A V_p of Nickel, Tresp and Kriegel (2012), where V_p = R_p Wᵀ. So V is
spread over the blocks as A is, and rules can use attributes too.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.config import AttributeSettings

# Starts the keys of attributes and their predicates. Unicode reserves it for a program's own use.
MARK = "\ufdd0"
RARE_WORD = f"{MARK}a word of its own"
NUMBER = r"^[+-]?(\d{1,30}(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?$"
DATE = r"^(\d{4}-\d\d(-\d\d)?)([T Z+-][\d:.Z+-]*)?$"
WORD = r"[\p{L}\p{M}\p{N}]{1,40}"
TEXT_CHARACTERS = 20_000


def is_attribute(key: str) -> Column:
    return F.col(key).startswith(MARK)


def unmarked(key: str) -> Column:
    return F.when(is_attribute(key), F.col(key).substr(F.lit(2), F.length(key))).otherwise(F.col(key))


def attribute_triples(literals: DataFrame, settings: AttributeSettings) -> DataFrame:
    """A word that only one entity has links it to no other, so all such words become one attribute."""
    all_words = words(literals, settings)
    shared = all_words.groupBy("object").agg((F.min("subject") != F.max("subject")).alias("shared")).where("shared")
    kept = all_words.join(shared, "object", "left").select(
        "subject", "predicate", F.when(F.col("shared"), F.col("object")).otherwise(RARE_WORD).alias("object")
    )
    return kept.union(_bins(literals, settings))


def words(literals: DataFrame, settings: AttributeSettings) -> DataFrame:
    found = F.regexp_extract_all(F.lower(F.substring("object", 1, TEXT_CHARACTERS)), F.lit(WORD), 0)
    first = F.explode(F.slice(F.array_distinct(found), 1, settings.max_words))
    return _marked(literals.where(F.isnull(_quantity())).withColumn("word", first), F.lit('"'), "word", F.lit('"'))


def _quantity() -> Column:
    """A number to four digits, or a date to the day. Rounded, a predicate's distinct values fit in one task."""
    text = F.trim("object")
    number = F.format_string("%.4g", text.cast("double")).cast("double").cast("string")
    return F.when(text.rlike(NUMBER), F.regexp_replace(number, r"\.0$", "")).when(
        text.rlike(DATE), F.regexp_extract(text, DATE, 1)
    )


def _bins(literals: DataFrame, settings: AttributeSettings) -> DataFrame:
    """Counted exactly: a sketch would give other bins on another cluster."""
    values = literals.select("subject", "predicate", _quantity().alias("value")).dropna()
    number = F.when(~F.col("value").rlike(DATE), F.col("value").cast("double"))
    counts = values.groupBy("predicate", "value").count().withColumns({"number": number, "is_date": F.isnull(number)})
    alike, order = Window.partitionBy("predicate", "is_date"), F.struct("number", "value")
    below = F.sum("count").over(alike.orderBy(order)) - F.col("count")
    counts = counts.withColumn("bin", F.floor(settings.bins * below / F.sum("count").over(alike)))
    same_bin = Window.partitionBy("predicate", "is_date", "bin")
    ranges = counts.select(
        "predicate", "value", *(end(order).over(same_bin)["value"].alias(end.__name__) for end in (F.min, F.max))
    )
    return _marked(values.join(ranges, ["predicate", "value"]), F.lit("["), "min", F.lit(", "), "max", F.lit("]"))


def _marked(rows: DataFrame, *text: Column | str) -> DataFrame:
    return rows.select(
        "subject", F.concat(F.lit(MARK), "predicate").alias("predicate"), F.concat(F.lit(MARK), *text).alias("object")
    )
