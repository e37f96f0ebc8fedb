"""Each baseline reaches its target under any optimizer, and resumes."""

import io
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from smd import compress
from smd.experiments.train import baselines
from tests.smd.compress.networks import GPT, ResNet, images, tokens

pytestmark = pytest.mark.usefixtures("one_thread")

STEPS = 12
ADAMW, SGD = partial(torch.optim.AdamW, lr=0.01), partial(torch.optim.SGD, lr=0.1, momentum=0.9)


def train(model, optimizer, inputs, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (model(inputs) - 1).square().mean().backward()
        optimizer.step()


def zeros(*layers):
    return float(torch.cat([layer.weight.flatten() == 0 for layer in layers]).float().mean())


def cnn():
    layers = [nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3), nn.Conv2d(4, 2, 1)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def is_sparse(model):
    return 0.75 <= zeros(model[1], model[3]) < 0.752


def is_two_of_four(model):
    return all((model[place].weight.unflatten(1, (2, 4)).count_nonzero(2) == 2).all() for place in (1, 3))


def has_levels(count):
    # torchao's levels differ in their last bits on the steps that refit them.
    return lambda model: {len(row.round(decimals=5).unique()) for row in model[1].weight} == {count}


def has_half_of_the_channels(model):
    return [int(model[place].weight.flatten(1).any(1).sum()) for place in (0, 1, 3, 4)] == [8, 4, 2, 2]


CHANNELS = {"share": 0.5, "example_input": torch.zeros(1, 3, 8, 8)}
CASES = [
    ("gradual_pruning", {"share": 0.75, "period": 2}, is_sparse),
    ("prune_and_fine_tune", {"at": 0.3}, is_two_of_four),
    ("straight_through", {"bits": 1}, has_levels(2)),
    ("straight_through", {"bits": "ternary", "start": 0}, has_levels(3)),
    ("straight_through", {"bits": 2, "by": "tensor"}, has_levels(4)),
    ("narrow", CHANNELS, has_half_of_the_channels),
    ("torch_pruning", CHANNELS | {"at": 0.3}, has_half_of_the_channels),
    pytest.param("pat", {"share": 0.75}, is_sparse, marks=pytest.mark.slow),
    pytest.param("parq", {"bits": 1}, has_levels(2), marks=pytest.mark.slow),
    pytest.param("parq", {"bits": "ternary", "by": "tensor"}, has_levels(3), marks=pytest.mark.slow),
    pytest.param("parq", {"bits": 2, "start": 0.2}, has_levels(4), marks=pytest.mark.slow),
]


@pytest.mark.parametrize("make", [SGD, ADAMW], ids=["sgd", "adamw"])
@pytest.mark.parametrize(("name", "options", "is_reached"), CASES)
def test_a_baseline_reaches_its_target_and_resumes_bitwise(name, options, is_reached, make):
    model, resumed, inputs, file = cnn(), cnn(), images(), io.BytesIO()
    optimizer, second = (
        getattr(baselines, name)(own, make, STEPS, exclude=["first", "last"], **options)
        for own in (model, resumed)
    )
    train(model, optimizer, inputs, 5)
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    train(model, optimizer, inputs, STEPS - 5)
    assert is_reached(model)
    assert len(model[0].weight.unique()) == model[0].weight.numel()

    for own, state in zip((resumed, second), torch.load(io.BytesIO(file.getvalue())), strict=True):
        own.load_state_dict(state)
    train(resumed, second, inputs, STEPS - 5)
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_gradual_pruning_follows_the_cubic():
    model, inputs, shares = nn.Linear(100, 10), torch.randn(4, 100), []
    optimizer = baselines.gradual_pruning(model, SGD, 10, share=0.8, start=0.2, end=0.6, period=2)
    for _ in range(10):
        train(model, optimizer, inputs, 1)
        shares.append(zeros(model))
    assert shares == pytest.approx([0, 0, 0, 0.7, 0.7, 0.8, 0.8, 0.8, 0.8, 0.8])


def test_straight_through_agrees_with_the_usual_detach():
    model, inputs = nn.Linear(30, 3, bias=False), torch.randn(8, 30)
    latent = model.weight.detach().clone().requires_grad_()
    plain = SGD([latent])

    def rounded():
        return latent + (latent.sign() * latent.abs().mean(1, keepdim=True) - latent).detach()

    train(lambda x: x @ latent.T, plain, inputs, 1)
    train(lambda x: x @ rounded().T, plain, inputs, 5)
    train(model, baselines.straight_through(model, SGD, 6, bits=1, start=0), inputs, 6)
    torch.testing.assert_close(model.weight, rounded())


def test_channels_held_at_zero_train_as_if_removed():
    model, inputs = ResNet().double(), images().double()
    plain = partial(torch.optim.SGD, lr=0.1)
    optimizer = baselines.torch_pruning(model, plain, 4, share=0.5, example_input=inputs, at=0.25)
    train(model, optimizer, inputs, 1)
    small = compress.shrink(model, inputs)
    train(model, optimizer, inputs, 3)
    train(small, plain(small.parameters()), inputs, 3)
    assert (small.stem[0].out_channels, small.inner[0].out_channels) == (4, 3)
    torch.testing.assert_close(small(inputs), model(inputs))


@pytest.mark.parametrize("name", ["narrow", "torch_pruning"])
def test_a_transformer_loses_half_of_its_neurons(name):
    model, inputs = GPT(), tokens()
    train(model, getattr(baselines, name)(model, ADAMW, 4, share=0.5, example_input=inputs), inputs, 4)
    assert model.mlp[1].weight.any(1).sum() == 12


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gradual_pruning", {"share": 0.5, "start": 0.8}, "start must be below end"),
        ("gradual_pruning", {"share": 0.5, "end": 70}, "end must be a share"),
        ("prune_and_fine_tune", {}, r"0\.weight has 3 inputs"),
        ("straight_through", {"bits": 1.5}, "bits must be"),
    ],
)
def test_a_mistake_is_refused_before_training(name, options, message):
    before = deepcopy(model := cnn())
    with pytest.raises(ValueError, match=message):
        getattr(baselines, name)(model, SGD, STEPS, **options)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
