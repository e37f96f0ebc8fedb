"""When the forward and backward passes are worth compiling."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from smd.experiments.train import ranks

Score = Callable[..., Tensor]

# Compiling ResNet-18 is taken to cost a minute, and to save over a third of each epoch on a GPU.
_WORTH_SECONDS = 180
_eager_seconds: defaultdict[str, float] = defaultdict(float)
_compiled: set[str] = set()


class Compiler:
    """Runs a function as it is, until this process's work on one kind of model repays compiling it.

    That work is what earlier runs of a sweep took, and what this run has left. Once compiled, later runs
    of the same kind start so, and find the code in torch's cache.
    """

    def __init__(self, function: Score, kind: str, mode: bool | str, device: torch.device) -> None:
        self._function, self._kind, self._epochs = function, kind, 0
        self._graphs = device.type == "cuda" and ranks.count() == 1
        self._eager, self._undecided = True, mode == "auto" and can_gain(device)
        if mode is True or (self._undecided and kind in _compiled):
            self._compile()

    def __call__(self, *arguments: Any) -> Tensor:
        """Return the function's result, in memory that the next replay of a CUDA graph leaves alone."""
        if self._graphs and not self._eager:
            torch.compiler.cudagraph_mark_step_begin()
        return self._function(*arguments).clone()

    def note(self, seconds: float, epochs_left: int) -> None:
        """Take note of an epoch's time. The first says little, as it includes warming up."""
        self._epochs += 1
        if self._undecided and self._epochs > 1:
            _eager_seconds[self._kind] += seconds
            ahead = _eager_seconds[self._kind] + seconds * epochs_left
            if epochs_left and ranks.from_first(ahead > _WORTH_SECONDS):
                self._compile()

    def _compile(self) -> None:
        mode = "reduce-overhead" if self._graphs else "default"
        self._function = torch.compile(self._function, mode=mode, dynamic=False)
        self._undecided = self._eager = False
        _compiled.add(self._kind)


def can_gain(device: torch.device) -> bool:
    """Return whether Inductor serves this device, and speeds training up on it."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
