"""Times the commands through each interface, beside its floor, on a nearly bipartite graph that nothing was tuned to.

The floor is a bare Spark process that reads the graph and writes it as Delta, plus the command's matrix products at
this machine's BLAS speed. The API is timed in a warm session, so its floor has no start.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pyspark.sql import functions as F

import sparkrel
from benchmarks.common import Targets, read_delta, show
from benchmarks.peers import timed
from benchmarks.shapes import uniform
from sparkrel import session
from sparkrel.ranking.index import scanned_entities
from sparkrel.ranking.search import needs_index

JOBS = Path(__file__).parents[1] / "jobs"
TASTES = 20
ASKED = 1_000
COPY = "from sparkrel.session import start; start().read.format('delta').load('{}').write.format('delta').save('{}')"


def write_inputs(spark, folder, triples):
    """Shoppers act on items of their taste, in many ways. A few triples give items a type."""
    shoppers, items, ways = triples // 20, max(triples // 100, TASTES), int(triples**0.5 / 3)
    shopper = F.floor(shoppers * uniform(0) ** 2)
    item = F.floor(items / TASTES * uniform(1) ** 3) * TASTES + shopper % TASTES

    def keys(rows, **places):
        return rows.select(*(F.concat(F.lit(kind), number).alias(key) for key, (kind, number) in places.items()))

    acts = {
        "subject": ("shopper/", shopper),
        "predicate": ("way/", F.floor(ways ** uniform(2))),
        "object": ("item/", item),
    }
    types = {
        "subject": ("item/", "id"),
        "predicate": ("rdf:", F.lit("type")),
        "object": ("taste/", F.col("id") % TASTES),
    }
    others = keys(spark.range(triples, triples + ASKED), **acts)
    tables = {
        "graph": keys(spark.range(triples), **acts).union(keys(spark.range(items).where(uniform(3) < 0.9), **types)),
        "others": others,
        "queries": others.withColumn("object", F.lit("?")),
        "newcomers": others.withColumn("subject", F.concat("subject", F.lit("/new"))),
        "entities": others.select("subject").limit(3),
    }
    for name, rows in tables.items():
        rows.write.format("delta").save(str(folder / name))


def calls(folder, store):
    """Each command, its flags, and about how many queries it asks, given the run's summary."""
    graph, others, output = folder / "graph", folder / "others", {"output": folder / "output", "overwrite": True}
    at = {"store": store}
    return [
        ("plan", {"input": graph}, None),
        ("ingest", at | {"input": graph}, None),
        ("run", at | {"input": graph}, lambda run: run["queries"] + 3 * run["held_out"]),
        ("publish", at, lambda run: run["queries"]),
        ("predict", at | output | {"queries": folder / "queries"}, lambda _: ASKED),
        ("score", at | output | {"triples": others}, lambda _: 2 * ASKED),
        ("evaluate", at | {"test": others}, lambda _: 2 * ASKED),
        ("similar", at | output, lambda run: run["entities"]),
        ("resolve", at | output, lambda run: run["entities"]),
        ("classify", at | output, lambda run: run["entities"]),
        ("taxonomy", at | output, None),
        ("fold-in", at | output | {"triples": folder / "newcomers"}, lambda _: ASKED),
        ("query", at | {"pattern": "<shopper/0> <way/1> ?item . ?item <rdf:type> ?taste"}, None),
        ("report", at | {"output": folder / "report.html", "overwrite": True}, None),
        ("sql", at | {"query": "SELECT * FROM predictions WHERE subject = 'shopper/7'"}, None),
        ("runs", at, None),
        ("prune", at, None),
        ("forget", at | {"entities": folder / "entities"}, None),
    ]


def process(*arguments):
    return timed(lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True))[0]


def as_flags(options):
    for name, value in options.items():
        yield from [value] if name in ("query", "pattern") else [f"--{name}"] + [value] * (value is not True)


def by_command(name, options):
    return process(sys.executable, "-m", "sparkrel", name, *as_flags(options))


def by_job(name, options):
    submit, jars = Path(sys.executable).with_name("spark-submit"), ",".join(map(str, session.delta_jars()))
    job = JOBS / f"{name.replace('-', '_')}.py"
    return process(submit, "--driver-memory", "8g", "--jars", jars, job, *as_flags(options))


def by_api(name, options):
    seconds, result = timed(lambda: getattr(sparkrel, name.replace("-", "_"))(**options))
    return seconds + (timed(lambda: result.take(50))[0] if hasattr(result, "take") else 0)


def blas_rate():
    matrix = np.ones((2048, 2048), np.float32)
    return 2048**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(3))


def multiply_adds(name, queries, store):
    """A weighted iteration has 24 products with R for each query, and a graph at most two queries for each triple."""
    run = json.loads(read_delta(store / "runs", "details")["details"][0].as_py())
    entities, rank, asked = run["entities"], run["rank"], queries(run)
    indexed = needs_index(SimpleNamespace(entities=entities, rank=rank), asked, "auto")
    training = run["iterations"] * 24 * 2 * run["triples"] * rank**2 if name == "run" else 0
    return training + asked * rank * (scanned_entities(entities) if indexed else entities)


def main(folder):
    interfaces = {"command": by_command, "job": by_job, "api": by_api}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=float)
    parser.add_argument("interfaces", nargs="*", default=list(interfaces))
    given, check, spark, rate = parser.parse_args(), Targets(), session.start(), blas_rate()
    write_inputs(spark, folder, int(given.triples))
    graph, ratios = str(folder / "graph"), {}
    cold = process(sys.executable, "-c", COPY.format(graph, folder / "cold"))
    warm, _ = timed(lambda: spark.read.format("delta").load(graph).write.format("delta").save(str(folder / "warm")))
    show("interface", "command", "seconds", "floor", "ratio")
    for interface in given.interfaces:
        store = folder / "store"
        for name, options, queries in calls(folder, store):
            seconds = interfaces[interface](name, options)
            floor = (warm if interface == "api" else cold) + (
                multiply_adds(name, queries, store) if queries else 0
            ) / rate
            ratios[f"{name} by {interface}"] = seconds / floor
            show(interface, name, f"{seconds:.1f}", f"{floor:.1f}", f"{seconds / floor:.1f}")
        shutil.rmtree(store)
    worst = max(ratios, key=ratios.get)
    check(f"time over floor, at worst ({worst})", ratios[worst], most=3)
    return check.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
