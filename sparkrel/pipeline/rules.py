"""The stage `rules`: builds the adjacency, counts its edges and mines the rules."""

from sparkrel.graph.statistics import measure
from sparkrel.inference.scorer import Scorer
from sparkrel.inference.trained import Trained, training_scorer
from sparkrel.pipeline.job import Job
from sparkrel.rules.mining import mine
from sparkrel.rules.ruleset import Rules
from sparkrel.spark.progress import portion


def mine_rules(job: Job, trained: Trained, entities: int) -> Scorer:
    with job.stage("rules"):
        with portion(0.65):
            scorer = training_scorer(trained, job.settings)
        with portion(0.3):
            statistics, rules = measure(scorer.shards, trained.graph.shape.slices), Rules.empty()
        if job.settings.ranker.enabled:
            degree = statistics.edges[: scorer.model.link_slices].sum() / entities
            rules = mine(job.cluster, scorer.shards, scorer.graph, statistics, degree, job.settings.rules)
    return scorer.with_model(statistics=statistics, rules=rules)
