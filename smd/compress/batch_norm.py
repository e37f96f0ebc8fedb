"""Measuring batch norm's statistics anew."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from smd._calls import map_tensors, run_on
from smd._layers import BATCH_NORMS
from smd._weights import require_model


@torch.no_grad()
def recalibrate(model: nn.Module, batches: Iterable[Any]) -> None:
    """Measure the running statistics of every batch norm anew, in place, after the weights have changed.

    They become the plain mean over the batches, with dropout off. A few thousand samples are enough. The
    model keeps its mode, and after an error its old statistics. Without batch norm, nothing happens.

    Args:
        model: The model.
        batches: Training data, such as a `DataLoader`. A batch is a tensor, a dict of keyword
            arguments, or a tuple or list whose first item is the input. It is moved to the model's device.

    Examples:
        >>> model = nn.BatchNorm1d(1)
        >>> recalibrate(model, [torch.tensor([[1.0], [3.0]]), torch.tensor([[5.0], [7.0]])])
        >>> model.running_mean
        tensor([4.])
    """
    require_model(model)
    if isinstance(batches, torch.Tensor | Mapping):
        raise TypeError("recalibrate takes several batches. Put a single one in a list.")
    norms = [
        layer for layer in model.modules() if isinstance(layer, BATCH_NORMS) and layer.track_running_stats
    ]
    if not norms:
        return
    device = next(iter([*model.parameters(), *model.buffers()])).device
    modes = {layer: layer.training for layer in model.modules()}
    before = {norm: (norm.momentum, deepcopy(norm.state_dict())) for norm in norms}
    measured = False
    try:
        model.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        count = 0
        for batch in batches:
            inputs = batch[0] if isinstance(batch, tuple | list) else batch
            run_on(model, map_tensors(inputs, lambda tensor: tensor.to(device)))
            count += 1
        if not count:
            raise ValueError("recalibrate got no batches.")
        measured = True
    finally:
        for norm, (momentum, state) in before.items():
            norm.momentum = momentum
            if not (measured and norm.num_batches_tracked):  # a branch for training only has not run
                norm.load_state_dict(state)
        for layer, training in modes.items():
            layer.training = training
