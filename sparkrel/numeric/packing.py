"""Arrays of integers in about as few bits as they need, for caches and the store."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkrel.numeric.arrays import Array

# Below this, a Parquet file's own cost outweighs what it saves.
LEAST_PACKED_BYTES = 1 << 16


def pack(values: Array) -> bytes:
    """A Parquet file of one column."""
    file, schema = pa.BufferOutputStream(), pa.schema([pa.field("value", pa.from_numpy_dtype(values.dtype), False)])
    pq.write_table(
        pa.table([values], schema=schema),
        file,
        row_group_size=1 << 26,
        use_dictionary=False,
        compression="none",
        write_statistics=False,
        column_encoding="DELTA_BINARY_PACKED" if values.dtype.kind in "iu" else "PLAIN",
    )
    return bytes(file.getvalue())


def unpack(data: bytes) -> Array:
    return np.array(pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)["value"].to_numpy())


@dataclass(frozen=True)
class Packed:
    """Pickles small, and unpickles as what `build` makes of the parts. So it must be cached or shuffled before use."""

    build: Callable[..., Any]
    parts: list[Any]

    @classmethod
    def of(cls, build: Callable[..., Any], parts: Iterable[Any]) -> "Packed":
        return cls(build, [cls(unpack, [pack(part)]) if _is_worth_packing(part) else part for part in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return self.build, tuple(self.parts)


def compressed(value: Any) -> Packed:
    """For any value that is mostly padding and repeats."""
    pickled = pickle.dumps(value, 5)
    return Packed(_decompressed, [pa.compress(pickled, "lz4", asbytes=True), len(pickled)])


def _decompressed(data: bytes, size: int) -> Any:
    return pickle.loads(pa.decompress(data, size, "lz4"))


def _is_worth_packing(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.ndim == 1 and part.nbytes >= LEAST_PACKED_BYTES
