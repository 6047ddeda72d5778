"""What two entities have in common: the rarest edges that both have."""

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.engine.lookup import Batches, View
from sparkrel.engine.shards import adjacency_table
from sparkrel.engine.waves import in_waves
from sparkrel.graph.adjacency import SLICE_BITS, Adjacency, group_in, of_group_key
from sparkrel.graph.attributes import RARE_WORD
from sparkrel.graph.encoded import constant_list, triple_ends
from sparkrel.numeric.arrays import Array, Columns, kernel, offer, position, row_of
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import StoredRun, all_shards

SHARED = 3
# Of each group of edges, those that lead to the rarest entities.
COMPARED_EDGES = 256
PAIR_COST = 0.2


def with_shared_facts(job: Job, run: StoredRun, pairs: RDD, count: int, schema: pa.Schema) -> DataFrame:
    """Columns with the ids `entity` and `neighbor`, as rows with their keys and a list of `shared` facts.

    Each fact is about the entity, and holds for the neighbour too.
    """
    graph, slots = run.graph, range(SHARED)
    edges = adjacency_table(job.cluster, all_shards(job, run), run.layout.entities, job.settings.engine.broadcast_mb)
    rare = graph.entities.where(F.col("key") == RARE_WORD).select("id").head() if run.model.fields.any() else None
    rare_word = rare.id if rare else -1

    def compare(rows: Columns, view: View) -> Columns:
        codes = np.full((len(rows["entity"]), SHARED), -1)
        _share(view.graph, rows["entity"], rows["neighbor"], rare_word, codes.astype(float), codes)
        ends, slices = of_group_key(-np.sort(-codes).T)
        return rows | {f"end_{slot}": ends[slot] for slot in slots} | {f"slice_{slot}": slices[slot] for slot in slots}

    def work(batches: Batches[Columns]) -> Batches:
        return batches.fetch(edges, lambda rows, _: np.append(rows["entity"], rows["neighbor"])).map(compare)

    added = [pa.field(f"{name}_{slot}", pa.int64()) for name in ("end", "slice") for slot in slots]
    rows = job.cluster.frame(
        in_waves(job.cluster, pairs, count, (edges,), work, PAIR_COST), pa.schema([*schema, *added])
    )
    rows = graph.with_keys(rows, own="entity", other="neighbor", **{f"key_{slot}": f"end_{slot}" for slot in slots})
    predicates, facts = constant_list(graph.shape.names, "string"), []
    for k, end in ((F.col(f"slice_{slot}").cast("int"), F.col(f"key_{slot}")) for slot in slots):
        (subject, target), predicate = triple_ends(k, F.col("own"), end), F.get(predicates, F.shiftright(k, 1))
        fact = F.struct(subject.alias("subject"), predicate.alias("predicate"), target.alias("object"))
        facts.append(F.when(end.isNotNull(), fact))
    rows = rows.withColumns({"entity": F.col("own"), "neighbor": F.col("other")})
    return rows.select(*schema.names, F.array_compact(F.array(*facts)).alias("shared"))


@kernel
def _share(graph: Adjacency, entities: Array, others: Array, rare_word: int, heap: Array, codes: Array) -> None:
    """A code is an edge's end and slice. The higher an id, the rarer its entity."""
    for pair in range(len(entities)):
        row, other = row_of(graph.ids, entities[pair]), row_of(graph.ids, others[pair])
        for own in range(graph.group_starts[row], graph.group_starts[row + 1]):
            theirs = group_in(graph, other, graph.slices[own])
            if theirs < 0:
                continue
            few, many = (own, theirs) if graph.counts[own] < graph.counts[theirs] else (theirs, own)
            last, low, high = graph.edge_starts[few + 1], graph.edge_starts[many], graph.edge_starts[many + 1]
            for edge in range(max(graph.edge_starts[few], last - COMPARED_EDGES), last):
                end = np.int64(graph.neighbours[edge])
                code = end << SLICE_BITS | graph.slices[own]
                if code > heap[pair, 0] and end != rare_word and position(graph.neighbours, low, high, end) >= 0:
                    offer(heap[pair], codes[pair], code, code)
