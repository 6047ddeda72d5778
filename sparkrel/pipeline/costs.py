"""What a run will cost, from the shape of its graph. `benchmarks.scale` checks the rates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkrel.config import Settings
from sparkrel.engine.layout import Layout
from sparkrel.engine.waves import count_waves
from sparkrel.graph.encoded import BROADCAST_KEYS, Shape
from sparkrel.models.base import Model
from sparkrel.ranking.fitting import QUIET_QUERIES
from sparkrel.ranking.index import scanned_entities
from sparkrel.ranking.search import needs_index
from sparkrel.rules.mining import SAMPLED_QUERIES

MIB, GIB = 2**20, 2**30
TYPICAL_ITERATIONS = 8
ADJACENCY_BYTES = 12
# Core-seconds.
PER_SHUFFLED_BYTE = 7e-9
PER_SCANNED_BYTE = 2e-9
PER_MULTIPLY_ADD = 3e-11
PER_QUERY = 2e-4


class Cost(NamedTuple):
    driver_seconds: float
    """Time that more cores don't shorten."""
    core_seconds: float
    shuffled: float

    def seconds(self, cores: int) -> float:
        return self.driver_seconds + (self.core_seconds + PER_SHUFFLED_BYTE * self.shuffled) / cores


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

    @property
    def iterations(self) -> int:
        return self.settings.model.iterations or max(TYPICAL_ITERATIONS, self.model.min_iterations)

    @property
    def exchange_bytes(self) -> float:
        """A routed row goes once to each block that has its entity or a neighbour."""
        (degrees, sizes), blocks = self.shape.degrees.T, self.layout.blocks
        routed = np.clip(np.cumsum(sizes) - self.layout.shared, 0, sizes)
        return 4.0 * self.model.rank * routed @ (blocks * (1 - (1 - 1 / blocks) ** (1 + 0.6 * degrees)))

    @property
    def adjacency_bytes(self) -> float:
        return 2.0 * self.shape.triples() * ADJACENCY_BYTES

    @property
    def factor_bytes(self) -> float:
        return 4.0 * self.model.rank * self.shape.entities

    @property
    def output_rows(self) -> int:
        return self.queries * self.settings.predict.top_k

    def stages(self) -> dict[str, Cost]:
        triples, entities, rank = self.shape.triples(), self.shape.entities, self.model.rank
        held_out = min(self.settings.holdout.max_triples, self.settings.holdout.share * triples)
        joined = entities > BROADCAST_KEYS
        keys, row_bytes = entities * (self.key_bytes + 40), 100 + 6 * self.key_bytes
        iteration = triples * (5e-7 + 8e-9 * rank + 25 * rank**2 * PER_MULTIPLY_ADD)
        iteration += self.shape.slices * 20 * rank**3 * PER_MULTIPLY_ADD + 2 * self.exchange_bytes * PER_SCANNED_BYTE
        indexing = Cost(1, 8e-7 * triples, 28.0 * triples)
        stages = {
            "read": Cost(4, 1e-6 * triples, 0),
            "encode": Cost(7, 4e-6 * triples, (70 + 80 * joined) * triples + 4 * keys),
            "train": Cost(
                3 + 0.3 * self.iterations,
                1.5e-6 * triples + self.iterations * iteration,
                28 * triples + (self.iterations + 1) * self.exchange_bytes,
            ),
            "rules": _total(indexing, self._scoring(min(SAMPLED_QUERIES, triples) / 4, search=False)),
            "ranker": _total(Cost(min(15, held_out / 1000), 0, 0), self._scoring(2.4 * held_out + QUIET_QUERIES)),
            "evaluate": _total(Cost(2, 1e-6 * entities, 0), self._scoring(0.4 * held_out)),
            "save": Cost(7, 5e-7 * triples + 2e-8 * self.factor_bytes, joined * (keys + self.factor_bytes)),
            "predict": _total(indexing, self._scoring(self.queries)),
            "publish": Cost(
                7,
                1e-5 * self.output_rows + 2e-8 * self.factor_bytes,
                keys + self.factor_bytes + joined * (keys + self.output_rows * row_bytes),
            ),
        }
        return {name: cost for name, cost in stages.items() if self.settings.ranker.enabled or name != "ranker"}

    def _scoring(self, queries: float, search: bool = True) -> Cost:
        """Each wave reads the shards several times, and each batch fetches what isn't broadcast."""
        entities, rank, budget = self.shape.entities, self.model.rank, self.settings.engine.broadcast_mb * MIB
        scanned = (
            scanned_entities(entities) if needs_index(self.layout, queries, self.settings.engine.search) else entities
        )
        routed = [size if size > budget else 0 for size in (self.adjacency_bytes, self.factor_bytes)]
        waves = count_waves(queries, self.cores, self.layout.blocks)
        work = queries * (PER_QUERY + search * scanned * (rank + 16) * PER_MULTIPLY_ADD)
        fetched = queries * (bool(routed[0]) * 7000 + bool(routed[1]) * 64 * 4 * rank)
        return Cost(waves, work + 3 * waves * sum(routed) * PER_SCANNED_BYTE, fetched)

    def driver_bytes(self) -> float:
        broadcast = self._broadcast_bytes()
        return 700 * MIB + 3 * broadcast + 5 * relation_bytes(self.model)

    def worker_bytes(self) -> float:
        block = (self.exchange_bytes * 3 + self.factor_bytes * 6 + 200 * self.shape.triples()) / self.layout.blocks
        return 500 * MIB + 2 * self._broadcast_bytes() + 4 * relation_bytes(self.model) + block

    def disk_bytes(self) -> float:
        """The largest shuffle that is live at one time, beside the caches that spill."""
        stages = self.stages()
        live = max(stages["encode"].shuffled, stages["publish"].shuffled, 1.5 * self.exchange_bytes)
        return live + 2 * self.adjacency_bytes + self.factor_bytes

    def store_bytes(self) -> float:
        return 10 * self.shape.triples() + 2.4 * self.factor_bytes + 60 * self.output_rows

    def _broadcast_bytes(self) -> float:
        return sum(
            min(size, self.settings.engine.broadcast_mb * MIB) for size in (self.factor_bytes, self.adjacency_bytes)
        )


def _total(*costs: Cost) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
