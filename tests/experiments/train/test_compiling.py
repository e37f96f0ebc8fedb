from collections import defaultdict

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from smd.experiments.train import compiling


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(compiling, "_compiled", set())
    monkeypatch.setattr(compiling, "_eager_seconds", defaultdict(float))


def test_compiling_waits_until_a_run_or_a_sweep_repays_it(monkeypatch):
    monkeypatch.setattr(compiling, "can_gain", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: lambda: torch.ones(()))

    def compiled_epochs(kind, epochs):
        compiler, count = compiling.Compiler(lambda: torch.zeros(()), kind, "auto", torch.device("cpu")), 0
        for epoch in range(1, epochs + 1):
            count += int(compiler())
            compiler.note(60 if epoch == 1 else 1.1, epochs - epoch)
        return count

    assert compiled_epochs("long", 300) == 298
    assert [compiled_epochs("short", 16) for _ in range(13)] == [*10 * [0], 14, 16, 16]
    assert compiled_epochs("other", 16) == 0


def test_a_sweep_compiles_one_graph_once_and_trains_as_it_would_eagerly(run, quick, monkeypatch):
    counter, compile_ = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, mode, **options: compile_(f, backend=counter, **options))
    for potential in ("l2", "l3"):
        eager, compiled = (
            run("train", *quick, f"potential={potential}", f"compile={flag}").results
            for flag in ("auto", "true")
        )
        assert compiled["test_loss"] == pytest.approx(eager["test_loss"], rel=1e-4)
    assert counter.frame_count == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_train_two_runs_as_eager_steps_do(run, quick):
    for potential in ("l3", "optimal_sparse"):
        options = [*quick, f"potential={potential}", "precision=float32", "optimizer.lr=0.01", "epochs=3"]
        eager, compiled = (run("train", *options, f"compile={flag}").results for flag in ("false", "true"))
        assert compiled["train_loss"] == pytest.approx(eager["train_loss"], rel=0.02)
