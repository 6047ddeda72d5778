"""Array helpers that the NumPy and Numba code shares."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from sparkrel.machine import ensure_cache_folder

Array = NDArray[Any]
Columns = dict[str, Array]

# Kernels fill arrays that their callers allocate. That lets them run without Numba's reference counting,
# whose atomic operations would cost more than the small functions that they guard.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
ensure_cache_folder()
kernel: Any = numba.njit(cache=True, **_OPTIONS)
# A kernel can't return a view of an array, but code inlined into it can.
inlined: Any = numba.njit(inline="always")


def starts_of(counts: Array) -> Array:
    """Where each of several consecutive runs starts, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def spans(starts: Array, counts: Array) -> Array:
    """The ranges [start, start + count), end to end."""
    offsets = starts_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def run_starts(*columns: Array) -> Array:
    """Where each run of equal rows starts in sorted columns, and where the last one ends."""
    edge = np.zeros(len(columns[0]) + 1, bool)
    edge[0] = edge[-1] = True
    for column in columns:
        edge[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(edge)


def places_in_runs(starts: Array) -> Array:
    """0, 1, 2, ... within each run."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def sort_rows(*columns: Array) -> list[Array]:
    """Sorts rows of non-negative integers. Packed into one word where they fit, they sort many times faster."""
    widths = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(widths) > 63:
        order = np.lexsort(columns[::-1])
        return [column[order].astype(np.int64) for column in columns]
    packed = np.zeros(len(columns[0]), np.int64)
    for column, width in zip(columns, widths, strict=True):
        packed <<= width
        packed |= column
    packed.sort()
    return [(packed >> sum(widths[i + 1 :])) & ((1 << width) - 1) for i, width in enumerate(widths)]


def compact(values: Array) -> Array:
    """Non-negative integers in the narrowest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - int(values.max(initial=0))), copy=False)


def distinct(values: Array) -> Array:
    """`np.unique`, by sorting: on large integer arrays that beats the hashing of recent NumPy."""
    ordered = np.sort(values, axis=None)
    return ordered[run_starts(ordered)[:-1]]


def draw(*columns: Array | int) -> Array:
    """A uniform number in [0, 1) that depends on the row's integers alone, whichever task asks (SplitMix64)."""
    state = np.zeros(1, np.uint64)
    for column in columns:
        state = state + np.asarray(column).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) * 2.0**-53


def sigmoid(scores: Array) -> Array:
    """By tanh, which NumPy vectorizes. SciPy's `expit` is several times slower."""
    return 0.5 + 0.5 * np.tanh(0.5 * scores)


def unit(rows: Array) -> Array:
    """Rows of length 1, or of zeros."""
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-12)


def select(columns: Columns, rows: Array | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def stack(tables: Iterable[Columns]) -> Columns:
    tables = list(tables)
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def group_by(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct non-negative label, with the rows that have it, in their order."""
    ordered, rows = sort_rows(labels, np.arange(len(labels)))
    starts = run_starts(ordered)
    for start, end in pairwise(starts):
        yield int(ordered[start]), rows[start:end]


def windows(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def parts_needed(amount: float, limit: float, multiple: int = 1) -> int:
    """The fewest parts of at most `limit` each, rounded up to a multiple."""
    return max(1, math.ceil(amount / limit / multiple)) * multiple


@kernel
def lower_bound(values: Array, start: int, end: int, wanted: int) -> int:
    """The first place in sorted values[start:end] that holds at least `wanted`."""
    while start < end:
        middle = (start + end) >> 1
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start


@kernel
def position(values: Array, start: int, end: int, wanted: int) -> int:
    """Where sorted values[start:end] holds `wanted`, or -1."""
    place = lower_bound(values, start, end, wanted)
    return place if place < end and values[place] == wanted else -1


@kernel
def row_of(ids: Array, entity: int) -> int:
    """The entity's place among sorted ids, or -1. Broadcast entities come first and need no search."""
    if 0 <= entity < len(ids) and ids[entity] == entity:
        return entity
    return position(ids, 0, len(ids), entity)


@kernel
def offer(scores: Array, ids: Array, score: float, entity: int) -> None:
    """Replaces the root of a min-heap, which the caller has found to be worse than `score`."""
    place = 0
    while True:
        child = 2 * place + 1
        if child + 1 < len(scores) and scores[child + 1] < scores[child]:
            child += 1
        if child >= len(scores) or scores[child] >= score:
            break
        scores[place], ids[place] = scores[child], ids[child]
        place = child
    scores[place], ids[place] = score, entity
