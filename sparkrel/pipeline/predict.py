"""The stage `predict`: the answers to publish."""

from sparkrel.inference.answers import Answers, answer_defaults, answer_queries
from sparkrel.inference.trained import Trained, full_scorer
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import restrictions_of
from sparkrel.store.forgetting import without_forgotten
from sparkrel.store.results import Requests


def answer_requests(job: Job, trained: Trained, requests: Requests) -> Answers:
    graph, settings = trained.graph, job.settings.predict
    with job.stage("predict"), (scorer := full_scorer(trained, job.settings, restrictions_of(job, requests))).tables:
        if requests.asked is None:
            return answer_defaults(scorer, graph, settings)
        return answer_queries(scorer, graph, without_forgotten(job.store, requests.asked), settings)
