"""When the forward and backward passes are worth compiling."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from smd.experiments.train import ranks

Score = Callable[..., Tensor]

# Compiling ResNet-18 is taken to cost a minute, and to save over a third of each epoch on a GPU.
_WORTH_SECONDS = 180
_GRAPHS_PER_KIND = 8
_log = logging.getLogger(__name__)
_eager_seconds: defaultdict[str, float] = defaultdict(float)
_compiled: set[str] = set()
_failed: set[str] = set()


class Compiler:
    """Runs a function eagerly, and compiles it once this process's work on the model repays the cost.

    The work is what earlier runs of a sweep took, and what this run has left. Once compiled, later runs
    of the same kind start so, and find the code in torch's cache. With `graphs`, torch records CUDA graphs.
    """

    def __init__(
        self, function: Score, kind: str, mode: bool | str, device: torch.device, graphs: bool = False
    ) -> None:
        self._eager, self._kind, self._required, self._epochs = function, kind, mode is True, 0
        self._graphs = graphs
        self._optimised: Score | None = None
        self._undecided = mode == "auto" and can_gain(device) and kind not in _failed
        if self._required or (self._undecided and kind in _compiled):
            self._compile()

    def run(self, step: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Return `step(function, *arguments)`. Under "auto", a step that fails compiled is repeated eagerly.

        The step includes the backward pass, because torch compiles that only when it first runs.
        """
        if self._optimised:
            if self._graphs:
                torch.compiler.cudagraph_mark_step_begin()
            with self._falling_back():
                return step(self._optimised, *arguments)
        return step(self._eager, *arguments)

    def note(self, seconds: float, epochs_left: int) -> None:
        """Record an epoch's time. The first epoch includes warming up, so it does not count."""
        self._epochs += 1
        if self._undecided and self._epochs > 1:
            _eager_seconds[self._kind] += seconds
            ahead = _eager_seconds[self._kind] + seconds * epochs_left
            if epochs_left and ranks.from_first(ahead > _WORTH_SECONDS):
                self._compile()

    def _compile(self) -> None:
        self._undecided = False
        with self._falling_back():
            mode = "reduce-overhead" if self._graphs else "default"
            self._optimised = torch.compile(self._eager, mode=mode, dynamic=False)
            if self._kind not in _compiled:
                _compiled.add(self._kind)
                # Torch counts each kind of model as a recompilation of one function, and stops at eight.
                torch.compiler.config.recompile_limit += _GRAPHS_PER_KIND
                torch.compiler.config.accumulated_recompile_limit += _GRAPHS_PER_KIND

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # if the model itself is at fault, the eager step raises it again
            if self._required:
                raise
            self._optimised = None
            _failed.add(self._kind)
            cause = str(error).strip().partition("\n")[0]
            _log.warning("Compiling failed, so training goes on eagerly. %s: %s", type(error).__name__, cause)


def can_gain(device: torch.device) -> bool:
    """Return whether Inductor serves this device, and speeds training up on it."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
