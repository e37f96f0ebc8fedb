"""The optimizer that a run's options name, with its potential or its baseline."""

from typing import Any, cast

from hydra.utils import instantiate
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.optim import Optimizer

from smd import group_parameters
from smd._weights import chosen_weights
from smd.experiments.report import plain
from smd.experiments.runs import removes_channels, settings
from smd.experiments.train import options


def build_optimizer(config: DictConfig, model: nn.Module, steps: int, example_input: Tensor) -> Optimizer:
    """Return the optimizer for a run of so many steps. A baseline may also narrow the model."""
    make = instantiate(config.optimizer, _partial_=True, _convert_="all")
    scope: dict[str, Any] = {"exclude": options.levels(config, "exclude")}
    if (options.has_target(config) or config.baseline is not None) and not chosen_weights(model, **scope):
        raise ValueError(f"exclude={config.exclude} leaves the model no weights to compress. Try exclude=[].")
    if removes_channels(settings(plain(config))):
        scope["example_input"] = example_input
    if config.baseline is not None:
        baseline = instantiate(config.baseline, _partial_=True, _convert_="all")
        return cast(Optimizer, baseline(model, make, steps, **scope))
    arguments: dict[str, Any] = {"params": list(model.named_parameters())}
    if options.has_target(config):
        arguments["potential"] = instantiate(config.potential, steps=config.potential.steps or steps)
        arguments["params"] = group_parameters(model, **scope)
    elif config.potential is not None:
        arguments["potential"] = instantiate(config.potential)
        if config.potential_on == "weights":
            arguments["params"] = group_parameters(model)
    return cast(Optimizer, make(**arguments))
