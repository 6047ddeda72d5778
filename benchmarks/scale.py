"""The default pipeline on a generated graph of IRIs, with a tenth of the factors as the broadcast budget."""

import argparse
import json
import logging
import sys
import time
from pathlib import Path

import sparkrel
from benchmarks.common import Targets, command
from benchmarks.meter import GIB, Meter
from sparkrel import session

RANK, PREDICATES = 32, 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=float)
    parser.add_argument("folder", type=Path, help="keeps the graph, the store, and the figures for the next size")
    given, check = parser.parse_args(), Targets()
    triples, entities = int(given.triples), int(given.triples // 10)
    graph, store = (given.folder / f"{name}-{triples}" for name in ("graph", "store"))
    settings = {"engine.broadcast_mb": entities * RANK * 4 / 10 / 2**20, "predict.max_queries": int(triples * 0.0101)}
    logging.basicConfig(format="%(asctime)s %(message)s")
    if store.exists():
        raise SystemExit(f"Delete {store} first.")
    if not graph.exists():
        command("generate", "--output", graph, "--size", triples, "--nodes", entities, "--relations", PREDICATES)
    started = time.perf_counter()
    with Meter(session.start()) as meter:
        summary = sparkrel.run(graph, store, rank=RANK, settings=settings).summary
    seconds, stages = time.perf_counter() - started, meter.stages
    print({name: value for name, value in summary.items() if not isinstance(value, dict)})
    (given.folder / f"figures-{triples}.json").write_text(json.dumps({"triples": summary["triples"], "stages": stages}))

    mrr = {scorer: figures["mrr"] for scorer, figures in summary["metrics"]["valid"].items()}
    check("minutes", seconds / 60, most=60)
    check("all processes, GiB", meter.peak("all") / GIB, most=20)
    check("driver's Python, GiB", meter.peak("driver") / GIB, most=1.5)
    check(f"MRR {mrr['model']:.3f} over the baseline's {mrr['baseline']:.3f}", mrr["model"] / mrr["baseline"], least=2)
    if (file := given.folder / f"figures-{triples // 10}.json").exists():
        smaller = json.loads(file.read_text())
        growth = {
            name: stage["seconds"] / smaller["stages"][name]["seconds"] * smaller["triples"] / summary["triples"]
            for name, stage in stages.items()
        }
        worst = max(growth, key=growth.get)
        check(f"growth of the time per triple, at worst ({worst})", growth[worst], most=1.5)
    plan = sparkrel.plan(graph, rank=RANK, settings=settings).summary
    check("planned time over measured", plan["minutes"] * 60 / seconds, 0.5, 2)
    check(
        "planned shuffle over measured", plan["shuffle_gib"] * GIB / sum(s["shuffled"] for s in stages.values()), 0.5, 2
    )
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
