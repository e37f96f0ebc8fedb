"""Two processes under DDP, ZeroRedundancyOptimizer and FSDP2, against one process on whole batches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.smd import ranks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("fused", [True, False]),
    pytest.mark.parametrize("case", ranks.CASES),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tests.smd.ranks"]
    processes = [
        subprocess.Popen([*command, str(rank), folder], cwd=Path(__file__).parents[2], env=environment)
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return folder


def results(folder, stack, case, fused):
    return [torch.load(folder / f"{rank}.pt")[f"{stack}-{case}-{fused}"] for rank in range(2)]


def single(case, fused):
    model = ranks.network(case)
    optimizer = ranks.optimizer_for(model, case, fused)
    ranks.train(model, optimizer, range(ranks.STEPS))
    return model, optimizer


@pytest.mark.parametrize("stack", ["ddp", "zero", "fsdp"])
def test_each_rank_ends_with_the_single_process_weights(folder, stack, case, fused):
    model, _ = single(case, fused)
    for result in results(folder, stack, case, fused):
        if (stack, case) == ("zero", "sparse"):  # each rank has a budget for its own tensors
            weights = torch.cat([x.flatten() for x in result["whole"].values() if x.ndim > 1])
            assert 0.6 <= (weights == 0).double().mean() < 0.6 + 2 / len(weights)
            continue
        assert_close(result["whole"], model.state_dict(), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("stack", ["zero", "fsdp"])
def test_resuming_is_bitwise_equal_to_never_stopping(folder, stack, case, fused):
    for result in results(folder, stack, case, fused):
        assert_close(result["resumed"], result["whole"], rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_sharded_checkpoint_resumes_in_one_process(folder, case, fused):
    model = ranks.network(case, seed=1)
    optimizer = ranks.optimizer_for(model, case, fused)
    ranks.load(model, optimizer, folder / f"fsdp-{case}-{fused}")
    ranks.train(model, optimizer, range(ranks.STOP, ranks.STEPS))
    assert_close(model.state_dict(), single(case, fused)[0].state_dict(), rtol=1e-11, atol=1e-12)


def test_a_gradient_in_partial_sums_is_summed(folder, case, fused):
    for result in results(folder, "partial_sums", case, fused):
        assert_close(result["sharded"], result["whole"])
        assert "cannot be sharded" in result["refusal"]


def test_the_total_potential_and_the_progress_cover_all_shards(folder, case, fused):
    expected = ranks.report(*single(case, fused))
    for result in results(folder, "fsdp", case, fused):
        assert result["report"] == pytest.approx(expected)
