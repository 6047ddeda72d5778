"""Measures held-out quality after each iteration, on a sample small enough for the driver."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import functions as F
from scipy import sparse

from sparkrel.engine.blocks import directed
from sparkrel.graph.adjacency import group_key
from sparkrel.graph.encoded import Graph, both_ways
from sparkrel.graph.holdout import Part
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import Array, Columns, distinct, group_by, select, stack, windows
from sparkrel.spark.transport import collect_columns, collect_values

EDGES = 4_000
MIN_EDGES = 100
NEGATIVES = 16_384


@dataclass(frozen=True)
class ValidationSample:
    """Held-out edges, each to be ranked against the best-connected entities and the other probes' entities."""

    watched: Array
    edges: Columns
    known: sparse.csr_array
    """Distinct queries × watched entities: which are true answers. Many probes may ask a hub's one query."""
    queries: Array
    """Each probe's row in `known`."""

    @classmethod
    def of(cls, graph: Graph) -> "ValidationSample | None":
        if 2 * graph.shape.triples(Part.STOP) < MIN_EDGES:
            return None
        sample = graph.part(Part.STOP).orderBy(F.xxhash64("s", "p", "o")).limit(EDGES // 2)
        edges = stack(collect_columns(both_ways(sample)))
        negatives = min(NEGATIVES, graph.shape.entities)
        watched = distinct(np.concatenate((np.arange(negatives), edges["entity"], edges["answer"])))
        asked, queries = np.unique(np.column_stack((edges["entity"], edges["slice"])), axis=0, return_inverse=True)
        return cls(watched, edges, _known_answers(graph, asked, watched), queries.ravel())

    def mean_reciprocal_rank(self, model: Model, rows: Array, relations: Array) -> float:
        entities, answers = (np.searchsorted(self.watched, self.edges[end]) for end in ("entity", "answer"))
        if model.judged_by == "predicates":
            forward = self.edges["slice"] % 2 == 0
            pairs = rows[entities[forward]], rows[answers[forward]]
            ranks = model.predicate_ranks(relations, *pairs, self.edges["slice"][forward] >> 1, model.predicates)
            return float(np.mean(1 / ranks))
        asking = np.empty((len(entities), rows.shape[1]), np.float32)
        for k, sample in group_by(self.edges["slice"]):
            asking[sample] = rows[entities[sample]] @ model.matrix(relations, k)
        ranks = np.empty(len(asking))
        for window in windows(len(asking), 256):
            scores = asking[window] @ rows.T
            here = np.arange(len(scores))
            true = scores[here, answers[window], None]
            scores[self.known[self.queries[window]].nonzero()] = -np.inf
            scores[here, entities[window]] = -np.inf
            ranks[window] = 1 + np.count_nonzero(scores >= true, axis=1)
        return float(np.mean(1 / ranks))


def _known_answers(graph: Graph, asked: Array, watched: Array) -> sparse.csr_array:
    """`asked` and `watched` are sorted."""
    keys = group_key(*asked.T)

    def known(triples: Columns) -> Columns:
        edges = directed(triples)
        for end, ids in (("entity", asked[:, 0]), ("answer", watched)):
            edges = select(edges, np.flatnonzero(np.isin(edges[end], ids)))
        own = group_key(edges["entity"], edges["slice"])
        places = {"query": np.searchsorted(keys, own), "negative": np.searchsorted(watched, edges["answer"])}
        return {name: column[np.isin(own, keys)].astype(np.int16) for name, column in places.items()}

    pairs = stack(collect_values(graph.columns(Part.TRAIN, Part.STOP).mapValues(known)))
    ones = np.ones(len(pairs["query"]), bool)
    return sparse.csr_array((ones, (pairs["query"], pairs["negative"])), (len(asked), len(watched)))
