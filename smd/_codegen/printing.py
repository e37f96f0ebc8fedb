"""What the Numba and the Triton printer share."""

from collections.abc import Callable, Iterable, Sequence

import torch

from smd._codegen.trace import Trace, Value

Expression = Callable[[Value, Sequence[str]], str]  # prints a value, given the names of its arguments


def dtype_name(dtype: torch.dtype) -> str:
    """Return "float32" for torch.float32."""
    return str(dtype).removeprefix("torch.")


def literal(constant: Value) -> str:
    """Return a constant as text, such as 0.5 or nan, rounded as its dtype rounds it."""
    number = torch.tensor(constant.detail, dtype=constant.dtype, device="cpu").item()
    return repr(number)


def indent(lines: Iterable[str], depth: int) -> str:
    """Join lines of code, so many levels deep."""
    return "\n".join("    " * depth + line for line in lines)


def vector_name(value: Value) -> str:
    """Return the variable that holds a value for each of the elements at hand."""
    return f"{value.name}_wide" if value.uniform else value.name


def tensors_used(trace: Trace) -> dict[str, torch.dtype]:
    """Return the tensors that a kernel reads or writes."""
    used = {
        value.detail for value in _needed_for(trace.results) if value.op == "tensor"
    } | trace.stores.keys()
    return {name: dtype for name, dtype in trace.dtypes.items() if name in used}


def per_tensor_lines(trace: Trace, expression: Expression, broadcast: Callable[[Value], str]) -> list[str]:
    """Return the lines that compute what is the same for all of a tensor's elements, and broadcast it."""
    needed = _needed_for([*trace.results, *trace.scalars.values()])
    wanted = {*trace.results, *(arg for value in needed if not value.uniform for arg in value.args)}
    lines = []
    for value in (value for value in needed if value.uniform):
        lines.append(f"{value.name} = {expression(value, [arg.name for arg in value.args])}")
        if value in wanted:
            lines.append(f"{vector_name(value)} = {broadcast(value)}")
    return lines


def per_element_lines(
    results: Iterable[Value], expression: Expression, branch: str = "", done: frozenset[Value] = frozenset()
) -> list[str]:
    """Return the lines that compute the rest of these values. Both back ends write loops as Python does.

    Args:
        results: The values.
        expression: The back end's printer.
        branch: A test of whether a condition fails at some element, if the back end gains by branching.
        done: The values that the enclosing code has computed.
    """
    needed = [value for value in _needed_for(results, bool(branch)) if not (value.uniform or value in done)]
    lines, margin = [], ""
    for place, value in enumerate(needed):
        args = list(map(vector_name, value.args))
        if value.op == "loop":
            lines.append(f"{margin}for {value.name} in range({value.detail}):")
            margin += "    "
        elif value.op == "end":
            variables = zip(value.args[0].args, args[1:], strict=True)
            lines += [f"{margin}{variable.name} = {update}" for variable, update in variables]
            margin = margin[4:]
        elif value.op == "likely" and branch:
            seldom = per_element_lines(value.args[2:], expression, branch, done | set(needed[:place]))
            lines += [f"{margin}{value.name} = {args[1]}", f"{margin}if {branch.format(args[0])}:"]
            lines += [
                f"{margin}    {line}" for line in (*seldom, f"{value.name} = {expression(value, args)}")
            ]
        else:
            lines.append(
                f"{margin}{value.name} = {args[0] if value.op == 'copy' else expression(value, args)}"
            )
    return lines


def _needed_for(results: Iterable[Value], usually: bool = False) -> list[Value]:
    """Return the values to compute, in order, for these results. `usually` leaves out the seldom needed."""
    found, pending = set(), list(results)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += value.args[:2] if usually and value.op == "likely" else value.args
    return sorted(found, key=lambda value: value.number)
