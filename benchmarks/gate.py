"""Inputs that the gate must stop, with default settings. `benchmarks.nights` has those that it must pass."""

import random
import shutil
import sys
import tempfile
from pathlib import Path

import sparkrel
from benchmarks.common import DATA, read_tsv, show
from sparkrel.synthetic.people import save, true_facts


def cases(draw):
    """Each graph that is published first, if any, with the inputs that follow it."""
    kinships = read_tsv(DATA / "kinships" / "train.tsv.gz")
    objects = draw.sample([o for *_, o in kinships], len(kinships))
    yield (
        kinships,
        {
            "Kinships, objects shuffled": [(s, p, o) for (s, p, _), o in zip(kinships, objects, strict=True)],
            "Kinships, subject and object swapped": [(o, p, s) for s, p, o in kinships],
        },
    )
    people = draw.sample(true_facts(1000), 6000)
    yield people, {"6,000 triples, 45% lost": people[:3300]}
    yield (
        None,
        {
            "random": [
                tuple(f"{kind}{draw.randrange(count)}" for kind, count in (("e", 5000), ("p", 5), ("e", 5000)))
                for _ in range(50_000)
            ],
            "chain": [(f"e{n}", "next", f"e{n + 1}") for n in range(10_000)],
        },
    )


def main(folder):
    missed = False
    for number, (first, inputs) in enumerate(cases(random.Random(0))):
        (published := folder / str(number)).mkdir()
        if first:
            sparkrel.run(save(first, folder / "graph.tsv"), published)
        for name, triples in inputs.items():
            try:
                sparkrel.run(save(triples, folder / "graph.tsv"), shutil.copytree(published, folder / name))
                show(name, "PUBLISHED")
                missed = True
            except sparkrel.GateError as error:
                show(name, error)
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
