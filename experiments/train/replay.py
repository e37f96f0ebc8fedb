"""A forward and backward pass as one CUDA graph, which spares the host a launch for every kernel."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP = 2  # plain calls, in which cuDNN and the compiler choose their kernels
_log = logging.getLogger(__name__)


class Replay:
    """Calls `step(score, *batch)`, which sets the model's gradients, and soon replays a recording of it.

    Python does not run in a replay. So the batches must keep their shape, the parameters their memory, and
    the model must launch the same kernels for every batch. Another `score` is recorded anew. If recording
    fails, the calls stay plain.
    """

    def __init__(self, step: Callable[..., Tensor], model: nn.Module) -> None:
        self._step, self._params, self._stream = step, list(model.parameters()), torch.cuda.Stream()
        self._score, self._calls, self._recorded = None, 0, False

    def __call__(self, score: Any, *batch: Tensor) -> Tensor:
        """Set the gradients, and return what `step` does."""
        if score is not self._score:
            self._score, self._calls = score, 0
        if self._calls < _WARM_UP:
            self._calls += 1
            return self._warm_up(batch)
        if self._calls == _WARM_UP:
            self._calls, self._recorded = self._calls + 1, self._record(batch)
        if not self._recorded:
            return self._step(score, *batch)
        for recorded, tensor in zip(self._batch, batch, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()
        for param, grad in zip(self._params, self._grads, strict=True):
            param.grad = grad
        return self._result.clone()

    def _warm_up(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Take a plain step on the stream that will record, since autograd remembers streams."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = self._step(self._score, *batch)
        torch.cuda.synchronize()
        return result

    def _record(self, batch: tuple[Tensor, ...]) -> bool:
        self._batch, self._graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream, which a failed capture does not.
            with torch.cuda.stream(self._stream), torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._step(self._score, *self._batch)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            _log.warning("Recording a CUDA graph failed, so training goes on without one: %s", cause)
            return False
        self._grads = [param.grad for param in self._params]
        return True
