"""A checker for a user's potential, which tests each map against its definition."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from smd.potentials.base import Potential, require_potential
from smd.potentials.coordinates import at_one, attributes, in_float64_reach, probes

_ROUNDING = 64 * torch.finfo(torch.float64).eps
_GAP = 1e-4  # between a weight and the neighbours that give its slopes, as a share of its size
_FAR_SIZES = (
    2 ** torch.cat([torch.arange(0, 10, device="cpu"), torch.arange(10, 61, 10, device="cpu")]).double()
)
_FEW_SIZES = torch.tensor([0.03, 0.11, 0.37, 0.9, 1.7], dtype=torch.float64, device="cpu")

# A law takes weights and a tolerance, and yields where it is broken, with what that means.
_Law = Callable[[Potential, Tensor, float], Iterator[tuple[Tensor, str]]]


def check_potential(potential: Potential, *, reach: float = 5.0, tolerance: float = 1e-6) -> None:
    """Raise a ValueError that lists what is wrong with a potential, and where.

    It checks that the maps work on each element and leave their argument alone, that `value` is
    strictly convex, that `mirror` is its derivative and grows without bound, that `inverse` undoes
    `mirror`, and that `prox` finds the minimum.

    Args:
        potential: The potential.
        reach: Weights up to this size are tried, as far as they are inside `potential.domain`.
        tolerance: The relative error that a map may have.

    Examples:
        >>> class DoubleWell(Potential):
        ...     def value(self, w):
        ...         return w**4 - w**2
        >>> check_potential(DoubleWell())  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: DoubleWell is not a valid potential:
        - value is not convex at w = ...
    """
    require_potential(potential)
    sizes = (
        torch.cat(
            [torch.linspace(0.01, 1, 100, device="cpu"), torch.logspace(-5, -2, 7, device="cpu")]
        ).double()
        * reach
    )
    _require(potential, sizes, tolerance, _elementwise)
    _require(potential, sizes, tolerance, _finite)
    _require(potential, sizes, tolerance, _convex)
    _require_unbounded(potential)
    _require(potential, sizes, tolerance, partial(_elementwise, maps=("inverse",)))
    _require(potential, sizes, tolerance, _derivative, _inverse, _prox)


def require_trainable(potential: Potential) -> None:
    """Raise for the gross faults that would make SMD fail silently: a quick `check_potential`."""
    potential.require_invertible()
    if potential.maps_verified:
        return
    _require(potential, _FEW_SIZES, 1e-2, _elementwise, share=True)
    require_convex(potential)
    _require_unbounded(potential)
    _require(potential, _FEW_SIZES, 1e-2, partial(_elementwise, maps=("inverse",)), share=True)
    _require(potential, _FEW_SIZES, 1e-2, _inverse, share=True)


def stores_its_centre(potential: Potential) -> bool:
    """Return whether a user's potential stores a tensor w₀ and is least there, as ψ(w − w₀) is."""
    if type(potential).maps_verified:  # a built-in one holds none, though `Weighted` may wrap one that does
        return any(
            stores_its_centre(inner) for inner in vars(potential).values() if isinstance(inner, Potential)
        )
    potential = in_float64_reach(potential)
    if not (potential.coordinate_shape() or any(isinstance(x, Tensor) for x in attributes(potential))):
        return False
    (zero,) = probes(potential, [0.0])
    with torch.no_grad():
        if potential.domain[0] < 0 < potential.domain[1]:
            return bool((potential.mirror(zero).abs() > _ROUNDING).any())
        minimum = potential.inverse(zero)  # an entropy's is never at zero
        return not torch.allclose(minimum.amin(), minimum.amax())


def require_convex(potential: Potential) -> None:
    """Raise if a potential is plainly not convex. It may have straight pieces."""
    if not potential.maps_verified:
        _require(potential, _FEW_SIZES, 1e-2, partial(_convex, gaps=(0.5,)), share=True)


def _require_unbounded(potential: Potential) -> None:
    """Raise if the mirror map levels off towards an end of the real line, as under a pseudo-Huber loss."""
    potential = in_float64_reach(potential)
    for side in (math.copysign(1, end) for end in potential.domain if math.isinf(end)):
        with torch.no_grad():
            duals = side * torch.cat([potential.mirror(w) for w in probes(potential, side * _FAR_SIZES)])
        # A formula may overflow far out, so each coordinate is judged at its last finite rise.
        rises = duals.diff(dim=0)
        last = (rises.isfinite().cumprod(dim=0).sum(dim=0, keepdim=True) - 1).clamp(min=0)
        bound = duals.gather(0, last)
        level = rises.gather(0, last).abs() < 1e-5 * (bound - duals[0]).abs() + _ROUNDING * bound.abs()
        if level.any():
            raise ValueError(
                f"{type(potential).__name__} is not a valid potential:\n- mirror is bounded: it levels off "
                f"at {side * bound[level][0]:.4g}, so a dual that steps past that has no weight. Add a term "
                "that grows faster than |w|, such as 0.01 * w**2."
            )


def _require(potential: Potential, sizes: Tensor, tolerance: float, *laws: _Law, share: bool = False) -> None:
    potential = in_float64_reach(potential)
    low, high = potential.domain
    points = torch.cat([sizes, -sizes, sizes.new_zeros(1)])
    points = points[(low < points - 2 * _GAP * points.abs()) & (points + 2 * _GAP * points.abs() < high)]
    faults: dict[str, float] = {}
    with torch.no_grad():
        for w in probes(potential, points, share):
            for broken, meaning in (found for law in laws for found in law(potential, w, tolerance)):
                if broken.any():
                    faults.setdefault(meaning, w[broken][0].item())
    if faults:
        lines = [f"- {meaning.format(f'at w = {place:.4g}')}" for meaning, place in faults.items()]
        raise ValueError("\n".join([f"{type(potential).__name__} is not a valid potential:", *lines]))


def _elementwise(
    potential: Potential, w: Tensor, tolerance: float, maps: tuple[str, ...] = ("value", "mirror")
) -> Iterator[tuple[Tensor, str]]:
    everywhere = torch.ones_like(w, dtype=torch.bool)
    for name in maps:
        given, function = w.clone(), getattr(potential, name)
        result = function(given)
        if not isinstance(result, Tensor) or result.shape != w.shape:
            yield everywhere, f"{name} must return a tensor with one element for each that it is given"
            return
        yield given != w, f"{name} changes its argument in place"
        alone = torch.cat([function(part.clone()) for part in w.tensor_split(2) if len(part)])
        mixed = ~alone.isclose(result, tolerance, 0, equal_nan=True)
        yield mixed, f"{name} {{}} depends on the other weights or on their number"


def _finite(potential: Potential, w: Tensor, tolerance: float) -> Iterator[tuple[Tensor, str]]:
    finite = potential.value(w.clone()).isfinite()
    yield ~finite, "value is not finite {}. If that is outside its domain, set `domain`"
    yield finite & ~potential.mirror(w.clone()).isfinite(), "mirror is not finite {}"


def _slopes(potential: Potential, w: Tensor, gap: float = _GAP) -> tuple[Tensor, Tensor, Tensor]:
    """Return the slopes of the chords to the left and right of w, and how far rounding may move them."""
    step = gap * torch.where(w == 0, 1e-3, w.abs())
    left, middle, right = (potential.value(w + side * step) for side in (-1, 0, 1))
    # A formula's terms may be as large as its value at 1 even where they cancel.
    size = middle.abs() + at_one(potential).abs().nan_to_num(1, 1) + 1
    return (middle - left) / step, (right - middle) / step, _ROUNDING * size / step


def _convex(
    potential: Potential, w: Tensor, tolerance: float, gaps: tuple[float, ...] = (_GAP, 0.05, 0.5)
) -> Iterator[tuple[Tensor, str]]:
    bent = torch.zeros_like(w, dtype=torch.bool)
    for gap in gaps:  # long chords see a wrong kink between two of the weights
        left, right, noise = _slopes(potential, w, gap)
        bent |= left - right > noise + tolerance * (left.abs() + right.abs())
    yield bent, "value is not convex {}: its slope falls"


def _derivative(potential: Potential, w: Tensor, tolerance: float) -> Iterator[tuple[Tensor, str]]:
    left, right, noise = _slopes(potential, w)
    dual = potential.mirror(w.clone())
    margin = noise + tolerance * dual.abs()
    yield (dual < left - margin) | (dual > right + margin), "mirror is not the derivative of value {}"


def _inverse(potential: Potential, w: Tensor, tolerance: float) -> Iterator[tuple[Tensor, str]]:
    dual = potential.mirror(w.clone())
    back = potential.inverse(dual.clone())
    lost = dual.isfinite() & ~back.isclose(w, tolerance, 1e-12)
    # Where rounding alone gives two weights one dual, either is a right answer.
    shared = potential.mirror(back.clone()).isclose(dual, _ROUNDING, 1e-14)
    straight = (potential.mirror(0.9 * w) == dual) & (dual != 0) & (w != 0)
    yield straight, "value is not strictly convex {}: mirror is constant there, so it has no inverse"
    yield lost & ~shared & ~straight, "inverse does not undo mirror {}"


def _prox(potential: Potential, w: Tensor, tolerance: float) -> Iterator[tuple[Tensor, str]]:
    for t in (0.3, 2.0):
        best = potential.prox(w.clone(), t)
        step = math.sqrt(tolerance) * (best.abs() + w.abs())
        least, *others = (
            potential.value(x.clone()) + (x - w) ** 2 / (2 * t) for x in (best, best - step, best + step)
        )
        beaten = torch.fmin(*others) < least - _ROUNDING * (1 + least.abs())
        yield beaten | ~best.isfinite(), "prox does not find the minimum {}"
