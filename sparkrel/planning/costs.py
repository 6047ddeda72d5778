"""What a run will cost, from the shape of its graph. `benchmarks.scale` checks the rates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkrel.config import Settings
from sparkrel.engine.layout import Layout
from sparkrel.engine.waves import BATCH_ROWS, count_waves
from sparkrel.graph.dictionary import ENTRY_BYTES
from sparkrel.graph.encoded import Shape
from sparkrel.graph.keys import BYTES_BESIDE_KEY
from sparkrel.inference.default_queries import PILOT_FROM, PILOT_QUERIES
from sparkrel.inference.fitting import UNLABELLED_QUERIES
from sparkrel.inference.scorer import USUAL_PROBES
from sparkrel.models.base import Model
from sparkrel.numeric.arrays import parts_needed
from sparkrel.retrieval.index import count_lists, scanned_entities
from sparkrel.retrieval.search import needs_index
from sparkrel.rules.mining import SAMPLED_QUERIES
from sparkrel.spark.transport import GROUP_PARTITIONS
from sparkrel.training.loop import usual_iterations

MIB, GIB = 2**20, 2**30
# Bytes of an edge: in an adjacency as kernels read it, packed, and on its way to a block.
ADJACENCY_BYTES, PACKED_BYTES, PAYLOAD_BYTES = 10, 4, 8
# Core-seconds.
PER_SHUFFLED_BYTE = 7e-9
PER_UNPACKED_EDGE = 1.5e-8
PER_MESSAGE = 2e-4
PER_MULTIPLY_ADD = 4e-11
PER_QUERY = 2e-4
PER_WRITTEN_FACTOR = 2e-7
# Bytes a second: assumed for an executor's network, and measured for rows that a driver gathers and broadcasts.
NETWORK_RATE, DRIVER_RATE = 1.25e9, 1.4e8
TYPICAL_PROBES = 2


class Cost(NamedTuple):
    driver_seconds: float
    """Time that more cores don't shorten."""
    core_seconds: float
    shuffled: float = 0
    messages: float = 0
    broadcast: float = 0


def relation_bytes(model: Model) -> int:
    return replace(model, predicates=1).initial_relations().nbytes * (1 if model.ties_predicates else model.predicates)


@dataclass(frozen=True)
class Workload:
    shape: Shape
    model: Model
    layout: Layout
    settings: Settings
    key_bytes: float
    queries: int
    cores: int
    executors: int = 1

    def seconds(self, cost: Cost) -> float:
        work = cost.core_seconds + PER_SHUFFLED_BYTE * cost.shuffled + PER_MESSAGE * cost.messages
        network = self.network_bytes(cost) / self.executors / NETWORK_RATE
        return cost.driver_seconds + cost.broadcast / DRIVER_RATE + work / self.cores + network

    def network_bytes(self, cost: Cost) -> float:
        return float((self.executors - 1) * (cost.shuffled / self.executors + cost.broadcast))

    @property
    def iterations(self) -> int:
        return self.settings.model.iterations or usual_iterations(self.model)

    @property
    def exchange_bytes(self) -> float:
        """A routed row goes once to each block that has its entity or a neighbour."""
        (degrees, sizes), blocks = self.shape.degrees.T, self.layout.blocks
        routed = np.clip(np.cumsum(sizes) - self.layout.shared, 0, sizes)
        return float(self.layout.row_bytes * routed @ (blocks * (1 - (1 - 1 / blocks) ** (1 + 0.6 * degrees))))

    @property
    def edges(self) -> float:
        return 2.0 * self.shape.triples()

    @property
    def factor_bytes(self) -> float:
        return float(self.layout.row_bytes * self.shape.entities)

    @property
    def budget(self) -> float:
        return self.settings.engine.broadcast_mb * MIB

    @property
    def output_rows(self) -> int:
        """Where the queries are many, most of their best answers are too unlikely to publish."""
        top_k = self.settings.predict.top_k
        return self.queries * (min(top_k, 2) if self.queries > PILOT_FROM else top_k)

    def stages(self) -> dict[str, Cost]:
        triples, entities, rank = self.shape.triples(), self.shape.entities, self.model.rank
        held_out = min(self.settings.holdout.max_triples, self.settings.holdout.share * triples)
        keys, row_bytes = entities * (self.key_bytes + 40), 200 + 3 * self.key_bytes
        keys_joined = entities * (self.key_bytes + BYTES_BESIDE_KEY) > self.budget
        routed_bytes = self.factor_bytes - self.layout.row_bytes * self.layout.shared
        dictionary, parts = entities * ENTRY_BYTES, self.layout.blocks / 2
        lookup = Cost(0, 0, broadcast=dictionary)
        if dictionary > self.budget:
            lookup = Cost(0, 4e-6 * triples, 2 * triples * (64 + 2 * self.key_bytes))
        iteration = _total(
            Cost(0.3, self.edges * (2e-7 + 7 * rank**2 * PER_MULTIPLY_ADD), broadcast=self.factor_bytes - routed_bytes),
            Cost(0, self.shape.slices * 20 * rank**3 * PER_MULTIPLY_ADD),
            self._shuffle(self.exchange_bytes),
        )
        dealing = _total(Cost(1, 7e-7 * triples), self._shuffle(PAYLOAD_BYTES * self.edges))
        table = Cost(1, 3 * self._pass(), broadcast=min(ADJACENCY_BYTES * self.edges, self.budget))
        factors = Cost(0, PER_WRITTEN_FACTOR * rank * entities, (routed_bytes > 0) * (keys + 2 * routed_bytes))
        indexed = needs_index(self.layout, self.queries, self.settings.engine.search)
        index = Cost(0, indexed * entities * count_lists(entities) * rank * PER_MULTIPLY_ADD)
        pilot = _total(self._scoring(min(PILOT_QUERIES, triples), USUAL_PROBES), *[self._scoring(0)] * 2)
        stages = {
            "read": Cost(10, 4e-7 * triples),
            "encode": _total(
                Cost(7, 3.7e-6 * triples),
                lookup,
                *(self._shuffle(size * triples + keys / 2, parts) for size in (17, 9)),
            ),
            "train": _total(Cost(3, 6e-7 * triples), dealing, *[iteration] * self.iterations),
            "rules": _total(dealing, table, Cost(3, 3e-7 * triples), self._scoring(min(SAMPLED_QUERIES, triples))),
            "ranker": _total(
                Cost(min(20, held_out / 1000), 0),
                index,
                self._scoring(2.4 * held_out + UNLABELLED_QUERIES, USUAL_PROBES),
            ),
            "evaluate": _total(Cost(5, 0), pilot, self._scoring(0.8 * held_out)),
            "save": _total(Cost(7, 7e-7 * triples), factors),
            "predict": _total(table, pilot, Cost(0, 8e-6 * entities + 4 * self._pass()), self._scoring(self.queries)),
            "publish": _total(
                Cost(
                    7, 1e-5 * self.output_rows, keys + self.output_rows * row_bytes, broadcast=keys * (not keys_joined)
                ),
                Cost(0, 0, keys_joined * (4 * keys + 10 * self.output_rows * row_bytes)),
                factors,
            ),
        }
        return {name: cost for name, cost in stages.items() if self.settings.ranker.enabled or name != "ranker"}

    def _pass(self) -> float:
        return self.edges * PER_UNPACKED_EDGE

    def _shuffle(self, size: float, senders: float = 0) -> Cost:
        """To all blocks, and among very many by way of their groups."""
        senders, blocks = senders or self.layout.blocks, self.layout.blocks
        if min(senders, blocks) > GROUP_PARTITIONS:
            return Cost(0, 0, 2 * size, bool(size) * blocks * (GROUP_PARTITIONS + senders / GROUP_PARTITIONS))
        return Cost(0, 0, size, bool(size) * senders * blocks)

    def _scoring(self, queries: float, probes: int = TYPICAL_PROBES) -> Cost:
        """Each batch fetches what isn't broadcast, for which each wave reads the shards several times."""
        entities, rank = self.shape.entities, self.model.rank
        indexed = needs_index(self.layout, queries, self.settings.engine.search)
        scanned = scanned_entities(entities, probes) if indexed else entities
        edges, rows = (max(0, 1 - self.budget / size) for size in (ADJACENCY_BYTES * self.edges, self.factor_bytes))
        waves, hops = count_waves(queries, self.cores, self.layout.blocks), 4 * bool(edges) + 4 * bool(rows)
        fetched = queries * (edges * 7000 + rows * 64 * self.layout.row_bytes)
        exchange = self._shuffle(fetched / waves / max(2 * hops, 1), parts_needed(queries / waves, BATCH_ROWS))
        work = queries * (PER_QUERY + scanned * (rank + 16) * PER_MULTIPLY_ADD) + waves * hops * self._pass()
        return _total(Cost(waves * (1 + hops / 4), work), *[exchange] * (2 * hops * waves))

    def driver_bytes(self) -> float:
        return 700 * MIB + self.broadcast_bytes() + 5 * relation_bytes(self.model)

    def worker_bytes(self) -> float:
        """Beside the broadcasts that it maps."""
        block = (self.exchange_bytes * 3 + self.factor_bytes * 6 + 100 * self.edges) / self.layout.blocks
        return 500 * MIB + 4 * relation_bytes(self.model) + block

    def disk_bytes(self) -> float:
        """The largest shuffle that is live at one time, beside the broadcasts and the caches that spill."""
        stages = self.stages()
        live = max(stages["encode"].shuffled / 1.5, stages["publish"].shuffled, 1.5 * self.exchange_bytes)
        return live + 2 * PACKED_BYTES * self.edges + self.executors * self.broadcast_bytes()

    def store_bytes(self) -> float:
        entities = self.shape.entities * 20 + self.factor_bytes * 0.7
        return 6 * self.shape.triples() + PACKED_BYTES * self.edges + 2 * entities + 60 * self.output_rows

    def broadcast_bytes(self) -> float:
        return sum(min(size, self.budget) for size in (self.factor_bytes, ADJACENCY_BYTES * self.edges))


def _total(*costs: Cost) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
