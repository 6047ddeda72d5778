"""Times sparkrel, through Spark, beside its peers on the same cores. Figures are medians, after a warm-up."""

import os
import statistics
import sys
import time
from importlib import import_module

import numpy as np
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F
from scipy import sparse

from benchmarks.common import DATA, Targets
from sparkrel.config import EngineSettings, HoldoutSettings, ModelSettings, Settings
from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import choose_model, plan_layout
from sparkrel.engine.waves import in_waves
from sparkrel.graph.encoded import both_ways
from sparkrel.graph.holdout import Holdout
from sparkrel.graph.ids import encode
from sparkrel.inference.candidates import latent_request
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.trained import Trained, training_scorer
from sparkrel.models import MODELS
from sparkrel.numeric.arrays import stack
from sparkrel.sources.columns import ReadOptions
from sparkrel.sources.reader import read_triples
from sparkrel.spark import session
from sparkrel.spark.transport import Cluster, collect_columns, columns_of
from sparkrel.synthetic.planted import Planted
from sparkrel.training.trainer import Trainer


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def graph_of(cluster, triples):
    return encode(
        cluster,
        triples.withColumn("held_out", F.lit(None).cast("boolean")),
        None,
        Holdout(0, 0),
        HoldoutSettings(share=0),
    )[0]


def generated(cluster):
    """10M triples, 1M entities, 50 predicates."""
    facts = Planted(10_600_000, 1_000_000, 50).frame(cluster.spark, iris=False).where("NOT withheld")
    return graph_of(cluster, cluster.persist(facts.select(*(F.col(key).cast("string") for key in facts.columns[:3]))))


def our_iteration(graph, name, rank, repeats, warm_up=True, **engine):
    """Both passes, with every broadcast, shuffle and collect that they need."""
    model = choose_model(graph.shape, ModelSettings(name=name, rank=rank))
    layout = plan_layout(graph.shape, model, EngineSettings(**engine), graph.cluster.cores)
    with graph.cluster.scope() as scope:
        trainer = Trainer(scope, graph, model, layout, np.arange(1))
        factors = Factors.of(scope, layout, None, model.initial_rows)
        state = trainer.start(factors, model.initial_relations(), model.opening_steps() if warm_up else ())
        seconds = []
        for _ in range(repeats + warm_up):
            earlier = state
            elapsed, state = timed(lambda earlier=earlier: trainer.iterate(earlier))
            earlier.storage.close()
            seconds.append(elapsed)
    return statistics.median(seconds[warm_up:]), Trained.of(
        graph,
        state.factors,
        ScoringModel.of_factors(model, state.relations, graph.shape, True),
    )


def slices_of(graph):
    triples, n = stack(collect_columns(graph.triples)), graph.shape.entities
    return [
        sparse.csr_matrix((np.ones(chosen.sum()), (triples["s"][chosen], triples["o"][chosen])), shape=(n, n))
        for chosen in (triples["p"] == p for p in range(len(graph.shape.predicates)))
    ]


def pypi_rescal_iteration(graph, rank, repeats):
    """By the peer's own clock, with its costly computation of the fit turned off."""
    vars(np)["float"] = float
    from rescal import rescal_als

    options = {"lambda_A": 5, "lambda_R": 5, "init": "random", "compute_fit": False, "conv": 0}
    return statistics.median(rescal_als(slices_of(graph), rank, maxIter=repeats, **options)[-1])


def pypi_nonnegative_iteration(graph, rank, repeats):
    """Likewise. It imports a module that scikit-learn has since renamed."""
    vars(np)["float"] = float
    sys.modules["sklearn.decomposition.nmf"] = import_module("sklearn.decomposition._nmf")
    peer = import_module("nonneg_rescal.nonneg_rescal")
    vars(peer)["__LS_compute_fit"] = lambda *_: 0
    slices = [matrix.astype(np.float32) for matrix in slices_of(graph)]
    return statistics.median(
        peer.nonneg_rescal(slices, rank, maxIter=repeats, init="random", lambda_A=1, lambda_R=1)[-1]
    )


def mllib(graph, rank):
    """An iteration of implicit ALS on the (query × answer) matrix, without its set-up, and top 10 for every query."""
    jvm = graph.cluster.context._jvm
    if "JNI" not in jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getName():
        raise SystemExit("MLlib must have native BLAS: apt install libopenblas0-pthread liblapack3")
    query = (F.col("entity") * graph.shape.slices + F.col("slice")).cast("int")
    ratings = both_ways(graph.triples).select(
        query.alias("user"), F.col("answer").cast("int").alias("item"), F.lit(1.0).alias("rating")
    )
    ratings, cores = graph.cluster.persist(ratings), graph.cluster.cores

    def fit(iterations):
        return timed(
            lambda: ALS(
                rank=rank, maxIter=iterations, implicitPrefs=True, numUserBlocks=cores, numItemBlocks=cores, seed=0
            ).fit(ratings)
        )

    fit(1)
    (one, _), (three, model) = fit(1), fit(3)
    top = min(
        timed(lambda: model.recommendForAllUsers(10).write.format("noop").mode("overwrite").save())[0] for _ in range(2)
    )
    return (three - one) / 2, top


def latent_top_10(scorer, rows, count, probes):
    """Finds each query's best unknown answers by latent score alone."""
    with scorer.cluster.scope() as scope:
        shared = scope.broadcast(scorer.model)

        def work(batches):
            ask = lambda queries, view: latent_request(queries, view, shared.value)  # noqa: E731
            return scorer.search.top(scorer._start(batches), ask, 10, probes, lambda _, best, __: best.ids)

        assert in_waves(scope, rows, count, (scorer.graph, scorer.vectors), work).values().map(len).sum() == count


def our_top_10(trained):
    """Without known answers, which MLlib doesn't filter out."""
    graph = trained.graph
    scorer = training_scorer(trained, Settings())
    queries = graph.cluster.persist(both_ways(graph.triples).select("entity", "slice").distinct())
    count, rows = queries.count(), columns_of(queries)

    def search():
        latent_top_10(scorer, rows, count, 0)

    return statistics.median([timed(search)[0] for _ in range(4)][1:])


def main(wanted):
    # MLlib runs one task a core, so its BLAS must not start threads of its own. This process's BLAS is already loaded.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    check = Targets()

    def compare(work, first, second, **target):
        check(f"{work}: {first:.2f} s over {second:.2f} s", first / second, **target)

    with Cluster(session.start()) as cluster:
        source = DATA / "fb15k-237" / "train.tsv.gz"
        freebase = graph_of(cluster, read_triples(cluster, source, ReadOptions(Settings().input)).links)
        if "rescal" in wanted:
            ours, _ = our_iteration(freebase, "rescal", 100, 15)
            compare(
                "iteration on FB15k-237, rank 100, PyPI rescal over ours",
                pypi_rescal_iteration(freebase, 100, 3),
                ours,
                least=12,
            )
        if "nonnegative" in wanted:
            ours, _ = our_iteration(freebase, "nonnegative", 100, 15)
            compare(
                "iteration on FB15k-237, rank 100, PyPI nonneg-rescal over ours",
                pypi_nonnegative_iteration(freebase, 100, 1),
                ours,
                least=10,
            )
        if "mllib" in wanted:
            ours, trained = our_iteration(freebase, "weighted", 128, 7)
            our_top, (iteration, top) = our_top_10(trained), mllib(freebase, 128)
            compare("iteration on FB15k-237, rank 128, MLlib over weighted", iteration, ours, least=8)
            compare("exact top 10 for 149,689 queries, MLlib over ours", top, our_top, least=4)
        if {"large", "family", "routed"} & set(wanted):
            graph = generated(cluster)
            print(f"{graph.shape.triples():,} triples, {graph.shape.entities:,} entities, rank 64")
        if "large" in wanted:
            ours, _ = our_iteration(graph, "rescal", 64, 5)
            compare("iteration, PyPI rescal over ours", pypi_rescal_iteration(graph, 64, 1), ours, least=12)
        if "family" in wanted:
            seconds = {name: our_iteration(graph, name, 64, 1, warm_up=name == "weighted")[0] for name in MODELS}
            for name in list(MODELS)[1:]:
                compare(f"iteration, {name} over weighted", seconds[name], seconds["weighted"], most=3)
        if "routed" in wanted:
            routed, shared = (our_iteration(graph, "weighted", 64, 1, blocks=64, broadcast_mb=mb)[0] for mb in (0, 256))
            compare("weighted iteration in 64 blocks, only hubs broadcast over all", routed, shared, most=3)
    return check.missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ("rescal", "nonnegative", "mllib", "large", "family", "routed")))
