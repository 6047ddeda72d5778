"""The quality gate: reasons not to publish a run."""

from dataclasses import replace
from typing import Any

from sparkrel.config import GateSettings
from sparkrel.graph.encoded import Shape
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.scoring import Trained, held_out, load, training_scorer
from sparkrel.pipeline.starts import never_trained_on
from sparkrel.ranking.metrics import evaluate, headline
from sparkrel.store.models import load_shape
from sparkrel.store.runs import Run

MIN_TRIPLES = 100
SIZEABLE_SHARE = 0.01
STANDARD_ERRORS = 2


def assess(job: Job, trained: Trained, published: Run | None) -> dict[str, Any]:
    """The verdict is `failed`, `passed`, or `not assessed` where too few triples were held out to judge quality."""
    settings, run = job.settings.gate, trained.run
    if not settings.enabled:
        return {"verdict": "off", "reasons": []}
    published = None if published and published.run_id == run.run_id else published
    reasons = _shrinkage(load_shape(job.store, published), trained.graph.shape, settings) if published else []
    report = run.details["metrics"].get("valid", {})
    judged, rivals = report.get("model", {}).get("triples", 0) >= MIN_TRIPLES, {}
    if judged:
        rivals["the most-frequent-answer baseline"] = report["baseline"]
        if published and not reasons and never_trained_on(published, run):
            rivals[f"the published run {published.run_id}"] = _rescore(job, published, trained)
        own = report["model"]
        for name, rival in rivals.items():
            noise = STANDARD_ERRORS * max(own["mrr_standard_error"], rival["mrr_standard_error"])
            if own["mrr"] < rival["mrr"] - max(noise, settings.tolerance * rival["mrr"]):
                reasons.append(
                    f"its held-out MRR of {own['mrr']:.3f} is clearly below the {rival['mrr']:.3f} of {name}"
                )
    verdict = "failed" if reasons else "passed" if judged else "not assessed"
    return {
        "verdict": verdict,
        "reasons": reasons,
        "compared_with": {name: rival["mrr"] for name, rival in rivals.items()},
    }


def _shrinkage(before: Shape, after: Shape, settings: GateSettings) -> list[str]:
    now = after.link_counts
    sizeable = max(MIN_TRIPLES, SIZEABLE_SHARE * before.links)
    sizes = [("the input", before.links, after.links)]
    sizes += [
        (f"predicate {key!r}", size, now.get(key, 0)) for key, size in before.link_counts.items() if size >= sizeable
    ]
    return [
        f"{name} shrank from {old:,} to {new:,} triples"
        for name, old, new in sizes
        if new < (1 - settings.max_shrink) * old
    ][:5]


def _rescore(job: Job, published: Run, trained: Trained) -> dict[str, float]:
    """The published model's figures on the new run's held-out triples."""
    with job.cluster.scope() as scratch:
        theirs = replace(job, cluster=scratch, settings=published.settings_with(job.settings))
        earlier = load(theirs, published)
        keys = trained.graph.decode(held_out(trained)).drop("s", "p", "o")
        triples = scratch.keep(earlier.graph.encode(keys))
        return headline(evaluate(training_scorer(earlier, theirs.settings), earlier.graph, triples, "valid"))["valid"][
            "model"
        ]
