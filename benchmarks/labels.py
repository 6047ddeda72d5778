"""Test MRR with defaults and `--labels`."""

import argparse
import logging
import sys
import tempfile

import sparkrel
from benchmarks.common import DATA, Targets

# FB15k-237's is its figure on links alone.
TARGETS = {"wn18rr": 0.63, "fb15k-237": 0.405}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(TARGETS))
    parser.add_argument("--store", help="keeps the runs here")
    given, check = parser.parse_args(), Targets()
    logging.basicConfig(format="%(asctime)s %(message)s")
    for name in given.graphs:
        files = {part: DATA / name / f"{part}.tsv.gz" for part in ("valid", "test", "labels")}
        with tempfile.TemporaryDirectory() as scratch:
            summary = sparkrel.train(DATA / name / "train.tsv.gz", f"{given.store or scratch}/{name}", **files).summary
        for split, scorers in summary["metrics"].items():
            print(split, {scorer: round(figures["mrr"], 3) for scorer, figures in scorers.items()})
        print(summary["stage_seconds"])
        check(f"test MRR on {name}", summary["metrics"]["test"]["model"]["mrr"], least=TARGETS[name])
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
