"""`sql`: the store's tables by their short names, for reading only."""

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from sparkrel.errors import InputError, first_line
from sparkrel.spark import handles
from sparkrel.store.migration import upgraded_predictions
from sparkrel.store.results import PREDICTED_TRIPLES
from sparkrel.store.tables import TABLES, Store


def run_query(store: Store, text: str) -> DataFrame:
    present = [name for name in TABLES if store[name].exists()]
    if not present:
        raise InputError(f"The store {store} has no tables. Make them with `sparkrel run`.")
    # The short names are views, and a session of their own keeps them from replacing the caller's.
    spark = handles.cloned_session(store.spark)
    try:
        handles.sql_parser(spark).parseQuery(text.strip().rstrip(";"))
    except PySparkException as error:
        raise InputError(f"`sql` runs one query, such as a SELECT, and changes nothing. {first_line(error)}") from None
    # Opening a table takes a moment, so only those that the text could mean are opened.
    for name in present:
        if name in text.lower():
            spark.table(store[name].identifier).createOrReplaceTempView(name)
    if "predicted_triples" in text.lower() and "predictions" in present:
        upgraded_predictions(spark.table(store["predictions"].identifier)).createOrReplaceTempView("predictions")
        spark.sql(PREDICTED_TRIPLES.format(predictions="predictions")).createOrReplaceTempView("predicted_triples")
    try:
        return spark.sql(text)
    except PySparkException as error:
        raise InputError(f"{first_line(error)} The store has the tables: {', '.join(present)}.") from None
