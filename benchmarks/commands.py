"""Times the commands through each interface, beside its floor, on a nearly bipartite graph that nothing was tuned to.

The floor is a bare Spark process that reads the graph and writes it as Delta, plus the command's matrix products at
this machine's BLAS speed. The API is timed in a warm session, so its floor has no start.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pyspark.sql import functions as F

import sparkrel
from benchmarks.common import Targets, read_delta, show
from benchmarks.peers import timed
from benchmarks.shapes import uniform
from sparkrel.retrieval.index import scanned_entities
from sparkrel.retrieval.search import needs_index
from sparkrel.spark import session

JOBS = Path(__file__).parents[1] / "jobs"
TASTES = 20
ASKED = 1_000
COPY = (
    "from sparkrel.spark.session import start; start().read.format('delta').load('{}').write.format('delta').save('{}')"
)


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


def calls(folder, triples):
    """Each command, its flags, and about how many queries it asks, given the run's summary."""
    graph, others, output = folder / "graph", folder / "others", {"output": folder / "output", "overwrite": True}
    at = {"store": folder / "store"}
    return [
        ("generate", output | {"size": triples}, None),
        ("plan", {"input": graph}, None),
        ("ingest", at | {"input": graph}, None),
        ("train", at | {"input": graph}, lambda run: 2 * run["held_out"]),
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
        ("run", at | {"input": graph}, lambda run: run["queries"] + 2 * run["held_out"]),
        ("rollback", at, lambda run: run["queries"]),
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


INTERFACES = {"command": by_command, "job": by_job, "api": by_api}


def blas_rate():
    matrix = np.ones((2048, 2048), np.float32)
    return 2048**3 / min(timed(lambda: matrix @ matrix)[0] for _ in range(3))


def multiply_adds(name, queries, store):
    """A weighted iteration has at least 8.5 products with an r×r matrix for each observed query."""
    (run,) = read_delta(store / "runs", "run_id, details", "ORDER BY finished_at DESC LIMIT 1").to_pylist()
    observed = read_delta(store / "run_arrays", "data", "WHERE name = 'statistics.queries'")["data"][0].as_py()
    run = json.loads(run["details"])
    entities, rank, asked = run["entities"], run["rank"], queries(run)
    indexed = needs_index(SimpleNamespace(entities=entities, rank=rank), asked, "auto")
    training = run["iterations"] * 8.5 * np.load(io.BytesIO(observed)).sum() * rank**2
    scanned = (TASTES if name == "classify" else scanned_entities(entities)) if indexed else entities
    return training * (name in ("train", "run")) + asked * rank * scanned


def commits(folder):
    logs = folder.glob("**/_delta_log")
    return sum(max((1 + int(file.stem) for file in log.glob("*.json")), default=0) for log in logs)


def main(given):
    folder, triples = given.folder.resolve(), int(given.triples)
    check, rate, spark = Targets(), blas_rate(), session.start()
    graph, scheduler, ratios = folder / "graph", spark.sparkContext._jsc.sc().dagScheduler(), {}
    if not graph.exists():
        write_inputs(spark, folder, triples)
    (folder / "settings.toml").write_text("\n".join(given.set))
    cold = process(sys.executable, "-c", COPY.format(graph, folder / "copy"))
    shutil.rmtree(folder / "copy")
    warm, _ = timed(lambda: spark.read.format("delta").load(str(graph)).write.format("delta").save(f"{folder}/warm"))
    shutil.rmtree(folder / "warm")
    show("interface", "command", "seconds", "floor", "ratio", "commits", "jobs in this session")
    for interface in given.interfaces:
        if "train" not in given.skip:
            shutil.rmtree(folder / "store", ignore_errors=True)
        for name, options, queries in calls(folder, triples):
            if name not in given.skip:
                before = commits(folder), scheduler.nextJobId()
                seconds = INTERFACES[interface](name, options | {"config": folder / "settings.toml"})
                counts = commits(folder) - before[0], scheduler.nextJobId() - before[1]
                products = multiply_adds(name, queries, folder / "store") if queries else 0
                floor = (warm if interface == "api" else cold) + products / rate
                ratios[f"{name} by {interface}"] = seconds / floor
                show(interface, name, f"{seconds:.1f}", f"{floor:.1f}", f"{seconds / floor:.1f}", *counts)
    worst = max(ratios, key=ratios.get)
    check(f"time over floor, at worst ({worst})", ratios[worst], most=3)
    return check.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=float)
    parser.add_argument("folder", type=Path, help="for the graph and the store, which a later call may use again")
    parser.add_argument("--interfaces", nargs="+", default=list(INTERFACES))
    parser.add_argument("--skip", nargs="+", default=[], metavar="COMMAND")
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE")
    sys.exit(main(parser.parse_args()))
