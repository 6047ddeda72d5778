"""Whether reasons join a prediction's ends, and whether the first one is what drove its score.

The second check scores sampled predictions again with the stored factors, rules and ranker, on a graph that lacks
either the facts of their first reasons, or as many other facts about the same entities.
"""

import argparse
import random
import sys
from collections import defaultdict

import numpy as np
import pandas as pd

from benchmarks.common import Targets, read_delta
from sparkrel.api.context import run_for
from sparkrel.inference.answers import score_triples
from sparkrel.inference.trained import Trained, full_scorer
from sparkrel.pipeline.load import load_trained
from sparkrel.sources.columns import KEYS
from sparkrel.spark import session

LEAST_PROBABILITY = 0.2
SAMPLED = 300


def triple(row):
    return tuple(row[key] for key in KEYS)


def is_near(neighbours, start, end):
    """Within three edges."""
    around = neighbours[end] | {end}
    return any(neighbours[stop] & around for stop in neighbours[start] | {start})


def frame(spark, triples):
    return spark.createDataFrame(pd.DataFrame(sorted(set(triples)), columns=KEYS))


def probabilities(job, trained, rows, without):
    """Of each row, from its own end."""
    spark, graph = job.cluster.spark, trained.graph
    gone = graph.encode(frame(spark, without)).select("s", "p", "o") if without else graph.triples.limit(0)
    less = graph.having(job.cluster.persist(graph.triples.join(gone, ["s", "p", "o"], "anti")), graph.shape.counts)
    scorer = full_scorer(Trained.of(less, trained.factors, trained.model), job.settings)
    rated = {triple(row): row for row in score_triples(scorer, less, frame(spark, map(triple, rows))).collect()}
    return np.array([rated[triple(row)][f"{row['predicted']}_probability"] for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="with a published run on links alone")
    store, check, draw = parser.parse_args().store, Targets(), random.Random(0)
    columns = "subject, predicate, object, predicted, reasons"
    rows = read_delta(f"{store}/predictions", columns, f"WHERE probability > {LEAST_PROBABILITY}").to_pylist()
    rows.sort(key=lambda row: (*triple(row), row["predicted"]))
    arguments = {"store": store, "spark": session.start(), "run": None, "output": None}
    with run_for(arguments) as (job, stored, _):
        facts, neighbours = defaultdict(list), defaultdict(set)
        for fact in sorted(map(triple, stored.graph.decode(stored.graph.part(*stored.graph.evidence)).collect())):
            for end, other in (fact[::2], fact[::-2]):
                facts[end].append(fact)
                neighbours[end].add(other)
        near = [row for row in rows if is_near(neighbours, row["subject"], row["object"])]
        joined = [any("?y" in reason["rule"] for reason in row["reasons"]) for row in near]
        check(f"share of {len(near):,} rows with near ends that a reason joins", np.mean(joined), least=0.8)

        explained = [row for row in rows if row["reasons"]]
        sample, cited, others = draw.sample(explained, min(SAMPLED, len(explained))), [], []
        for row in sample:
            own = list(map(triple, row["reasons"][0]["facts"]))
            about = sorted({*facts[row["subject"]], *facts[row["object"]]} - set(own))
            cited, others = cited + own, others + draw.sample(about, min(len(own), len(about)))
        trained = load_trained(job, stored)
        whole, *less = (probabilities(job, trained, sample, without) for without in ([], cited, others))
    by_reason, by_others = (np.mean(whole - chances) for chances in less)
    check("mean probability", whole.mean())
    check("its fall without as many other facts", by_others)
    check("its fall without the first reason's facts", by_reason, least=round(3 * max(by_others, 0), 3))
    return check.missed


if __name__ == "__main__":
    sys.exit(main())
