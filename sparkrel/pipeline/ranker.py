"""The stage `ranker`: fits the ranker and its calibration."""

import logging

from sparkrel.graph.encoded import Graph
from sparkrel.inference import fitting
from sparkrel.inference.features import feature_names
from sparkrel.inference.scorer import Scorer
from sparkrel.pipeline.job import Job
from sparkrel.spark.progress import portion

log = logging.getLogger(__name__)


def fit_ranker(job: Job, scorer: Scorer, graph: Graph) -> Scorer:
    if not job.settings.ranker.enabled:
        return scorer
    seed, learner = job.settings.model.seed, scorer.with_model(features=feature_names(scorer.model.fields.any()))
    with job.stage("ranker"):
        with portion(0.55):
            ranker = fitting.fit_ranker(learner, graph, seed)
        if ranker is None:
            log.warning("Too few held-out triples to fit the ranker: using a fixed blend, with no probabilities")
            return scorer
        scorer, missing = learner.with_model(ranker=ranker), job.settings.ranker.missing_facts(graph.shape.links)
        return scorer.with_model(calibration=fitting.fit_calibration(scorer, graph, missing, seed))
