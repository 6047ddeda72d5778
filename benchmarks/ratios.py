"""Times `run` beside `ingest`, and a small `predict` beside `runs`, on the graph of `benchmarks.commands`."""

import sys
from pathlib import Path

from benchmarks.commands import by_command, write_inputs
from benchmarks.common import Targets, show
from sparkrel.spark import session

QUERIES = 300


def main(triples, folder):
    with session.start() as spark:
        write_inputs(spark, folder, triples)
        spark.read.format("delta").load(f"{folder}/queries").limit(QUERIES).write.parquet(f"{folder}/few")
    store, seconds, check = {"store": folder / "store"}, {}, Targets()
    for name, options in {
        "ingest": {"store": folder / "ingested", "input": folder / "graph"},
        "run": store | {"input": folder / "graph"},
        "predict": store | {"queries": folder / "few"},
        "runs": store,
    }.items():
        seconds[name] = by_command(name, options)
        show(name, seconds[name])
    check("run over ingest", seconds["run"] / seconds["ingest"], most=4)
    check(f"predict for {QUERIES} queries over runs", seconds["predict"] / seconds["runs"], most=2.5)
    return check.missed


if __name__ == "__main__":
    sys.exit(main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve()))
