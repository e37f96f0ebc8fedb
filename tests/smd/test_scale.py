import pytest
import torch

from smd import SMD
from smd.continued import Continued
from smd.potentials import Lp, Potential, Tabulated, check_potential
from tests.cases import Exponential, descend


def scales(*tensors, stepped=None):
    optimizer = SMD([{"params": [tensor]} for tensor in tensors], potential=Lp(3))
    descend(optimizer, tensors[:stepped], 3)
    return [optimizer.state[tensor]["scale"] for tensor in tensors[:stepped]]


def varied(size):
    return torch.tensor([size, -size])


def test_the_scale_is_the_root_mean_square_at_the_first_step():
    tensor = torch.randn(70, 50, 3, 30).contiguous(memory_format=torch.channels_last) + 1
    expected = tensor.double().square().mean().sqrt().item()
    assert scales(tensor) == pytest.approx([expected], rel=1e-12)


def test_a_constant_tensor_takes_at_least_the_median_of_the_varied_ones():
    constants = [torch.zeros(4), torch.full([4], 1e-6), torch.full([4], -3.0), torch.zeros(0)]
    assert scales(*constants, varied(0.125), varied(0.5), varied(8.0), stepped=4) == pytest.approx(
        [0.5, 0.5, 3, 0.5]
    )


def test_noise_that_stands_in_for_zero_counts_as_zero():
    noise = [varied(1e-6), varied(2e-6), varied(1e-3)]
    assert scales(*noise, varied(0.003), varied(0.25), varied(0.5)) == pytest.approx(
        [0.25] * 3 + [0.003, 0.25, 0.5]
    )


def test_a_model_that_is_small_throughout_keeps_its_sizes():
    assert scales(varied(1e-6), varied(3e-6), torch.zeros(2)) == pytest.approx([1e-6, 3e-6, 2e-6])


def test_frozen_tensors_that_are_not_weights_are_passed_over():
    packed, lazy = torch.arange(4, dtype=torch.uint8), torch.nn.UninitializedParameter()
    assert scales(torch.zeros(2), varied(0.5), packed, lazy, stepped=2) == pytest.approx([0.5, 0.5])


def test_without_varied_tensors_the_scale_is_one():
    assert scales(torch.zeros(4), torch.full([4], 0.1)) == [1, 1]


@pytest.mark.parametrize(
    "potential", [Lp(1.1), Lp(3), Lp(10), Exponential(2.0)], ids=lambda x: type(x).__name__
)
def test_a_weight_the_size_of_the_scale_takes_sgds_step(potential):
    param = torch.tensor([0.02, -0.02], dtype=torch.float64)
    param.grad = torch.ones_like(param)
    SMD([param], lr=1e-9, potential=potential, fused=False).step()
    assert (param.new_tensor([0.02, -0.02]) - param).tolist() == pytest.approx([1e-9, 1e-9], rel=1e-5)


def pushed(p, shape, distance, backend):
    """Return a zero weight after its dual has moved by `distance`, beside a tensor whose scale is 1/8."""
    param, other = backend.param(torch.zeros(shape, dtype=torch.float64)), backend.param(varied(0.125))
    param.grad = -torch.ones_like(param)
    optimizer = backend.optimizer([param, other], lr=distance / 4, potential=Lp(p))
    for _ in range(4):
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    return param.flatten()[0].item()


def test_near_p_1_a_borrower_leaves_zero_at_the_median_and_then_takes_sgds_steps(backend):
    s = 0.125 * 0.25
    assert pushed(1.25, (2, 2), 0.0625, backend) == pytest.approx(s / 2**4)
    assert pushed(1.25, (2, 2), 0.125, backend) == pytest.approx(s)
    assert pushed(1.25, (2, 2), 3.125, backend) == pytest.approx(s + 3)


def test_at_large_p_a_borrowing_vector_gets_more_room_than_a_matrix(backend):
    for shape, s in {(2,): 0.375, (2, 2): 0.125}.items():
        assert pushed(10, shape, 1, backend) == pytest.approx(s * (9 / s) ** (1 / 9))


def test_with_nothing_to_borrow_from_a_zero_tensor_sees_lp_itself(backend):
    param = backend.param(torch.zeros(2))
    param.grad = -torch.ones_like(param)
    backend.optimizer([param], lr=8, potential=Lp(1.25)).step()
    assert param.tolist() == [2**4] * 2


def test_the_continued_potential_is_a_sound_one():
    check_potential(Continued(Lp(1.1), 1.0))


class FlatAtOne(Potential):
    def value(self, w):
        return (w - 1) ** 4 / 4


class KinkedAtOne(Potential):
    def value(self, w):
        return 2 * w**2 + (w - 1).abs()


def test_a_potential_that_is_straight_or_kinked_at_one_is_scaled_by_its_secant():
    assert KinkedAtOne().unit_curvature() == 9 / 8
    assert FlatAtOne().unit_curvature() == 8 / 8
    assert Tabulated([-2, -0.5, 0.5, 2], [-1.03, -1, 1, 1.03]).unit_curvature() == pytest.approx(2.02 / 8)
    assert Tabulated([-2, -0.5, 0.5, 2], [-7, -1, 1, 7]).unit_curvature() == pytest.approx(4)
