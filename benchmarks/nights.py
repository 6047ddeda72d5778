"""Ten nights on FB15k-237, each with 1% of the triples added and 1% deleted, beside a cold run on the last night.

Half of each night's additions are all the triples of some new entities. Settings are the defaults, but that few
queries are published, and that replaced files go at once instead of after a week.
"""

import random
import sys
import tempfile
from pathlib import Path

import sparkrel
from benchmarks.common import DATA, Targets, read_delta, read_tsv, show
from sparkrel.synthetic.people import save

NIGHTS = 10
SETTINGS = {"predict.max_queries": 2_000, "store.retain_hours": 0}


def arrivals(triples, size, draw):
    """The first graph, each night's additions, and the entities that come with them."""
    entities, late, nights = sorted({key for s, _, o in triples for key in (s, o)}), set(), []
    draw.shuffle(entities)
    for _ in range(NIGHTS):
        added = []
        while len(added) < size // 2:
            late.add(entity := entities.pop())
            added += [fact for fact in triples if entity in fact]
            triples = [fact for fact in triples if entity not in fact]
        nights.append(added)
    for added in nights:
        added += [triples.pop() for _ in range(size - len(added))]
    return triples, nights[::-1], late


def parts_of(store, run_id):
    """The triples that the run trained on, and those that it held out, as keys with their predicate's number."""
    where = f"WHERE run_id = '{run_id}'"
    keys = dict(zip(*read_delta(store / "run_entities", "id, key", where).to_pydict().values(), strict=True))
    rows = list(zip(*read_delta(store / "run_triples", "s, p, o, part", where).to_pydict().values(), strict=True))
    return ({(keys[s], p, keys[o]) for s, p, o, part in rows if bool(part) == held} for held in (False, True))


def main(folder):
    train, test = (read_tsv(DATA / "fb15k-237" / f"{name}.tsv.gz") for name in ("train", "test"))
    draw, check, store = random.Random(0), Targets(), folder / "store"
    draw.shuffle(train)
    graph, nights, late = arrivals(train, len(train) // 110, draw)
    trained_on, leaked, sizes, iterations = set(), 0, [], []
    show("night", "warm", "iterations", "held-out MRR", "store, MiB")
    for night, added in enumerate([[], *nights]):
        graph = graph[len(added) :] + added
        summary = sparkrel.run(save(graph, folder / "graph.tsv"), store, settings=SETTINGS).summary
        assert summary["predicates"] == 237, "the predicates' numbers must not change"
        trained, held = parts_of(store, summary["run_id"])
        leaked += len(held & trained_on)
        trained_on |= trained
        sizes.append(sum(file.stat().st_size for file in store.rglob("*")) / 2**20)
        iterations.append(summary["iterations"])
        show(night, bool(summary["warm_start"]), iterations[-1], summary["metrics"]["valid"]["model"]["mrr"], sizes[-1])
    cold = sparkrel.train(folder / "graph.tsv", folder / "cold").summary
    check(
        f"most iterations of a night, over the {cold['iterations']} of a cold run",
        max(iterations[1:]) / cold["iterations"],
        most=1 / 3,
    )
    for name, triples in (("all", test), ("new entities'", [fact for fact in test if late & {fact[0], fact[2]}])):
        warm_mrr, cold_mrr = (
            sparkrel.evaluate(some, save(triples, folder / "test.tsv"))
            .where("scorer = 'model' AND metric = 'mrr' AND predicate IS NULL")
            .head()
            .value
            for some in (store, folder / "cold")
        )
        check(
            f"{name} {len(triples):,} test triples: cold MRR {cold_mrr:.4f}, less warm", cold_mrr - warm_mrr, most=0.005
        )
    check("store's size on the last night, over the third", sizes[-1] / sizes[3], most=1.05)
    check("held-out triples that an earlier night trained on", leaked, most=0)
    return check.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
