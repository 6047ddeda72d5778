"""The stages `evaluate` and `test`: how good the run is."""

from pyspark.sql import functions as F

from sparkrel.evaluation.held_out import evaluate_report, evaluate_test
from sparkrel.evaluation.metrics import Metric, headline
from sparkrel.graph.holdout import Part
from sparkrel.inference.answers import wanted_slices
from sparkrel.inference.default_queries import pilot_for
from sparkrel.inference.scorer import Scorer
from sparkrel.inference.trained import Trained, full_scorer
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import load_trained, open_run
from sparkrel.sources.reader import Triples
from sparkrel.spark.progress import portion
from sparkrel.store.details import Details
from sparkrel.store.results import metrics_frame
from sparkrel.store.runs import COMPLETE, Run, record


def measure_held_out(job: Job, scorer: Scorer, trained: Trained) -> tuple[Trained, list[Metric]]:
    """The last use of the scorer, whose model the run then takes."""
    graph, settings = trained.graph, job.settings.predict
    with scorer.cluster, job.stage("evaluate"):
        wanted = wanted_slices(graph.shape, settings.predicates)
        with portion(0.35):
            scorer = scorer.with_model(pilot=pilot_for(scorer, wanted, settings))
        metrics = evaluate_report(scorer, graph, wanted, settings) if graph.shape.triples(Part.REPORT) else []
    return trained._replace(model=scorer.model), metrics


def measure_test(job: Job, run: Run, trained: Trained | None, test: Triples | None) -> Run:
    """Comes after the model is stored, so that a failure here loses nothing, and a repeat has only this to do."""
    if test is None or "test" in run.details.metrics or run.status not in COMPLETE:
        return run
    trained = trained or load_trained(job, open_run(job, run))
    with job.stage("test"), (scorer := full_scorer(trained, job.settings)).cluster:
        metrics = evaluate_test(scorer, trained.graph, test.links)
        others = job.store["metrics"].read_run(run.run_id).where(F.col("split") != "test")
        job.store["metrics"].replace_run(run.run_id, others.union(metrics_frame(scorer.cluster, metrics)))
    run = run.having(Details(metrics=run.details.metrics | headline(metrics)))
    return record(job.store, run.timed(job.stage.seconds))
