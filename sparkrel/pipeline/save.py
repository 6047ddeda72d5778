"""The stage `save`: all that later commands need of a run goes to the store."""

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.evaluation.metrics import Metric, headline
from sparkrel.graph.attributes import MARK
from sparkrel.graph.encoded import Graph, predicate_numbers
from sparkrel.inference.trained import Trained
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import Inputs
from sparkrel.retrieval.search import needs_index
from sparkrel.sources.records import whole_number
from sparkrel.store import lookups, migration
from sparkrel.store.details import Details
from sparkrel.store.models import model_tables
from sparkrel.store.results import metrics_frame, save_rejects, save_requests
from sparkrel.store.retention import delete_runs
from sparkrel.store.runs import Run, record

# A smaller graph's adjacency is built in less time than a table takes to open.
STORED_TRIPLES = 100_000


def save_run(job: Job, run: Run, trained: Trained, metrics: list[Metric], inputs: Inputs, recorded: bool) -> Run:
    store, model = job.store, trained.model
    ranker = "off" if model.latent_only else "fitted" if model.ranker else "fixed blend"
    with job.stage("save"), job.cluster.scope() as scratch:
        if not recorded:
            record(store, run)
        migration.raise_format(store)
        tables = model_tables(scratch, trained) | {name: rows() for name, rows in _lookups(job, trained).items()}
        if run.details.attributes and inputs.literals is not None:
            tables["run_literals"] = _literal_digests(trained.graph, inputs.literals)
        store.replace_run(run.run_id, tables | {"metrics": metrics_frame(scratch, metrics)})
        run = save_requests(store, run, inputs.requests())
        save_rejects(store, run.run_id, inputs.triples)
    return run.having(Details(rules=len(model.rules.heads), ranker=ranker, metrics=headline(metrics)))


def finish_run(job: Job, run: Run) -> Run:
    run = record(job.store, run.timed(job.stage.seconds, "trained"))
    delete_runs(job.store, ("run_checkpoints",), [run.run_id])
    return run


def save_missing_lookups(job: Job, run: Run, trained: Trained) -> Trained:
    """`forget` drops a run's adjacency and index, and a publication may need an index that the run didn't."""
    for name, rows in _lookups(job, trained).items():
        if not lookups.count_pieces(job.store, run, name):
            migration.raise_format(job.store)
            job.store[name].replace_run(run.run_id, rows())
    return trained


def _lookups(job: Job, trained: Trained) -> dict[str, Callable[[], DataFrame]]:
    """What a run stores of its adjacency, and of its index if a publication may need one."""
    shape, tables = trained.graph.shape, dict[str, Callable[[], DataFrame]]()
    if shape.triples() >= STORED_TRIPLES:
        tables[lookups.ADJACENCY] = lambda: lookups.adjacency_rows(job.cluster, trained.shards())
    budget = min(job.settings.predict.query_budget(shape.links), 2 * shape.links)
    if needs_index(trained.factors.layout, budget, job.settings.engine.search):
        tables[lookups.INDEX] = lambda: lookups.index_rows(job.cluster, trained.clustering())
    return tables


def _literal_digests(graph: Graph, literals: DataFrame) -> DataFrame:
    """s, p, value: enough to tell whether two entities have the very same literal."""
    marked = graph.with_ids(literals.withColumn("predicate", F.concat(F.lit(MARK), "predicate")), s="subject")
    rows = marked.join(predicate_numbers(graph.cluster, graph.shape.predicates), "predicate")
    text = whole_number(F.lower(F.trim("object")))
    return rows.where(text != "").select("s", "p", F.xxhash64(text).alias("value")).dropna().distinct()
