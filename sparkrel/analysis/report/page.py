"""The report: one HTML page about a run, which needs no other file and runs no script."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.inference.answers import answer_defaults
from sparkrel.inference.decode import Decoder
from sparkrel.inference.fitting import Band, reliability
from sparkrel.inference.trained import Trained, full_scorer, training_scorer
from sparkrel.numeric.arrays import unit
from sparkrel.pipeline.job import Job
from sparkrel.sources.columns import KEYS
from sparkrel.store.details import Iteration
from sparkrel.store.runs import Run

SHOWN = 25
SHOWN_PREDICATES = 100
SAMPLED_QUERIES = 500
MAPPED = 800
COLOURS = 8


def render_report(job: Job, run: Run, trained: Trained, excluded: DataFrame | None) -> str:
    bands, missing = [], job.settings.ranker.missing_facts(trained.graph.shape.links)
    if trained.model.calibration:
        with (scorer := training_scorer(trained, job.settings)).cluster:
            bands = reliability(scorer, trained.graph, missing)
    settings = job.settings.changed({"predict.max_queries": SAMPLED_QUERIES, "predict.top_k": 1}).predict
    predictions = answer_defaults(full_scorer(trained, job.settings, excluded), trained.graph, settings).rows
    # A triple can be predicted from both ends, and is shown once.
    sample = predictions.dropDuplicates(list(KEYS)).orderBy(F.xxhash64(*KEYS)).take(SHOWN)
    rules = Decoder(trained.graph).rules(trained.model).dropDuplicates(["rule"])
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        run=run,
        quality=_by_predicate(job, run),
        curve=_curve(run.details.curve, run.details.kept_iteration),
        bands=bands,
        calibration=bands and _calibration(bands),
        rules=rules.orderBy(F.desc("confidence"), "rule").take(SHOWN),
        predictions=sorted(sample, key=lambda row: (row.probability or 0, row.score), reverse=True),
        points=_map(trained),
    )


def _by_predicate(job: Job, run: Run) -> list[dict[str, Any]]:
    """On the test triples if the run had some. The figures over all predicates come first."""
    rows = job.store["metrics"].read_run(run.run_id).where(F.col("metric").isin("mrr", "triples"))
    split, found = "test" if "test" in run.details.metrics else "valid", defaultdict[Any, dict[str, Any]](dict)
    for row in rows.where(F.col("split") == split).collect():
        found[row.predicate] |= {
            "predicate": row.predicate,
            row.scorer if row.metric == "mrr" else "triples": row.value,
        }
    return sorted(found.values(), key=lambda row: (row["predicate"] is not None, -row["triples"]))[
        : SHOWN_PREDICATES + 1
    ]


def _axes(x: str, y: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure((5.2, 3.2), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines["top"].set_visible(False)
    return axes


def _image(axes: Any) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _curve(steps: Sequence[Iteration], kept: int) -> str:
    axes, iterations = _axes("iteration", "loss"), np.arange(1, len(steps) + 1)
    axes.xaxis.get_major_locator().set_params(integer=True)
    lines = axes.plot(iterations, [step.loss for step in steps], "o-", color="0.55", label="loss")
    lines.append(axes.axvline(kept, color="0.3", linestyle=":", label="kept"))
    if steps[0].held_out_mrr is not None:
        axes = axes.twinx()
        axes.set_ylabel("held-out MRR of the factors")
        lines += axes.plot(iterations, [step.held_out_mrr for step in steps], "o-", label="MRR")
    axes.legend(handles=lines, loc="center right", frameon=False)
    return _image(axes)


def _calibration(bands: list[Band]) -> str:
    axes = _axes("stated probability", "estimated share that is true")
    axes.plot((0, 1), (0, 1), color="0.7")
    stated, true, error, _ = zip(*bands, strict=True)
    axes.errorbar(stated, true, 2 * np.array(error), fmt="o", capsize=3)
    axes.set(xlim=(0, 1), ylim=(0, 1.5))
    return _image(axes)


def _map(trained: Trained) -> list[tuple[str, float, float, int]]:
    """A sample of the entities, placed by t-SNE on a unit square, and coloured by k-means."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.manifold import TSNE

    sample = trained.graph.named.orderBy(F.xxhash64("key")).select("key", "factors").take(MAPPED)
    if len(sample) < COLOURS or trained.model.factorization.rank < 2:
        return []
    rows = unit(np.array([row.factors for row in sample], np.float32))
    places = TSNE(perplexity=min(30, len(rows) / 4), init="random", random_state=0).fit_transform(rows)
    places = (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)
    colours = MiniBatchKMeans(COLOURS, n_init=3, random_state=0).fit_predict(rows)
    return [(row.key, x, y, colour) for row, (x, y), colour in zip(sample, places, colours, strict=True)]
