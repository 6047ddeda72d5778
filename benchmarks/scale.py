"""A run with no flag on a generated graph of IRIs, from a Delta table to an answer in SQL."""

import argparse
import logging
import statistics
import sys
import time
from pathlib import Path

import sparkrel
from benchmarks.common import Targets
from benchmarks.meter import GIB, Meter
from sparkrel.spark import session
from sparkrel.store.runs import all_runs
from sparkrel.store.tables import Store

PREDICATES = 200
QUERY = "SELECT count(*) FROM predictions WHERE probability > 0.8"
# By the size of the graph: its entities, and the targets.
SIZES = {
    10**7: (10**6, {}),
    10**8: (10**7, {"minutes": 13, "iteration": 55, "disk": 100, "mrr": 0.724}),
    3 * 10**8: (15 * 10**6, {}),
    10**9: (5 * 10**7, {"minutes": 120, "disk": 50 * GIB / 10**9, "queries": 5_000_000}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=float)
    parser.add_argument("folder", type=Path, help="keeps the graph and the store")
    given, check = parser.parse_args(), Targets()
    size = int(given.triples)
    entities, targets = SIZES.get(size, (size // 10, {}))
    graph, store = (given.folder / f"{name}-{size}" for name in ("graph", "store"))
    logging.basicConfig(format="%(asctime)s %(message)s")
    if store.exists():
        raise SystemExit(f"Delete {store} first.")
    if not graph.exists():
        # Uncompressed, the shuffle that drops repeated facts would take more disk than the run.
        with session.start({"spark.shuffle.compress": "true"}):
            sparkrel.generate(graph, size=size, nodes=entities, relations=PREDICATES)
        raise SystemExit(f"Made {graph}. Start this again, so that the run has a process of its own.")
    started = time.perf_counter()
    with Meter(session.start()) as meter:
        summary = sparkrel.run(graph, store).summary
    seconds, likely = time.perf_counter() - started, sparkrel.sql(store, QUERY).head()[0]
    print({name: value for name, value in summary.items() if not isinstance(value, dict)})

    valid, input_bytes = summary["metrics"]["valid"], sum(path.stat().st_size for path in graph.rglob("*"))
    iterations = [step.seconds for step in all_runs(Store.at(session.start(), store))[-1].details.curve]
    check("minutes", seconds / 60, most=targets.get("minutes"))
    check("seconds of the median iteration", statistics.median(iterations), most=targets.get("iteration"))
    check("all processes, GiB", meter.peak("all") / GIB, most=20)
    disk = (meter.peak("disk") + input_bytes) / summary["triples"]
    check("bytes of disk a triple, with the input", disk, most=targets.get("disk"))
    check("held-out MRR", valid["model"]["mrr"], least=targets.get("mrr", 2 * valid["baseline"]["mrr"]))
    check("share of the held-out triples that is published", valid["model"]["publication_recall"])
    check("queries", summary["queries"], least=targets.get("queries"))
    check("rows with a probability above 0.8", likely, least=1)
    plan = sparkrel.plan(graph).summary
    print(plan)
    check("planned time over measured", plan["minutes"] * 60 / seconds, 1 / 1.5, 1.5)
    shuffled = sum(stage["shuffled"] for stage in meter.stages.values())
    check("planned shuffle over measured", plan["shuffle_gib"] * GIB / shuffled, 1 / 1.5, 1.5)
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
