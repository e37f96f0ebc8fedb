"""Checkpoints and copies."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.testing import assert_close

from smd import SMD, MirrorAdamW
from smd.potentials import ElasticNet, Hypentropy, Lp, Weighted
from tests.cases import EVERY_KIND, SKEWED, Exponential, Powers, descend, inside, name_of, slow
from tests.smd import ranks

RECIPE = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}


def saved_and_loaded(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


VARYING = [Weighted(Lp(3), torch.linspace(1, 2, 100)), ElasticNet(torch.linspace(0, 1, 100))]


@pytest.mark.parametrize("model_first", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.bfloat16)], ids=str)
@pytest.mark.parametrize("potential", EVERY_KIND + VARYING, ids=name_of)
def test_resuming_is_bitwise_equal_to_never_stopping(family, backend, potential, dtype, model_first):
    params = [backend.param(inside(potential, torch.randn(100)).to(dtype)) for _ in range(2)]
    optimizer = backend.optimizer(params, potential=potential, dampening=0.1, **RECIPE)
    descend(optimizer, params[:1], 3)

    twins = [backend.param(torch.ones_like(param)) for param in params]
    resumed = backend.optimizer(twins, potential=potential if type(potential) is Exponential else Lp(2))
    loads = [
        lambda: [twin.data.copy_(param) for twin, param in zip(twins, params, strict=True)],
        lambda: resumed.load_state_dict(saved_and_loaded(optimizer)),
    ]
    for load in loads if model_first else reversed(loads):
        load()

    descend(optimizer, params, 3, seed=1)
    descend(resumed, twins, 3, seed=1)
    assert_close(twins, params, rtol=0, atol=0)


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), ElasticNet(0.5), Hypentropy(0.1)], ids=repr)
def test_resuming_at_every_step_of_a_moving_scale_changes_no_bit(family, native, potential):
    params, twins = (
        [native.param(torch.linspace(-size, size, 5000)) for size in (0, 0.01)] for _ in range(2)
    )
    optimizer, resumed = (native.optimizer(x, potential=potential, **RECIPE) for x in (params, twins))
    for step in range(52):
        descend(optimizer, params, 1, seed=step)
        descend(resumed, twins, 1, seed=step)
        resumed.load_state_dict(saved_and_loaded(resumed))
    assert_close(twins, params, rtol=0, atol=0)


def test_an_optimizer_goes_back_to_its_own_checkpoint(family, backend):
    param = backend.param(torch.randn(100))
    optimizer = backend.optimizer([param], potential=Lp(1.1), **RECIPE)
    descend(optimizer, [param], 3)
    weights, saved, results = param.detach().clone(), saved_and_loaded(optimizer), []
    for _ in range(3):
        descend(optimizer, [param], 3, seed=1)
        results.append(param.detach().clone())
        optimizer.load_state_dict(saved)
        param.data.copy_(weights)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("file", "own"),
    [
        ("checkpoint_v2.pt", Exponential()),
        ("checkpoint_v1.pt", Exponential()),
        ("checkpoint_v1_more_kinds.pt", Powers(torch.tensor([1.5, 2, 3]))),
    ],
)
def test_a_checkpoint_of_each_version_loads(file, own):
    saved = torch.load(Path(__file__).with_name(file), weights_only=True)
    params = saved["weights"]
    optimizer = SMD([{"params": [param]} for param in params], potential=own)
    optimizer.load_state_dict(saved["optimizer"])
    starts = [param.clone() for param in params]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    for number, (param, expected) in enumerate(
        zip(params, saved["weights_after_a_step_on_ones"], strict=True)
    ):
        state, group = saved["optimizer"]["state"][number], optimizer.param_groups[number]
        if state.get("borrowed") and group["potential"] == Lp(1.1):
            # It trained under another potential beyond its scale, and now takes ℓp's step from its weights.
            s = float(optimizer.state[param]["scale"])
            dual = 10 * s * Lp(1.1).mirror(starts[number] / s)
            buffer = group["momentum"] * state["momentum_buffer"] + 1 + group["weight_decay"] * dual
            expected = s * Lp(1.1).inverse((dual - group["lr"] * buffer) / (10 * s))
        assert_close(param, expected)


@pytest.mark.parametrize("kind", [SMD, MirrorAdamW])
def test_a_stored_checkpoint_with_anchors_and_targets_in_mid_ramp_loads(kind):
    saved = torch.load(Path(__file__).with_name("checkpoint_v2_targets.pt"), weights_only=True)[kind.__name__]
    params = saved["weights"]
    optimizer = kind([{"params": [param]} for param in params], fused=False)
    optimizer.load_state_dict(saved["optimizer"])
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    assert_close(params, saved["weights_after_a_step_on_ones"])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("potential", [Lp(1.1), Lp(3), SKEWED], ids=name_of)
def test_a_distributed_checkpoint_loads_into_a_model_that_was_left_empty(family, tmp_path, potential):
    """Torch takes a step at rate 0 on the empty model, to learn which entries to read."""
    model = torch.nn.Linear(5, 3)
    optimizer = family.optimizer(model.parameters(), potential=potential, **RECIPE)
    descend(optimizer, list(model.parameters()), 3)
    dcp.save(
        dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True)),
        checkpoint_id=tmp_path,
    )

    twin = torch.nn.Linear(5, 3, device="meta").to_empty(device="cpu")
    twin.weight.data.fill_(torch.nan), twin.bias.data.fill_(1e9)
    resumed = family.optimizer(twin.parameters(), potential=potential, **RECIPE)
    ranks.load(twin, resumed, tmp_path)
    descend(optimizer, list(model.parameters()), 20)
    descend(resumed, list(twin.parameters()), 20)
    assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("potential", "expected"),
    [(Lp(1.25), 0.03125), (Lp(10), 0.375), (Weighted(Lp(1.25), 2), 0.125), (Weighted(Lp(10), 2), 0.125)],
    ids=repr,
)
def test_a_borrowed_scale_of_version_1_becomes_the_one_that_the_tensor_trained_at(potential, expected):
    optimizer = SMD([param := torch.zeros(3)], potential=potential)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: {"scale": 0.125, "borrowed": True}}})
    assert float(optimizer.state[param]["scale"]) == expected


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_version_1_distributed_checkpoint_loads(tmp_path):
    saved = torch.load(Path(__file__).with_name("checkpoint_v1_distributed.pt"), weights_only=True)
    dcp.save(saved["checkpoint"], checkpoint_id=tmp_path)  # its own files hold pickles
    model = torch.nn.Linear(5, 3)
    optimizer = SMD(model.parameters(), potential=Lp(1.2), **RECIPE)
    ranks.load(model, optimizer, tmp_path)
    for param in model.parameters():
        param.grad = torch.ones_like(param)
    optimizer.step()
    assert_close(model.state_dict(), saved["weights_after_a_step_on_ones"])


class Wrapper(torch.optim.Optimizer):
    """Shares the groups and the state of another optimizer, as sharpness-aware minimisation does."""

    def __init__(self, params, make, **options):
        super().__init__(params, {})
        self.inner = make(self.param_groups, **options)
        self.param_groups, self.state = self.inner.param_groups, self.inner.state

    def step(self):
        self.inner.step()

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.inner.param_groups, self.inner.state = self.param_groups, self.state


@pytest.mark.parametrize(
    "keep", [saved_and_loaded, lambda x: copy.deepcopy(x.state_dict())], ids=["file", "copy"]
)
@pytest.mark.parametrize("potential", [Lp(2), Lp(1.1), Lp(3), SKEWED], ids=name_of)
def test_a_wrapper_that_loads_our_state_itself_resumes_16_bit_weights_bitwise(
    family, native, potential, keep
):
    param = native.param(torch.randn(100).bfloat16())
    optimizer = Wrapper([param], native.optimizer, potential=potential, **RECIPE)
    descend(optimizer, [param], 3)
    resumed = Wrapper([twin := native.param(param)], native.optimizer, potential=potential, **RECIPE)
    resumed.load_state_dict(keep(optimizer))
    descend(optimizer, [param], 20)
    descend(resumed, [twin], 20)
    assert torch.equal(twin, param)
    assert {type(x) for x in optimizer.inner.state_dict()["state"][0].values()} <= {torch.Tensor, tuple}


def test_a_checkpoint_of_torchs_optimizer_loads_with_its_momentum(family, backend):
    param = torch.randn(5, device=backend.device)
    theirs = family.counterpart([param], dampening=0.5, **RECIPE)
    descend(theirs, [param], 3)
    twin = param.clone()
    optimizer = backend.optimizer([twin])
    optimizer.load_state_dict(theirs.state_dict())
    descend(theirs, [param], 3)
    descend(optimizer, [twin], 3)
    assert_close(twin, param)


def test_a_checkpoint_with_another_potential_of_the_users_is_refused():
    params = [torch.randn(3)]
    saved = saved_and_loaded(SMD(params, potential=Exponential(1.0)))
    with pytest.raises(ValueError, match="class Exponential, but the optimizer has Lp"):
        SMD(params).load_state_dict(saved)
    with pytest.raises(ValueError, match="another mirror map"):
        SMD(params, potential=Exponential(2.0)).load_state_dict(saved)
    saved["param_groups"][0]["potential"]["version"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        SMD(params, potential=Exponential(1.0)).load_state_dict(saved)


def test_a_users_potential_with_its_coordinates_in_another_order_is_refused():
    params, p = [torch.randn(3)], torch.tensor([1.5, 2, 3])
    saved = saved_and_loaded(SMD(params, potential=Weighted(Powers(p), 2)))
    SMD(params, potential=Powers(p.clone())).load_state_dict(saved)
    with pytest.raises(ValueError, match="another mirror map"):
        SMD(params, potential=Powers(p.flip(0))).load_state_dict(saved)


def test_a_checkpoint_of_another_model_is_refused_and_changes_nothing():
    other = [torch.randn(4)]
    source = SMD(other, **RECIPE)
    descend(source, other, 1)
    optimizer = SMD([("bias", torch.randn(3))], lr=7.0)
    with pytest.raises(ValueError, match=r"momentum of parameter 'bias' of shape \(3,\) has shape \(4,\)"):
        optimizer.load_state_dict(source.state_dict())
    with pytest.raises(ValueError, match=r"have \[2\] tensors, and the optimizer's \[1\]"):
        optimizer.load_state_dict(SMD([*other, torch.ones(1)]).state_dict())
    with pytest.raises(ValueError, match=r"not one of SMD or its counterpart.*betas"):
        optimizer.load_state_dict(torch.optim.Adam([torch.ones(3)]).state_dict())
    assert optimizer.param_groups[0]["lr"] == 7
    assert not optimizer.state


def test_hooks_see_plain_data_and_float32_state_and_their_changes_stand():
    param, seen = torch.randn(3).bfloat16(), []
    optimizer = SMD([param], potential=Lp(3), **RECIPE)
    descend(optimizer, [param], 1)

    def replace(_, saved):
        return {**saved, "state": {0: {**saved["state"][0], "momentum_buffer": torch.full([3], 0.1)}}}

    optimizer.register_state_dict_post_hook(
        lambda _, saved: seen.append(saved["param_groups"][0]["potential"])
    )
    optimizer.register_load_state_dict_pre_hook(replace)
    optimizer.register_load_state_dict_post_hook(lambda own: seen.append(own.state[param]["momentum_buffer"]))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen[0] == {"version": 1, "kind": "Lp", "p": 3}
    assert torch.equal(seen[1], torch.full([3], 0.1))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
@pytest.mark.parametrize("potential", [SKEWED, Exponential(), *VARYING], ids=name_of)
def test_a_copy_trains_its_own_tensors(family, backend, duplicate, potential):
    param = backend.param(torch.randn(100))
    optimizer = backend.optimizer([param], potential=potential, **RECIPE)
    descend(optimizer, [param], 3)
    twin, copied = duplicate((param, optimizer))
    descend(optimizer, [param], 3)
    descend(copied, [twin], 3)
    assert torch.equal(twin, param)


def test_built_in_potentials_load_safely_as_objects(tmp_path):
    potentials, w = [*EVERY_KIND[:-1], *VARYING], torch.rand(100)
    torch.save(potentials, tmp_path / "potentials.pt")
    loaded = torch.load(tmp_path / "potentials.pt", weights_only=True)
    assert_close([x.mirror(w) for x in loaded], [x.mirror(w) for x in potentials], rtol=0, atol=0)
