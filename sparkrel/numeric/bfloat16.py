"""Factor rows in 16 bits: the upper half of each float32, held as uint16 because Numba has no such float.

All arithmetic is in float32. Arrays of any other type pass through unchanged.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sparkrel.numeric.arrays import Array, kernel

BFLOAT16 = np.dtype(np.uint16)


def narrowed(rows: Array, dtype: np.dtype[Any]) -> Array:
    if dtype != BFLOAT16 or rows.dtype != np.float32:
        return rows
    halves = np.empty(rows.shape, BFLOAT16)
    _round(np.ascontiguousarray(rows).view(np.uint32).reshape(-1), halves.reshape(-1))
    return halves


def widened(rows: Array) -> Array:
    return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32) if rows.dtype == BFLOAT16 else rows


@intrinsic
def _widen(_: Any, kind: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        if kind != types.uint16:
            return arguments[0]
        word = ir.IntType(32)
        return builder.bitcast(builder.shl(builder.zext(arguments[0], word), word(16)), ir.FloatType())

    return (types.float32 if kind == types.uint16 else kind)(kind), generate


widen: Any = _widen
"""`widened` for one number, within a kernel."""


@kernel
def _round(words: Array, halves: Array) -> None:
    for i in range(len(words)):
        # To the nearest, and ties to the even one. Infinities stay, and NaN must not carry into the sign.
        half = (words[i] + 0x7FFF + (words[i] >> 16 & 1)) >> 16
        halves[i] = 0x7FC0 if words[i] & 0x7FFFFFFF > 0x7F800000 else half
