"""Asks the processor for a row before a kernel needs it. Gathers over large factors otherwise wait for memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sparkrel.numeric.arrays import Array, inlined

AHEAD = 12
LINE_BYTES = 64
# The processor finds the rest of a longer row by itself.
ROW_BYTES = 256


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # For reading, into every level of the cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(number, (0, 3, 1))])

    return types.void(types.uintp), generate


@inlined
def prefetch(row: Array) -> None:
    for offset in range(0, min(row.nbytes, ROW_BYTES) + 1, LINE_BYTES):
        _prefetch(row.ctypes.data + types.uintp(offset))  # type: ignore[call-arg]


@inlined
def ahead(numbers: Array, place: int) -> int:
    """The number that a loop over `numbers` will come to a little after `place`."""
    return numbers[min(place + AHEAD, len(numbers) - 1)]
