"""The report's pictures."""

import base64
import io
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from sparkrel.inference.fitting import Band
from sparkrel.inference.trained import Trained
from sparkrel.numeric.arrays import unit
from sparkrel.store.details import Iteration

MAPPED = 800
COLOURS = 8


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


def training_curve(steps: Sequence[Iteration], kept: int) -> str:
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


def calibration_chart(bands: list[Band]) -> str:
    axes = _axes("stated probability", "estimated share that is true")
    axes.plot((0, 1), (0, 1), color="0.7")
    stated, true, error, _ = zip(*bands, strict=True)
    # An estimate from few answers can pass 1.
    low, middle, high = (np.clip(np.add(true, times * np.array(error)), 0, 1) for times in (-2, 0, 2))
    axes.errorbar(stated, middle, (middle - low, high - middle), fmt="o", capsize=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return _image(axes)


def entity_map(trained: Trained) -> list[tuple[str, float, float, int]]:
    """A sample of the entities, placed by t-SNE on a unit square, and coloured by k-means."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.manifold import TSNE

    graph = trained.graph
    chosen = graph.named.orderBy(F.xxhash64("key")).select("key", "factors").limit(MAPPED)
    sample = sorted(graph.with_names(chosen, "key").collect(), key=lambda row: zlib.crc32(row.key.encode()))
    if len(sample) < COLOURS or trained.model.factorization.rank < 2:
        return []
    rows = unit(np.array([row.factors for row in sample], np.float32))
    places = TSNE(perplexity=min(30, len(rows) / 4), init="random", random_state=0).fit_transform(rows)
    places = (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)
    colours = MiniBatchKMeans(COLOURS, n_init=3, random_state=0).fit_predict(rows)
    names = (row.asDict().get("key_name") or row.key for row in sample)
    return [(name, x, y, colour) for name, (x, y), colour in zip(names, places, colours, strict=True)]
