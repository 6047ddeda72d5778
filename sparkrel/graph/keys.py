"""All entities' keys and names as one broadcast, which puts them back into rows without a shuffle."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkrel.numeric.arrays import Array
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import Cluster, columns_of

# A place, and an offset for each text.
BYTES_BESIDE_KEY, BYTES_BESIDE_NAME = 12, 8


class Keys(NamedTuple):
    places: Array
    """By id."""
    texts: dict[str, Any]
    """The keys, and the names if the graph has some."""

    @classmethod
    def shared(cls, cluster: Cluster, entities: DataFrame, count: int, budget_mb: float) -> "Broadcast[Keys] | None":
        """Of the columns id, key and perhaps name, or None if they are over the budget."""
        texts: dict[str, list[pa.Array]] = {name: [] for name in entities.columns[1:]}
        size = count * (BYTES_BESIDE_KEY + BYTES_BESIDE_NAME * ("name" in texts))
        if size <= budget_mb * 2**20:
            size += sum(filter(None, entities.agg(*(F.sum(F.octet_length(name)) for name in texts)).collect()[0]))
        if size > budget_mb * 2**20:
            return None
        places, filled = np.empty(count, np.int32), 0
        for part in cluster.stream(columns_of(entities), size):
            places[part["id"]] = np.arange(filled, filled := filled + len(part["id"]))
            for name, pieces in texts.items():
                pieces.append(part[name].cast(pa.large_string()))
        return cluster.broadcast(cls(places, {name: pa.concat_arrays(pieces) for name, pieces in texts.items()}))

    def of(self, ids: pa.Array, text: str = "key") -> pa.Array:
        numbers = ids.fill_null(-1).to_numpy()
        return self.texts[text].take(pa.array(self.places[numbers], mask=numbers < 0)).cast(pa.string())

    def added_to(self, batch: pa.RecordBatch, columns: Mapping[str, str]) -> pa.RecordBatch:
        added = (self.of(batch[id_column]) for id_column in columns.values())
        return pa.record_batch([*batch.columns, *added], [*batch.schema.names, *columns])
