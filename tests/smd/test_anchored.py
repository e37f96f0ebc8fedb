"""`anchored=True`, which applies the potential to the change from the starting weights."""

import copy

import pytest
import torch
from torch.testing import assert_close

from smd import SMD, bregman_divergence, interpolate, total_potential
from smd.potentials import ElasticNet, Entropy, Hypentropy, Lp, Potential, Weighted
from tests.cases import OPTIMAL, descend, distance, name_of, slow

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}


@pytest.mark.parametrize(
    "potential", [Lp(1.5), *slow(Lp(1.1), Lp(2), Lp(10), ElasticNet(), Hypentropy(0.1))], ids=repr
)
def test_the_change_is_what_a_tensor_of_zeros_would_become(family, backend, potential):
    start = torch.randn(300, dtype=torch.float64)
    param, change = backend.param(start), torch.zeros_like(start)
    descend(backend.optimizer([param], potential=potential, anchored=True, **RECIPE), [param], 40)
    descend(family.optimizer([change], potential=potential, fused=False, **RECIPE), [change], 40)
    assert distance(param.cpu() - start, change) < 1e-9


def test_a_linear_model_ends_at_the_interpolator_nearest_to_its_start():
    X, y, start = (torch.randn(shape, dtype=torch.float64) for shape in ((5, 20), (5,), (20,)))
    param = start.clone()
    optimizer = SMD([param], lr=0.01, momentum=0.5, potential=Lp(1.5), anchored=True)
    for _ in range(3000):
        param.grad = X.T @ (X @ param - y)
        optimizer.step()
    assert distance(param - start, interpolate(X, y - X @ start, Lp(1.5)).weights) < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, *slow(torch.bfloat16)], ids=str)
def test_the_elastic_net_changes_few_weights_and_leaves_the_rest_bit_for_bit(family, native, dtype):
    start = torch.randn(5000).to(dtype)
    start[::50] = -0.0
    param = native.param(start)
    descend(native.optimizer([param], potential=ElasticNet(15), anchored=True, **RECIPE), [param], 100)
    changed = (param.detach().cpu().view(torch.uint8) != start.view(torch.uint8)).view(5000, -1).any(dim=1)
    assert 0 < changed.float().mean() < 0.2
    assert torch.equal(changed, param.cpu() != start)


@pytest.mark.slow
def test_a_large_p_gives_changes_of_equal_size_and_a_table_takes_the_size_of_the_change(family, native):
    sizes = []
    for potential in (Lp(2), Lp(10), OPTIMAL):
        param = native.param(torch.ones(2000))
        descend(
            native.optimizer([param], lr=1e-3, momentum=0.9, potential=potential, anchored=True), [param], 100
        )
        sizes.append((param.detach() - 1).abs())
    assert sizes[1].std() / sizes[1].mean() < 0.2 < 0.6 < sizes[0].std() / sizes[0].mean()
    assert 0.5 < sizes[2].norm() / sizes[0].norm() < 2


@pytest.mark.parametrize("potential", [Lp(1.5), *slow(Lp(2), Lp(10), ElasticNet())], ids=repr)
def test_decay_pulls_towards_the_start(family, native, potential):
    param = native.param(start := torch.randn(50, dtype=torch.float64))
    optimizer = native.optimizer([param], potential=potential, anchored=True, **RECIPE)
    descend(optimizer, [param], 5, size=0)
    assert torch.equal(param.cpu(), start)
    descend(optimizer, [param], 5)
    away = (param.cpu() - start).norm()
    optimizer.param_groups[0]["weight_decay"] = 10
    descend(optimizer, [param], 600, size=0)
    assert (param.cpu() - start).norm() < 0.05 * away


@pytest.mark.slow
@pytest.mark.parametrize("potential", [Lp(1.5), Lp(3), ElasticNet(0.5)], ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_changes_too_small_for_the_weights_add_up(family, native, potential, dtype):
    param, exact = native.param(torch.ones(8, dtype=dtype)), torch.ones(8, dtype=torch.float64)
    param.grad, exact.grad = -torch.ones_like(param), -torch.ones_like(exact)
    eps = torch.finfo(dtype).eps
    options = {"lr": eps / 8, "potential": potential, "anchored": True}
    for optimizer in 200 * [
        native.optimizer([param], **options),
        family.optimizer([exact], fused=False, **options),
    ]:
        optimizer.step()
    assert ((param.cpu() - exact).abs() < 0.05 * (exact - 1) + eps).all()


def test_the_anchor_is_the_weight_at_the_first_real_step_and_only_in_its_group(native):
    anchored, plain = params = [native.param(torch.full([4], torch.nan)) for _ in range(2)]
    optimizer = native.optimizer(
        [{"params": [anchored], "anchored": True}, {"params": [plain]}], weight_decay=1
    )
    for lr, fill in ((0, torch.nan), (0, 2), (0.5, 4), (0.5, 8)):
        for group, param in zip(optimizer.param_groups, params, strict=True):
            group["lr"] = lr
            param.data.fill_(fill)
        descend(optimizer, params, 1, size=0)
    assert (anchored.tolist(), plain.tolist()) == ([6] * 4, [4] * 4)


@pytest.mark.parametrize("dtype", [torch.float64, *slow(torch.float32, torch.bfloat16)], ids=str)
def test_resuming_is_bitwise_and_brings_the_option_along(family, native, dtype):
    param = native.param(torch.randn(100).to(dtype))
    optimizer = native.optimizer([param], potential=Lp(1.5), anchored=True, **RECIPE)
    descend(optimizer, [param], 3)
    resumed = native.optimizer([twin := native.param(param)])
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    descend(optimizer, [param], 30)
    descend(resumed, [twin], 30)
    assert torch.equal(twin, param)


def test_a_group_that_is_anchored_later_starts_a_new_scale():
    param, change = torch.randn(50, dtype=torch.float64), torch.zeros(50, dtype=torch.float64)
    optimizer = SMD([param], lr=0.01, potential=Lp(10), fused=False)
    descend(optimizer, [param], 3)
    optimizer.param_groups[0]["anchored"], start = True, param.clone()
    descend(optimizer, [param], 3)
    descend(SMD([change], lr=0.01, potential=Lp(10), fused=False), [change], 3)
    assert_close(param - start, change)


def test_only_a_checkpoint_of_torchs_optimizer_leaves_the_option_as_it_is():
    params = [torch.ones(3)]
    for source, anchored in ((torch.optim.SGD(params), True), (SMD(params), False)):
        optimizer = SMD(params, anchored=True)
        optimizer.load_state_dict(source.state_dict())
        assert optimizer.param_groups[0]["anchored"] is anchored


def test_the_logged_potential_is_that_of_the_change():
    param = (start := torch.randn(9)).clone()
    optimizer = SMD([param], lr=0.1, potential=Lp(3), scale=None, anchored=True, fused=False)
    assert total_potential(param, optimizer) == 0
    descend(optimizer, [param], 3)
    expected = pytest.approx((param - start).abs().pow(3).sum().item() / 3, rel=1e-5)
    assert total_potential(param, optimizer) == expected
    assert bregman_divergence(param, start, optimizer) == expected


def test_a_potential_for_positive_weights_is_refused():
    with pytest.raises(ValueError, match=r"anchored=True.*domain of Entropy"):
        SMD([torch.ones(3)], potential=Entropy(), anchored=True)


class Centred(Potential):
    def __init__(self, centre):
        self.centre = centre

    def value(self, w):
        return (w - self.centre) ** 2 / 2 + (w - self.centre) ** 4


class Relative(Centred):
    domain = (0, torch.inf)

    def value(self, w):
        return w * (w / self.centre).log() - w


@pytest.mark.parametrize(
    "make",
    [Centred, Relative, lambda centre: Weighted(Centred(centre), 2)],
    ids=["square", "entropy", "wrapped"],
)
def test_a_users_potential_around_weights_of_its_own_is_refused_unless_it_is_unscaled(family, make):
    param = (centre := torch.tensor([0.01, 0.02, 0.04], dtype=torch.float64)).clone()
    for scale in ("auto", 0.5):
        with pytest.raises(ValueError, match="anchored=True"):
            family.optimizer([param], potential=make(centre), scale=scale)
    descend(
        family.optimizer([param], potential=make(centre), scale=None, fused=False, **RECIPE),
        [param],
        5,
        size=0,
    )
    assert_close(param, centre)


@pytest.mark.parametrize("potential", [Centred(torch.zeros(3)), Relative(torch.ones(3))], ids=name_of)
def test_a_users_potential_that_holds_no_centre_is_taken(potential):
    assert SMD([torch.ones(3)], potential=potential).param_groups[0]["scale"] == "auto"
