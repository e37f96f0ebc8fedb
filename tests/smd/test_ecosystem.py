"""SMD among torch's schedulers, hooks, scalers and clipping."""

import pytest
import torch
from torch.optim import lr_scheduler
from torch.testing import assert_close

from smd import SMD
from smd._engine.launch import FusedBatch
from smd.potentials import Lp
from tests.cases import descend

SCHEDULES = {
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=10),
    "momentum from zero": lambda optimizer: lr_scheduler.CyclicLR(optimizer, 0, 0.5, 2, base_momentum=0),
    "warm-up and cosine": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [
            lr_scheduler.LambdaLR(optimizer, lambda step: step / 3),
            lr_scheduler.CosineAnnealingLR(optimizer, 6),
        ],
        milestones=[3],
    ),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("tensors", [False, True], ids=["floats", "tensors"])
def test_a_scheduler_drives_it_as_it_does_torchs(family, backend, schedule, tensors):
    def run(make, number):
        param = backend.param(torch.ones(3))
        optimizer = make([param], lr=number(0.1), momentum=0.9, weight_decay=number(0.25))
        scheduler = SCHEDULES[schedule](optimizer)
        for step in range(9):
            descend(optimizer, [param], 1, seed=step)
            scheduler.step()
        return param

    number = (lambda x: torch.tensor(x, device=backend.device)) if tensors else float
    assert_close(run(backend.optimizer, number), run(family.counterpart, float))


def test_a_new_rate_builds_no_kernel_and_no_tables(family, kernel, monkeypatch):
    param = kernel.param(torch.randn(5))
    optimizer = kernel.optimizer([param], momentum=0.9, weight_decay=0.1, potential=Lp(3))
    descend(optimizer, [param], 1)
    monkeypatch.delattr("smd._engine.update.build")
    monkeypatch.setattr(FusedBatch, "prepare", None)
    for lr in (1, 0, torch.tensor([0.5], device=kernel.device, dtype=torch.float64), 0.1):
        before = param.detach().clone()
        optimizer.param_groups[0].update(lr=lr, momentum=0.8, weight_decay=0.2)
        descend(optimizer, [param], 1)
        assert torch.equal(param, before) == (lr == 0)


def test_a_group_added_later_trains_as_it_would_alone(family, backend):
    first, late, alone = (backend.param(torch.linspace(-1, 2, 5)) for _ in range(3))
    optimizer = backend.optimizer([("first", first)], lr=0.1, momentum=0.9, potential=Lp(3))
    descend(optimizer, [first], 2)
    optimizer.add_param_group({"params": [("late", late)], "potential": Lp(1.5)})
    descend(optimizer, [late], 3)
    descend(backend.optimizer([alone], lr=0.1, momentum=0.9, potential=Lp(1.5)), [alone], 3)
    assert torch.equal(late, alone)
    assert [group["param_names"] for group in optimizer.state_dict()["param_groups"]] == [["first"], ["late"]]


def test_step_hooks_run_around_the_update(backend):
    param, seen = backend.param(torch.tensor([2.0])), []
    optimizer = backend.optimizer([param], lr=3, potential=Lp(3), scale=None)
    optimizer.register_step_pre_hook(lambda *_: setattr(param, "grad", torch.ones_like(param)))
    optimizer.register_step_post_hook(lambda *_: seen.append(param.item()))
    optimizer.step()
    assert seen == [1]


def test_a_step_can_run_inside_the_backward_pass(backend):
    param = backend.param(torch.tensor([2.0]))
    optimizer = backend.optimizer([param], lr=3, potential=Lp(3), scale=None)
    param.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    param.sum().backward()
    assert param.item() == 1


def test_a_first_step_in_inference_mode_does_not_stop_later_ones(family, backend):
    def run(inference):
        param = backend.param(torch.linspace(-1, 2, 5))
        optimizer = backend.optimizer([param], momentum=0.9, potential=Lp(1.1))
        with torch.inference_mode(inference):
            descend(optimizer, [param], 1)
        descend(optimizer, [param], 2)
        return param

    assert torch.equal(run(True), run(False))


@pytest.mark.parametrize("clip", [False, True])
def test_a_grad_scaler_skips_the_steps_that_overflow_and_changes_no_other(family, backend, clip):
    def run(scaled):
        param = backend.param(torch.linspace(-1, 2, 20))
        optimizer = backend.optimizer([param], lr=0.1, momentum=0.9, dampening=0.5, potential=Lp(1.1))
        scaler = torch.amp.GradScaler(backend.device, enabled=scaled)
        for size in (1e38, 1, 2, 1e38, 3) if scaled else (1, 2, 3):
            optimizer.zero_grad()
            scaler.scale(size * param.sin().sum()).backward()
            if clip:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_([param], 0.5)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == (2**14 if scaled else 1)
        return param

    assert torch.equal(run(True), run(False))


def test_the_step_uses_the_clipped_gradient():
    param = torch.tensor([2.0, 2.0], requires_grad=True)
    (param @ torch.tensor([30.0, 40.0])).backward()
    torch.nn.utils.clip_grad_norm_([param], 5)
    SMD([param], lr=0.5, potential=Lp(3), scale=None).step()
    assert param.square().tolist() == pytest.approx([2.5, 2])
