"""Random potentials, shapes, dtypes and options, against the update as the manual states it."""

from dataclasses import dataclass

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp
from tests.cases import OPTIMAL, SKEWED, Exponential, descend, inside

pytestmark = pytest.mark.slow
POTENTIALS = [*map(Lp, (1.1, 1.5, 2, 2.7, 10)), SKEWED, OPTIMAL, ElasticNet(0.2), Hypentropy(0.3), Entropy()]


@dataclass
class Case:
    shapes: list
    dtype: torch.dtype
    options: dict
    seed: int

    def params(self, backend):
        """Each tensor has its dimensions in a random order in memory."""
        torch.manual_seed(self.seed)
        tensors = [torch.randn(shape).permute(torch.randperm(len(shape)).tolist()) for shape in self.shapes]
        tensors = [inside(self.options["potential"], x.clamp(-2, 2) + 0.1 * x.sign()) for x in tensors]
        return [backend.param(tensor.to(self.dtype)) for tensor in tensors]


@st.composite
def cases(draw):
    momentum = draw(st.sampled_from([0, 0.5, 0.9]))
    nesterov = bool(momentum) and draw(st.booleans())
    options = {
        "potential": draw(st.sampled_from([*POTENTIALS, Exponential(0.5)])),
        "scale": draw(st.sampled_from([None, 0.7, 2.0])),
        "lr": draw(st.floats(2**-10, 2**-4, width=32)),
        "momentum": momentum,
        "nesterov": nesterov,
        "dampening": 0 if nesterov else draw(st.sampled_from([0, 0.3])),
        "weight_decay": draw(st.sampled_from([0, 0.1])),
        "maximize": draw(st.booleans()),
    }
    shapes = st.lists(st.lists(st.integers(0, 19), max_size=3), min_size=1, max_size=4)
    dtypes = st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16])
    return Case(draw(shapes), draw(dtypes), options, draw(st.integers(0, 1000)))


def seeded(test):
    """Each new combination costs a kernel, so the examples are few."""
    quick = settings(max_examples=30, derandomize=True, database=None, deadline=None)
    return settings(quick, suppress_health_check=list(HealthCheck))(given(case=cases())(test))


@seeded
def test_steps_follow_the_update_in_float64(native, case):
    params, options = case.params(native), dict(case.options)
    optimizer = native.optimizer(params, **options)
    potential, scale = options.pop("potential"), options.pop("scale")
    s, unit = (scale, scale / potential.unit_curvature()) if scale else (1, 1)

    # SMD is SGD on the duals.
    duals = [unit * potential.mirror(param.detach().cpu().double() / s) for param in params]
    least = (s * potential.inverse(torch.zeros((), dtype=torch.float64))).to(case.dtype)
    for dual, param in zip(duals, params, strict=True):
        dual[param.cpu() == least] = 0  # a weight that is ψ's minimum, rounded, starts at that minimum
    sgd, largest = torch.optim.SGD(duals, **options), [dual.abs() for dual in duals]
    for step in range(4):
        descend(optimizer, params, 1, size=1, seed=step)
        for dual, param in zip(duals, params, strict=True):
            dual.grad = param.grad.cpu().double()
        sgd.step()

    # A weight is right if it is the rounded weight of a dual that is right to within rounding.
    wide = torch.promote_types(case.dtype, torch.float32)
    for param, dual, size in zip(params, duals, largest, strict=True):
        slack = 200 * torch.finfo(wide).eps * (size + 1)
        low, high = (s * potential.inverse((dual + side * slack) / unit) for side in (-1, 1))
        weight = param.detach().cpu()
        assert ((low.to(case.dtype) <= weight) & (weight <= high.to(case.dtype))).all()


@seeded
def test_a_resume_and_a_zero_update_change_no_bit(native, case):
    params, twins = case.params(native), case.params(native)
    optimizer = native.optimizer(params, **case.options)
    stopped, resumed = (native.optimizer(twins, **case.options) for _ in range(2))
    descend(optimizer, params, 2)
    descend(stopped, twins, 2)
    resumed.load_state_dict(stopped.state_dict())
    descend(optimizer, params, 2, seed=1)
    descend(resumed, twins, 2, seed=1)
    resumed.param_groups[0]["lr"] = 0
    descend(resumed, twins, 1)
    assert all(map(torch.equal, params, twins))
