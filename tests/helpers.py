import json

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder
from pyspark.sql import functions as F

from sparkrel.cli import main
from sparkrel.config import HoldoutSettings
from sparkrel.graph.holdout import Holdout
from sparkrel.graph.ids import encode

# For tests of the plumbing around a model, whose quality doesn't matter to them.
QUICK = {"model.rank": 8, "model.iterations": 2, "ranker.enabled": False}
# On the tests' few rows, Spark spends most of its time on plans. These spare it work that changes no result.
QUICK_PLANS = {
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "1024",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.lightweightPlanChangeValidation": "false",
    "spark.sql.artifact.isolation.enabled": "false",
}


def frame(spark, triples):
    return spark.createDataFrame(triples, "subject string, predicate string, object string").coalesce(2)


def encoded(cluster, triples):
    """The graph with nothing held out, and its triples in ids."""
    rows = frame(cluster.spark, [tuple(map(str, triple)) for triple in triples]).withColumn(
        "held_out", F.lit(None).cast("boolean")
    )
    graph, _ = encode(cluster, rows, None, Holdout(0, 0), HoldoutSettings(share=0))
    return graph, [tuple(row) for row in graph.triples.select("s", "p", "o").collect()]


def rows_of(table):
    """Reads a Delta table with delta-rs, which shares no code with Spark."""
    reader = QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t")
    return pa.table(reader.read_all()).to_pylist()


def triple(row):
    return row["subject"], row["predicate"], row["object"]


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def traces(folder, text):
    """The files that hold the text, in any form that Delta writes."""

    def content(path):
        return pq.ParquetFile(path).read().to_pydict() if path.suffix == ".parquet" else path.read_bytes()

    return {path for path in files_of(folder) if text in str(content(path))}


def command(capsys, *arguments):
    """Runs the command line in this process, and gives its exit code and JSON."""
    capsys.readouterr()
    code = 0
    try:
        main([*map(str, arguments), "--json"])
    except SystemExit as ended:
        code = ended.code
    printed = capsys.readouterr()
    assert "Traceback" not in printed.err
    return code, json.loads(printed.out)


ROUTED = {"engine.broadcast_mb": 0.002, "engine.blocks": 3}


MARKUP = "<script>alert('$x$')</script>"


def figures(rows):
    return {(row.scorer, row.metric): row.value for row in rows.where("predicate IS NULL").collect()}
