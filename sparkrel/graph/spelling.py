"""Finds the keys that somebody may have meant by one that the graph lacks."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

SUGGESTIONS = 3
# Each of these is compared with every key, so only the first few get suggestions for their typing errors.
MAX_TYPOS = 20
EDITS = 2


def near_keys(wanted: DataFrame, held: DataFrame, typos: bool = False) -> DataFrame:
    """key, near: for those `wanted` keys that have some, the nearest `held` ones.

    A held key is near if it differs in case, spaces or quotes, is one of the wanted key's several fields, or is an
    IRI that ends in it. With `typos`, a few edits may lie between them too.
    """
    fields = F.concat(F.array("key"), F.split("key", r"[,;|\t]"), F.array(F.regexp_extract("key", r"^(<.*?>)", 1)))
    # A prefixed name, such as ex:Ada, stands for the end of an IRI.
    ends = F.array(F.concat(F.lit("/"), _bare(F.regexp_replace("key", r"^\w*:(?!//)", ""))))
    forms = wanted.select("key", F.explode(F.concat(F.transform(fields, _bare), ends)).alias("form"))
    near, end = F.col("near"), F.regexp_extract("near", r"[/#]([^/#]+)$", 1)
    held = held.toDF("near").dropna()
    spelt = held.select(near, F.explode(F.array(_bare(near), F.concat(F.lit("/"), _bare(end)))).alias("form"))
    pairs = spelt.join(F.broadcast(forms.where(~F.col("form").isin("", "/"))), "form")
    pairs = pairs.select("key", F.lit(0).alias("edits"), near)
    if typos:
        edits = F.levenshtein(F.lower("key"), F.lower(near), EDITS)
        close = (F.abs(F.length("key") - F.length(near)) <= EDITS) & (edits >= 0) & (2 * edits < F.length("key"))
        pairs = pairs.union(
            held.join(F.broadcast(wanted.orderBy("key").limit(MAX_TYPOS)), close).select("key", edits, near)
        )
    # Any number of IRIs may end alike, so they are cut down before they are listed.
    pairs = pairs.groupBy("key", near).agg(F.min("edits").alias("edits"))
    pairs = pairs.withColumn("place", F.row_number().over(Window.partitionBy("key").orderBy("edits", near)))
    nearest = F.sort_array(F.collect_list(F.struct("place", near)))["near"]
    return pairs.where(F.col("place") <= SUGGESTIONS).groupBy("key").agg(nearest.alias("near"))


def _bare(key: Column) -> Column:
    return F.lower(F.btrim(key, F.lit(" \t\u00a0\u200b\"'<>")))
