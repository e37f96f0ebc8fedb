"""What the baselines share: an optimizer over the model's parameters, and state that is saved with it."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from smd.compress.masks import Masks, apply_masks

MakeOptimizer = Callable[[list[dict[str, Any]]], Optimizer]


def optimizer_for(
    model: nn.Module, make: MakeOptimizer, weights: Mapping[str, Tensor], **options: Any
) -> Optimizer:
    """Return an optimizer with a group for the weights, which has the options, and one for the rest."""
    if not weights:
        raise ValueError("The model has no matrices or kernels to compress, outside the excluded layers.")
    others = [(name, param) for name, param in model.named_parameters() if name not in weights]
    return make([{"params": list(weights.items()), **options}] + [{"params": others}] * bool(others))


def step_at(name: str, share: float, steps: int) -> int:
    """Return the number of steps that make a share of the run."""
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise ValueError(f"{name} must be a share of the run from 0 to 1, got {share!r}.")
    return round(share * steps)


def span(start: float, end: float, steps: int) -> tuple[int, int]:
    """Return the steps at which a schedule starts and ends: at least one apart, and within the run."""
    first, last = step_at("start", start, steps), step_at("end", end, steps)
    if start >= end:
        raise ValueError(f"start must be below end, got {start} and {end}.")
    first = min(first, steps - 1)
    return first, max(last, first + 1)


def saved_with(optimizer: Optimizer, **state: Any) -> dict[str, Any]:
    """Return a dict that goes into the optimizer's state dict, and is refilled when one is loaded."""
    optimizer.register_state_dict_post_hook(lambda _, saved: saved.update(baseline=dict(state)))
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: state.update(saved["baseline"]))
    return state


def hold_at_zero(model: nn.Module, optimizer: Optimizer, choose: Callable[[int], Masks | None]) -> Optimizer:
    """Zero the masked weights after each step. `choose` gets the steps done, and may return new masks."""
    state = saved_with(optimizer, steps=0, masks={})

    def after_step(*_: Any) -> None:
        state["steps"] += 1
        apply_masks(model, state["masks"])
        if masks := choose(state["steps"]):
            state["masks"] = masks
            apply_masks(model, masks)

    optimizer.register_step_post_hook(after_step)
    return optimizer
