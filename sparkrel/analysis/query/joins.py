"""Answers a conjunctive query, one pattern at a time, from known facts and the best predicted ones.

A binding's belief is the product of its facts' probabilities. Bindings that differ only in hidden variables combine
by noisy-or.
"""

import logging
import re

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkrel.analysis.query.sparql import LOCAL, Pattern, Query, Term
from sparkrel.config import RDF
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph, spellings, with_triple_ends
from sparkrel.inference.answers import best_answers, rate, wanted_slices
from sparkrel.inference.candidates import LATENT_DEPTH
from sparkrel.inference.decode import MAX_BELIEF, belief
from sparkrel.inference.default_queries import default_queries
from sparkrel.inference.trained import Restrictions, Trained, full_scorer
from sparkrel.pipeline.job import Job
from sparkrel.spark.transport import columns_of, one_row

log = logging.getLogger(__name__)

MAX_BINDINGS = 200_000_000
MAX_ANSWERS = 1_000_000
MIN_BELIEF = 1e-4


def answer_pattern(job: Job, trained: Trained, query: Query, restrictions: Restrictions) -> DataFrame:
    """The selected variables, rank, probability, and the predicted triples that the best binding `assumed`."""
    graph, pending = trained.graph, list(query.patterns)
    terms = list(dict.fromkeys(end for pattern in pending for end in (pattern.subject, pattern.object)))
    column = {term: f"term_{number}" for number, term in enumerate(terms)}
    constants = _entity_ids(graph, [term for term in terms if not term.is_variable])
    numbers = {pattern: _predicate_number(graph, pattern.predicate) for pattern in pending}
    start = {column[term]: F.lit(id_).cast("long") for term, id_ in constants.items()}
    start |= {"belief": F.lit(1.0), "assumed": F.array().cast("array<struct<s:long,p:int,o:long>>")}
    bindings, facts = one_row(job.cluster.spark, **start), _Facts(job, trained, restrictions)

    def urgency(pattern: Pattern) -> tuple[int, int]:
        """Checks come before steps, and a step from a variable before one that would multiply the bindings."""
        bound = [end for end in (pattern.subject, pattern.object) if column[end] in bindings.columns]
        return len(bound), sum(end.is_variable for end in bound)

    while pending:
        pattern = max(pending, key=urgency)
        pending.remove(pattern)
        bindings = facts.extend(bindings, column[pattern.subject], numbers[pattern], column[pattern.object])
    return _combined(graph, bindings, {name: column[Term(name, True)] for name in query.selected})


class _Facts:
    def __init__(self, job: Job, trained: Trained, restrictions: Restrictions) -> None:
        self._graph, self._scorer = trained.graph, full_scorer(trained, job.settings, restrictions)
        self._settings, self._belief = job.settings.predict, belief(trained.model)
        self._budget = self._settings.query_budget(self._graph.shape.links)
        self._sizing = job.sizing
        self._excluded, confirmed = (
            None if triples is None else self._graph.encode(triples).select("s", "p", "o").dropna()
            for triples in (restrictions.excluded, restrictions.confirmed)
        )
        self._known = self._graph.triples.select("s", "p", "o")
        if confirmed is not None:
            self._known = self._known.union(self._graph.lacking(confirmed.distinct()))

    def extend(self, bindings: DataFrame, subject: str, p: int, target: str) -> DataFrame:
        bound = {end: name for end, name in (("s", subject), ("o", target)) if name in bindings.columns}
        known = self._known.where(F.col("p") == p).select("s", "o", F.lit(1.0).alias("chance"))
        facts = self._graph.cluster.persist(known.union(self._likely(bindings, bound, p)))
        facts = facts.where("s = o") if subject == target else facts
        left = bindings.withColumns({end: F.col(name) for end, name in bound.items()})
        if (rows := _joined_rows(left, facts, list(bound))) > MAX_BINDINGS:
            raise InputError(
                f"At {self._graph.shape.names[p]!r}, the query has more than the limit of {MAX_BINDINGS:,} "
                "partial answers. Narrow it with a constant or another pattern."
            )
        self._sizing.expect(rows)
        joined = left.join(facts, list(bound)) if bound else left.crossJoin(facts)
        guess = F.array(F.struct("s", F.lit(p).alias("p"), "o"))
        assumed = F.when(F.col("chance") < 1, F.concat("assumed", guess)).otherwise(F.col("assumed"))
        # A fact that two patterns match is assumed once.
        chance = F.when(F.arrays_overlap("assumed", guess), 1).otherwise(F.col("chance"))
        changes = {
            subject: F.col("s"),
            target: F.col("o"),
            "belief": F.col("belief") * chance,
            "assumed": F.array_distinct(assumed),
        }
        return (
            joined.withColumns(changes).drop("s", "o", "chance").where(F.col("belief") >= MIN_BELIEF).localCheckpoint()
        )

    def _likely(self, bindings: DataFrame, bound: dict[str, str], p: int) -> DataFrame:
        """(s, o, chance) of unknown facts about the bindings' values or, with none, for the default queries."""
        scorer, shape = self._scorer, self._graph.shape
        if not bound:
            wanted = wanted_slices(shape, [shape.names[p]])
            queries, count, _ = default_queries(scorer, wanted, self._settings)
        else:
            values = bindings.groupBy(*(F.col(name).alias(end) for end, name in bound.items())).agg(
                F.max("belief").alias("best")
            )
            if (count := scorer.cluster.persist(values).count()) > self._budget:
                log.warning("Predicting %r for only predict.max_queries of %s values", shape.names[p], f"{count:,}")
                values, count = values.orderBy(F.desc("best"), *bound).limit(self._budget), self._budget
            if len(bound) == 2:
                triples = values.select("s", F.lit(p).alias("p"), "o")
                triples = triples if self._excluded is None else triples.subtract(self._excluded)
                return rate(scorer, triples, count).where("NOT known").select("s", "o", self._belief)
            queries = columns_of(
                values.select(F.col(*bound).alias("entity"), F.lit(2 * p + ("o" in bound)).alias("slice"))
            )
        rows = with_triple_ends(best_answers(scorer, queries, count, LATENT_DEPTH, MIN_BELIEF))
        return rows.groupBy("s", "o").agg(F.max(self._belief))


def _joined_rows(left: DataFrame, right: DataFrame, on: list[str]) -> int:
    """Without making them."""
    sizes = [
        side.groupBy(F.lit(0).alias("all"), *on).agg(F.count("*").alias(name))
        for side, name in ((left, "a"), (right, "b"))
    ]
    return sizes[0].join(sizes[1], ["all", *on]).agg(F.sum(F.col("a") * F.col("b"))).collect()[0][0] or 0


def _combined(graph: Graph, bindings: DataFrame, selected: dict[str, str]) -> DataFrame:
    certain, doubt = F.max("belief") == 1, F.product(1 - F.col("belief"))
    answers = bindings.groupBy(*selected.values()).agg(
        F.when(certain, 1).otherwise(F.least(1 - doubt, F.lit(MAX_BELIEF))).alias("probability"),
        F.max(F.struct("belief", "assumed"))["assumed"].alias("assumed"),
    )
    order = [F.desc("probability"), *map(F.col, selected.values())]
    answers = (
        answers.orderBy(*order)
        .limit(MAX_ANSWERS + 1)
        .withColumn("rank", F.row_number().over(Window.orderBy(*order)))
        .localCheckpoint()
    )
    if answers.count() > MAX_ANSWERS:
        log.warning("Giving only the best %s answers", f"{MAX_ANSWERS:,}")
    answers = answers.where(F.col("rank") <= MAX_ANSWERS)
    facts = graph.decode(answers.select("rank", F.inline("assumed")))
    assumed = facts.groupBy("rank").agg(
        F.sort_array(F.collect_list(F.struct("subject", "predicate", "object"))).alias("assumed")
    )
    answers = graph.with_keys(
        answers.drop("assumed").join(assumed, "rank", "left"), **{f"key_{name}": name for name in selected.values()}
    )
    named = (F.col(f"key_{name}").alias(variable) for variable, name in selected.items())
    answers = answers.select(*named, "rank", "probability", F.coalesce("assumed", F.array()).alias("assumed"))
    return graph.with_names(answers, *(name for name in selected if f"{name}_name" not in selected))


def _meanings(name: str) -> str:
    """A pattern for the keys that a name can mean, other than itself. `:x` is also the end of an IRI."""
    if name.startswith(LOCAL):
        return f"[/#:]{re.escape(name.removeprefix(LOCAL))}$"
    return f"^rdf:{re.escape(name.removeprefix(RDF))}$"


def _one_key(name: str, found: list[str], kind: str) -> str:
    exact, shown = name.removeprefix(LOCAL), name.replace(LOCAL, ":")
    if exact in found or len(found) == 1:
        return exact if exact in found else found[0]
    if found:
        raise InputError(f"{shown} could be {found[0]} or {found[1]}. Write the whole key, in <> or in quotes.")
    raise InputError(f"The run has no {kind} {shown}.")


def _predicate_number(graph: Graph, name: str) -> int:
    keys = graph.shape.predicates[: graph.shape.link_predicates]
    found = [key for key in keys if key == name.removeprefix(LOCAL) or re.search(_meanings(name), key)]
    return keys.index(_one_key(name, found, "predicate between entities"))


def _entity_ids(graph: Graph, terms: list[Term]) -> dict[Term, int]:
    names = spellings(graph.named)

    def id_of(name: str) -> int:
        exact: Column = F.col("key") == name.removeprefix(LOCAL)
        found = names.where(exact | F.col("key").rlike(_meanings(name))).orderBy(~exact, "key").take(2)
        return {key: id_ for id_, key in found}[_one_key(name, [key for _, key in found], "entity")]

    return {term: id_of(term.text) for term in terms}
