import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

DATA = Path(os.environ.get("SPARKREL_DATA") or Path(__file__).parents[2] / "shared" / "data")


def read_tsv(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [tuple(line.rstrip("\n").split("\t")) for line in lines]


def read_delta(path, columns, clause=""):
    """With delta-rs, which shares no code with sparkrel or Spark."""
    return pa.table(
        QueryBuilder().register("t", DeltaTable(path)).execute(f"SELECT {columns} FROM t {clause}").read_all()
    )


def command(*arguments):
    """Runs `sparkrel` as a new process, and gives its summary and the seconds from start to exit."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "sparkrel", *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout), time.perf_counter() - started


def show(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


class Targets:
    """Prints each figure beside its target, and remembers whether any was missed."""

    missed = False

    def __call__(self, name, figure, least=None, most=None):
        met = (least is None or figure >= least) and (most is None or figure <= most)
        target = " and ".join(f"{sign} {bound}" for sign, bound in (("≥", least), ("≤", most)) if bound is not None)
        show(name, float(figure), target, "" if met else "MISSED")
        self.missed |= not met
