from collections import defaultdict

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from smd.experiments.train import compiling
from tests.experiments.toys import first_quick


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(compiling, "_compiled", set())
    monkeypatch.setattr(compiling, "_failed", set())
    torch.compiler.config.recompile_limit = 8
    monkeypatch.setattr(compiling, "_eager_seconds", defaultdict(float))


def test_compiling_waits_until_a_run_or_a_sweep_repays_it(monkeypatch):
    monkeypatch.setattr(compiling, "can_gain", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: lambda: torch.ones(()))

    def compiled_epochs(kind, epochs):
        compiler, count = compiling.Compiler(lambda: torch.zeros(()), kind, "auto", torch.device("cpu")), 0
        for epoch in range(1, epochs + 1):
            count += int(compiler.run(lambda function: function()))
            compiler.note(60 if epoch == 1 else 1.1, epochs - epoch)
        return count

    assert compiled_epochs("long", 300) == 298
    assert [compiled_epochs("short", 16) for _ in range(13)] == [*10 * [0], 14, 16, 16]
    assert compiled_epochs("other", 16) == 0


@pytest.mark.slow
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


class FailsBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, scores):
        return scores.clone()

    @staticmethod
    def backward(context, grad):
        raise RuntimeError("no compiler")


def fail(*_):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize(
    "compile_",
    first_quick([lambda _: fail, fail, lambda function: lambda *x: FailsBackward.apply(function(*x))]),
    ids=["forward", "at once", "backward"],
)
def test_a_failed_compilation_goes_on_eagerly_unless_it_was_asked_for(run, quick, monkeypatch, compile_):
    options, attempts = [*quick, "epochs=3", "device=cpu"], []
    eager = run("train", *options).results
    monkeypatch.setattr(compiling, "can_gain", lambda device: True)
    monkeypatch.setattr(compiling, "_WORTH_SECONDS", 0)
    monkeypatch.setattr(torch, "compile", lambda function, **_: attempts.append(1) or compile_(function))
    first, second = (run("train", *options) for _ in range(2))
    assert first.results["train_loss"] == second.results["train_loss"] == eager["train_loss"]
    assert "goes on eagerly. RuntimeError: no compiler" in (first.folder / "smd-train.log").read_text()
    assert len(attempts) == 1
    with pytest.raises(SystemExit, match="no compiler"):
        run("train", *options, "compile=true")


def test_the_ninth_model_of_a_sweep_still_compiles(monkeypatch):
    counter, compile_ = CompileCounterWithBackend("eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, mode, **options: compile_(f, backend=counter, **options))

    def score(model, inputs):
        return model(inputs).sum()

    for width in [*range(1, 13), 1]:
        compiler = compiling.Compiler(score, f"width {width}", True, torch.device("cpu"))
        compiler.run(lambda function, *inputs: function(*inputs), torch.nn.Linear(2, width), torch.ones(2))
    assert counter.frame_count == 12


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_train_two_runs_as_eager_steps_do(run, quick):
    for potential in ("l3", "optimal_sparse"):
        options = [*quick, f"potential={potential}", "precision=float32", "optimizer.lr=0.01", "epochs=3"]
        eager, compiled = (run("train", *options, f"compile={flag}").results for flag in ("false", "true"))
        assert compiled["train_loss"] == pytest.approx(eager["train_loss"], rel=0.02)
