"""A Numba type for a short vector of numbers, and the operations that generated kernels apply to it.

Left to vectorise a scalar loop, LLVM works on one register at a time and waits on every step of a
polynomial, and it reads a table with slow gathers. Explicit vectors that span several registers
are up to twice as fast. A `kind` is a dtype's name.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import hashlib
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

# A printed module quotes this, as Numba's cache would not notice that an operation it inlined has changed.
VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 64 if "+avx512f" in _FEATURES else 16
# Without these instructions LLVM calls a library that Numba does not link, which aborts the process.
HAS_FLOAT16 = "+f16c" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64")
_AHEAD = 2048  # bytes
_TOTALS = max(LANES // 4, 8)  # the lanes of a running total, so that it takes one register

_BIT, _BYTE, _SHORT, _INT, _LONG = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
_ELEMENTS = {
    "bool": _BIT,
    "int32": _INT,
    "int64": _LONG,
    "bfloat16": _SHORT,  # llvmlite has no such type, so its bits travel as an integer
    "float16": ir.HalfType(),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
_INSTRUCTIONS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "&": "and_",
    "|": "or_",
    "<<": "shl",
    ">>": "ashr",
}


class Lanes(types.Type):  # type: ignore[misc]
    """Numbers of one kind: LANES of them, or one that holds for a whole tensor, or a running total."""

    def __init__(self, kind: str, width: int = LANES) -> None:
        self.kind, self.width = kind, width
        super().__init__(f"Lanes({kind}, {width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector(lanes.kind, lanes.width))


def _vector(kind: str, width: int = LANES) -> Any:
    return ir.VectorType(_ELEMENTS[kind], width)


def _bits(kind: str) -> int:
    return 1 if kind == "bool" else int(kind[-2:])


def _filled(kind: str, number: float, width: int = LANES) -> Any:
    return _vector(kind, width)([number] * width)


def _shuffle(builder: Any, one: Any, other: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(one, other, ir.VectorType(_INT, len(picks))(picks))


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return what an intrinsic must, from `emit(builder, *arguments)`."""
    return signature, lambda context, builder, _, args: emit(builder, *args)


@intrinsic(prefer_literal=True)
def read(_: Any, address: Any, index: Any, kind: Any) -> Any:
    """Return one element of the array at an address."""
    pointer = _ELEMENTS[kind.literal_value].as_pointer()
    return _emitting(
        getattr(types, kind.literal_value)(types.int64, types.int64, kind),
        lambda builder, at, i, _: builder.load(builder.gep(builder.inttoptr(at, pointer), [i])),
    )


@intrinsic(prefer_literal=True)
def write(_: Any, address: Any, index: Any, number: Any, kind: Any) -> Any:
    """Set one element of the array at an address."""

    def emit(builder: Any, at: Any, i: Any, x: Any, _: Any) -> None:
        builder.store(x, builder.gep(builder.inttoptr(at, x.type.as_pointer()), [i]))

    return _emitting(types.void(types.int64, types.int64, getattr(types, kind.literal_value), kind), emit)


@intrinsic
def call(_: Any, address: Any, first: Any, last: Any, arguments: Any) -> Any:
    """Call the kernel at an address."""

    def emit(builder: Any, at: Any, *args: Any) -> None:
        builder.call(
            builder.inttoptr(at, ir.FunctionType(_BYTE.as_pointer(), [_LONG] * 3).as_pointer()), args
        )

    return _emitting(types.void(*[types.int64] * 4), emit)


@intrinsic(prefer_literal=True)
def single(_: Any, number: Any, kind: Any) -> Any:
    """Return a number as one lane."""
    name = kind.literal_value
    return _emitting(
        Lanes(name, 1)(getattr(types, name), kind),
        lambda builder, x, _: builder.insert_element(_vector(name, 1)(None), x, _INT(0)),
    )


@intrinsic
def broadcast(_: Any, one: Any) -> Any:
    """Return a single lane in every lane."""
    return _emitting(Lanes(one.kind)(one), lambda builder, x: _shuffle(builder, x, x, [0] * LANES))


def _combine(builder: Any, how: str, totals: Any, terms: Any) -> Any:
    """Add, or take the greater of two sizes. Those are ordered as their bits are, which is quicker."""
    if how == "sum":
        return builder.fadd(totals, terms, flags=["contract"])
    bits = _vector("int64" if totals.type.element == ir.DoubleType() else "int32", totals.type.count)
    new, old = builder.bitcast(terms, bits), builder.bitcast(totals, bits)
    return builder.bitcast(builder.select(builder.icmp_signed(">", new, old), new, old), totals.type)


def _parts(builder: Any, x: Any, width: int) -> list[Any]:
    return [_shuffle(builder, x, x, list(range(at, at + width))) for at in range(0, x.type.count, width)]


@intrinsic(prefer_literal=True)
def accumulator(_: Any, kind: Any) -> Any:
    """Return a running total that starts at zero."""
    name = kind.literal_value
    return _emitting(Lanes(name, _TOTALS)(kind), lambda *_: _filled(name, 0.0, _TOTALS))


@intrinsic(prefer_literal=True)
def accumulate(_: Any, how: Any, totals: Any, terms: Any, count: Any) -> Any:
    """Take at most `count` lanes into a running "sum" or "max"."""

    def emit(builder: Any, _: Any, running: Any, x: Any, left: Any) -> Any:
        mask = ir.IntType(LANES)
        ones = builder.sub(builder.shl(mask(1), builder.trunc(left, mask) if LANES < 64 else left), mask(1))
        inside = builder.select(builder.icmp_signed("<", left, _LONG(LANES)), ones, mask(-1))
        masks = _parts(builder, builder.bitcast(inside, _vector("bool")), _TOTALS)
        for taken, part in zip(masks, _parts(builder, x, _TOTALS), strict=True):
            running = builder.select(taken, _combine(builder, how.literal_value, running, part), running)
        return running

    return _emitting(totals(how, totals, terms, types.int64), emit)


@intrinsic(prefer_literal=True)
def total(_: Any, how: Any, totals: Any) -> Any:
    """Return the "sum" or the "max" of the lanes, as a plain number."""

    def emit(builder: Any, _: Any, x: Any) -> Any:
        while x.type.count > 1:
            x = _combine(builder, how.literal_value, *_parts(builder, x, x.type.count // 2))
        return builder.extract_element(x, _INT(0))

    return _emitting(getattr(types, totals.kind)(how, totals), emit)


def _prefetch(builder: Any, at: Any, length: int) -> None:
    """Ask for the bytes that a later turn of the loop will load, so that waiting overlaps arithmetic."""
    signature = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for offset in range(_AHEAD, _AHEAD + length, 64):
        address = builder.inttoptr(builder.add(at, _LONG(offset)), _BYTE.as_pointer())
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # to read, into every cache, as data


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, kind: Any) -> Any:
    """Return the lanes at an address."""
    name, size = kind.literal_value, _bits(kind.literal_value) // 8

    def emit(builder: Any, at: Any, _: Any) -> Any:
        _prefetch(builder, at, LANES * size)
        return builder.load(builder.inttoptr(at, _vector(name).as_pointer()), align=size)

    return _emitting(Lanes(name)(types.int64, kind), emit)


@intrinsic
def store(_: Any, address: Any, x: Any) -> Any:
    """Write lanes to an address."""

    def emit(builder: Any, at: Any, lanes: Any) -> None:
        builder.store(lanes, builder.inttoptr(at, lanes.type.as_pointer()), align=_bits(x.kind) // 8)

    return _emitting(types.void(types.int64, x), emit)


@intrinsic(prefer_literal=True)
def strided_places(_: Any, start: Any, stop: Any, stride: Any, size: Any) -> Any:
    """Return where the lanes from `start` lie, if each block's `size` members are `stride` apart.

    The lanes from `stop` on repeat the last block, so they compute and store the same values again.
    """
    members = size.literal_value

    def emit(builder: Any, first: Any, end: Any, apart: Any, _: Any) -> Any:
        block = builder.udiv(first, _LONG(members))
        last = builder.sub(builder.udiv(end, _LONG(members)), _LONG(1))
        places = []
        for number in range(LANES // members):
            wanted = builder.add(block, _LONG(number))
            taken = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
            skipped = builder.mul(builder.udiv(taken, apart), builder.mul(apart, _LONG(members - 1)))
            base = builder.add(taken, skipped)
            places += [builder.add(base, builder.mul(apart, _LONG(place))) for place in range(members)]
        return cgutils.pack_array(builder, places)

    return _emitting(types.UniTuple(types.int64, LANES)(types.int64, types.int64, types.int64, size), emit)


def _pointers(builder: Any, at: Any, places: Any, kind: str) -> list[Any]:
    start = builder.inttoptr(at, _ELEMENTS[kind].as_pointer())
    return [builder.gep(start, [place]) for place in cgutils.unpack_tuple(builder, places, LANES)]


@intrinsic(prefer_literal=True)
def gather(_: Any, address: Any, places: Any, kind: Any) -> Any:
    """Return the elements at these places of an array."""
    name = kind.literal_value

    def emit(builder: Any, at: Any, indices: Any, _: Any) -> Any:
        x = _vector(name)(None)
        for lane, pointer in enumerate(_pointers(builder, at, indices, name)):
            x = builder.insert_element(x, builder.load(pointer), _INT(lane))
        return x

    return _emitting(Lanes(name)(types.int64, places, kind), emit)


@intrinsic
def scatter(_: Any, address: Any, places: Any, x: Any) -> Any:
    """Write lanes to these places of an array."""

    def emit(builder: Any, at: Any, indices: Any, lanes: Any) -> None:
        for lane, pointer in enumerate(_pointers(builder, at, indices, x.kind)):
            builder.store(builder.extract_element(lanes, _INT(lane)), pointer)

    return _emitting(types.void(types.int64, places, x), emit)


@intrinsic(prefer_literal=True)
def padded(_: Any, address: Any, length: Any, kind: Any) -> Any:
    """Return the address of a copy of so many bytes on the stack, with zeros after them to fill a vector."""

    def emit(builder: Any, at: Any, count: Any, _: Any) -> Any:
        buffer = cgutils.alloca_once(builder, _vector(kind.literal_value))
        builder.store(_vector(kind.literal_value)(None), buffer)
        cgutils.raw_memcpy(builder, buffer, builder.inttoptr(at, buffer.type), count, 1)
        return builder.ptrtoint(buffer, _LONG)

    return _emitting(types.int64(types.int64, types.int64, kind), emit)


@intrinsic
def copy(_: Any, target: Any, source: Any, length: Any) -> Any:
    """Copy so many bytes from one address to another."""

    def emit(builder: Any, to: Any, at: Any, count: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(x, _BYTE.as_pointer()) for x in (to, at)), count, 1)

    return _emitting(types.void(*[types.int64] * 3), emit)


@intrinsic(prefer_literal=True)
def infix(_: Any, one: Any, symbol: Any, other: Any) -> Any:
    """Apply one of Python's binary operators."""
    op, real = symbol.literal_value, "float" in one.kind

    def emit(builder: Any, a: Any, _: Any, b: Any) -> Any:
        if op in _INSTRUCTIONS and real:
            return getattr(builder, f"f{_INSTRUCTIONS[op]}")(a, b, flags=["contract"])
        if op in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[op])(a, b)
        if real:
            return (builder.fcmp_unordered if op == "!=" else builder.fcmp_ordered)(op, a, b)
        return builder.icmp_signed(op, a, b)

    return _emitting((one if op in _INSTRUCTIONS else Lanes("bool", one.width))(one, symbol, other), emit)


@intrinsic(prefer_literal=True)
def unary(_: Any, name: Any, x: Any) -> Any:
    """Apply LLVM's function of this name to floats."""

    def emit(builder: Any, _: Any, a: Any) -> Any:
        full_name = f"llvm.{name.literal_value}.v{x.width}f{_bits(x.kind)}"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(a.type, [a.type]), full_name
        )
        return builder.call(function, [a])

    return _emitting(x(name, x), emit)


@intrinsic
def where(_: Any, condition: Any, one: Any, other: Any) -> Any:
    """Choose in each lane."""
    return _emitting(one(condition, one, other), lambda builder, *args: builder.select(*args))


@intrinsic(prefer_literal=True)
def member(_: Any, x: Any, place: Any, size: Any) -> Any:
    """Fill each block of `size` lanes with its lane at `place`."""
    picks = [lane - lane % size.literal_value + place.literal_value for lane in range(LANES)]
    return _emitting(x(x, place, size), lambda builder, a, *_: _shuffle(builder, a, a, picks))


@intrinsic
def everywhere(_: Any, condition: Any) -> Any:
    """Return whether a condition holds in every lane."""
    mask = ir.IntType(LANES)
    return _emitting(
        types.boolean(condition),
        lambda builder, x: builder.icmp_signed("==", builder.bitcast(x, mask), mask(-1)),
    )


@intrinsic(prefer_literal=True)
def view(_: Any, x: Any, kind: Any) -> Any:
    """Return the same bits as another kind."""
    target = kind.literal_value
    return _emitting(
        Lanes(target, x.width)(x, kind), lambda builder, a, _: builder.bitcast(a, _vector(target, x.width))
    )


def _convert(builder: Any, x: Any, source: str, target: str) -> Any:
    if source == target:
        return x
    vector, filled = partial(_vector, width=x.type.count), partial(_filled, "int32", width=x.type.count)
    if source == "bfloat16":
        bits = builder.shl(builder.zext(x, vector("int32")), filled(16))
        return _convert(builder, builder.bitcast(bits, vector("float32")), "float32", target)
    if target == "bfloat16":
        # Round to nearest even. The carry could turn a NaN into a number, so NaN goes apart.
        x = _convert(builder, x, source, "float32")
        bits, sixteen = builder.bitcast(x, vector("int32")), filled(16)
        odd = builder.and_(builder.lshr(bits, sixteen), filled(1))
        rounded = builder.lshr(builder.add(bits, builder.add(odd, filled(0x7FFF))), sixteen)
        rounded = builder.select(builder.fcmp_unordered("uno", x, x), filled(0x7FC0), rounded)
        return builder.trunc(rounded, vector(target))
    wider = _bits(target) > _bits(source)
    if source == "bool":
        instruction = "uitofp" if "float" in target else "zext"
    elif "float" in source:
        instruction = ("fpext" if wider else "fptrunc") if "float" in target else "fptosi"
    else:
        instruction = "sitofp" if "float" in target else "sext" if wider else "trunc"
    return getattr(builder, instruction)(x, vector(target))


@intrinsic(prefer_literal=True)
def cast(_: Any, x: Any, kind: Any) -> Any:
    """Return the same numbers as another kind, which is not bool."""
    target = kind.literal_value
    return _emitting(
        Lanes(target, x.width)(x, kind), lambda builder, a, _: _convert(builder, a, x.kind, target)
    )


@intrinsic(prefer_literal=True)
def columns(_: Any, address: Any, index: Any, kind: Any, row_length: Any) -> Any:
    """Return the columns of the indexed rows of a table, whose rows' length is a power of two.

    Each row is one load, and rounds of shuffles transpose them.
    """
    name, width = kind.literal_value, row_length.literal_value

    def joined(builder: Any, parts: list[Any]) -> Any:
        while len(parts) > 1:
            picks = list(range(2 * parts[0].type.count))
            parts = [_shuffle(builder, a, b, picks) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def emit(builder: Any, at: Any, numbers: Any, *_: Any) -> Any:
        table, row = builder.inttoptr(at, _BYTE.as_pointer()), ir.VectorType(_ELEMENTS[name], width)
        offsets, rows = builder.mul(numbers, _filled("int32", width * _bits(name) // 8)), []
        for lane in range(LANES):
            offset = builder.zext(builder.extract_element(offsets, _INT(lane)), _LONG)
            start = builder.bitcast(builder.gep(table, [offset]), row.as_pointer())
            rows.append(builder.load(start, align=_bits(name) // 8))
        parts = [joined(builder, rows[first::width]) for first in range(width)]
        evens = [
            side + square + place
            for square in range(0, LANES, width)
            for side in (0, LANES)
            for place in range(0, width, 2)
        ]
        for _round in range(width.bit_length() - 1):
            pairs = list(zip(parts[::2], parts[1::2], strict=True))
            parts = [
                _shuffle(builder, *pair, [pick + odd for pick in evens]) for odd in (0, 1) for pair in pairs
            ]
        return cgutils.pack_array(builder, parts)

    return _emitting(types.UniTuple(Lanes(name), width)(types.int64, index, kind, row_length), emit)
