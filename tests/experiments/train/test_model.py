import pytest
import torch
import torchvision
from omegaconf import DictConfig

from smd.experiments.train.model import build, lay_out, resnet18, small_cnn

TORCHVISION = "smd.experiments.train.model.from_torchvision"


def test_the_sizes_are_the_documented_ones():
    model = resnet18(classes=10)
    assert sum(param.numel() for param in model.parameters()) == 11_173_962
    assert model.layer4[1].conv2.weight.abs().max() <= (512 * 9) ** -0.5  # torch's default init
    assert sum(param.numel() for param in small_cnn(classes=10).parameters()) == 242_474


@pytest.mark.parametrize(
    ("name", "side"), [("mobilenet_v3_small", 8), ("googlenet", 32), ("inception_v3", 299)]
)
@pytest.mark.slow
def test_a_torchvision_classifier_trains_on_small_grey_images(name, side):
    model = build(DictConfig({"_target_": TORCHVISION, "name": name}), 3, (1, 8, 8)).train()
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    assert model(torch.randn(2, 1, 8, 8)).shape == (2, 3)
    assert seen == [(2, 3, side, side)]


def test_a_torchvision_model_keeps_the_names_of_its_weights():
    plain = torchvision.models.shufflenet_v2_x0_5(num_classes=3)
    by_name = {"_target_": TORCHVISION, "name": "shufflenet_v2_x0_5"}
    for config in (by_name, {"_target_": "torchvision.models.shufflenet_v2_x0_5"}):
        assert not any(plain.load_state_dict(build(DictConfig(config), 3, (3, 8, 8)).state_dict()))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"_target_": TORCHVISION, "name": "resnet19"}, "no classifier 'resnet19'. Choose from alexnet"),
        ({"_target_": "torch.nn.Identity"}, r"must score 3 classes .* shape \(2, 3, 8, 8\)"),
        ({"_target_": "torch.nn.Linear", "in_features": 5, "out_features": 3}, "cannot take images of shape"),
        ({"_target_": "pathlib.Path"}, "must return a torch.nn.Module"),
    ],
)
def test_a_model_that_does_not_fit_is_named(config, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(DictConfig(config), 3, (3, 8, 8))


def test_resnet18_is_torchvisions_behind_its_stem_and_narrows_in_every_layer():
    ours, theirs = resnet18(10).eval(), torchvision.models.resnet18(num_classes=10).eval()
    theirs.conv1, theirs.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    images = torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(ours(images), theirs(images))
    widths = [[len(x) for x in model.parameters() if x.ndim == 4] for model in (resnet18(10, width=16), ours)]
    assert [4 * width for width in widths[0]] == widths[1]


@pytest.mark.parametrize("channels", [7, 8])
def test_a_narrow_strided_shortcut_gets_the_gradient_that_float64_gives(channels):
    convolution = torch.nn.Conv2d(channels, 14, 1, stride=2, bias=False)
    images = torch.randn(50, channels, 32, 32).contiguous(memory_format=torch.channels_last)
    weight = convolution.weight.detach().double().requires_grad_()
    torch.nn.functional.conv2d(images.double(), weight, stride=2).square().mean().backward()
    lay_out(convolution, torch.device("cpu"))
    convolution(images).square().mean().backward()
    torch.testing.assert_close(convolution.weight.grad, weight.grad.float())
