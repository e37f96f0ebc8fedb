"""Which channels are tied, against what can be read off each network."""

import sys
from copy import deepcopy

import pytest
import torch
from torch import nn

from smd._channels import tied_channels
from tests.smd.compress.networks import GPT, Branches, ResNet, gpt2, images, tokens


def described(channel_set):
    return channel_set.count, {(member.name, member.dim, member.role) for member in channel_set.members}


def mlp(first, second, count, dim=0):
    outputs = {(f"{first}.weight", dim, "output"), (f"{first}.bias", 0, "output")}
    return count, {*outputs, (f"{second}.weight", 1 - dim, "input")}


def test_a_resnet_has_residual_and_inner_channels():
    def made_by(name):
        return {
            (f"{name}.0.weight", 0, "output"),
            (f"{name}.1.weight", 0, "norm"),
            (f"{name}.1.bias", 0, "norm"),
        }

    readers = {("inner.0.weight", 1, "input"), ("head.weight", 1, "input")}
    assert list(map(described, tied_channels(ResNet(), images()))) == [
        (8, made_by("stem") | made_by("outer") | readers),
        (6, made_by("inner") | {("outer.0.weight", 1, "input")}),
    ]


def test_positions_follow_concatenation_and_flattening():
    left, right = (
        {x.name: x.channels.tolist() for x in own.members} for own in tied_channels(Branches(), images())
    )
    assert left["norm.weight"] == left["activation.weight"] == [0, 1, 2, -1, -1, -1, -1]
    assert right["depthwise.0.weight"] == [0, 1, 2, 3]
    assert right["norm.bias"] == [-1, -1, -1, 0, 1, 2, 3]
    assert right["head.weight"] == [-1] * 12 + [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4


def test_a_transformer_has_only_its_mlps():
    assert list(map(described, tied_channels(GPT(), tokens()))) == [mlp("mlp.1", "mlp.3", 24)]
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).bfloat16()
    (found,) = tied_channels(layer, (torch.zeros(2, 5, 8).bfloat16(),))
    assert described(found) == mlp("linear1", "linear2", 12)


@pytest.mark.slow
def test_gpt2_has_only_its_mlps():
    names = [f"transformer.h.{layer}.mlp" for layer in range(2)]
    found = tied_channels(gpt2(), {"input_ids": tokens()})
    assert list(map(described, found)) == [mlp(f"{own}.c_fc", f"{own}.c_proj", 64, dim=1) for own in names]


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(1, keepdim=True)


class Normalised(nn.Module):
    def forward(self, x):
        return x / x.square().mean(1, keepdim=True).sqrt()


@pytest.mark.parametrize(
    "between",
    [
        nn.GroupNorm(2, 8),
        nn.LayerNorm([8, 8, 8]),
        nn.BatchNorm2d(8, affine=False),
        nn.Sigmoid(),
        nn.Softmax(1),
        nn.Conv2d(8, 8, 1, groups=2),
        nn.ChannelShuffle(2),
        Centred(),
        Normalised(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_channels_that_matter_at_zero_are_left_out(between):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), between, nn.Conv2d(8, 5, 1), nn.ReLU(), nn.Conv2d(5, 2, 1))
    for param in model.parameters():
        nn.init.zeros_(param)  # under which any removal would seem harmless
    assert list(map(described, tied_channels(model, images()))) == [mlp("2", "4", 5)]


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_model_and_the_random_state_are_left_as_they_were(context):
    model, batch = ResNet(), images()
    model(batch).sum().backward()
    model.inner.eval().requires_grad_(False)

    def facts():
        flags = [own.training for own in model.modules()] + [own.requires_grad for own in model.parameters()]
        return deepcopy(
            [model.state_dict(), [x.grad for x in model.parameters()], flags, torch.get_rng_state()]
        )

    before = facts()
    with context():
        assert len(tied_channels(model, batch)) == 2
    torch.testing.assert_close(facts(), before, rtol=0, atol=0)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(ValueError, match="does not run on example_input"):
        tied_channels(ResNet(), torch.zeros(2, 5))
    monkeypatch.setitem(sys.modules, "torch_pruning", None)
    with pytest.raises(ImportError, match=r"smd-torch\[channels\]"):
        tied_channels(ResNet(), images())
