"""Every model with its default settings on three sparse graphs. None may collapse or diverge."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from benchmarks.common import DATA, show
from sparkrel import ModelError
from sparkrel.config import ModelSettings, Settings
from sparkrel.engine.layout import choose_model, plan_layout
from sparkrel.graph.holdout import Holdout
from sparkrel.graph.ids import encode
from sparkrel.models import MODELS
from sparkrel.pipeline.job import open_job
from sparkrel.pipeline.read import read_input
from sparkrel.spark import session
from sparkrel.training.loop import Start, fit


def communities(triples=4_000_000, entities=400_000, size=200, predicates=80):
    """Each triple joins two members of one community, by any predicate."""
    draw = np.random.default_rng(0)
    subjects = draw.integers(entities, size=triples)
    objects = subjects // size * size + draw.integers(size, size=triples)
    return pd.DataFrame({"subject": subjects, "predicate": draw.integers(predicates, size=triples), "object": objects})


def train_all(source, store, cases):
    """The stage of `train` that fits the factors, for each model, on one encoding of the graph."""
    with open_job(session.start(), store, Settings(), True) as job:
        triples = read_input(job, source).links.withColumn("held_out", F.lit(None).cast("boolean"))
        graph, _ = encode(job.cluster, triples, None, Holdout(0, 0), job.settings.holdout)
        for settings in cases:
            model, started = choose_model(graph.shape, settings), time.perf_counter()
            layout = plan_layout(graph.shape, model, job.settings.engine, job.cluster.cores)
            try:
                with job.cluster.scope() as scratch:
                    start = Start(model.initial_relations())
                    _, steps, kept = fit(replace(graph, cluster=scratch), model, layout, start, lambda *_: None)
                outcome = len(steps), steps[0].loss, steps[kept - 1].loss, f"{steps[kept - 1].held_out_mrr:.4f}"
            except ModelError as error:
                outcome = (error,)
            yield settings.name, model.rank, round(time.perf_counter() - started), *outcome


def main(folder, chosen):
    communities().to_parquet(folder / "communities.parquet")
    graphs = {
        "wn18rr": DATA / "wn18rr" / "train.tsv.gz",
        "communities": folder / "communities.parquet",
        "human-genes": DATA / "human-genes" / "all.tsv.gz",
    }
    failed = False
    show("graph", "model", "rank", "seconds", "iterations", "first loss", "kept loss", "MRR of the stopping test")
    for graph in [name for name in graphs if name in chosen] or graphs:
        cases = [ModelSettings(name=name) for name in [name for name in MODELS if name in chosen] or MODELS]
        cases += [ModelSettings(name="rescal", rank=80)] * (graph == "communities")
        for row in train_all(graphs[graph], folder / "store", cases):
            show(graph, *row)
            failed |= isinstance(row[-1], ModelError)
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), sys.argv[1:]))
