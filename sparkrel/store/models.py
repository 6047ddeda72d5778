"""A run's own graph and model, which it keeps so as to outlive its source and the published tables."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.engine.factors import Factors
from sparkrel.engine.layout import choose_model
from sparkrel.errors import InputError
from sparkrel.graph.encoded import Graph, Shape
from sparkrel.graph.names import fields_of
from sparkrel.graph.statistics import Statistics
from sparkrel.inference.calibration import Calibration, Reliability
from sparkrel.inference.features import FEATURES
from sparkrel.inference.feedback import Feedback
from sparkrel.inference.network import Network
from sparkrel.inference.scoring_model import Pilot, ScoringModel
from sparkrel.inference.trained import Trained
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array, parts_needed, windows
from sparkrel.rules.ruleset import Rules
from sparkrel.spark.transport import Cluster
from sparkrel.store import migration
from sparkrel.store.runs import Run
from sparkrel.store.tables import Store

CHUNK_BYTES = 4 << 20
CHUNKS = pa.schema({"name": pa.string(), "chunk": pa.int32(), "data": pa.binary()})


class Checkpoint(NamedTuple):
    factors: DataFrame
    arrays: dict[str, Array]


def model_of(run: Run, shape: Shape) -> Model:
    return choose_model(shape, run.settings.model.model_copy(update={"rank": run.details.rank}))


def model_tables(cluster: Cluster, trained: Trained) -> dict[str, DataFrame]:
    graph, shape, model = trained.graph, trained.graph.shape, trained.model
    arrays = {
        "predicates": _as_json(shape.predicates),
        "features": _as_json(model.features),
        **{"counts": shape.counts, "degrees": shape.degrees, "relations": model.relations},
        **_named("statistics", model.statistics),
        **_named("rules", model.rules),
        **_named("ranker", model.ranker),
        **_named("pilot", model.pilot),
        **_named("feedback", model.feedback),
    }
    if calibration := model.calibration:
        arrays |= _named("calibration", calibration.network) | _named("reliability", calibration.reliability)
        arrays["still_unseen"] = np.array(calibration.still_unseen)
    return {
        "run_entities": trained.factors.beside(cluster, graph.entities),
        "run_triples": graph.triples,
        "run_arrays": _chunks(cluster, arrays),
    } | ({} if graph.names is None else {"run_names": graph.names})


def load_shape(store: Store, run: Run) -> Shape:
    return _shape(
        _arrays(store["run_arrays"].read_run(run.run_id).where(F.col("name").isin("predicates", "counts", "degrees")))
    )


def load_model(cluster: Cluster, store: Store, run: Run) -> tuple[Graph, ScoringModel]:
    """The graph's entities also have `factors`."""
    store.require_ours("run_entities", "run_triples", "run_arrays")
    arrays = _arrays(store["run_arrays"].read_run(run.run_id))
    shape, network = _shape(arrays), _rebuilt(arrays, "calibration", Network)
    model = ScoringModel(
        model_of(run, shape),
        arrays["relations"],
        2 * shape.link_predicates,
        fields_of(shape),
        _rebuilt(arrays, "statistics", Statistics),
        _rebuilt(arrays, "rules", Rules),
        not run.settings.ranker.enabled,
        _rebuilt(arrays, "ranker", Network),
        network and Calibration(network, float(arrays["still_unseen"]), _rebuilt(arrays, "reliability", Reliability)),
        tuple(json.loads(bytes(arrays.get("features", b"[]")))),
        _rebuilt(arrays, "pilot", Pilot),
        _rebuilt(arrays, "feedback", Feedback),
    )
    if unknown := sorted(set((model := migration.upgraded_model(model)).features) - FEATURES.keys()):
        raise InputError(
            f"The ranker of run {run.run_id} reads the feature {unknown[0]!r}, which this sparkrel lacks. "
            "Use the sparkrel that trained it, or train a new run."
        )
    return stored_graph(cluster, store, run, shape), model


def stored_graph(cluster: Cluster, store: Store, run: Run, shape: Shape) -> Graph:
    entities, triples = (store[name].read_run(run.run_id) for name in ("run_entities", "run_triples"))
    names = store["run_names"].read_run(run.run_id) if run.details.names else None
    return Graph(cluster, shape, entities, triples, evidence=run.evidence, names=names)


def stored_literals(store: Store, run: Run) -> DataFrame | None:
    """s, p, and a hash of each literal as `value`."""
    return store["run_literals"].read_run(run.run_id) if store["run_literals"].exists() else None


def drop_mentions(cluster: Cluster, store: Store, run: Run, entities: Array) -> None:
    """The run's rules and reviewed triples that name these ids."""
    arrays = _arrays(store["run_arrays"].read_run(run.run_id)) if store["run_arrays"].exists() else {}
    if arrays:
        rules = _rebuilt(arrays, "rules", Rules)
        arrays |= _named("rules", rules.take(~np.isin(rules.constants, entities).any(axis=1)))
        if feedback := _rebuilt(arrays, "feedback", Feedback):
            arrays |= _named("feedback", feedback.without(entities))
        store["run_arrays"].replace_run(run.run_id, _chunks(cluster, arrays))


def save_checkpoint(cluster: Cluster, store: Store, run: Run, factors: Factors, arrays: Mapping[str, Array]) -> None:
    """Both halves go in one table, so that one commit replaces them."""
    with cluster.scope() as scratch:
        rows = factors.to_frame(scratch).unionByName(_chunks(scratch, arrays), allowMissingColumns=True)
        store["run_checkpoints"].replace_run(run.run_id, rows)


def load_checkpoint(store: Store, run: Run) -> Checkpoint | None:
    if not store["run_checkpoints"].exists():
        return None
    rows = store["run_checkpoints"].read_run(run.run_id)
    arrays = _arrays(rows.where(F.col("name").isNotNull()))
    return Checkpoint(rows.where(F.col("id").isNotNull()), arrays) if arrays else None


def _named(prefix: str, arrays: Any) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays._asdict().items()} if arrays else {}


def _rebuilt(arrays: Mapping[str, Array], prefix: str, kind: Any) -> Any:
    names = [f"{prefix}.{name}" for name in kind._fields]
    return kind(*(arrays[name] for name in names)) if names[0] in arrays else None


def _as_json(names: Sequence[str]) -> Array:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


def _shape(arrays: Mapping[str, Array]) -> Shape:
    return Shape(json.loads(arrays["predicates"].tobytes()), arrays["counts"], arrays["degrees"])


def _chunks(cluster: Cluster, arrays: Mapping[str, Array]) -> DataFrame:
    """Each array in NumPy's .npy format, which holds plain numbers, cut into rows."""

    def rows() -> Iterator[dict[str, list[Any]]]:
        for name, array in arrays.items():
            file = io.BytesIO()
            np.save(file, array, allow_pickle=False)
            for number, window in enumerate(windows(file.tell(), CHUNK_BYTES)):
                yield {"name": [name], "chunk": [number], "data": [file.getbuffer()[window].tobytes()]}

    size = sum(array.nbytes for array in arrays.values())
    return cluster.frame(cluster.context.parallelize(enumerate(rows()), parts_needed(size, 8 * CHUNK_BYTES)), CHUNKS)


def _arrays(chunks: DataFrame) -> dict[str, Array]:
    rows = sorted(chunks.select(*CHUNKS.names).collect(), key=lambda row: row[:2])
    return {
        name: np.load(io.BytesIO(b"".join(row[2] for row in pieces)), allow_pickle=False)
        for name, pieces in groupby(rows, lambda row: row[0])
    }
