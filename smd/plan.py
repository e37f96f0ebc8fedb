"""How one parameter group is split into batches, and when that has to be worked out again."""

import math
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from smd import fused
from smd.batch import Batch, Live
from smd.options import check_options
from smd.potentials import Potential
from smd.rule import Coefficients, Rule, Scaling, is_euclidean, state_dtype
from smd.scale import AutoScale, extremes

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_dtype = attrgetter("dtype")


class Plan:
    """The batches of one group, kept for as long as its settings and tensors stay as they are."""

    def __init__(self) -> None:
        self._settings: tuple[Any, ...] = ()
        self._fingerprint: tuple[Any, ...] = ()
        self._batches: list[Batch] = []
        self._prepared = False
        self._checked: set[int] = set()
        self._rules: dict[torch.dtype, Rule] = {}
        self._kernels: dict[tuple[torch.dtype, torch.device], fused.Kernel | fused.Unfusable] = {}

    def refresh(self, group: dict[str, Any], live: Live, auto: AutoScale) -> None:
        """Bring the batches up to date. Whatever can fail does so here, before a weight changes."""
        potential = group["potential"]
        held = (potential, *getattr(potential, "__dict__", {}).values())
        settings = (*map(id, held), group["scale"], group["fused"], *_switches(group))
        if settings != self._settings:
            check_options(group)
            self._rules, self._kernels = {}, {}
            self._curvature = _curvature(potential, group["scale"])
            # Holding the objects keeps their ids from being reused.
            self._settings, self._held, self._fingerprint = settings, held, ()
        fingerprint = _fingerprint(live)
        if fingerprint != self._fingerprint:
            self._batches = self._split(group, live, auto)
            self._fingerprint, self._prepared = fingerprint, False

    def step(self, group: dict[str, Any], live: Live) -> None:
        """Update every live parameter."""
        if not self._prepared:
            for batch in self._batches:
                batch.prepare(live)
                if group["scale"] == "auto" and not is_euclidean(batch.rule.potential):
                    for member, scaling in zip(batch.members, batch.scalings, strict=True):
                        live.states[member]["scale"] = scaling.weight
            # New momentum must stop being fresh, whatever becomes of its tensors before the next step.
            fresh = any(batch.fresh for batch in self._batches)
            self._fingerprint, self._prepared = () if fresh else _fingerprint(live), True
        for batch in self._batches:
            numbers = Coefficients(
                lr=float(group["lr"]),
                weight_decay=float(group["weight_decay"]),
                momentum=float(group["momentum"]),
                gain=1.0 if batch.fresh else 1.0 - group["dampening"],
                sign=-1.0 if group["maximize"] else 1.0,
            )
            batch.step(live, numbers)

    def _split(self, group: dict[str, Any], live: Live, auto: AutoScale) -> list[Batch]:
        batches: dict[tuple[Any, ...], Batch] = {}
        addresses = set()
        for member, (param, grad, state) in enumerate(zip(*live, strict=True)):
            _check_tensors(group, param, grad, state)
            rule = self._rule(group, param.dtype)
            scaling = self._scaling(group, rule, param, state, auto)
            kernel = self._kernel(rule, param.device, group["fused"])
            # Threads would race on a tensor that is listed twice.
            if kernel is not None and fused.fits(param, grad) and param.data_ptr() not in addresses:
                addresses.add(param.data_ptr())
            else:
                kernel = None
            fresh = rule.momentum and state.get("momentum_buffer") is None
            key = (rule, kernel, fresh)
            if key not in batches:
                batches[key] = Batch(rule, fresh) if kernel is None else fused.FusedBatch(rule, fresh, kernel)
            batches[key].members.append(member)
            batches[key].scalings.append(scaling)
        return list(batches.values())

    def _rule(self, group: dict[str, Any], dtype: torch.dtype) -> Rule:
        if dtype not in self._rules:
            potential = group["potential"]
            stored = dtype != state_dtype(dtype) or potential.needs_dual(dtype)
            self._rules[dtype] = Rule(potential, dtype, *_switches(group), stored=stored)
        return self._rules[dtype]

    def _kernel(self, rule: Rule, device: torch.device, wanted: bool | None) -> fused.Kernel | None:
        if wanted is False:
            return None
        key = (rule.dtype, device)
        if key not in self._kernels:
            try:
                self._kernels[key] = fused.build(rule, device)
            except fused.Unfusable as reason:
                self._kernels[key] = fused.Unfusable(str(reason))  # without the frames, which hold tensors
        kernel = self._kernels[key]
        if not isinstance(kernel, fused.Unfusable):
            return kernel
        if wanted:
            raise RuntimeError(f"fused=True, but the step for {rule.potential} cannot be fused: {kernel}.")
        return None

    def _scaling(
        self, group: dict[str, Any], rule: Rule, param: Tensor, state: dict[str, Any], auto: AutoScale
    ) -> Scaling:
        if is_euclidean(rule.potential):
            return Scaling(1.0, 1.0)
        if group["scale"] == "auto":
            scale = state["scale"] if "scale" in state else auto.of(param)
        else:
            scale = float(group["scale"] or 1)
        scaling = Scaling(scale, scale / self._curvature)
        # Reading the weights waits for the device, so only a tensor's first step does.
        if not state and id(param) not in self._checked:
            _check_range(group, rule, param, scaling)
            self._checked.add(id(param))
        return scaling


def _switches(group: dict[str, Any]) -> tuple[bool, bool, bool]:
    return bool(group["weight_decay"]), bool(group["momentum"]), bool(group["nesterov"])


def _fingerprint(live: Live) -> tuple[Any, ...]:
    """Return all that a kernel takes on trust. This runs at every step, and `map` is the fastest loop."""
    tensors = live.params + live.grads
    values = [value for state in live.states for value in state.values()]
    return (
        list(map(Tensor.data_ptr, live.params)),
        list(map(Tensor.numel, tensors)),
        list(map(Tensor.stride, tensors)),
        list(map(_dtype, tensors)),
        list(map(len, live.states)),
        [value.data_ptr() if type(value) is Tensor else value for value in values],
    )


def _curvature(potential: Potential, scale: float | str | None) -> float:
    if scale is None or is_euclidean(potential):
        return 1.0
    curvature = potential.unit_curvature()
    if not 0 < curvature < math.inf:
        raise ValueError(f"{potential} cannot be scaled: its mirror map does not increase from -1 to 1.")
    return curvature


def _check_tensors(group: dict[str, Any], param: Tensor, grad: Tensor, state: dict[str, Any]) -> None:
    if param.dtype not in _DTYPES:
        raise TypeError(f"SMD needs real floating-point weights, but {_name(group, param)} is {param.dtype}.")
    tensors = {"gradient": grad, "momentum": state.get("momentum_buffer"), "dual": state.get("dual")}
    for role, tensor in tensors.items():
        if tensor is not None and tensor.shape != param.shape:
            raise ValueError(f"The {role} of {_name(group, param)} has shape {tuple(tensor.shape)}.")


def _check_range(group: dict[str, Any], rule: Rule, param: Tensor, scaling: Scaling) -> None:
    ends = torch.tensor(extremes(param), dtype=state_dtype(rule.dtype), device="cpu")
    if not ends.isfinite().all():
        raise ValueError(f"SMD cannot start from {_name(group, param)}: it holds NaN or infinity.")
    if not rule.dual_of(ends, scaling).isfinite().all():
        raise OverflowError(
            f"Under {rule.potential} at scale {scaling.weight:.3g}, {_name(group, param)} has no finite dual "
            f"in {ends.dtype}: its weights run from {ends[0]:.3g} to {ends[1]:.3g}. Use a larger scale, "
            "a flatter potential or float64."
        )


def _name(group: dict[str, Any], param: Tensor) -> str:
    index = next(index for index, other in enumerate(group["params"]) if other is param)
    name = repr(group["param_names"][index]) if "param_names" in group else index
    return f"parameter {name} of shape {tuple(param.shape)}"
