"""How one parameter group is split into batches, and when that has to be worked out again."""

from typing import Any

import torch
from torch import Tensor

from smd import fused
from smd.batch import Batch
from smd.layout import overlapping
from smd.limits import check_parameter, check_range, check_state, name_of
from smd.rule import Coefficients, Rule, Scaling, is_euclidean, state_dtype
from smd.scale import Scales
from smd.settings import Settings
from smd.shards import any_sharded
from smd.watch import GroupWatch, Live, State


class Plan:
    """The batches of one group, kept for as long as its settings and tensors stay as they are.

    A parameter joins a batch at its first gradient, and stays in it through steps that give it none.
    """

    def __init__(self, group: dict[str, Any]) -> None:
        self._settings = Settings(group)
        self._checked: dict[Tensor, torch.dtype] = {}
        self._batches: list[Batch] = []
        self._watch: GroupWatch | None = None  # None until the batches are prepared
        self._sharded = False
        self._captured: list[Batch] = []

    @property
    def prepared(self) -> bool:
        """Whether the next step will leave the state's entries and their addresses as they are."""
        return self._watch is not None

    def refresh(self, group: dict[str, Any], state: State, state_holds: bool, scales: Scales) -> Live:
        """Bring the batches up to date. Whatever can fail does so here, before a weight changes."""
        if not self._settings.hold(group):
            self._settings, self._checked, self._watch = Settings(group), {}, None
        live = Live.of(group["params"], state, self._sharded)
        if self._watch and state_holds and self._watch.holds(live):
            return live
        if any_sharded(live.params) != self._sharded:
            self._sharded = not self._sharded
            live = Live.of(live.params, state, self._sharded)
        self._watch = None
        with torch.no_grad():
            self._batches = self._split(group, live, scales)
        return live

    def step(self, group: dict[str, Any], live: Live, scales: Scales) -> None:
        """Update every parameter that has a gradient."""
        if self._watch is None:
            self._prepare(live, scales)
        for batch in self._batches:
            batch.step(live, _coefficients(group, batch))

        stepped = [param for param, grad in zip(live.params, live.grads, strict=True) if grad is not None]
        torch.autograd.graph.increment_version(stepped)
        for batch in self._batches:
            if batch.fresh and len(self._batches) > 1:
                self._watch = None  # it may now merge with another
            batch.fresh = False
        if fused.capturing():
            # The graph reads these batches' tables at every replay, so no other step may free or change them.
            self._captured, self._batches, self._watch = self._captured + self._batches, [], None

    def _prepare(self, live: Live, scales: Scales) -> None:
        # State made in inference mode could not be updated by a later step outside it.
        with torch.inference_mode(False), torch.no_grad():
            for batch in self._batches:
                batch.prepare(live)
                if self._settings.automatic:
                    for param in map(live.params.__getitem__, batch.members):
                        live.state[param].update(scales.automatic(param)._asdict())  # read in `refresh`
        self._watch = GroupWatch(live, sorted(member for batch in self._batches for member in batch.members))

    def _split(self, group: dict[str, Any], live: Live, scales: Scales) -> list[Batch]:
        self._checked = {param: self._checked[param] for param in live.params if param in self._checked}
        every_rule = (self._rule(group, live, member) for member in range(len(live.params)))
        rules = {member: rule for member, rule in enumerate(every_rule) if rule}
        flat = {
            member: live.weights[member]
            for member, rule in rules.items()
            if fused.fits(live.weights[member]) and not rule.skips_zeros(live.grads[member])
        }
        fusable = flat.keys() - overlapping(flat)  # threads would race on shared memory

        batches: dict[tuple[Any, ...], Batch] = {}
        for member, rule in rules.items():
            device, state = live.weights[member].device, live.state.get(live.params[member], {})
            scaling = self._scaling(group, member, rule, state, scales)
            kernel = self._settings.kernel(rule, device) if member in fusable else None
            fresh = rule.momentum and state.get("momentum_buffer") is None
            key = (rule, device, kernel, fresh)
            if key not in batches:
                batches[key] = fused.FusedBatch(rule, kernel, fresh) if kernel else Batch(rule, device, fresh)
            batches[key].members.append(member)
            batches[key].scalings.append(scaling)
        return list(batches.values())

    def _rule(self, group: dict[str, Any], live: Live, member: int) -> Rule | None:
        """Return a parameter's rule, or None if it joins no batch."""
        param, grad = live.params[member], live.grads[member]
        state, known = live.state.get(param, {}), self._checked.get(param) == param.dtype
        if grad is None and not (known and param.requires_grad):
            return None
        check_parameter(group, member, self._settings.shape)
        check_state(group, member, state)
        rule = self._settings.rule(param)
        keys = rule.state_keys + ("scale",) * self._settings.automatic
        started = known and all(state.get(key) is not None for key in keys)
        if grad is not None and not started and fused.capturing():
            raise RuntimeError(
                f"A CUDA graph cannot capture the first step of {name_of(group, member)}, which reads "
                "the weights and makes the state. Take a step before the capture."
            )
        return rule if started or grad is not None else None

    def _scaling(
        self, group: dict[str, Any], member: int, rule: Rule, state: dict[str, Any], scales: Scales
    ) -> Scaling:
        param = group["params"][member]
        scaling = scales.scaling(param, group, self._settings.curvature)
        # Reading the weights waits for the device, so only a tensor's first step does.
        if self._checked.get(param) != param.dtype and param.numel() and not is_euclidean(rule.potential):
            check_range(group, member, rule, scaling, scales.spread(param), resumed="dual" in state)
        self._checked[param] = param.dtype
        return scaling


def _coefficients(group: dict[str, Any], batch: Batch) -> Coefficients:
    return Coefficients(
        _number(group["lr"], batch),
        _number(group["weight_decay"], batch),
        float(group["momentum"]),
        1.0 if batch.fresh else 1.0 - float(group["dampening"]),
        -1.0 if group["maximize"] else 1.0,
    )


def _number(option: float | Tensor, batch: Batch) -> float | Tensor:
    """Leave a tensor on the GPU, where a step can read it without waiting and a graph sees it change."""
    if not isinstance(option, Tensor):
        return float(option)
    if option.is_cpu or batch.device.type == "cpu":
        return float(option.item())
    return option.detach().to(batch.device, state_dtype(batch.rule.dtype)).reshape(())
