"""Record elementwise torch code as a straight-line program that a back end can print."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from smd._codegen.lowering import LOWERINGS
from smd._codegen.program import Program, Unfusable, block_members, where_likely
from smd._codegen.search import search
from smd._torch import decompositions, dispatch_mode
from smd.potentials.roots import invert

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INFIX = {
    **COMPARISONS,
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "__lshift__": "<<",
    "__rshift__": ">>",
}

_ARITHMETIC_DTYPES = (torch.float32, torch.float64, torch.int32, torch.int64)
_OTHER_DTYPES = {
    torch.bool: ("constant", "bitwise_and", "bitwise_or"),
    torch.float16: ("tensor", "cast", "where"),
    torch.bfloat16: ("tensor", "cast", "where"),
}
_CONSTANTS = {"zeros_like": 0, "ones_like": 1}
_NEVER_UNIFORM = ("tensor", "row", "copy", "loop", "end")


@dataclass(frozen=True, eq=False)
class Value:
    """One line of a trace: `name = op(*args)`.

    Besides those in INFIX, the operations are abs, sqrt, where, cast, view and these, which use `detail`:
    "tensor" (one element of the input so named), "scalar" (the input so named), "constant",
    "row" (of the table with that number), "column" (with that number, of a row) and "member" (at that place
    in a block of that size). A "likely" is a "where" whose last argument is seldom needed.

    A loop is the lines from a "loop", which has so many turns, to its "end". That has the loop and each
    variable's next value as arguments. The variables are the loop's arguments, and each is a "copy".

    Attributes:
        uniform: Whether it is the same for all elements of a tensor, so that once is enough.
    """

    number: int
    op: str
    dtype: torch.dtype
    args: tuple["Value", ...]
    detail: Any
    uniform: bool

    @property
    def name(self) -> str:
        """The variable that holds it in printed code."""
        return f"v{self.number}"


class Trace:
    """A program as values.

    Attributes:
        stores: The new value of each tensor that it changes.
        terms: What each element adds to each reduction.
        scalars: The new value of each other scalar that it changes.
        tables: The small tables that it looks up.
        held: The tensors that its functions hold, and combine with each element.
    """

    def __init__(self, program: Program) -> None:
        with torch.inference_mode(False), torch.no_grad():
            recorder = _Recorder(program.dtype)
            numbers = (*program.coefficients, *program.scalars)
            inputs = {name: recorder.input("scalar", name, program.dtype) for name in numbers}
            for name, example in program.examples.items():
                inputs[name].fill_(example)
            inputs |= {name: recorder.input("tensor", name, kind) for name, kind in program.tensors.items()}
            try:
                with recorder, _Replacing(recorder):
                    derived = program.per_tensor(inputs)
                    results = program.per_element(inputs | derived)
            except Exception as error:
                # If the function itself is at fault, running it in torch raises this again.
                raise Unfusable(str(error)) from error

            def values(given: dict[str, Tensor], names: Iterable[str]) -> dict[str, Value]:
                return {x: recorder.operand(given[x], given[x].dtype) for x in names if x in given}

            self.stores, self.terms = values(results, program.tensors), values(results, program.reductions)
            self.scalars = values(derived, program.scalars)
        self.program, self.tables, self.held = program, recorder.tables, recorder.held

    @property
    def dtypes(self) -> dict[str, torch.dtype]:
        """The kernel's tensors, in the order of their addresses."""
        return {**self.program.tensors, **{f"held{n}": tensor.dtype for n, tensor in enumerate(self.held)}}

    @property
    def results(self) -> list[Value]:
        """All that is computed for each element."""
        return [*self.stores.values(), *self.terms.values()]


class _Replacing(TorchFunctionMode):
    """Gives a few Python functions the form that they have in a kernel."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._forms: dict[Any, Callable[..., Any]] = {
            invert: partial(search, recorder),
            where_likely: recorder.likely,
            block_members: recorder.members,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._forms.get(func, func)(*args, **(kwargs or {}))


class _Recorder(dispatch_mode()):  # type: ignore[misc]
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.tables: list[Tensor] = []
        self.held: list[Tensor] = []
        self._dtype, self._count, self._recording = dtype, 0, True
        self._values: dict[int, tuple[Tensor, Value]] = {}  # the tensor is held to keep its id
        self._uniform: dict[tuple[Any, ...], Value] = {}

    def input(self, op: str, detail: Any, dtype: torch.dtype, *args: Value) -> Tensor:
        example = torch.ones(1, dtype=dtype, device="cpu")
        self._bind(example, op, args, detail)
        return example

    def operand(self, item: Any, dtype: torch.dtype) -> Value:
        if id(item) not in self._values:
            if isinstance(item, Tensor) and item.numel() != 1:
                raise Unfusable("it reads a tensor that it holds in a way that is not elementwise")
            return self._value("constant", dtype, (), item.item() if isinstance(item, Tensor) else item)
        value = self._values[id(item)][1]
        return value if value.dtype == dtype else self._value("cast", dtype, (value,))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Compute with the inputs' example values, and record nothing."""
        self._recording = False
        yield
        self._recording = True

    def likely(self, condition: Tensor, usual: Tensor, otherwise: Tensor) -> Tensor:
        """Record a `where_likely`."""
        choices = (self.operand(choice, usual.dtype) for choice in (usual, otherwise))
        return self.input("likely", None, usual.dtype, self.operand(condition, torch.bool), *choices)

    def members(self, x: Tensor, size: int) -> list[Tensor]:
        """Record a `block_members`."""
        return [
            self.input("member", (place, size), x.dtype, self.operand(x, x.dtype)) for place in range(size)
        ]

    def repeat(self, turns: int, step: Callable[..., Any], *start: Tensor) -> tuple[Tensor, ...]:
        """Record a loop whose variables begin at `start`, and become what `step` makes of them."""

        def copies(values: Iterable[Value], *after: Value) -> tuple[Tensor, ...]:
            return tuple(self.input("copy", None, value.dtype, value, *after) for value in values)

        def values(tensors: Iterable[Tensor]) -> tuple[Value, ...]:
            return tuple(self.operand(tensor, tensor.dtype) for tensor in tensors)

        variables = copies(values(start))
        loop = self._value("loop", torch.int32, values(variables), turns)
        return copies(loop.args, self._value("end", torch.int32, (loop, *values(step(*variables)))))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = func.overloadpacket.__name__, kwargs or {}
        given = (x if isinstance(x, list | tuple) else [x] for x in (*args, *kwargs.values()))
        tensors = [item for items in given for item in items if isinstance(item, Tensor)]
        if any(tensor.requires_grad for tensor in tensors):
            raise Unfusable("it holds a tensor that is being trained")
        if not (self._recording and any(id(tensor) in self._values for tensor in tensors)):
            return func(*args, **kwargs)  # it does not depend on the step, so once is enough
        if op in ("alias", "detach"):
            return args[0]
        if op.endswith("_") and not op.endswith("__"):
            return self._in_place(op[:-1], args, kwargs)
        if torch.Tag.pointwise in func.tags or op in LOWERINGS:
            args = tuple(map(self._stand_in, args))
        with self:
            # Some operations are defined by others, and torch's own definition then serves.
            definition = decompositions().get(func) if op.endswith(("_backward", "_loss")) else None
            rewritten = (LOWERINGS.get(op) or definition or func.decompose)(*args, **kwargs)
        if rewritten is not NotImplemented:
            return self._copy(rewritten) if op in LOWERINGS else rewritten
        result = func(*args, **kwargs)
        if op == "unbind" and args[1:] == (-1,) and (row := self.operand(args[0], args[0].dtype)).op == "row":
            for number, column in enumerate(result):
                self._bind(column, "column", (row,), number)
        elif op == "embedding" and id(args[0]) not in self._values and args[0].shape[1] in (1, 2, 4):
            self._bind(result, "row", (self._row_number(args[1], len(args[0])),), self._table(args[0]))
        elif isinstance(result, Tensor) and result.numel() == 1:
            self._bind(result, *self._elementwise(op, args, kwargs, result.dtype))
        else:
            raise Unfusable(f"it calls {op}, which is not an elementwise operation on the weight")
        return result

    def _in_place(self, op: str, args: Any, kwargs: Any) -> Any:
        target = args[0]
        if id(target) not in self._values:
            raise Unfusable(f"it calls {op}_ on a tensor that it holds")
        with self:
            result = getattr(torch.ops.aten, op)(*args, **kwargs)
        self._values[id(target)] = (target, self.operand(result, target.dtype))
        return target

    def _copy(self, tensor: Tensor) -> Tensor:
        """Give a rewrite's result a tensor of its own, as it may be an argument and be changed in place."""
        twin = tensor.clone()
        self._values[id(twin)] = (twin, self.operand(tensor, tensor.dtype))
        return twin

    def _stand_in(self, item: Any) -> Any:
        """Turn a tensor that the function holds into a constant, or into one more input."""
        if not isinstance(item, Tensor) or id(item) in self._values:
            return item
        if item.numel() == 1:
            return item.cpu().reshape(())
        held = self.held
        stream = item.to(item.dtype if item.dtype in (torch.int32, torch.int64) else self._dtype)
        same = (x.dtype == stream.dtype and x.device == stream.device and x.equal(stream) for x in held)
        number = next((number for number, found in enumerate(same) if found), len(held))
        held[number : number + 1] = [stream]
        example = self.input("tensor", f"held{number}", stream.dtype)
        with self:
            return example != 0 if item.dtype == torch.bool else example

    def _elementwise(
        self, op: str, args: Any, kwargs: Any, dtype: torch.dtype
    ) -> tuple[str, tuple[Value, ...], Any]:
        if op in _CONSTANTS:
            return "constant", (), _CONSTANTS[op]
        if op == "full_like":
            return "constant", (), args[-1]
        if op == "_to_copy" or (op == "view" and isinstance(args[1], torch.dtype)):
            return "view" if op == "view" else "cast", (self.operand(args[0], args[0].dtype),), None
        if op == "where":
            return op, (self.operand(args[0], torch.bool), *(self.operand(x, dtype) for x in args[1:])), None
        if dtype == torch.bool:
            op = {"mul": "bitwise_and", "add": "bitwise_or"}.get(op, op)
        common = torch.result_type(*args) if op in COMPARISONS else dtype
        if (op in INFIX or (op in ("abs", "sqrt") and dtype.is_floating_point)) and not kwargs:
            return op, tuple(self.operand(x, common) for x in args), None
        raise Unfusable(f"it calls {op}, which the kernels do not have")

    def _row_number(self, index: Tensor, rows: int) -> Value:
        """Keep an index inside its table, where torch would raise and a kernel read stray memory."""
        with self:
            index = index.clamp(0, rows - 1)
        return self.operand(index, torch.int32)

    def _table(self, table: Tensor) -> int:
        tables = self.tables
        if not any(table is other for other in tables):
            tables.append(table)
        return next(number for number, other in enumerate(tables) if other is table)

    def _bind(self, tensor: Tensor, op: str, args: tuple[Value, ...], detail: Any) -> None:
        self._values[id(tensor)] = (tensor, self._value(op, tensor.dtype, args, detail))

    def _value(self, op: str, dtype: torch.dtype, args: tuple[Value, ...], detail: Any = None) -> Value:
        reads = args[0].dtype if op in COMPARISONS else dtype
        if reads not in _ARITHMETIC_DTYPES and op not in _OTHER_DTYPES.get(reads, ()):
            raise Unfusable(f"it needs {op} for {reads}, which the kernels do not have")
        self._count += 1
        uniform = op not in _NEVER_UNIFORM and all(arg.uniform for arg in args)
        value = Value(self._count, op, dtype, args, detail, uniform)
        return self._uniform.setdefault((op, dtype, args, repr(detail)), value) if uniform else value
