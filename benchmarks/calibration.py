"""Checks `probability` against generated graphs whose whole truth is known."""

import sys
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

import sparkrel
from benchmarks.common import read_delta, show
from sparkrel.numeric.arrays import stack
from sparkrel.spark import session
from sparkrel.synthetic import people
from sparkrel.synthetic.planted import Planted

BANDS = (0.2, 0.4, 0.6, 0.8, 1.001)
TOLERANCE = 0.1


def people_graph(size=30_000, seed=1):
    rules = [("citizenOf", "bornIn", "partOf"), ("speaks", "citizenOf", "officialLanguage"), ("marriedTo", "marriedTo")]
    return *people.withhold(people.true_facts(size, seed), seed=seed), rules


def planted_graph(size=400_000, seed=1):
    planted = Planted(size, size // 10, 13, seed)
    rows = stack(map(planted.piece, range(planted.pieces)))
    facts = set(zip(*(map(str, rows[name]) for name in "spo"), rows["withheld"], strict=True))
    rules = [rule for a, b, c, d in np.arange(1, 13).astype(str).reshape(-1, 4) for rule in ((c, a, b), (d, a), (a, d))]
    return sorted(fact[:3] for fact in facts if not fact[3]), sorted(fact[:3] for fact in facts if fact[3]), rules


def implied(known, withheld, rules):
    """The withheld facts that follow from known ones. A rule with one body predicate states an inverse."""
    objects = defaultdict(set)
    for s, p, o in known:
        objects[s, p].add(o)

    def follows(s, o, *body):
        return (
            s in objects[o, body[0]] if len(body) == 1 else any(o in objects[y, body[1]] for y in objects[s, body[0]])
        )

    return {(s, p, o) for s, p, o in withheld if any(head == p and follows(s, o, *body) for head, *body in rules)}


def published(known, share, **options):
    """Each published row's triple and probability."""
    with tempfile.TemporaryDirectory() as folder:
        source = people.save(known, Path(folder, "graph.tsv"))
        sparkrel.run(source, Path(folder, "store"), settings={"holdout.share": share}, **options)
        table = read_delta(Path(folder, "store", "predictions"), "subject, predicate, object, probability")
    *keys, chances = table.to_pydict().values()
    return list(zip(*keys, strict=True)), np.array(chances)


def reliability(chances, true):
    """(band, rows, mean probability, true share) for each band that has rows."""
    bands = [(low, (low <= chances) & (chances < high)) for low, high in pairwise(BANDS)]
    return [
        (low, int(rows.sum()), float(chances[rows].mean()), float(true[rows].mean()))
        for low, rows in bands
        if rows.any()
    ]


def passes(triples, chances, withheld, should_find):
    true = np.array([triple in withheld for triple in triples])
    sure = {triple for triple, chance in zip(triples, chances, strict=True) if chance > 0.8}
    covered = len(sure & should_find) / len(should_find)
    table = reliability(chances, true)
    return all(abs(mean - share) <= TOLERANCE for *_, mean, share in table) and covered >= 0.5, table, covered


def main():
    session.start()
    results = []
    show("graph", "held out", "band", "rows", "mean probability", "true share")
    for name, (known, withheld, rules) in (("people", people_graph()), ("planted", planted_graph())):
        should_find, by_share = implied(known, withheld, rules), []
        for share in (0.1, 0.05):
            triples, chances = published(known, share)
            passed, table, covered = passes(triples, chances, set(withheld), should_find)
            for band in table:
                show(name, share, *band)
            constants = [
                passes(triples, np.full(len(triples), c), set(withheld), should_find)[0]
                for c in np.arange(0.05, 1, 0.05)
            ]
            print(
                f"{name}, {share}: rows above 0.8 cover {covered:.0%} of {len(should_find)} implied facts; "
                f"constants that pass: {sum(constants)}"
            )
            results += [passed, not any(constants)]
            by_share.append(dict(sorted(zip(triples, chances, strict=True), key=lambda pair: pair[1])))
        likely = [
            triple
            for triple in by_share[0].keys() | by_share[1].keys()
            if max(run.get(triple, 0) for run in by_share) > 0.2
        ]
        changes = np.array([by_share[1].get(triple, 0) - by_share[0].get(triple, 0) for triple in likely])
        print(
            f"{name}: halving the share moves probabilities above 0.2 by {changes.mean():+.3f} on average, "
            f"{np.abs(changes).mean():.3f} in size"
        )
        results.append(abs(changes.mean()) <= TOLERANCE / 2)
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
