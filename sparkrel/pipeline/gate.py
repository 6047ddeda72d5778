"""The stage `gate`: reasons not to publish a run."""

import math
from dataclasses import replace

from pyspark.sql import functions as F

from sparkrel.config import GateSettings
from sparkrel.errors import GateError
from sparkrel.evaluation.held_out import held_out
from sparkrel.evaluation.metrics import evaluate, headline
from sparkrel.graph.encoded import Graph, Shape
from sparkrel.inference.trained import Trained, training_scorer
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import load_trained, open_run
from sparkrel.store.details import Details, Verdict
from sparkrel.store.models import load_shape, stored_graph
from sparkrel.store.runs import Run, record

MIN_JUDGED = 30
# A predicate is watched if it has this many triples, and this share of them all.
SIZEABLE_TRIPLES, SIZEABLE_SHARE = 100, 0.01
SAMPLED_TRIPLES = 50_000
STANDARD_ERRORS = 2
# Two nights' held-out triples differ, so their figures may lie this many tolerances apart.
DRIFT = 4
# Guessing must be beaten by this factor, and by the noise. A few lucky guesses make no more noise than the limit.
OVER_GUESSING, MOST_LUCK = 1.5, 0.02
NAMED_LOSSES = 5
Figures = dict[str, float]


def pass_gate(job: Job, run: Run, trained: Trained, published: Run | None, force: bool) -> Run:
    with job.stage("gate"):
        gate = _assess(job, run, trained, published).model_copy(update={"forced": force})
    run = run.having(Details(gate=gate))
    if gate.reasons and not force:
        # A run that was published before stays one to roll back to.
        status = None if run.status == "published" else "rejected"
        raise gate_error(record(job.store, run.timed(job.stage.seconds, status)))
    return run


def gate_error(run: Run) -> GateError:
    assert run.details.gate
    return GateError(
        f"Run {run.run_id} is stored but not published: {'; '.join(run.details.gate.reasons)}. "
        f"To publish it anyway: sparkrel publish --run {run.run_id} --force"
    )


def _assess(job: Job, run: Run, trained: Trained, published: Run | None) -> Verdict:
    """The verdict is `not assessed` where too few triples were held out to judge quality."""
    if not (settings := job.settings.gate).enabled:
        return Verdict(verdict="off", reasons=[])
    published = None if published and published.run_id == run.run_id else published
    reasons = _losses(job, published, trained.graph) if published else []
    if not (own := _figures(run)):
        return Verdict(verdict="failed" if reasons else "not assessed", reasons=reasons, compared_with={})
    references = {"the most-frequent-answer baseline": (run.details.metrics["valid"]["baseline"], settings.tolerance)}
    if published and not reasons and published.held_out_all_of(run):
        references[f"the published run {published.run_id}"] = _rescore(job, published, trained), settings.tolerance
    # On a damaged input the published model does badly too. What it scored on its own input shows the damage.
    if published and (recorded := _figures(published)) and published.evidence == run.evidence:
        references[f"run {published.run_id} on its own input"] = recorded, DRIFT * settings.tolerance
    if guessing := _is_guessing(own, run.details.entities):
        reasons.append(f"its held-out MRR of {own['mrr']:.3g} is no better than guessing")
    for name, (other, tolerance) in references.items():
        noise = STANDARD_ERRORS * max(own["mrr_standard_error"], other["mrr_standard_error"])
        both_guess = guessing and _is_guessing(other, run.details.entities)
        if own["mrr"] < other["mrr"] - max(noise, tolerance * other["mrr"]) and not both_guess:
            reasons.append(f"its held-out MRR of {own['mrr']:.3g} is clearly below the {other['mrr']:.3g} of {name}")
    compared = {name: other["mrr"] for name, (other, _) in references.items()}
    return Verdict(verdict="failed" if reasons else "passed", reasons=reasons, compared_with=compared)


def _figures(run: Run) -> Figures | None:
    """On the held-out triples, if they are enough to judge by."""
    figures = run.details.metrics.get("valid", {}).get("model", {})
    return figures if figures.get("triples", 0) >= MIN_JUDGED else None


def _is_guessing(own: Figures, entities: int) -> bool:
    """Answers in random order have an MRR of (1 + 1/2 + ... + 1/n) / n."""
    guessing = (math.log(entities) + 0.58) / entities
    # Among very few entities, guessing is so good that no model could beat it by that factor.
    bar = min(OVER_GUESSING * guessing, guessing + MOST_LUCK)
    return own["mrr"] <= bar + min(STANDARD_ERRORS * own["mrr_standard_error"], MOST_LUCK)


def _losses(job: Job, published: Run, graph: Graph) -> list[str]:
    settings, before = job.settings.gate, load_shape(job.store, published)
    return (
        _shrinkage(before, graph.shape, settings)
        or _turnover(stored_graph(job.cluster, job.store, published, before), graph, settings)
    )[:NAMED_LOSSES]


def _sizeable(shape: Shape) -> list[str]:
    least = max(SIZEABLE_TRIPLES, SIZEABLE_SHARE * shape.links)
    return [key for key, size in shape.link_counts.items() if size >= least]


def _shrinkage(before: Shape, after: Shape, settings: GateSettings) -> list[str]:
    old, new = before.link_counts, after.link_counts
    sizes = [("the input", before.links, after.links)]
    sizes += [(f"predicate {key!r}", old[key], new.get(key, 0)) for key in _sizeable(before)]
    return [
        f"{name} shrank from {was:,} to {now:,} triples"
        for name, was, now in sizes
        if now < (1 - settings.max_shrink) * was
    ]


def _turnover(before: Graph, after: Graph, settings: GateSettings) -> list[str]:
    """By a sample of the published triples. A blank node has a new key in each file, so it can't be followed."""
    with after.cluster.scope() as scratch:
        after = replace(after, cluster=scratch)
        sample = before.links.where(F.pmod(F.xxhash64("s", "p", "o"), F.lit(before.shape.links)) < SAMPLED_TRIPLES)
        keys = before.decode(sample).select("subject", "predicate", "object")
        followed = keys.where(~F.col("subject").startswith("_:") & ~F.col("object").startswith("_:"))
        old = scratch.persist(after.encode(followed))
        marked = after.lacking(old).withColumn("gone", F.lit(1)).unionByName(old.withColumn("gone", F.lit(0)))
        sums = marked.groupBy("predicate").agg(F.sum("gone"), F.sum(1 - F.col("gone")))
        counts = {key: (gone, sampled) for key, gone, sampled in sums.collect()}
    whole = sum(gone for gone, _ in counts.values()), sum(sampled for _, sampled in counts.values())
    shares = [("the published graph", whole, settings.max_shrink)]
    shares += [
        (f"predicate {key!r}", counts.get(key, (0, 0)), settings.max_turnover) for key in _sizeable(before.shape)
    ]
    return [
        f"{gone / sampled:.0%} of the triples of {name} are no longer in the input"
        for name, (gone, sampled), limit in shares
        if gone > limit * sampled
    ]


def _rescore(job: Job, published: Run, trained: Trained) -> Figures:
    """The published model's figures on the new run's held-out triples."""
    with job.cluster.scope() as scratch:
        theirs = replace(job, cluster=scratch, settings=published.settings_with(job.settings))
        earlier = load_trained(theirs, open_run(theirs, published))
        keys = trained.graph.decode(held_out(trained.graph)).drop("s", "p", "o")
        triples = scratch.persist(earlier.graph.encode(keys))
        metrics = evaluate(training_scorer(earlier, theirs.settings), earlier.graph, triples, "valid")
    return headline(metrics)["valid"]["model"]
