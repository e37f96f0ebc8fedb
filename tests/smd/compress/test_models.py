"""Pruning, quantising, recalibrating and shrinking whole models."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune as torch_prune
from torch.utils.data import DataLoader, TensorDataset

from smd import compress
from smd._weights import chosen_weights
from tests.smd.compress.networks import GPT, Branches, ResNet, gpt2, images, tokens

pytestmark = pytest.mark.usefixtures("one_thread")


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0, equal_nan=True)


def count(model):
    return sum(param.numel() for param in model.parameters())


@pytest.mark.parametrize("by", ["weight", "tensor"])
def test_pruning_agrees_with_torchs(by):
    model = ResNet()
    expected = deepcopy(model)
    layers = [(own, "weight") for own in (expected.inner[0], expected.outer[0], expected.head)]
    for ranked in [layers] if by == "weight" else [[own] for own in layers]:
        torch_prune.global_unstructured(ranked, torch_prune.L1Unstructured, amount=0.7)
    for own in layers:
        torch_prune.remove(*own)
    compress.prune(model, 0.7, by=by, exclude="first")
    assert_same(model, expected)


def test_blocks_run_along_the_inputs():
    model = nn.ModuleList([nn.Linear(8, 3), nn.Conv2d(8, 3, 3), nn.ConvTranspose1d(8, 3, 2)])
    before = deepcopy(model)
    compress.prune(model, 0.5, block=4)
    for layer, old, dim in zip(model, before, (1, 1, 0), strict=True):
        sizes, old_sizes = (
            own.weight.abs().movedim(dim, -1).reshape(-1, 4).sort().values for own in (layer, old)
        )
        assert not sizes[:, :2].any()
        assert sizes[:, 2:].equal(old_sizes[:, 2:])


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("embeddings", "places qkv mix mlp.1 mlp.3"),
        (["head", "first"], "qkv mix mlp.1 mlp.3"),  # the head is tied to the embedding
        (["last", "m*"], "places qkv"),
        (["mlp", "qkv.weight"], "places embedding mix"),
    ],
)
def test_exclude(exclude, left):
    assert [name.removesuffix(".weight") for name in chosen_weights(GPT(), exclude)] == left.split()


def test_an_emptied_layer_is_named():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    nn.init.constant_(model[1].weight, 1e-9)
    with pytest.warns(UserWarning, match=r"empties 1\.weight"):
        compress.prune(model, 0.6)


@pytest.mark.parametrize("by", ["channel", "tensor"])
@pytest.mark.parametrize("bits", [1, "ternary", 2, 4, 8])
def test_quantising_is_near_the_best_of_a_fine_search(bits, by):
    layer = nn.Linear(500, 6)
    layer.weight.data = torch.randn(6, 500) * torch.rand(6, 1)
    shape = (6 if by == "channel" else 1, -1)
    before, bias = layer.weight.detach().clone().view(shape), layer.bias.clone()
    compress.quantize(layer, bits, by=by)
    after = layer.weight.detach().view(shape)
    low, high = (-1, 1) if bits in (1, "ternary") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    steps = torch.linspace(-1.2, 1.2, 400)[:, None, None] * before.abs().amax(1, keepdim=True) / high
    codes = before.sign() if bits == 1 else (before / steps).round().clamp(low, high)
    best = (steps * codes - before).square().sum(2).amin(0).sum()
    assert (after - before).square().sum() <= 1.1 * best
    assert max(len(row.unique()) for row in after) <= (2 if bits == 1 else high - low + 1)
    assert layer.bias.equal(bias)


@pytest.mark.parametrize("bits", [1, "ternary", 2])
def test_zeros_survive_quantising(bits):
    model = ResNet()
    compress.prune(model, 0.8)
    model.inner[0].weight.data[0] = 0
    zeros = [param == 0 for param in model.parameters()]
    compress.quantize(model, bits)
    assert not any(param[own].any() for param, own in zip(model.parameters(), zeros, strict=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: compress.prune(model, 90), "from 0 to 1, got 90"),
        (lambda model: compress.prune(model, 0.5, by="row"), "by must be"),
        (lambda model: compress.prune(model, 0.5, by="channel"), "needs an example_input"),
        (lambda model: compress.prune(model, 0.5, block=4, exclude="stem"), r"outer\.0\.weight has 6 inputs"),
        (lambda model: compress.prune(model, 0.3, block=4), "not a whole number"),
        (lambda model: compress.prune(model, 0.5, exclude="stme"), "exclude has 'stme'"),
        (lambda model: compress.prune(model, 0.5, exclude="*"), "no matrices"),
        (lambda model: compress.prune(model.parameters(), 0.5), "the model itself"),
        (lambda model: compress.quantize(model, 0), "bits must be"),
        (lambda model: compress.quantize(model, "binary"), "bits must be"),
        (lambda model: compress.quantize(model, 4, by="row"), "by must be"),
        (lambda model: compress.recalibrate(model, []), "no batches"),
        (lambda model: compress.recalibrate(model, images()), "several batches"),
        (lambda model: compress.recalibrate(model, [images(), torch.zeros(2, 5, 8, 8)]), "channels"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, message):
    (model := ResNet())(images())
    before = deepcopy(model)
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call(model)
    assert_same(model, before)


def test_weights_that_are_not_finite_are_refused():
    model = ResNet()
    model.head.weight.data[0, 0] = torch.nan
    before = deepcopy(model)
    with pytest.raises(ValueError, match=r"head\.weight must hold finite"):
        compress.quantize(model, 4)
    assert_same(model, before)


def test_recalibrating_measures_the_data_without_dropout():
    model = nn.Sequential(nn.Dropout(), nn.Linear(3, 2), nn.BatchNorm1d(2))
    model[2].eval().running_mean.fill_(9)
    inputs = torch.randn(40, 3)
    compress.recalibrate(model, DataLoader(TensorDataset(inputs, torch.zeros(40)), batch_size=10))
    torch.testing.assert_close(model[2].running_mean, model[1](inputs).mean(0))
    torch.testing.assert_close(model[2].running_var, model[1](inputs).view(4, 10, 2).var(1).mean(0))
    assert ([layer.training for layer in model], model[2].momentum) == ([True, True, False], 0.1)


def torchvision_model(name):
    import torchvision

    return lambda: torchvision.models.get_model(name, num_classes=5)


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 64, batch_first=True)


def decoder():
    norm = nn.InstanceNorm2d(8, affine=True, track_running_stats=True)
    return nn.Sequential(nn.ConvTranspose2d(3, 8, 2), norm, nn.ReLU(), nn.ConvTranspose2d(8, 2, 2))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(8, 20), nn.Linear(8, 20), nn.Linear(20, 8, bias=False)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


@pytest.mark.parametrize(
    ("make", "draw", "most"),
    [
        (ResNet, images, 0.35),
        (Branches, images, 0.5),
        (decoder, images, 0.51),
        (Gated, lambda: torch.randn(3, 5, 8), 0.5),
        (GPT, tokens, 0.85),
        (encoder, lambda: torch.randn(3, 5, 8), 0.65),
        pytest.param(gpt2, tokens, 0.75, marks=pytest.mark.slow),
        pytest.param(torchvision_model("resnet18"), images, 0.26, marks=pytest.mark.slow),
        pytest.param(torchvision_model("mobilenet_v3_small"), images, 0.3, marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_shrinking_keeps_the_outputs_and_survives_a_file(make, draw, most, tmp_path):
    model, fresh, inputs = make().double().eval(), make().double().eval(), draw()
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    for param in model.parameters():
        param += 0.05 * torch.randn_like(param)
    compress.prune(model, 0.5, by="channel", example_input=inputs)
    before = deepcopy(model)
    small = compress.shrink(model, inputs[:1])
    assert type(small) is type(model)
    assert count(small) <= most * count(model)
    torch.testing.assert_close(small(inputs)[0], model(inputs)[0])

    compress.save(small, tmp_path / "small")
    compress.load(fresh, tmp_path / "small", shrunk=True)
    assert repr(fresh) == repr(small)
    assert fresh(inputs)[0].equal(small(inputs)[0])
    with torch.enable_grad():
        small.train()(inputs)[0].sum().backward()
    for tensor in small.state_dict().values():
        tensor.zero_()
    assert_same(model, before)


def test_a_channel_is_dead_by_its_norm_or_by_its_readers():
    model, inputs = ResNet().eval(), images()
    for norm in (model.stem[1], model.inner[1], model.outer[1]):
        nn.init.uniform_(norm.bias, 0.5, 1)
    with torch.no_grad():
        model.inner[1].weight[0] = model.inner[1].bias[0] = 0
        model.outer[0].weight[:, 1] = 0
        model.inner[0].weight[2] = 0  # its norm's bias lives on
        model.stem[1].weight[3] = model.stem[1].bias[3] = 0  # the branch still writes to it
    small = compress.shrink(model, inputs)
    assert (small.inner[0].out_channels, small.inner[1].num_features, small.head.in_features) == (4, 4, 8)
    torch.testing.assert_close(small(inputs), model(inputs))


def test_a_zero_norm_does_not_silence_a_layer_beside_it():
    model, inputs = ResNet().eval(), images()
    model.outer[1] = nn.Identity()
    model.stem[1].weight.data[:4] = 0
    with pytest.warns(UserWarning, match="no dead channels"):
        assert count(compress.shrink(model, inputs)) == count(model)


def test_an_excluded_layer_keeps_its_channels():
    compress.prune(model := ResNet(), 0.5, by="channel", exclude="first", example_input=images())
    small = compress.shrink(model, images())
    assert (small.stem[0].out_channels, small.inner[0].out_channels) == (8, 3)


def test_a_layer_keeps_one_channel():
    model, inputs = ResNet().eval(), images()
    model.inner[1].weight.data.zero_()
    small = compress.shrink(model, inputs)
    assert small.inner[0].out_channels == 1
    torch.testing.assert_close(small(inputs), model(inputs))
