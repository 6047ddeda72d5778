"""Products of short vectors for kernels, in explicit vector instructions.

On a row of 32 numbers, the loops that Numba vectorizes by itself spend more time in their checks than in arithmetic.
An array's numbers may be bfloat16, and the arrays of one call must not overlap.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WIDTHS = (32, 8, 1)
FLAGS = ("reassoc", "contract", "nsz")
_intrinsic: Any = intrinsic


class _Lanes:
    """Writes the code for some arguments, in float32 unless one is in float64."""

    def __init__(self, context: Any, builder: Any, kinds: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        self.context, self.builder, self.kinds, self.arguments = context, builder, kinds, arguments
        self.real = context.get_value_type(_real(kinds))

    def _array(self, number: int) -> Any:
        return self.context.make_array(self.kinds[number])(self.context, self.builder, self.arguments[number])

    def length(self, number: int) -> Any:
        return self.builder.extract_value(self._array(number).shape, 0)

    def pointer(self, number: int, places: tuple[Any, ...]) -> Any:
        return cgutils.get_item_pointer(self.context, self.builder, self.kinds[number], self._array(number), places)

    def _vector_at(self, number: int, width: int, places: tuple[Any, ...]) -> Any:
        item = self.context.get_data_type(self.kinds[number].dtype)
        return self.builder.bitcast(self.pointer(number, places), ir.VectorType(item, width).as_pointer())

    def load(self, number: int, width: int, *places: Any) -> Any:
        builder, values = self.builder, self.builder.load(self._vector_at(number, width, places), align=1)
        if self.kinds[number].dtype == types.uint16:
            words = ir.VectorType(ir.IntType(32), width)
            values = builder.shl(builder.zext(values, words), words([16] * width))
            values = builder.bitcast(values, ir.VectorType(ir.FloatType(), width))
        return values if values.type.element == self.real else builder.fpext(values, ir.VectorType(self.real, width))

    def store(self, number: int, values: Any, place: Any) -> None:
        self.builder.store(values, self._vector_at(number, values.type.count, (place,)), align=1)

    def spread(self, single: Any, width: int) -> Any:
        return self.builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), width)([0] * width))

    def plus_product(self, total: Any, left: Any, right: Any) -> Any:
        return self.builder.fadd(total, self.builder.fmul(left, right, flags=FLAGS), flags=FLAGS)

    def added_up(self, values: Any) -> Any:
        while (half := values.type.count // 2) > 0:
            masks = (ir.VectorType(ir.IntType(32), half)(list(range(start, start + half))) for start in (0, half))
            values = self.builder.fadd(*(self.builder.shuffle_vector(values, values, mask) for mask in masks))
        return values

    def along_first(self, step: Callable[[int, Any], None], widths: tuple[int, ...] = WIDTHS) -> None:
        """Calls `step(width, place)` to cover the first argument, in steps as wide as what is left allows."""
        builder, length = self.builder, self.length(0)
        contiguous, start = all(getattr(kind, "layout", "C") == "C" for kind in self.kinds), length.type(0)
        for width in widths if contiguous else (1,):
            end = builder.and_(length, length.type(-width))
            with cgutils.for_range_slice(builder, start, end, length.type(width)) as (place, _):
                step(width, place)
            start = end


def _real(kinds: tuple[Any, ...]) -> Any:
    return types.float64 if any(getattr(kind, "dtype", None) == types.float64 for kind in kinds) else types.float32


@_intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _Lanes(context, builder, signature.args, arguments)
        total = cgutils.alloca_once_value(builder, ir.VectorType(lanes.real, 1)(None))

        def step(width: int, place: Any) -> None:
            products = builder.fmul(lanes.load(0, width, place), lanes.load(1, width, place), flags=FLAGS)
            builder.store(builder.fadd(builder.load(total), lanes.added_up(products), flags=FLAGS), total)

        lanes.along_first(step)
        return builder.extract_element(builder.load(total), ir.IntType(32)(0))

    return _real((left, right))(left, right), generate


@_intrinsic
def add_scaled(_: Any, total: Any, scale: Any, values: Any) -> Any:
    """total += scale · values"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _Lanes(context, builder, signature.args, arguments)
        single = builder.insert_element(ir.VectorType(lanes.real, 1)(None), arguments[1], ir.IntType(32)(0))

        def step(width: int, place: Any) -> None:
            before, terms = lanes.load(0, width, place), lanes.load(2, width, place)
            lanes.store(0, lanes.plus_product(before, lanes.spread(single, width), terms), place)

        lanes.along_first(step)

    return types.void(total, total.dtype, values), generate


@_intrinsic
def add_vector_times(_: Any, total: Any, vector: Any, matrix: Any, rows: Any) -> Any:
    """total += vector @ matrix[rows], where None stands for all rows"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _Lanes(context, builder, signature.args, arguments)

        def step(width: int, place: Any) -> None:
            sums = cgutils.alloca_once_value(builder, lanes.load(0, width, place))
            with cgutils.for_range(builder, lanes.length(1)) as loop:
                row = loop.index if rows == types.none else builder.load(lanes.pointer(3, (loop.index,)))
                scale = lanes.spread(lanes.load(1, 1, loop.index), width)
                builder.store(lanes.plus_product(builder.load(sums), scale, lanes.load(2, width, row, place)), sums)
            lanes.store(0, builder.load(sums), place)

        # Twice as many sums keep both of a core's multipliers busy.
        lanes.along_first(step, (64, *WIDTHS))

    return types.void(total, vector, matrix, rows), generate
