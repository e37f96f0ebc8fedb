"""A step inside torch.compile and inside a CUDA graph."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from smd import SMD
from smd.potentials import ElasticNet, Lp, Quantized, Sparse
from tests.cases import OPTIMAL, descend

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TARGETS = [Sparse(0.8, 30), Sparse(0.5, 30, block=4), Quantized(1, 30), Quantized(4, 30, by="channel")]
RECIPE = {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}


class Training:
    def __init__(self, family, device, **options):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 1)).to(device)
        self.x = torch.randn(16, 8, device=device)
        self.optimizer = family.optimizer(self.model.parameters(), **RECIPE, **options)

    def step(self):
        loss = self.model(self.x).sin().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def warm_up(self):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.step()
        torch.cuda.current_stream().wait_stream(stream)

    def captured(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph.replay


def test_a_compiled_training_step_is_the_same_and_a_new_rate_compiles_nothing(family, native):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if native.device == "cuda" else "aot_eager")
    eager, compiled = (Training(family, native.device, fused=native.fused, potential=Lp(1.5)) for _ in range(2))
    step, counts = torch.compile(compiled.step, backend=counter), []
    for lr in (0.01, 0.01, 0.02, 0.03, 0.0, 0.005):
        for training in (eager, compiled):
            training.optimizer.param_groups[0]["lr"] = lr
        eager.step()
        step()
        counts.append(counter.frame_count)
    assert_close(compiled.model.state_dict(), eager.model.state_dict())
    assert counts[1] == counts[-1] > 0


def test_a_compiled_optimizer_step_is_the_same_step(family, backend):
    def run(wrap):
        param = backend.param(torch.ones(3))
        param.grad = torch.arange(3.0, device=backend.device)
        step = wrap(backend.optimizer([param], lr=0.1, momentum=0.9, potential=Lp(3)).step)
        for _ in range(3):
            step()
        return param

    assert torch.equal(run(lambda step: torch.compile(step, backend="eager")), run(lambda step: step))


@needs_gpu
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("potential", [Lp(2), Lp(1.1), Lp(3), ElasticNet(0.1), OPTIMAL, *TARGETS], ids=repr)
def test_cuda_graphs_follow_a_tensor_rate_among_eager_steps_and_each_other(family, potential, fused):
    eager, graphed = (
        Training(family, "cuda", fused=fused, potential=potential, lr=torch.tensor(0.01, device="cuda"))
        for _ in range(2)
    )
    eager.step()
    graphed.warm_up()
    one, other = graphed.captured(), graphed.captured()
    for number, step in enumerate(
        5 * [graphed.step, one, one, other, graphed.step, one, graphed.step, other]
    ):
        for training in (eager, graphed):
            training.optimizer.param_groups[0]["lr"].fill_(0.01 / (1 + number))
        # Whatever a graph still reads but has been freed is overwritten here.
        torch.full([64], 1, device="cuda"), torch.full([4], 1).pin_memory()
        eager.step()
        step()
    assert_close(graphed.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


@needs_gpu
def test_a_cuda_graph_is_captured_after_a_checkpoint_has_undone_the_warm_up(family):
    eager, graphed = (Training(family, "cuda", potential=OPTIMAL, lr=0.01) for _ in range(2))
    eager.step()
    graphed.warm_up()
    graphed.warm_up()
    graphed.model.load_state_dict(eager.model.state_dict())
    graphed.optimizer.load_state_dict(copy.deepcopy(eager.optimizer.state_dict()))
    replay = graphed.captured()
    for _ in range(3):
        eager.step()
        replay()
    assert_close(graphed.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


def test_the_capture_of_a_first_step_is_refused(monkeypatch):
    monkeypatch.setattr("smd.optim.stepper.capturing", lambda: True)
    params = [torch.ones(3)]
    with pytest.raises(RuntimeError, match="Take a step before the capture"):
        descend(SMD(params, momentum=0.9), params, 1)
