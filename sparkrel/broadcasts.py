"""Broadcasts whose arrays an executor holds once, however many Python workers it has.

Spark keeps a Python broadcast as one file on each executor. Ours hold a pickle without its arrays, and then the arrays'
bytes, which every worker maps into its memory. `_path` and `_encryption_enabled` were checked on Spark 3.5 and 4.3.
"""

import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from pyspark import Broadcast, SparkContext

T = TypeVar("T")

ALIGNMENT = 64


@dataclass
class _Header:
    pickled: bytes
    sizes: list[int]
    value: Any = None
    """Once mapped, it lasts as long as the worker keeps the broadcast."""

    def mapped(self, path: str) -> Any:
        if self.value is None:
            with Path(path).open("rb") as file:
                # A write then changes a page of this process alone, and Numba needs no second, read-only kernel.
                memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            start, buffers = len(memory) - sum(size + -size % ALIGNMENT for size in self.sizes), []
            for size in self.sizes:
                buffers.append(memory[start : start + size])
                start += size + -size % ALIGNMENT
            self.value = pickle.loads(self.pickled, buffers=buffers)
        return self.value


class _Mappable(Broadcast[Any]):
    def dump(self, value: Any, f: BinaryIO) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        with f:
            pickle.dump(_Header(pickled, [buffer.raw().nbytes for buffer in buffers]), f)
            for buffer in buffers:
                f.write(bytes(-f.tell() % ALIGNMENT))
                f.write(buffer.raw())
            f.write(bytes(-f.tell() % ALIGNMENT))


class Shared(Generic[T]):
    def __init__(self, context: SparkContext, value: T) -> None:
        # An encrypted file can't be mapped, so each worker then gets its own copy.
        kind = Broadcast if context._encryption_enabled else _Mappable
        self.broadcast: Broadcast[Any] = kind(context, value, context._pickled_broadcast_vars)

    @property
    def value(self) -> T:
        value = self.broadcast.value
        return value.mapped(self.broadcast._path) if isinstance(value, _Header) else value
