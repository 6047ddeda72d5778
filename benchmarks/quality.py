"""Test MRR with defaults, an ablation, and MRR recomputed from `predictions` without any of sparkrel's code."""

import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

import sparkrel
from benchmarks.common import DATA, read_delta, read_tsv, show
from sparkrel.synthetic.people import save

TARGETS = {"fb15k-237": 0.37, "wn18rr": 0.51, "kinships": 0.87, "umls": 0.97}
OTHERS = ("fb15k", "hetionet-core", "countries-s1", "countries-s2", "countries-s3")
TOP_K = 64


def splits(name, folder):
    """Hetionet has no standard split, so it gets 94% / 3% / 3% by a checksum of each triple."""
    if (DATA / name / "train.tsv.gz").exists():
        return [DATA / name / f"{split}.tsv.gz" for split in ("train", "valid", "test")], read_tsv(
            DATA / name / "test.tsv.gz"
        )
    parts = [[], [], []]
    for triple in read_tsv(DATA / name / "all.tsv.gz"):
        parts[min(2, max(0, (zlib.crc32("\t".join(triple).encode()) % 100 - 91) // 3))].append(triple)
    return [save(part, folder / f"{number}.tsv") for number, part in enumerate(parts)], parts[2]


def recomputed_mrr(predictions, test):
    lists = defaultdict(list)
    table = read_delta(predictions, "subject, predicate, object, predicted", "WHERE flag IS NULL ORDER BY rank")
    for s, p, o, predicted in zip(*table.to_pydict().values(), strict=True):
        lists[predicted, p, s if predicted == "object" else o].append((s, p, o))
    truths, reciprocals = set(test), []
    for fact in test:
        for query in (("object", fact[1], fact[0]), ("subject", fact[1], fact[2])):
            filtered = [listed for listed in lists[query] if listed == fact or listed not in truths]
            reciprocals.append(1 / (filtered.index(fact) + 1) if fact in filtered else 0)
    return float(np.mean(reciprocals))


def main(names):
    missed = False
    show(
        "graph",
        "baseline",
        "latent",
        "rules",
        "all",
        "Hits@1",
        "Hits@10",
        f"recomputed, top {TOP_K}",
        "indexed",
        "target",
    )
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (train, valid, test), triples = splits(name, folder)
            queries = save(
                {query for s, p, o in triples for query in ((s, p, "?"), ("?", p, o))}, folder / "queries.tsv"
            )
            summary = sparkrel.run(
                train, folder / "store", valid=valid, test=test, queries=queries, top_k=TOP_K
            ).summary
            scores = summary["metrics"]["test"]
            mrr = [scores[scorer]["mrr"] for scorer in ("baseline", "latent", "rules", "model")]
            hits = scores["model"]["hits@1"], scores["model"]["hits@10"]
            recomputed = recomputed_mrr(folder / "store" / "predictions", triples)
            rows = sparkrel.evaluate(folder / "store", test, settings={"engine.search": "indexed"})
            indexed = rows.where("scorer = 'model' AND metric = 'mrr' AND predicate IS NULL").head().value
            show(name, *mrr, *hits, recomputed, indexed, TARGETS.get(name, ""))
            missed |= mrr[-1] < TARGETS.get(name, 0) or indexed < mrr[-1] - 0.01
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*TARGETS, *OTHERS]))
