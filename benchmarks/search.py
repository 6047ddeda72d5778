"""The index beside exact search, and the default query set, on the store that `benchmarks.scale 1e7` left."""

import sys
import time

from pyspark.sql import functions as F

import sparkrel
from benchmarks.common import Targets
from benchmarks.peers import latent_top_10, timed
from sparkrel.config import Settings
from sparkrel.evaluation.held_out import held_out
from sparkrel.evaluation.metrics import evaluate, headline
from sparkrel.graph.encoded import both_ways
from sparkrel.inference.trained import training_scorer
from sparkrel.pipeline.job import open_job
from sparkrel.pipeline.load import load_trained, open_run
from sparkrel.spark import session
from sparkrel.spark.transport import columns_of
from sparkrel.store.runs import find_run

ONE_QUERY_IN = 150


def index(store, check):
    with open_job(session.start(), store, Settings(), True) as job:
        trained = load_trained(job, open_run(job, find_run(job.store, None)))
        queries = both_ways(trained.graph.triples).select("entity", "slice")
        queries = queries.where(F.pmod(F.xxhash64("entity", "slice"), F.lit(ONE_QUERY_IN)) == 0).distinct()
        rows = job.cluster.persist(columns_of(queries))
        count = rows.values().map(lambda columns: len(columns["entity"])).sum()
        scorer, seconds, mrr = training_scorer(trained, job.settings), {}, {}
        built, _ = timed(lambda: scorer.search.index)
        for method in ("exact", "indexed"):
            # Set in place, so that the index is built once.
            object.__setattr__(scorer.search, "method", method)
            mrr[method] = headline(evaluate(scorer, trained.graph, held_out(trained.graph), "valid"))["valid"]["model"][
                "mrr"
            ]
            probes, started = scorer.effort_for(rows, count).probes, time.perf_counter()
            latent_top_10(scorer, rows, count, probes)
            seconds[method] = time.perf_counter() - started
    times = f"{seconds['exact']:.1f} s exact over {seconds['indexed']:.1f} s indexed, built in {built:.1f} s"
    check(f"top 10 for {count:,} queries: {times}", seconds["exact"] / seconds["indexed"], least=10)
    check(f"MRR {mrr['exact']:.4f} exact, less indexed", mrr["exact"] - mrr["indexed"], most=0.01)


def defaults(store, check):
    seconds, result = timed(lambda: sparkrel.publish(store, settings={"predict.max_queries": 2_000_000}))
    check(
        f"seconds to publish {result.summary['predictions']:,} rows for {result.summary['queries']:,} queries", seconds
    )


if __name__ == "__main__":
    targets = Targets()
    for task in (index, defaults):
        if task.__name__ in (sys.argv[2:] or [task.__name__]):
            task(sys.argv[1], targets)
    sys.exit(targets.missed)
