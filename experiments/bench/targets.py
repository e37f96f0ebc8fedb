"""Time a step towards each target in turns with fused SGD's and with torchao's."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import cycle, product
from typing import Any

import torch
import torchvision
from omegaconf import DictConfig
from torch import Tensor, nn
from tqdm import tqdm

from smd import SMD, group_parameters
from smd.experiments.bench.measure import PeakMemory, describe, fused_option, time_in_turns
from smd.experiments.checks import as_list, choose_device, require_flags
from smd.experiments.report import Report
from smd.experiments.train.baselines import parq, pat
from smd.potentials import Potential, Quantized, Sparse

_STEPS, _WARM_UP_STEPS = 400, 150  # so that the timed steps lie on the ramps, where thresholds move
_EXCLUDE = ("first", "last")
_RECIPE: dict[str, Any] = {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}
_TARGETS: dict[str, tuple[Potential, Callable[..., torch.optim.Optimizer] | None]] = {
    "sparse": (Sparse(0.9, _STEPS), partial(pat, share=0.9)),
    "2:4": (Sparse(0.5, _STEPS, block=4), None),
    "channels": (Sparse(0.5, _STEPS, by="channel"), None),
    "1 bit": (Quantized(1, _STEPS), partial(parq, bits=1, by="tensor")),
    "4 bits by channel": (Quantized(4, _STEPS, by="channel"), partial(parq, bits=4, by="channel")),
}
_HEADER = ("network", "target", "SMD ms", "SGD ms", "SMD/SGD", "torchao/SMD", "state B/weight", "temporaries")


def run(config: DictConfig, report: Report) -> None:
    """Run the suite."""
    require_flags(config, "torchao")
    device, names = choose_device(config.device, float64=False), as_list(config, "targets")
    if unknown := [name for name in names if name not in _TARGETS]:
        raise ValueError(f"There is no target {unknown[0]!r}. Choose from {', '.join(_TARGETS)}.")
    torch.manual_seed(0)
    cases = []
    for network, name in tqdm(list(product(as_list(config, "networks"), names)), unit="case", desc="targets"):
        cases.append({"network": network, "target": name, **_case(network, name, device, config)})
        report.save("running", cases=cases)
    print(f"\n{(machine := describe(device))}")
    report.table("time", _HEADER, list(map(_row, cases)))
    report.finish("finished", machine=machine, cases=cases)


def _network(name: str) -> tuple[nn.Module, Tensor]:
    """Return a network and an input."""
    if name == "gpt2":
        layers = (nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(12))
        return nn.Sequential(nn.Linear(768, 768), *layers, nn.Linear(768, 768)), torch.zeros(1, 2, 768)
    if name not in (known := torchvision.models.list_models(torchvision.models)):
        raise ValueError(f"There is no network {name!r}. Choose from gpt2, {', '.join(known)}.")
    return torchvision.models.get_model(name).to(memory_format=torch.channels_last), torch.zeros(2, 3, 64, 64)


def _case(network: str, name: str, device: torch.device, config: DictConfig) -> dict[str, Any]:
    (target, rival), (model, example) = _TARGETS[name], _network(network)
    # On the CPU, fused SGD is much slower on channels-last tensors, so it gets the layout that suits it.
    models = {"smd": model.to(device), "sgd": deepcopy(model).to(memory_format=torch.contiguous_format)}
    groups = group_parameters(
        model, exclude=_EXCLUDE, example_input=example.to(device) if name == "channels" else None
    )
    optimizers: dict[str, torch.optim.Optimizer] = {
        "smd": SMD(groups, **_RECIPE, potential=target, fused=fused_option(device)),
        "sgd": torch.optim.SGD(models["sgd"].parameters(), **_RECIPE, fused=True),
    }
    if rival and config.torchao:
        models["torchao"] = deepcopy(model)
        make = partial(torch.optim.SGD, **_RECIPE, fused=True)
        optimizers["torchao"] = rival(models["torchao"], make, _STEPS, exclude=_EXCLUDE)

    # Three sets of random gradients take turns, so that the duals do not move in a straight line.
    gradient_sets = cycle([[1e-3 * torch.randn_like(x) for x in model.parameters()] for _ in range(3)])

    def hand_out_grads() -> None:
        for grad, *params in zip(
            next(gradient_sets), *(x.parameters() for x in models.values()), strict=True
        ):
            for param in params:
                param.grad = grad if grad.stride() == param.stride() else torch.empty_like(param).copy_(grad)

    ours, count = optimizers["smd"], sum(map(torch.numel, model.parameters()))
    hand_out_grads()
    for optimizer in 2 * list(optimizers.values()):
        optimizer.step()
    with PeakMemory() as meter:
        ours.step()
    for _ in range(_WARM_UP_STEPS):
        hand_out_grads()
        ours.step()
    held = {
        x.data_ptr(): x.nbytes
        for entry in ours.state.values()
        for x in entry.values()
        if isinstance(x, Tensor)
    }
    return {
        "seconds": time_in_turns(
            {who: x.step for who, x in optimizers.items()}, hand_out_grads, device, config.rounds
        ),
        "state_bytes_per_weight": sum(held.values()) / count,
        "temporary_bytes_per_weight": meter.peak / count,
    }


def _row(case: dict[str, Any]) -> list[str]:
    seconds = case["seconds"]
    return [
        case["network"],
        case["target"],
        *(f"{1e3 * seconds[who]:#.3g}" for who in ("smd", "sgd")),
        f"{seconds['smd'] / seconds['sgd']:.2f}",
        f"{seconds['torchao'] / seconds['smd']:.0f}" if "torchao" in seconds else "",
        *(f"{case[f'{kind}_bytes_per_weight']:.1f}" for kind in ("state", "temporary")),
    ]
