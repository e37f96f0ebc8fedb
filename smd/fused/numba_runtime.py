"""The machine-level operations that generated Numba kernels call, and that Numba has no name for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_HALF, _FLOAT, _SHORT, _INT = ir.HalfType(), ir.FloatType(), ir.IntType(16), ir.IntType(32)


def _unary(result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    """Make an intrinsic from `emit(builder, argument)`."""
    return intrinsic(lambda _, x: (result(x), lambda context, builder, _, args: emit(builder, args[0])))


def _narrow_to_bfloat16(builder: Any, x: Any) -> Any:
    # Round to nearest even. The carry could turn a NaN into a number, so NaN goes apart.
    bits = builder.bitcast(x, _INT)
    odd = builder.and_(builder.lshr(bits, _INT(16)), _INT(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, _INT(0x7FFF))), _INT(16))
    return builder.trunc(builder.select(builder.fcmp_unordered("uno", x, x), _INT(0x7FC0), rounded), _SHORT)


# Numba has no 16-bit floats, so kernels carry their bits as uint16.
to_bfloat16 = _unary(types.uint16, _narrow_to_bfloat16)
to_float16 = _unary(types.uint16, lambda b, x: b.bitcast(b.fptrunc(x, _HALF), _SHORT))
from_bfloat16 = _unary(types.float32, lambda b, x: b.bitcast(b.shl(b.zext(x, _INT), _INT(16)), _FLOAT))
from_float16 = _unary(types.float32, lambda b, x: b.fpext(b.bitcast(x, _HALF), _FLOAT))


@intrinsic
def select(_: Any, condition: Any, one: Any, other: Any) -> Any:
    """Choose between two values without a branch."""
    return one(condition, one, other), lambda context, builder, _, args: builder.select(*args)


@intrinsic
def view(_: Any, x: Any, kind: Any) -> Any:
    """Return the same bits as another type."""
    return kind.dtype(x, kind), lambda context, builder, call, args: builder.bitcast(
        args[0], context.get_value_type(call.return_type)
    )


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """Return the array that starts at an address."""
    return types.CPointer(kind.dtype)(address, kind), lambda context, builder, call, args: builder.inttoptr(
        args[0], context.get_value_type(call.return_type)
    )


@intrinsic(prefer_literal=True)
def stack(_: Any, length: Any, kind: Any) -> Any:
    """Return a scratch array of a constant length."""

    def emit(context: Any, builder: Any, call: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            array = builder.alloca(context.get_value_type(kind.dtype), size=length.literal_value)
        array.align = 64
        return array

    return types.CPointer(kind.dtype)(length, kind), emit


@intrinsic(prefer_literal=True)
def copy_row(_: Any, target: Any, target_row: Any, source: Any, source_row: Any, width: Any) -> Any:
    """Copy a row of a constant width in one move."""

    def emit(context: Any, builder: Any, call: Any, args: Any) -> None:
        starts = [
            builder.gep(base, [builder.mul(row, row.type(width.literal_value))])
            for base, row in (args[0:2], args[2:4])
        ]
        cgutils.raw_memcpy(builder, *starts, args[4], source.dtype.bitwidth // 8)

    return types.void(target, target_row, source, source_row, width), emit
