"""All entities' keys as one broadcast, which puts them back into rows without a shuffle."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkrel.numeric.arrays import Array
from sparkrel.spark.broadcasts import Broadcast
from sparkrel.spark.transport import Cluster, columns_of, tune_worker

# An offset and a place.
BYTES_BESIDE_KEY = 12


class Keys(NamedTuple):
    places: Array
    """By id."""
    texts: Any

    @classmethod
    def shared(cls, cluster: Cluster, entities: DataFrame, count: int, budget_mb: float) -> "Broadcast[Keys] | None":
        """Of the columns id and key, or None if they are over the budget."""
        size = count * BYTES_BESIDE_KEY
        if size <= budget_mb * 2**20:
            size += entities.agg(F.sum(F.octet_length("key"))).collect()[0][0] or 0
        if size > budget_mb * 2**20:
            return None
        places, texts, filled = np.empty(count, np.int32), [], 0
        for part in cluster.stream(columns_of(entities), size):
            places[part["id"]] = np.arange(filled, filled := filled + len(part["id"]))
            texts.append(part["key"].cast(pa.large_string()))
        return cluster.broadcast(cls(places, pa.concat_arrays(texts)))

    def of(self, ids: pa.Array) -> pa.Array:
        numbers = ids.fill_null(-1).to_numpy()
        return self.texts.take(pa.array(self.places[numbers], mask=numbers < 0)).cast(pa.string())


def with_shared_keys(frame: DataFrame, keys: Broadcast[Keys], columns: Mapping[str, str]) -> DataFrame:
    def attach(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for batch in batches:
            added = (keys.value.of(batch[id_column]) for id_column in columns.values())
            yield pa.record_batch([*batch.columns, *added], [*batch.schema.names, *columns])

    return frame.mapInArrow(attach, StructType([*frame.schema, *(StructField(name, StringType()) for name in columns)]))
