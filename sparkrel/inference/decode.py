"""Puts the users' keys back: predictions, their explanations, rules and factors as they appear in tables."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkrel.graph.encoded import Graph, constant_list, triple_ends
from sparkrel.inference.reasons import Reason
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.numeric.arrays import parts_needed, windows
from sparkrel.spark.transport import lists

# Only what is known is certain.
MAX_BELIEF = 0.999
SIDES = ("object", "subject")
STEPS = ("step_1", "step_2", "step_3")
RELATIONS = pa.schema({"slice": pa.int32(), "factors": pa.list_(pa.float32())})
COLUMNS = {
    **dict.fromkeys(("subject", "predicate", "object", "predicted"), "string"),
    **{"rank": "int", "score": "double", "latent_score": "double", "probability": "double", "known_answers": "long"},
    **{
        "explanation": "string",
        "evidence": "array<struct<subject:string,predicate:string,object:string>>",
        "flag": "string",
        "object_kind": "string",
    },
}


def as_predictions(rows: DataFrame, *extra: str) -> DataFrame:
    """The columns of `predictions`, with NULL for those that `rows` lacks."""
    return rows.select(
        *(
            (F.col(name) if name in rows.columns else F.lit(None)).cast(kind).alias(name)
            for name, kind in COLUMNS.items()
        ),
        *extra,
    )


def belief(model: ScoringModel) -> Column:
    """A row's probability or, in a run that has none, the nearest thing that its score gives."""
    score = F.col("score")
    if not model.latent_only:
        stand_in = F.exp(score)
    else:
        stand_in = 1 / (1 + F.exp(-score)) if model.factorization.gives_logits else F.greatest(score, F.lit(0))
    return F.least(F.coalesce(F.nanvl("probability", F.lit(None)), stand_in), F.lit(MAX_BELIEF)).cast("double")


class Decoder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = constant_list(graph.shape.names, "string")

    def predicate(self, slices: Column) -> Column:
        return F.get(self._names, F.shiftright(slices, 1))

    def predictions(self, rows: DataFrame, *extra: str) -> DataFrame:
        """From the rows of `reasons.SCHEMA`. One without an answer is flagged."""
        rows = self._graph.with_keys(rows, entity_key="entity", answer_key="answer", key_1="stop_1", key_2="stop_2")
        k, entity, answer, stop = map(F.col, ("slice", "entity_key", "answer_key", "key_1"))
        reason, from_answer = F.col("reason"), F.col("from_answer")
        start, other = F.when(from_answer, answer).otherwise(entity), F.when(from_answer, entity).otherwise(answer)
        nodes = [start, F.coalesce("key_1", answer), F.coalesce("key_2", answer), answer]
        chain = F.array(*(self._triple(F.col(step), *nodes[n : n + 2]) for n, step in enumerate(STEPS)))
        length = sum(((F.col(step) >= 0).cast("int") for step in STEPS), F.lit(0))
        example = other, F.lit(" resembles "), stop, F.lit(", and "), self._atom(F.col("step_1"), start, stop)
        constant_rule = self._constant_rule(k.bitwiseXOR(from_answer.cast("int")), other, stop)
        explanation = (
            F.when(reason == Reason.PATH.value, self._path_rule(k))
            .when(reason == Reason.CONSTANT.value, constant_rule)
            .when(reason == Reason.EXAMPLE.value, F.concat(*example, F.lit(" is known")))
            .otherwise("the latent factors alone")
        )
        answered = F.col("answer") >= 0
        of_answer = {
            **{name: F.col(name) for name in ("rank", "score", "latent_score")},
            "probability": F.when(~F.isnan("probability"), F.col("probability")),
            "explanation": explanation,
            "object_kind": F.when(k < 2 * self._graph.shape.link_predicates, "entity").otherwise("literal"),
            "evidence": F.slice(chain, 1, length),
        }
        columns = {
            **dict(zip(("subject", "object"), triple_ends(k, entity, answer), strict=True)),
            "predicate": self.predicate(k),
            "predicted": F.col("predicted") if "predicted" in rows.columns else _side(k),
            "flag": F.when(~answered, "no_candidates"),
        }
        return as_predictions(
            rows.withColumns(columns | {name: F.when(answered, value) for name, value in of_answer.items()}), *extra
        )

    def rules(self, model: ScoringModel) -> DataFrame:
        rules = model.rules
        columns = {
            **{"slice": rules.heads, "support": rules.support, "confidence": rules.confidence},
            **dict(zip((*STEPS, "head", "body"), (*rules.bodies.T, *rules.constants.T), strict=True)),
        }
        rows = self._graph.cluster.small_frame(
            pa.table({name: np.ascontiguousarray(column) for name, column in columns.items()})
        )
        rows, k = self._graph.with_keys(rows, head_key="head", body_key="body"), F.col("slice")
        text = F.when(F.col("head") < 0, self._path_rule(k)).otherwise(
            self._constant_rule(k, F.col("head_key"), F.col("body_key"))
        )
        return rows.select(
            self.predicate(k).alias("predicate"),
            _side(k).alias("predicted"),
            text.alias("rule"),
            "support",
            F.col("confidence").cast("double"),
        )

    def relation_factors(self, model: ScoringModel) -> DataFrame:
        cluster, k, factorization = self._graph.cluster, F.col("slice"), model.factorization
        relations = cluster.broadcast(model.relations)

        def table(window: slice) -> tuple[int, pa.Table]:
            slices = np.arange(window.start, window.stop)
            matrices = np.array([factorization.matrix(relations.value, k).ravel() for k in slices])
            return 0, pa.table({"slice": slices, "factors": lists(matrices)})

        pieces = parts_needed(model.link_slices * 4 * factorization.rank**2, 32 << 20)
        rows = cluster.frame(cluster.context.parallelize(windows(model.link_slices, 64), pieces).map(table), RELATIONS)
        return rows.select(self.predicate(k).alias("predicate"), _side(k).alias("predicted"), "factors")

    def _triple(self, k: Column, start: Column, end: Column) -> Column:
        subject, target = triple_ends(k, start, end)
        return F.struct(subject.alias("subject"), self.predicate(k).alias("predicate"), target.alias("object"))

    def _atom(self, k: Column, start: Column, end: Column) -> Column:
        subject, target = triple_ends(k, start, end)
        return F.concat(self.predicate(k), F.lit("("), subject, F.lit(", "), target, F.lit(")"))

    def _path_rule(self, k: Column) -> Column:
        """The head always reads predicate(?x, ?y), so the path of a rule for subjects starts at ?y."""
        start, end = triple_ends(k, F.lit("?x"), F.lit("?y"))
        steps: Sequence[Column] = [F.col(step) for step in STEPS]
        nodes = [start, F.when(steps[1] < 0, end).otherwise("?a"), F.when(steps[2] < 0, end).otherwise("?b"), end]
        body = (self._atom(step, *nodes[n : n + 2]) for n, step in enumerate(steps))
        return F.concat(self._atom(k, start, end), F.lit(" ← "), F.concat_ws(", ", *body))

    def _constant_rule(self, k: Column, head: Column, body: Column) -> Column:
        return F.concat(self._atom(k, F.lit("?x"), head), F.lit(" ← "), self._atom(F.col("step_1"), F.lit("?x"), body))


def _side(k: Column) -> Column:
    return F.when(k % 2 == 0, SIDES[0]).otherwise(SIDES[1])
