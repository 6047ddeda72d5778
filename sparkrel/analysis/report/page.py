"""The report: one HTML page about a run, which needs no other file and runs no script."""

from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment
from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from sparkrel.analysis.report.charts import calibration_chart, entity_map, training_curve
from sparkrel.analysis.report.trust import qualities
from sparkrel.evaluation.metrics import Metric
from sparkrel.graph.encoded import Graph
from sparkrel.inference.answers import answer_defaults
from sparkrel.inference.decode import Decoder
from sparkrel.inference.fitting import reliability
from sparkrel.inference.trained import Restrictions, Trained, full_scorer, training_scorer
from sparkrel.pipeline.job import Job
from sparkrel.sources.columns import KEYS
from sparkrel.store.migration import upgraded_predictions
from sparkrel.store.runs import RUN, Run

SHOWN = 20
DRAWN = 4
# No predicate has more of a list while another has rows that are nearly as good.
PER_PREDICATE = 3
SAMPLED_QUERIES = 5_000
LIKELY = 0.8


class Step(NamedTuple):
    """One fact of a drawn path, and the entity that it leads to."""

    predicate: str
    is_forward: bool
    end: str


def render_report(job: Job, run: Run, trained: Trained, restrictions: Restrictions) -> str:
    graph, bands = trained.graph, []
    if trained.model.calibration:
        with (scorer := training_scorer(trained, job.settings)).cluster:
            bands = reliability(scorer, graph, job.settings.ranker.missing_facts(graph.shape.links))
    is_published = job.store["predictions"].properties().get(RUN) == run.run_id
    rows = _published(job, restrictions) if is_published else _sampled(job, trained, restrictions)
    # A triple can be predicted from both ends, and counts once.
    chances = rows.groupBy(*KEYS).agg(F.max("probability").alias("chance"), F.max("score").alias("best"))
    chances = job.cluster.persist(chances)
    found = chances.agg(F.count("*"), F.sum("chance"), F.count_if(F.col("chance") >= LIKELY)).collect()[0]
    chosen = _best_of_each(chances, F.round("chance", 1), F.desc("chance"), F.desc("best"), *KEYS)
    best = rows.join(F.broadcast(chosen.select(*KEYS)), list(KEYS)).orderBy("probability", "score").collect()
    best = list({row[:3]: row for row in best}.values())
    best.sort(key=lambda row: (row.probability or 0, row.score), reverse=True)

    decoder = Decoder(graph, trained.model)
    rules = decoder.rules().groupBy("predicate", "text").agg(F.max(F.struct("confidence", "support")).alias("counts"))
    rules = _best_of_each(
        rules.select("predicate", "text", "counts.*"), F.lit(0.0), F.desc("confidence"), "text", each=1
    )
    split = "test" if "test" in run.details.metrics else "valid"
    metrics = job.store["metrics"].read_run(run.run_id).where(F.col("split") == split).select(*Metric._fields)
    quality = qualities(Metric(*row) for row in metrics.collect())
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        run=run,
        is_published=is_published,
        sampled_queries=SAMPLED_QUERIES,
        found=dict(zip(("triples", "expected", "likely"), found, strict=True)),
        likely=LIKELY,
        missing_rate=job.settings.ranker.missing_rate,
        phrases=dict(zip(*decoder.predicates()[:2], strict=True)),
        quality=quality,
        curve=training_curve(run.details.curve, run.details.kept_iteration),
        bands=bands,
        calibration=bands and calibration_chart(bands),
        rules=rules.orderBy(F.desc("confidence"), "text").collect(),
        predictions=best,
        paths=_paths(graph, best),
        points=entity_map(trained),
    )


def _published(job: Job, restrictions: Restrictions) -> DataFrame:
    """Without what has been reviewed since."""
    rows = upgraded_predictions(job.store["predictions"].read()).where(F.isnull("flag"))
    for settled in (restrictions.excluded, restrictions.confirmed):
        rows = rows if settled is None else rows.join(settled, list(KEYS), "anti")
    return rows


def _sampled(job: Job, trained: Trained, restrictions: Restrictions) -> DataFrame:
    settings = job.settings.changed({"predict.max_queries": SAMPLED_QUERIES}).predict
    scorer = full_scorer(trained, job.settings, restrictions)
    return job.cluster.persist(answer_defaults(scorer, trained.graph, settings).rows)


def _best_of_each(rows: DataFrame, level: Column, *order: Column | str, each: int = PER_PREDICATE) -> DataFrame:
    """The first SHOWN rows by falling `level`. Within a level the predicates take turns, with so many rows `each`."""
    place = F.row_number().over(Window.partitionBy("predicate").orderBy(*order))
    rows = rows.withColumn("place", place).where(F.col("place") <= SHOWN)
    return rows.orderBy(F.desc(level), F.floor((F.col("place") - 1) / each), *order).limit(SHOWN)


def _paths(graph: Graph, rows: list[Row]) -> list[tuple[Row, list[Step]]]:
    """For some rows whose first reason joins their ends, and whose rules differ: the steps from subject to object."""
    joined = {row.explanation: row for row in reversed(rows) if row.reasons and "?y" in row.explanation.split(" ← ")[0]}
    chosen = sorted(joined.values(), key=lambda row: (len(row.evidence) == 1, rows.index(row)))[:DRAWN]
    keys, names = [end for row in chosen for fact in row.evidence for end in (fact.subject, fact.object)], {}
    if graph.names is not None:
        names = {row.key: row.name for row in graph.texts.where(F.col("key").isin(keys)).dropna().collect()}
    paths = []
    for row in chosen:
        steps, here = [], row.subject
        for fact in row.evidence[:: 1 if row.predicted == "object" else -1]:
            is_forward = fact.subject == here
            here = fact.object if is_forward else fact.subject
            steps.append(Step(fact.predicate, is_forward, names.get(here, here)))
        paths.append((row, steps))
    return paths
