"""From a file of triples to held-out MRR, beside PyTorch-BigGraph."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DATA, Targets, command, show
from sparkrel.numeric.arrays import stack
from sparkrel.synthetic.planted import ENTITY, PREDICATE, Planted

TEST_TRIPLES = 1_000


def genes():
    """The triples, and which of them may be held out."""
    triples = pd.read_csv(DATA / "human-genes" / "all.tsv.gz", sep="\t", names=list("spo"), dtype=str, quoting=3)
    # The peer cuts a line at any white space.
    triples = triples.apply(lambda keys: keys.str.replace(r"\s", "_", regex=True))
    return triples, triples.p == "mentioned_in"


def generated():
    planted = Planted(10**7, 10**6, 200)
    facts = pd.DataFrame(stack(map(planted.piece, range(planted.pieces)))).query("not withheld").drop_duplicates()
    triples = pd.DataFrame({end: (PREDICATE if end == "p" else ENTITY) + facts[end].astype(str) for end in "spo"})
    return triples, np.ones(len(triples), bool)


def write_split(triples, eligible, folder):
    """Both ends of each test triple stay in the training triples."""
    drawn = triples[eligible].sample(3 * TEST_TRIPLES, random_state=0)
    train = triples.drop(drawn.index)
    known = set(train.s) | set(train.o)
    test = drawn[drawn.s.isin(known) & drawn.o.isin(known)].head(TEST_TRIPLES)
    for name, rows in (("train", triples.drop(test.index)), ("test", test)):
        rows.to_csv(folder / f"{name}.tsv", sep="\t", header=False, index=False, quoting=3)
    return folder / "train.tsv", folder / "test.tsv"


def main():
    graphs, check = {graph.__name__: graph for graph in (genes, generated)}, Targets()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment that has torchbiggraph")
    parser.add_argument("graphs", nargs="*", default=list(graphs))
    given = parser.parse_args()
    for name in given.graphs:
        with tempfile.TemporaryDirectory() as scratch:
            train, test = write_split(*graphs[name](), folder := Path(scratch))
            summary, seconds = command("train", "--input", train, "--test", test, "--store", folder / "store")
            mrr = {scorer: figures["mrr"] for scorer, figures in summary["metrics"]["test"].items()}
            show(
                name,
                "sparkrel",
                f"{seconds:.0f} s",
                mrr,
                summary["stage_seconds"],
                summary["metrics"]["valid"]["model"],
            )
            peer, epochs = (given.python, Path(__file__).with_name("biggraph_peer.py"), train, test, folder), []
            with subprocess.Popen(peer, stdout=subprocess.PIPE, text=True) as process:
                for line in filter(lambda line: line.startswith("{"), process.stdout):
                    epochs.append(json.loads(line))
                    show(name, "PyTorch-BigGraph", *epochs[-1].values())
            if process.returncode:
                raise SystemExit("PyTorch-BigGraph failed.")
        best = max(epochs, key=lambda epoch: epoch["mrr"])
        check(f"{name}: MRR over its best, {best['mrr']:.3f}", mrr["model"] / best["mrr"], least=1)
        check(f"{name}: time over its {best['seconds']:.0f} s", seconds / best["seconds"], most=0.5)
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
