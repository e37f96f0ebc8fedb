"""What follows from those of a group's options that decide the shape of its step."""

from operator import is_
from typing import Any

import torch
from torch import Tensor

from smd import fused
from smd.continued import is_continued
from smd.options import check_options, curvature_of
from smd.potentials.coordinates import at_one, attributes
from smd.rule import Rule, is_euclidean, state_dtype


class Settings:
    """A group's rules and kernels, for as long as `hold` is true."""

    def __init__(self, group: dict[str, Any]) -> None:
        check_options(group)
        self.potential, self._fused = group["potential"], group["fused"]
        self.automatic = isinstance(group["scale"], str) and not is_euclidean(self.potential)
        self._continued = is_continued(self.potential, group["scale"])
        self.curvature = curvature_of(self.potential, group["scale"])
        self.shape = at_one(self.potential).shape
        self._held = [self.potential, *attributes(self.potential)]
        self._tensors = [x for x in self._held if isinstance(x, Tensor) and not x.is_inference()]
        self._options = self._read(group)
        self._rules: dict[tuple[torch.dtype, torch.dtype], Rule] = {}
        self._kernels: dict[tuple[Rule, torch.device], fused.Kernel | fused.Unfusable] = {}

    def hold(self, group: dict[str, Any]) -> bool:
        """Return whether those options, and the potential's attributes, are as they were."""
        held = [group["potential"], *attributes(group["potential"])]
        same = len(held) == len(self._held) and all(map(is_, held, self._held))
        return same and self._read(group) == self._options

    def rule(self, param: Tensor) -> Rule:
        """Return the rule for a parameter's dtype and its gradient's."""
        dtype = param.dtype
        grad_dtype = (param.grad_dtype or dtype) if param.grad is None else param.grad.dtype
        if (dtype, grad_dtype) not in self._rules:
            decay, momentum, nesterov = self._options[:3]
            stored = self._continued or dtype != state_dtype(dtype) or self.potential.needs_dual(dtype)
            self._rules[dtype, grad_dtype] = Rule(
                self.potential,
                dtype,
                grad_dtype,
                decay,
                momentum,
                nesterov,
                stored,
                self._continued,
                not self.shape,
            )
        return self._rules[dtype, grad_dtype]

    def kernel(self, rule: Rule, device: torch.device) -> fused.Kernel | None:
        """Return the kernel for a rule, or None for the plain path."""
        if self._fused is False:
            return None
        if (rule, device) not in self._kernels:
            try:
                self._kernels[rule, device] = fused.build(rule, device)
            except fused.Unfusable as reason:
                # A copy comes without the frames, which hold tensors.
                self._kernels[rule, device] = fused.Unfusable(str(reason))
        kernel = self._kernels[rule, device]
        if not isinstance(kernel, fused.Unfusable):
            return kernel
        if self._fused:
            raise RuntimeError(f"fused=True, but the step for {rule.potential} cannot be fused: {kernel}.")
        return None

    def _read(self, group: dict[str, Any]) -> tuple[Any, ...]:
        decay = group["weight_decay"]
        return (
            isinstance(decay, Tensor) or bool(decay),  # reading a tensor would wait for its device
            bool(group["momentum"]),
            bool(group["nesterov"]),
            group["scale"],
            group["fused"],
            [tensor._version for tensor in self._tensors],
        )
