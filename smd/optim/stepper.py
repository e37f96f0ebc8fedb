"""The step of one parameter group: it follows the group's options, checks its tensors and runs the engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

import torch
from torch import Tensor

from smd._engine.graphs import capturing
from smd._engine.guards import Operands, State
from smd._engine.plan import Job, Plan
from smd.optim.direction import Direction
from smd.optim.scalars import make_scalars, present_scale
from smd.optim.scale import STEPS_MEASURED_AHEAD
from smd.optim.settings import Settings, Snapshot
from smd.optim.state import make_state, migrate
from smd.optim.targets import group as targets
from smd.optim.validation import check_geometry, check_parameter, check_range, check_shapes, name_of

Group = dict[str, Any]

# After a change of p, a group counts down this many steps on one kernel for all p, before it compiles
# the quick form of its own. The count is saved with the group, as the two kernels round differently.
GENERAL_STEPS_KEY, _GENERAL_STEPS = "general_kernel_steps", 1000


@contextmanager
def on_the_host() -> Iterator[None]:
    """Keep the tensors that planning makes on the CPU, whatever torch's default device is."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


class Stepper:
    """Steps one group. A parameter joins at its first gradient.

    Args:
        direction: The optimizer's kind of direction.
        check_options: Raises if a group's options are not valid.
    """

    def __init__(self, direction: type[Direction], check_options: Callable[[Group], None]) -> None:
        self._direction, self._check_options = direction, check_options
        self._plan, self._jobs = Plan(), dict[int, Job]()
        self._settings: Settings | None = None
        self._last: Snapshot | None = None  # the potential at the last step
        self._changing = False  # whether it was another at the step before
        self._joined: dict[Tensor, torch.dtype] = {}
        self._in_range: dict[Tensor, torch.dtype] = {}
        self._unchecked: list[int] = []
        self._trainable: list[bool] = []  # under a target, whose budget is for these tensors
        self._target_coefficients: dict[str, float] = {}
        self._loose_anchors: dict[Tensor, Tensor] = {}  # those that no step at a rate above 0 has fixed

    @property
    def prepared(self) -> bool:
        """Whether the next step will leave the state's entries and their addresses as they are."""
        return self._plan.prepared

    def loaded(self, group: Group, state: State) -> None:
        """Go on from a checkpoint, as if the last step had been taken with its potential."""
        self._last, self._loose_anchors = Snapshot(group["potential"]), {}
        for param, job in zip(group["params"], map(self._jobs.get, count()), strict=False):
            if job and job.update.scalars_key and state.get(param):  # a CUDA graph could not do this
                names = job.update.passes[0].scalars
                make_scalars(param, state[param], names, STEPS_MEASURED_AHEAD, job.update.by_row)

    def general_steps(self, group: Group) -> int:
        """Return for how many steps, the next included, one kernel is to serve all hyperparameters."""
        now, last = Snapshot(group["potential"]), self._last
        changed = last is not None and now.values != last.values and now.classes == last.classes
        return (
            _GENERAL_STEPS
            if changed and group["potential"].has_quick_forms()
            else group.get(GENERAL_STEPS_KEY, 0)
        )

    def refresh(self, group: Group, state: State, state_is_valid: bool) -> Operands:
        """Get ready for a step. Whatever can fail does so here, before a weight changes."""
        keeps_kernels = self._follow_options(group)
        assert self._settings is not None
        if target := self._settings.target:
            earlier, self._trainable = self._trainable, [param.requires_grad for param in group["params"]]
            keeps_kernels &= earlier == self._trainable
        operands = self._plan.operands(group["params"], state, keep=keeps_kernels and state_is_valid)
        if target:
            operands = targets.with_zero_gradients(operands, target)
        if not self._plan.prepared:
            with on_the_host(), torch.no_grad():
                self._split(group, operands)
        if self._loose_anchors and not capturing():
            self._move_anchors(state)
        if self._unchecked and not capturing() and group["lr"] != 0:
            with on_the_host(), torch.no_grad():
                self._check_ranges(group, state)
        return operands

    def step(self, group: Group, operands: Operands) -> None:
        """Update every parameter that has a gradient."""
        settings = self._settings
        assert settings is not None
        if not self._plan.prepared:
            # State made in inference mode could not be updated by a later step outside it.
            with torch.inference_mode(False), torch.no_grad():
                if settings.target:
                    params = [operands.params[member] for member in self._jobs]
                    targets.join_schedule(params, operands.state)
                    self._target_coefficients = targets.coefficients(settings.target, params)
                for member, job in self._jobs.items():
                    param, ahead = operands.params[member], STEPS_MEASURED_AHEAD if settings.steep else 1
                    entry = operands.state[param]
                    had_anchor = "anchor" in entry
                    make_state(param, entry, job.update, ahead)
                    if settings.anchored and not had_anchor:
                        self._loose_anchors[param] = entry["anchor"]
                    self._joined[param] = param.dtype
                self._plan.prepare(operands)
        if self._loose_anchors and not capturing() and group["lr"] != 0:
            self._loose_anchors = {}
        shared = {"lr": group["lr"], **settings.coefficients, **self._target_coefficients}
        self._plan.step(operands, lambda first: shared | self._direction.coefficients(group, first))
        if group.get(GENERAL_STEPS_KEY, 0) > 0 and not capturing():
            group[GENERAL_STEPS_KEY] -= 1

    @torch.no_grad()
    def _move_anchors(self, state: State) -> None:
        """Reset the anchors to the weights, which may still be loaded until a step at a rate above 0."""
        for param, anchor in self._loose_anchors.items():
            if state.get(param, {}).get("anchor") is anchor and anchor.shape == param.shape:
                anchor.copy_(param)

    def _follow_options(self, group: Group) -> bool:
        """Bring the settings up to date, and return whether the kernels are still the same."""
        earlier, direction = self._settings, self._direction.of(group)
        was_changing, self._changing = self._changing, False
        if (
            earlier
            and earlier.snapshot is self._last
            and earlier.snapshot.is_of(group["potential"])
            and earlier.is_valid(group, direction, group.get(GENERAL_STEPS_KEY, 0) > 0)
        ):
            return True
        general_steps = self.general_steps(group)
        # A potential that changes at every step must not make the GPU wait for a check at every step.
        only_potential = earlier is not None and earlier.is_valid(group, direction, general_steps > 0)
        with on_the_host():
            (check_geometry if only_potential else self._check_options)(group)
            targets.check_target(group)
            self._settings = Settings(group, direction, general_steps > 0, earlier)
        if general_steps:
            group[GENERAL_STEPS_KEY] = general_steps
        same_numbers = earlier is not None and earlier.coefficients == self._settings.coefficients
        if not (self._settings.keeps_kernels and (was_changing or same_numbers)):
            self._in_range, self._unchecked = {}, list(self._jobs)
        self._last, self._changing = self._settings.snapshot, earlier is not None
        return self._settings.keeps_kernels

    def _split(self, group: Group, operands: Operands) -> None:
        params = operands.params
        self._joined, self._in_range = (
            {x: seen[x] for x in params if x in seen} for seen in (self._joined, self._in_range)
        )
        jobs = (self._job(group, operands, member) for member in range(len(params)))
        self._jobs = {member: job for member, job in enumerate(jobs) if job}
        self._unchecked = [x for x in self._jobs if self._in_range.get(params[x]) != params[x].dtype]
        self._plan.split(operands, self._jobs, group["fused"])

    def _job(self, group: Group, operands: Operands, member: int) -> Job | None:
        """Return a parameter's update, or None if it takes no part."""
        assert self._settings is not None
        param, grad = operands.params[member], operands.grads[member]
        state, joined = operands.state.get(param, {}), self._joined.get(param) == param.dtype
        if grad is None and not (joined and param.requires_grad):
            return None
        check_parameter(group, member, self._settings.shape)
        update, direction_keys = self._settings.update(param), self._settings.direction.state_keys
        check_shapes(group, member, {"gradient": param.grad})
        check_shapes(group, member, {key: state.get(key) for key in direction_keys}, may_grow=True)
        migrate(param, state, group["potential"])
        keys = (*update.state_keys, *filter(None, [update.scalars_key]))
        started = joined and all(state.get(key) is not None for key in keys)
        if grad is not None and not started and capturing():
            raise RuntimeError(
                f"A CUDA graph cannot capture the first step of {name_of(group, member)}, which makes "
                "the state. Take a step before the capture."
            )
        first = any(state.get(key) is None for key in direction_keys)
        return Job(update, first) if started or grad is not None else None

    def _check_ranges(self, group: Group, state: State) -> None:
        """Check each tensor at its first step at a rate above 0. Later checks would stall a GPU."""
        settings = self._settings
        assert settings is not None
        for member in self._unchecked:
            param = group["params"][member]
            if param.numel() and not param.is_meta and (settings.target or settings.scaling != "euclidean"):
                entry = state.get(param, {})
                trained = "dual" in entry and (group["scale"] != "auto" or present_scale(entry) > 0)
                check_range(
                    group, member, entry, settings.coefficients["curvature"], not settings.shape, trained
                )
            self._in_range[param] = param.dtype
        self._unchecked = []
