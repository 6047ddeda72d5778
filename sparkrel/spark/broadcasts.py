"""Broadcasts whose arrays an executor holds once, however many Python workers it has.

Spark keeps a Python broadcast as one file on each executor. Ours hold a pickle without its arrays, and then the arrays'
bytes, which every worker maps into its memory. In local mode the bytes have a file of their own, which spares them the
way through the JVM's heap.
"""

import mmap
import pickle
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import pyspark
from pyspark import SparkContext

T = TypeVar("T")

ALIGNMENT = 64


def is_local(context: SparkContext) -> bool:
    return str(context.master).split("[")[0] == "local"


def bypasses_heap(context: SparkContext) -> bool:
    """Checked on Spark 3.5 and 4.3."""
    return is_local(context) and not context._encryption_enabled


@dataclass
class _Header:
    pickled: bytes
    sizes: list[int]
    path: Path | None
    """Of the arrays, unless they follow in the broadcast's own file."""
    value: Any = None
    """Once mapped, it lasts as long as the worker keeps the broadcast."""

    def mapped(self, own_path: str) -> Any:
        if self.value is None:
            with (self.path or Path(own_path)).open("rb") as file:
                # A write then changes a page of this process alone, and Numba needs no second, read-only kernel.
                memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
            start, buffers = len(memory) - sum(size + -size % ALIGNMENT for size in self.sizes), []
            for size in self.sizes:
                buffers.append(memory[start : start + size])
                start += size + -size % ALIGNMENT
            self.value = pickle.loads(self.pickled, buffers=buffers)
        return self.value


class _Mappable(pyspark.Broadcast[Any]):
    def dump(self, value: Any, f: BinaryIO) -> None:
        """Checked on Spark 3.5 and 4.3."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        path = _arrays_path(self) if self._sc and is_local(self._sc) and any(sizes) else None
        with f, path.open("wb") if path else nullcontext(f) as file:
            pickle.dump(_Header(pickled, sizes, path), f)
            for buffer in buffers:
                file.write(bytes(-file.tell() % ALIGNMENT))
                file.write(buffer.raw())
            file.write(bytes(-file.tell() % ALIGNMENT))


def _arrays_path(broadcast: pyspark.Broadcast[Any]) -> Path:
    """Checked on Spark 3.5 and 4.3."""
    return Path(f"{broadcast._path}.arrays").absolute()


class Broadcast(Generic[T]):
    def __init__(self, context: SparkContext, value: T) -> None:
        """An encrypted file can't be mapped, so each worker then gets its own copy. Checked on Spark 3.5 and 4.3."""
        kind = pyspark.Broadcast if context._encryption_enabled else _Mappable
        self.handle: pyspark.Broadcast[Any] = kind(context, value, context._pickled_broadcast_vars)

    @property
    def value(self) -> T:
        """Checked on Spark 3.5 and 4.3."""
        value = self.handle.value
        return value.mapped(self.handle._path) if isinstance(value, _Header) else value

    def destroy(self) -> None:
        """A mapping would keep the deleted file's space. Checked on Spark 3.5 and 4.3."""
        self.handle.destroy()
        _arrays_path(self.handle).unlink(missing_ok=True)
        vars(self.handle).pop("_value", None)
