"""Unstructured sparsity, where one threshold spends the budget of a whole parameter group.

The threshold is found on the device by counting, without a sort. The pass that moves the duals counts how
many lie below each of six candidates, which surround the last threshold plus its trend. The counts are
summed over the group, and bracket the quantile. The next pass sets the weights at the bracket's upper end, so
there are never too few zeros, and seldom too many. If there are, it is repeated after a count at six
candidates inside the bracket.

Each tensor keeps its own copy of the search, so the state follows the tensors into shards and checkpoints.
"""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from smd._codegen.program import Reduction
from smd._engine.update import Search, Update
from smd.optim.rule import Inputs
from smd.optim.scalars import SCALARS_KEY
from smd.optim.targets.rule import TargetRule
from smd.potentials import Sparse

EXCESS = 1e-3  # the most by which the share of zeros may pass its target
_EXCESS_ON_THE_RAMP = 1e-2
_OFFSETS = (-8, -1, 0, 1, 8)  # of the first candidates from the guess, in spacings; one more is zero
_ROUNDS = 9  # each narrows the bracket sevenfold
_DAMPING = 0.5  # of a pruned dual's step, as in Feather, so that fewer weights flicker in and out of the mask
_FLOOR = 0.1  # the least density of a tensor, as a part of its group's

_CANDIDATES, _COUNTS, _TOTALS = (
    tuple(f"{name}{number}" for number in range(len(_OFFSETS) + 1))
    for name in ("candidate", "count", "total")
)
# "high" is the group's threshold, and "threshold" the tensor's own, which is about "relief" times that.
SAVED = ("high", "threshold", "relief", "zeros", "estimate", "guess", "trend", "spacing")
_UNSAVED = ("low", "low_count", "high_count", "searching", "largest", *_CANDIDATES, *_TOTALS, *_COUNTS)
_BUDGET = ("weights", "least_zeros", "most_zeros")


def budget(target: Sparse, weights: int) -> dict[str, float]:
    """Return the coefficients for a group of so many weights."""
    margin = weights >> 17 if weights > 2**24 else 0  # for the rounding of counts in float32
    least = target.zeros_among(weights) + margin
    most = max(least, math.floor((target.share + EXCESS) * weights) - margin)
    return dict(zip(_BUDGET, map(float, (weights, least, most)), strict=True))


class BudgetRule(TargetRule[Sparse]):
    """The passes that move the duals, search for the threshold and set the weights."""

    def update(self, grad_dtype: torch.dtype) -> Update:
        blank = self._blank(grad_dtype, SAVED, _UNSAVED)
        blank = replace(blank, coefficients=blank.coefficients + _BUDGET)
        counts: dict[str, Reduction] = dict.fromkeys(_COUNTS, "sum")
        move = replace(
            blank, per_tensor=self._guess, per_element=self._move, reductions={**counts, "largest": "max"}
        )
        prune = replace(blank, per_tensor=self._narrow, per_element=self._prune)
        recount = replace(blank, per_element=_recount, reductions=counts, gate="searching")
        column = blank.scalars.index
        in_tensor, totals = (slice(column(names[0]), column(names[-1]) + 1) for names in (_COUNTS, _TOTALS))
        search = Search(partial(_prunable, in_tensor, column("size")), totals, _ROUNDS)
        passes = (move, prune, recount, replace(prune, gate="searching"))
        return Update(str(self.target), passes, SCALARS_KEY, search=search)

    def _guess(self, inputs: Inputs) -> dict[str, Tensor]:
        """Start a search, with an alpha-beta filter's guess and candidates spaced by its recent errors."""
        estimate, zero = inputs["estimate"], torch.zeros_like(inputs["size"])
        error = torch.where(inputs["guess"] > 0, (estimate / inputs["guess"] - 1).clamp(-0.1, 0.1), 0.1)
        trend = (inputs["trend"] + 0.3 * error).clamp(-0.1, 0.3)
        spacing = (0.8 * inputs["spacing"] + 0.2 * error.abs()).clamp(1e-6, 0.08)
        guess = estimate * (1 + trend)
        candidates = [zero, *(guess * (1 + offset * spacing) for offset in _OFFSETS)]
        return (
            self._next_step(inputs)
            | dict(zip(_CANDIDATES, candidates, strict=True))
            | {"guess": guess, "trend": trend, "spacing": spacing, "relief": self._relief(inputs)}
            | {
                "low": zero,
                "low_count": zero,
                "high": zero + math.inf,
                "high_count": zero + inputs["weights"],
            }
            | {"searching": zero + 1}
        )

    def _relief(self, inputs: Inputs) -> Tensor:
        """Return the factor that lowers a nearly empty tensor's threshold, to prevent layer collapse."""
        relief, kept = (
            torch.where(inputs["relief"] > 0, inputs["relief"], 1),
            inputs["size"] - inputs["zeros"],
        )
        share = inputs["least_zeros"] / inputs["weights"] * self.target.reached(inputs["progress"])
        floor = _FLOOR * (1 - share) * inputs["size"]
        lowered = 0.97 * torch.where(inputs["high"] > 0, inputs["threshold"] / inputs["high"], 1)
        raised = torch.where(kept > 2 * floor + 1, (1.01 * relief).clamp(max=1), relief)
        return torch.where((kept < floor) & (lowered > 0), lowered, raised)

    def _narrow(self, inputs: Inputs) -> dict[str, Tensor]:
        """Narrow the bracket by the group's counts, and set the threshold at its upper end."""
        progress, searching = inputs["progress"], inputs["searching"] > 0
        least = inputs["least_zeros"] * self.target.reached(progress)
        on_ramp = least + (_EXCESS_ON_THE_RAMP * (inputs["weights"] - least)).clamp(min=1)
        most = torch.where(
            progress < 1, on_ramp + (inputs["most_zeros"] - inputs["least_zeros"]), inputs["most_zeros"]
        )
        low, low_count, high, high_count = (inputs[x] for x in ("low", "low_count", "high", "high_count"))
        zeros = inputs["zeros"]
        for candidate, count, in_tensor in (
            [inputs[x] for x in names] for names in zip(_CANDIDATES, _TOTALS, _COUNTS, strict=True)
        ):
            under = searching & (count < least) & (candidate >= low)
            over = searching & (count >= least) & (candidate < high)
            low, low_count = torch.where(under, candidate, low), torch.where(under, count, low_count)
            high, high_count = torch.where(over, candidate, high), torch.where(over, count, high_count)
            zeros = torch.where(over, in_tensor, zeros)

        # A positive float's bits rise with its logarithm, so even steps in them suit a bracket of any width.
        start, stop = (end.float().view(torch.int32) for end in (low, high))
        candidates = {
            name: (start + ((stop - start).float() * (place / (len(_CANDIDATES) + 1))).int()).view(
                torch.float32
            )
            for place, name in enumerate(_CANDIDATES, start=1)
        }
        towards_high = (((least + most) / 2 - low_count) / (high_count - low_count).clamp(min=1)).clamp(
            max=1.1
        )
        below_largest = inputs["largest"] * (1 - torch.finfo(high.dtype).eps)  # so that no tensor is emptied
        return {name: candidate.to(high.dtype) for name, candidate in candidates.items()} | {
            "low": low,
            "low_count": low_count,
            "high": high,
            "high_count": high_count,
            "zeros": zeros,
            "searching": (searching & (high_count > most) & (stop - start > 1)).to(high.dtype),
            "estimate": torch.where(high < math.inf, low + (high - low) * towards_high, low),
            "threshold": torch.minimum(high * inputs["relief"], below_largest),
        }

    def _move(self, inputs: Inputs) -> dict[str, Tensor]:
        maps = (
            partial(x, threshold=inputs["threshold"]) for x in (self.target.weight_of, self.target.dual_of)
        )
        pruned = inputs["dual"].abs() < inputs["threshold"]
        rate = inputs["lr"] * torch.where(pruned, _DAMPING, torch.ones_like(inputs["dual"]))
        state = self._advanced({**inputs, "lr": rate}, *maps)
        return state | _counts(state["dual"].abs(), inputs) | {"largest": state["dual"].abs()}

    def _prune(self, inputs: Inputs) -> dict[str, Tensor]:
        return self._weight(inputs, self.target.weight_of(inputs["dual"], inputs["threshold"]))


def _recount(inputs: Inputs) -> dict[str, Tensor]:
    return _counts(inputs["dual"].abs(), inputs)


def _counts(size: Tensor, inputs: Inputs) -> dict[str, Tensor]:
    return {
        count: (size <= inputs[candidate] * inputs["relief"]).to(size.dtype)
        for count, candidate in zip(_COUNTS, _CANDIDATES, strict=True)
    }


def _prunable(counts: slice, size: int, table: Tensor) -> Tensor:
    """Return each tensor's counts, less the largest weight, which it always keeps."""
    return torch.minimum(table[:, counts], table[:, size, None] - 1)
