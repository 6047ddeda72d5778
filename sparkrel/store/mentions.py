"""Finds the rows that name an entity, in tables of any shape."""

from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructType

from sparkrel.spark.filesystem import quoted

# The strings in these columns are no entities, even if one is spelt like them.
NOT_ENTITIES = ("run_id", "predicate", "predicates")
# These hold no entities in the store's own tables. In an --output, SQL may have named any column so.
LABELS = (
    *(*NOT_ENTITIES, "predicted", "object_kind", "flag", "kind", "datatype", "language", "verdict"),
    *("subject_name", "object_name", "entity_name"),
)
# What stands before and after a key in a rule or an explanation.
AROUND_KEYS = (("(", ", "), (", ", ")"), ("\0", " resembles "), (" resembles ", ", and "), ("its subclass ", ", by "))
EXPLANATION = " ← | resembles |^its subclass "
# A reason, or a rule in words, has a space or a comma after each key or name. An output may have nothing else.
SENTENCE = r" such cases\)$| resembles .*, and |^\?x .* ← | \?x ← "


def strings_of(rows: DataFrame, is_output: bool) -> Column:
    """All of a row's strings that could be keys, as one array, however deeply they are nested."""
    skipped = NOT_ENTITIES if is_output else LABELS

    def within(value: Column, kind: DataType) -> Column:
        if isinstance(kind, StructType):
            found = joined([within(value[field.name], field.dataType) for field in kind if field.name not in skipped])
        elif isinstance(kind, ArrayType):
            found = F.flatten(F.transform(value, lambda item: within(item, kind.elementType)))
        elif isinstance(kind, MapType):
            keys, values = ArrayType(kind.keyType), ArrayType(kind.valueType)
            found = joined([within(F.map_keys(value), keys), within(F.map_values(value), values)])
        else:
            return F.array(value) if isinstance(kind, StringType) else joined([])
        return F.coalesce(found, joined([]))

    def joined(arrays: list[Column]) -> Column:
        return F.concat(F.array().cast("array<string>"), *arrays)

    return joined(
        [within(F.col(quoted(field.name)), field.dataType) for field in rows.schema if field.name not in skipped]
    )


def without_mentions(rows: DataFrame, keys: DataFrame, explanations: bool, is_output: bool = False) -> DataFrame:
    """The rows in which no string is one of the keys, nor, if asked, a rule or an explanation that cites one."""
    strings = F.explode(strings_of(rows, is_output))
    naming = F.broadcast(keys.select("key"))
    if explanations:
        texts = rows.select(strings.alias("text")).where(F.col("text").rlike(f"{EXPLANATION}|{SENTENCE}")).distinct()
        text = F.concat(F.lit("\0"), "text")
        cites = reduce(
            or_, (text.contains(F.concat(F.lit(before), "key", F.lit(after))) for before, after in AROUND_KEYS)
        )
        spaced = F.concat(F.lit(" "), "text", F.lit(" "))
        words = (spaced.contains(F.concat(F.lit(" "), "key", F.lit(after))) for after in " ,")
        cites |= F.lit(is_output) & F.col("text").rlike(SENTENCE) & reduce(or_, words)
        naming = naming.union(texts.join(naming, F.col("text").contains(F.col("key")) & cites, "semi"))
    # Equal rows share their fate, so a digest of a row's strings can stand for it.
    digest = F.sha2(F.to_json(strings_of(rows, is_output)), 256)
    named = rows.select(digest.alias("sparkrel_row"), strings.alias("key")).join(naming, "key", "semi")
    return rows.join(named.select("sparkrel_row"), digest == F.col("sparkrel_row"), "anti")
