"""Checks `probability` on graphs with a random tenth hidden, which is what the default missing rate assumes.

Each band's mean probability should be within 0.05 of its share of hidden triples, beyond two standard errors, over the
rows of three seeds. A seed chooses both what is hidden and what the run holds out.
On the shop only purchases are hidden.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sparkrel
from benchmarks.common import DATA, Targets, read_delta, read_tsv, show

KEYS = ["subject", "predicate", "object"]
BANDS = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 1)
SEEDS = 3
SHOP = DATA.parent / "cases" / "shop" / "graph.parquet"


def whole_graph(name):
    if name == "shop":
        return pd.read_parquet(SHOP).drop_duplicates()
    splits = ("all",) if name == "hetionet-core" else ("train", "valid", "test")
    rows = [row for split in splits for row in read_tsv(DATA / name / f"{split}.tsv.gz")]
    return pd.DataFrame(rows, columns=KEYS).drop_duplicates()


def published(name, graph, seed):
    """Each published row's probability, and whether it was hidden."""
    hidden = (np.random.default_rng(seed).random(len(graph)) < 0.1) & ((graph.predicate == "bought") | (name != "shop"))
    with tempfile.TemporaryDirectory() as folder:
        graph[~hidden].to_parquet(Path(folder, "graph.parquet"), index=False)
        sparkrel.run(Path(folder, "graph.parquet"), Path(folder, "store"), seed=seed)
        rows = read_delta(Path(folder, "store", "predictions"), "subject, predicate, object, probability").to_pandas()
    return rows.merge(graph[hidden][KEYS].assign(true=1), how="left").fillna({"true": 0})[["probability", "true"]]


def bands(rows):
    table = rows.groupby(pd.cut(rows.probability, BANDS), observed=True)
    return table.agg(rows=("true", "size"), stated=("probability", "mean"), true=("true", "mean")).itertuples()


def main(names):
    check = Targets()
    for name in names:
        graph = whole_graph(name)
        seeds = [published(name, graph, seed) for seed in range(SEEDS)]
        for seed, rows in enumerate(seeds):
            show(name, seed, *(f"{count:,}: {stated:.2f} / {true:.2f}" for _, count, stated, true in bands(rows)))
        for band, count, stated, true in bands(pd.concat(seeds)):
            noise = 2 * np.sqrt(stated * (1 - stated) / count)
            title = f"{name}, {band}, {count:,} rows, stated {stated:.3f}, true {true:.3f}: gap beyond the noise"
            check(title, max(abs(stated - true) - noise, 0), most=0.05)
    return check.missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ("shop", "wn18rr", "fb15k-237", "hetionet-core")))
