"""Torch-Pruning's dependency graph (Fang et al., "DepGraph", 2023), read as plain groups of layers."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from smd._layers import CONVOLUTIONS, is_conv1d, with_tensors

# The names of autograd nodes that divide a width into parts, such as heads, or that attend.
_MIXING = re.compile("split|unbind|softmax|attention|bmm", re.IGNORECASE)


class Tie(NamedTuple):
    """A layer that produces a group's channels or else reads them, and the channel at each position."""

    layer: nn.Module
    produces: bool
    channel_at: dict[int, int]


def dependency_groups(
    model: nn.Module, run: Callable[[nn.Module], list[Tensor]], can_cut: Callable[[nn.Module, bool], bool]
) -> Iterator[list[Tie]]:
    """Yield the layers that are tied to the output channels of a linear layer or convolution, itself first.

    Args:
        model: A model whose parameters require gradients. It is not touched.
        run: Calls a model, and returns its outputs.
        can_cut: Whether a layer can lose output channels (True) or input channels (False). A group is left
            out if one of its layers cannot, or if it reaches an output, a bare parameter or attention.
    """
    try:
        import torch_pruning
    except ImportError as error:
        raise ImportError(
            "Finding a model's channels needs Torch-Pruning: pip install 'smd-torch[channels]'"
        ) from error
    traced = with_tensors(model, {})
    for name, layer in list(traced.named_modules()):
        if is_conv1d(layer):
            traced.set_submodule(name, _as_linear(layer))
    layers = dict(zip(traced.modules(), model.modules(), strict=True))
    ends = (torch_pruning.ops.OPTYPE.OUTPUT, torch_pruning.ops.OPTYPE.PARAMETER)
    refused: list[nn.Module] = []

    def allows(node: Any, handler: Any) -> bool:
        if node.module in layers:
            return can_cut(layers[node.module], graph.is_out_channel_pruning_fn(handler))
        return node.type not in ends and not _MIXING.search(type(node.grad_fn).__name__)

    def screen(nodes: dict[Any, Any]) -> None:
        """Drop the operations of refused groups, whose index arithmetic can fail or loop in Torch-Pruning."""
        link(nodes)
        needed = set()
        for layer, node in nodes.items():
            if isinstance(layer, (nn.Linear, *CONVOLUTIONS)):
                reached = _reached(node, graph.get_pruner_of_module(layer).prune_out_channels, allows)
                needed |= reached
                refused.extend([] if reached else [layer])
        for operation in [key for key, node in nodes.items() if key not in layers and node not in needed]:
            del nodes[operation]

    graph = torch_pruning.DependencyGraph()
    link, graph._build_dependency = graph._build_dependency, screen
    with torch.enable_grad():
        # The copies give each output a node of its own.
        graph.build_dependency(
            traced,
            (),
            forward_fn=lambda *_: [x.clone() for x in run(traced) if x.requires_grad],
            verbose=False,
        )
    for group in graph.get_all_groups(ignored_layers=refused):
        yield [
            Tie(
                layers[item.dep.target.module],
                graph.is_out_channel_pruning_fn(item.dep.handler),
                dict(zip(item.idxs, item.root_idxs, strict=True)),
            )
            for item in group
            if item.dep.target.module in layers
        ]


def _reached(root: Any, handler: Any, allows: Callable[[Any, Any], bool]) -> set[Any]:
    """Return the nodes that pruning the root may change, or none if one of them does not allow it."""
    seen, waiting = {(root, handler)}, [(root, handler)]
    while waiting:
        node, handler = waiting.pop()
        if not allows(node, handler):
            return set()
        following = {(dep.target, dep.handler) for dep in node.dependencies if dep.is_triggered_by(handler)}
        waiting += following - seen
        seen |= following
    return {node for node, _ in seen}


def _as_linear(conv1d: Any) -> nn.Linear:
    inputs, outputs = conv1d.weight.shape
    linear = nn.Linear(inputs, outputs, device="meta")
    linear.weight, linear.bias = nn.Parameter(conv1d.weight.detach().T), conv1d.bias
    return linear
