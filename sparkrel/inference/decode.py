"""Puts the users' keys and names back: predictions, rules and factors as they appear in tables."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from sparkrel.graph.encoded import Graph, constant_list, joinable, triple_ends
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.inference.sentences import ENTITIES, FACT, PROSE, REASON, Predicates, explain, write_rules
from sparkrel.numeric.arrays import parts_needed, windows
from sparkrel.rules.ruleset import Rules
from sparkrel.spark.transport import lists, map_batches

# Only what is known is certain.
MAX_BELIEF = 0.999
SIDES = ("object", "subject")
RELATIONS = pa.schema({"slice": pa.int32(), "factors": pa.list_(pa.float32())})
PREDICTIONS = pa.schema(
    {
        **dict.fromkeys(("subject", "predicate", "object", "predicted"), pa.string()),
        "rank": pa.int32(),
        **dict.fromkeys(("score", "latent_score", "probability"), pa.float64()),
        **{"known_answers": pa.int64(), "explanation": pa.string(), "evidence": pa.list_(FACT)},
        **dict.fromkeys(("flag", "object_kind", "subject_name", "object_name"), pa.string()),
        "reasons": pa.list_(REASON),
    }
)
RULES = pa.schema(
    {
        **dict.fromkeys(("predicate", "predicted", "rule"), pa.string()),
        **{"support": pa.int64(), "confidence": pa.float64(), "text": pa.string()},
    }
)
Texts = Callable[[pa.RecordBatch], tuple[pa.Array, pa.Array]]


def belief(model: ScoringModel) -> Column:
    """A row's probability or, in a run that has none, the nearest thing that its score gives."""
    score = F.col("score")
    if not model.latent_only:
        stand_in = F.exp(score)
    else:
        stand_in = 1 / (1 + F.exp(-score)) if model.factorization.gives_logits else F.greatest(score, F.lit(0))
    return F.least(F.coalesce(F.nanvl("probability", F.lit(None)), stand_in), F.lit(MAX_BELIEF)).cast("double")


class Decoder:
    def __init__(self, graph: Graph, model: ScoringModel) -> None:
        self._graph, self._model = graph, model
        self._keys = constant_list(graph.shape.names, "string")

    def with_triples(self, rows: DataFrame) -> DataFrame:
        """Adds the triple in keys, `predicted` and `flag` to rows of `reasons.SCHEMA`."""
        rows, k = self._graph.with_keys(rows, own="entity", other="answer"), F.col("slice")
        columns = {
            **dict(zip(("subject", "object"), triple_ends(k, F.col("own"), F.col("other")), strict=True)),
            "predicate": self._predicate(k),
            "predicted": F.col("predicted") if "predicted" in rows.columns else _side(k),
            "flag": F.when(F.col("answer") < 0, "no_candidates"),
        }
        return rows.withColumns(columns).drop("own", "other")

    def predictions(
        self, rows: DataFrame, *extra: str, arrange: Callable[[DataFrame], DataFrame] = lambda rows: rows
    ) -> DataFrame:
        """From rows with their triples. `arrange` may sort them, after the last join and before they grow long."""
        rows, texts = self._with_texts(rows, ENTITIES)
        rules, predicates = self._graph.cluster.broadcast(self._model.rules), self.predicates()
        schema = StructType([*from_arrow_schema(PREDICTIONS), *(rows.schema[name] for name in extra)])

        def decode(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = _predictions(batch, *texts(batch), rules.value, predicates)
            return pa.record_batch([*columns, *(batch[name] for name in extra)], [*PREDICTIONS.names, *extra])

        return map_batches(arrange(rows), decode, schema)

    def rules(self) -> DataFrame:
        cluster, rules, predicates = self._graph.cluster, self._model.rules, self.predicates()
        constants = {
            "number": np.arange(len(rules.heads)),
            "head": rules.constants[:, 0],
            "body": rules.constants[:, 1],
        }
        rows, texts = self._with_texts(cluster.small_frame(pa.table(constants)), ("head", "body"))
        shared = cluster.broadcast(rules)

        def decode(batch: pa.RecordBatch) -> pa.RecordBatch:
            some, (keys, names), count = shared.value.take(batch["number"].to_numpy()), texts(batch), len(batch)
            names = pc.coalesce(names, keys)
            rule = write_rules(some, predicates.keys, keys[:count], keys[count:])
            text = write_rules(some, predicates.phrases, names[:count], names[count:], PROSE)
            heads = pa.array(predicates.keys).take(some.heads >> 1), pa.array(SIDES).take(some.heads & 1)
            return pa.record_batch([*heads, rule, some.support, some.confidence.astype(float), text], schema=RULES)

        return map_batches(rows, decode, from_arrow_schema(RULES))

    def relation_factors(self) -> DataFrame:
        cluster, k, model, factorization = self._graph.cluster, F.col("slice"), self._model, self._model.factorization
        relations = cluster.broadcast(model.relations)

        def table(window: slice) -> tuple[int, pa.Table]:
            slices = np.arange(window.start, window.stop)
            matrices = np.array([factorization.matrix(relations.value, k).ravel() for k in slices])
            return 0, pa.table({"slice": slices, "factors": lists(matrices)})

        pieces = parts_needed(model.link_slices * 4 * factorization.rank**2, 32 << 20)
        rows = cluster.frame(cluster.context.parallelize(windows(model.link_slices, 64), pieces).map(table), RELATIONS)
        return rows.select(self._predicate(k).alias("predicate"), _side(k).alias("predicted"), "factors")

    def _predicate(self, slices: Column) -> Column:
        return F.get(self._keys, F.shiftright(slices, 1))

    def predicates(self) -> Predicates:
        return Predicates.of(self._graph.shape.names, self._graph.predicate_names, self._graph.shape.link_predicates)

    def _with_texts(self, rows: DataFrame, ids: tuple[str, ...]) -> tuple[DataFrame, Texts]:
        """Also what gives a batch's keys and names for these columns of ids, end to end."""
        graph, shared, kinds = self._graph, self._graph.keys, self._graph.texts.columns[1:]
        for column in () if shared else ids:
            lookup = graph.texts.toDF(column, *(f"{kind}_of_{column}" for kind in kinds))
            rows = rows.join(joinable(lookup, graph.shape.entities), column, "left")

        def texts(batch: pa.RecordBatch, kind: str) -> pa.Array:
            if kind not in kinds:
                return pa.nulls(len(ids) * len(batch), pa.string())
            found = (shared.value.of(batch[name], kind) if shared else batch[f"{kind}_of_{name}"] for name in ids)
            return pa.concat_arrays([part.cast(pa.string()) for part in found])

        return rows, lambda batch: (texts(batch, "key"), texts(batch, "name"))


def _predictions(
    rows: pa.RecordBatch, keys: pa.Array, names: pa.Array, rules: Rules, predicates: Predicates
) -> list[pa.Array]:
    """The columns of PREDICTIONS. What describes the answer is NULL in a row that has none."""
    reasons, count, slices = explain(rows, keys, names, rules, predicates), len(rows), rows["slice"].fill_null(0)
    starts = reasons.offsets.to_numpy()
    first = reasons.values.take(pa.array(starts[:-1], mask=np.diff(starts) == 0))
    of_answer = {
        **{name: rows[name] for name in ("rank", "score", "latent_score")},
        "probability": pc.if_else(pc.is_nan(rows["probability"]), None, rows["probability"]),
        "explanation": pc.struct_field(first, "rule").fill_null("the latent factors alone"),
        "evidence": pc.struct_field(first, "facts").fill_null([]),
        "object_kind": pc.if_else(pc.less(slices, 2 * predicates.links), "entity", "literal"),
        "reasons": reasons,
    }
    places, backward = np.arange(count), slices.to_numpy() & 1
    if not (answered := rows["answer"].fill_null(-1).to_numpy() >= 0).all():
        of_answer = {name: column.take(pa.array(places, mask=~answered)) for name, column in of_answer.items()}
    made = of_answer | {
        "subject_name": names.take(places + count * backward),
        "object_name": names.take(places + count * (1 - backward)),
    }
    return [(made[field.name] if field.name in made else rows[field.name]).cast(field.type) for field in PREDICTIONS]


def _side(k: Column) -> Column:
    return F.when(k % 2 == 0, SIDES[0]).otherwise(SIDES[1])
