"""What 50 rejections do to a planted kind of wrong prediction, and to the others.

The input is the demo graph with 3,000 people. A faulty source adds that most people who live in three countries speak
Swahili, so the run predicts it of the rest. One later run has 50 of those predictions rejected. Another has 50
rejections drawn from all wrong predictions of `livesIn`, which should change nothing.
"""

import random
import sys
import tempfile
from pathlib import Path

import sparkrel
from benchmarks.common import Targets, read_delta
from sparkrel.synthetic.people import COUNTRIES, save, true_facts, withhold

CITIES = {city for country in ("Spain", "Mexico", "Italy") for city in COUNTRIES[country][1].split()}
REJECTED, LIKELY = 50, 0.2


def published(folder, name, facts, rejected):
    """Each triple's probability."""
    store = folder / name
    if rejected:
        sparkrel.review(store, reject=save(rejected, folder / f"{name}.tsv"))
    sparkrel.run(facts, store)
    rows = read_delta(store / "predictions", "subject, predicate, object, max(probability)", "GROUP BY 1, 2, 3")
    return {(s, p, o): chance for s, p, o, chance in zip(*rows.to_pydict().values(), strict=True)}


def main():
    truth, draw, check = set(true_facts(3000)), random.Random(0), Targets()
    kind = {(s, "speaks", "Swahili") for s, p, o in truth if p == "livesIn" and o in CITIES} - truth
    facts = withhold(sorted(truth))[0] + draw.sample(sorted(kind), int(0.8 * len(kind)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = save(facts, folder / "facts.tsv")
        before = published(folder, "before", source, [])
        likely = {triple for triple, chance in before.items() if chance >= LIKELY}
        rejected = draw.sample(sorted(likely & kind), REJECTED)
        after, rest = published(folder, "kind", source, rejected), (likely & kind) - set(rejected)
        check(
            f"share of the kind's other {len(rest)} that stay likely",
            sum(after.get(t, 0) >= LIKELY for t in rest) / len(rest),
            most=0.5,
        )

        def kept(triples, now):
            return sum(now.get(triple, 0) for triple in triples) / sum(before[triple] for triple in triples)

        check("share of their probability that stays", kept(rest, after), most=0.5)
        check(
            "the same for the true predictions of `speaks`",
            kept([t for t in likely & truth if t[1] == "speaks"], after),
            0.9,
            1.1,
        )
        homes = {triple for triple, chance in before.items() if triple[1] == "livesIn" and chance >= 0.05}
        rejected = draw.sample(sorted(homes - truth), REJECTED)
        after = published(folder, "scattered", source, rejected)
        check("the same for `livesIn`, after scattered rejections", kept(homes - set(rejected), after), 0.9, 1.1)
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
