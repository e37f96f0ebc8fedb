"""`Replay` on a stand-in for CUDA graphs, which records torch's operations and repeats them in place."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from smd.experiments.train.replay import Replay


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.namespace == "aten":
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def refuse(graph, stream):
    raise RuntimeError("operation not permitted\nwhen capturing")


@pytest.mark.parametrize(("capture", "python_steps"), [(lambda graph, stream: graph, 6), (refuse, 12)])
def test_it_trains_as_plain_calls_do(monkeypatch, caplog, capture, python_steps):
    stand_ins = {"Stream": object, "stream": nullcontext, "synchronize": int, "CUDAGraph": Graph}
    for name, stand_in in (stand_ins | {"graph": capture}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    start = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    batches = torch.randn(12, 5, 3)

    def train(wrap):
        model, calls, losses = deepcopy(start), [], []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def backpropagate(score, x):
            calls.append(score)
            optimizer.zero_grad()
            (loss := score(model(x)).mean()).backward()
            return loss.detach()

        step = wrap(backpropagate, model)
        for number, x in enumerate(batches):
            losses.append(step(torch.square if number < 6 else torch.abs, x))
            optimizer.step()
            optimizer.zero_grad()
        return len(calls), (losses, model.state_dict())

    (calls, replayed), (_, plain) = train(Replay), train(lambda step, model: step)
    torch.testing.assert_close(replayed, plain, rtol=0, atol=0)
    assert (calls, "operation not permitted" in caplog.text) == (python_steps, capture is refuse)
