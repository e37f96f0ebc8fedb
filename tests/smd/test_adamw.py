"""MirrorAdamW as a replacement for torch.optim.AdamW. The `family` fixture runs SMD's own tests on it too."""

import inspect
import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from smd import SMD, MirrorAdamW
from smd.experiments.bench.measure import PeakMemory
from smd.potentials import ElasticNet, Lp
from tests.cases import EVERY_KIND, descend, distance, inside, name_of, slow

OPTIONS = [
    pytest.param(
        {"amsgrad": amsgrad, "maximize": maximize, "weight_decay": decay},
        id=f"{amsgrad}-{maximize}-{decay}",
        marks=[] if amsgrad == maximize == bool(decay) else pytest.mark.slow,
    )
    for amsgrad, maximize, decay in itertools.product((False, True), (False, True), (0, 0.1))
]


def test_it_takes_adamws_arguments_with_their_defaults():
    ours, theirs = (inspect.signature(kind).parameters.values() for kind in (MirrorAdamW, torch.optim.AdamW))
    assert [(x.name, x.kind, x.default) for x in ours][:-3] == [(x.name, x.kind, x.default) for x in theirs]


@pytest.mark.parametrize("options", OPTIONS)
def test_lp2_is_adamw_with_groups_and_late_gradients(backend, options):
    start = [torch.randn(shape, dtype=torch.float64) for shape in ((5, 3), (7,), ())]

    def run(kind, **more):
        params = [backend.param(x) for x in start]
        groups = [{"params": params[:2]}, {"params": params[2:], "betas": (0.0, 0.5), "eps": 0.1}]
        optimizer = kind(groups, lr=0.05, betas=(0.8, 0.9), **options, **more)
        for step in range(8):
            optimizer.zero_grad()
            descend(
                optimizer, params if step in (2, 4, 5) else params[::2], 1, size=1 / (1 + step), seed=step
            )
        saved = optimizer.state_dict()["state"]
        return params, {number: state | {"step": float(state["step"])} for number, state in saved.items()}

    assert_close(run(MirrorAdamW, fused=backend.fused), run(torch.optim.AdamW), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("potential", [Lp(3), *slow(*EVERY_KIND)], ids=name_of)
def test_in_float32_it_is_adamw_on_the_duals(native, potential):
    start = inside(potential, 0.5 + 0.2 * torch.rand(500))
    param, unit = native.param(start), 0.6 / potential.unit_curvature()
    dual = unit * potential.mirror(start.double() / 0.6)
    options = {"lr": 1e-3, "weight_decay": 0.1}
    descend(MirrorAdamW([param], potential=potential, scale=0.6, fused=native.fused, **options), [param], 100)
    descend(torch.optim.AdamW([dual], **options), [dual], 100)
    assert distance(param.cpu() - start, 0.6 * potential.inverse(dual / unit) - start) < 1e-3


def test_checkpoints_go_both_ways_between_it_and_adamw(native):
    param, twin = (native.param(torch.ones(5)) for _ in range(2))
    unbroken, saved = torch.optim.AdamW([twin], amsgrad=True), None
    for turn in range(4):
        optimizer = (
            MirrorAdamW([param], fused=native.fused) if turn % 2 else torch.optim.AdamW([param], amsgrad=True)
        )
        if saved:
            optimizer.load_state_dict(saved)
        descend(optimizer, [param], 3, seed=turn)
        descend(unbroken, [twin], 3, seed=turn)
        saved = optimizer.state_dict()
        saved["param_groups"][0]["fused"] = None
    assert_close(param, twin)
    assert saved["state"][0]["step"] == 12


def test_a_checkpoint_of_the_other_optimizer_is_refused():
    params = [torch.ones(3)]
    with pytest.raises(ValueError, match="not one of MirrorAdamW"):
        MirrorAdamW(params).load_state_dict(SMD(params).state_dict())


def test_the_betas_may_be_tensors_and_an_edit_to_the_step_count_stands(native):
    def run(kind, number, **more):
        param = native.param(torch.ones(5))
        optimizer = kind([param], betas=(number(0.5), number(0.75)), **more)
        descend(optimizer, [param], 3)
        optimizer.state[param]["step"] = torch.tensor(0.0)
        descend(optimizer, [param], 3)
        return param

    actual = run(MirrorAdamW, lambda x: torch.tensor(x, device=native.device), fused=native.fused)
    assert_close(actual, run(torch.optim.AdamW, float))


@pytest.mark.parametrize(
    ("potential", "state_bytes"),
    [(Lp(3), 8), pytest.param(ElasticNet(), 12, marks=pytest.mark.slow)],
    ids=str,
)
@pytest.mark.parametrize("fused", [True, False])
def test_its_memory_is_adamws_and_any_stored_dual(potential, state_bytes, fused):
    param = torch.randn(2, 2**21)
    optimizer = MirrorAdamW([param], potential=potential, fused=fused)
    descend(optimizer, [param], 1)
    with PeakMemory() as meter:
        optimizer.step()
    assert meter.peak < param.nbytes / 2
    assert sum(x.nbytes for x in optimizer.state[param].values()) // param.numel() == state_bytes


@pytest.mark.parametrize(
    ("p", "lr"),
    [
        (3, 1e-4),
        (3, 1e-7),
        *(
            pytest.param(p, lr, marks=pytest.mark.slow)
            for p, lr in ((4, 1e-6), (10, 1e-4), (10, 1e-7), (20, 1e-4))
        ),
    ],
)
def test_at_large_p_small_steps_move_the_weights_about_as_far_as_adamw_does(native, p, lr):
    start, grad = 0.1 * torch.randn(200_000), torch.randn(200_000)

    def change(kind, **options):
        param = native.param(start)
        param.grad = grad.to(native.device)
        for optimizer in 12 * [kind([param], lr, weight_decay=0, **options)]:
            optimizer.step()
        return (param.cpu() - start).norm()

    warmed, full = (change(MirrorAdamW, potential=Lp(p), scale=x, fused=native.fused) for x in ("auto", 0.1))
    assert 0.1 < warmed / change(torch.optim.AdamW) < 2 < full / warmed


@pytest.mark.parametrize("p", [2.5, 3])
def test_the_result_is_continuous_in_p(p):
    def run(p):
        param = torch.linspace(0.01, 0.2, 50, dtype=torch.float64)
        descend(MirrorAdamW([param], potential=Lp(p), fused=False), [param], 5)
        return param

    assert distance(run(p - 1e-8), run(p + 1e-8)) < 1e-7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"betas": (0.9, 1.0)}, r"betas\[1\] must be below 1"),
        ({"betas": (-0.1, 0.9)}, r"betas\[0\] must be finite and not negative"),
        ({"betas": 0.9}, "betas must be two numbers"),
        ({"betas": (0.9, 0.9, 0.9)}, "betas must be two numbers"),
        ({"eps": math.nan}, "eps must be finite"),
        ({"amsgrad": "yes"}, "amsgrad must be True or False"),
        ({"anchored": "yes"}, "anchored must be True or False"),
        ({"differentiable": True}, "MirrorAdamW does not support"),
    ],
)
def test_bad_options_fail_at_construction(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MirrorAdamW([torch.zeros(2)], **options)
