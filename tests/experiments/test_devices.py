"""The choice of device. The GPUs here are mocks."""

from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from torch import device

from smd.experiments.bench import measure
from smd.experiments.checks import choose_device
from smd.experiments.train import ranks
from smd.experiments.train.precision import tf32_operations


def pretend(monkeypatch, kind, cuda_gpus=0):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda_gpus)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: device(kind))


def test_auto_is_mps_on_a_mac_but_not_for_float64_or_under_torchrun(monkeypatch):
    pretend(monkeypatch, "mps")
    assert (ranks.device("auto"), choose_device("auto")) == (device("mps"), device("cpu"))
    with pytest.raises(ValueError, match="float64, which Apple's MPS lacks"):
        choose_device("mps")
    monkeypatch.setattr(ranks, "count", lambda: 2)
    assert ranks.device("auto") == device("cpu")


def test_the_bench_waits_for_mps_and_asks_for_no_kernel_there(monkeypatch):
    calls, mps = [], device("mps")
    monkeypatch.setattr(torch.accelerator, "synchronize", calls.append)
    measure.seconds(lambda: calls.append("step"), mps)
    assert calls == [mps, "step", mps]
    assert (measure.fused_option(mps), measure.describe(mps)[:3]) == (None, "MPS")


@pytest.mark.parametrize(("suite", "expected"), [("steps", "mps"), ("epochs", "mps"), ("solvers", "cpu")])
def test_each_suite_takes_the_device_that_it_can_use(launch, monkeypatch, suite, expected):
    def choose(*arguments, **options):
        raise ValueError(f"chose {choose_device(*arguments, **options)}")

    pretend(monkeypatch, "mps")
    monkeypatch.setattr(f"smd.experiments.bench.{suite}.choose_device", choose)
    with pytest.raises(SystemExit, match=f"chose {expected}"):
        launch("bench", f"suite={'margin' if suite == 'solvers' else suite[:-1]}")


@pytest.mark.parametrize(
    ("busy", "name", "expected"),
    [([], "auto", 0), ([0], "auto", 1), ([0, 2], "cuda", 1), ([0, 1, 2, 3], "auto", 1), ([0], "cuda:2", 2)],
)
def test_a_sweeps_workers_spread_over_the_gpus(launch, quick, monkeypatch, tmp_path, busy, name, expected):
    pretend(monkeypatch, "cuda", cuda_gpus=3)
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr("socket.gethostname", lambda: "node")
    (tmp_path / "runs").mkdir()
    other_workers = [FileLock(tmp_path / f"runs/.smd-worker-node-{number}") for number in busy]
    for lock in other_workers:
        lock.acquire()
    launch("train", "-m", *quick, "seed=0,1", f"device={name}", "minutes=0", "hydra.sweep.dir=runs")
    assert chosen == [expected, expected]


def test_tf32_is_named_where_it_is_on(monkeypatch):
    cuda = device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    assert tf32_operations("float32", cuda) == ["convolutions"]
    assert tf32_operations("bfloat16", cuda) == tf32_operations("float32", device("cpu")) == []
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert tf32_operations("float32", cuda) == ["convolutions", "matrix products"]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert tf32_operations("float32", cuda) == []
