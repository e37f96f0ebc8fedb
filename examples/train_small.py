"""Train a CNN on CIFAR-10 to a sparsity or a bit width, and save it as a small file.

python examples/train_small.py --target ternary
"""

import argparse
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn
from tqdm import trange

from smd import SMD, compress, group_parameters
from smd.potentials import Quantized, Sparse

TARGETS = {
    "sparse": lambda steps: Sparse(0.9, steps),
    "2:4": lambda steps: Sparse(0.5, steps, block=4),
    "channels": lambda steps: Sparse(0.5, steps, by="channel"),
    "ternary": lambda steps: Quantized("ternary", steps),
}
BATCH, DEVICE = 128, "cuda" if torch.cuda.is_available() else "cpu"


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 32, 2), (32, 64, 2), (64, 128, 2), (128, 128, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    return model.to(DEVICE, memory_format=torch.channels_last)


def images(folder: Path, train: bool) -> tuple[Tensor, Tensor]:
    data = torchvision.datasets.CIFAR10(folder, train, download=True)
    pixels = torch.as_tensor(data.data, device=DEVICE).permute(0, 3, 1, 2)
    return pixels / 64 - 2, torch.as_tensor(data.targets, device=DEVICE)


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, default="sparse")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder for the download")
    parser.add_argument("--file", type=Path, default=Path("model.safetensors"))
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model, (x, y) = network(), images(options.data, train=True)
    example = x[:2] if options.target == "channels" else None  # shows which channels are tied
    groups = group_parameters(model, exclude=["first", "last"], example_input=example)
    target = TARGETS[options.target](options.steps)
    optimizer = SMD(groups, lr=0.2, momentum=0.9, weight_decay=5e-4, potential=target)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=options.steps)
    for _ in trange(options.steps, desc="training"):
        batch = torch.randint(len(x), [BATCH])
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()
    print(*optimizer.progress())

    if example is not None:
        model = compress.shrink(model.eval(), example)
    print(compress.summary(model))
    compress.save(model, options.file)

    # Whoever gets the file needs only the architecture.
    shipped, (x, y) = network().eval(), images(options.data, train=False)
    compress.load(shipped, options.file, shrunk=example is not None)
    with torch.no_grad():
        accuracy = (torch.cat([shipped(part).argmax(1) for part in x.split(500)]) == y).float().mean().item()
    print(f"{options.file} has {options.file.stat().st_size:,} bytes, and a test accuracy of {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
