import math

import pytest
import torch
from torch.testing import assert_close

from smd.experiments.bench.measure import PeakMemory
from smd.experiments.bench.results import Case
from smd.experiments.bench.workloads import CONTENDERS, MODELS
from smd.potentials import Hypentropy, Lp
from tests.cases import OPTIMAL, descend


@pytest.mark.parametrize("potential", [Lp(1.1), Lp(10), OPTIMAL, Hypentropy()], ids=repr)
@pytest.mark.parametrize("baseline", CONTENDERS)
def test_the_loop_takes_the_same_steps_as_we_do(baseline, potential):
    ours, _, loop, _, options = CONTENDERS[baseline]
    one, other = ([torch.linspace(-2, 2, 50, dtype=torch.float64)] for _ in range(2))
    descend(loop(one, 0.1, 0.9, potential), one, 3)
    descend(
        ours(other, 0.1, **options(0.9), weight_decay=0, potential=potential, scale=None, fused=False),
        other,
        3,
    )
    assert_close(one, other)


@pytest.mark.parametrize(
    ("model", "weights"),
    [("resnet50", 25_557_032), ("transformer", 124_439_808), ("transformer_large", 354_823_168)],
)
def test_the_shapes_have_the_published_sizes(model, weights):
    assert sum(map(math.prod, MODELS[model]())) == weights


def test_a_16_bit_step_is_compared_by_the_bytes_that_it_moves():
    seconds, state = {"smd": 3.0, "sgd": 1.0, "loop": 9.0}, {"smd": 8, "sgd": 2, "loop": 2}
    case = Case("mlp", 1, "bfloat16", "l3", 0.9, True, seconds, seconds, state, state)
    assert float(case.time_row()[-1]) == pytest.approx((3 / 22) / (1 / 10), abs=0.005)


def test_the_memory_meter_counts_what_is_alive_at_once():
    x = torch.ones(1000)
    with PeakMemory() as meter:
        x.view(10, 100).add_(1)
        for _ in range(3):
            x.abs().sqrt()
    assert meter.peak == 8000


@pytest.mark.slow
def test_the_command_reports_time_and_memory(run, capsys):
    output = run("bench", "models=mlp", "potentials=[3,entropy]", "rounds=1", "first_step=false")
    cases = output.results["cases"]
    assert output.results["status"] == "finished"
    scales = 44 * len(MODELS["mlp"]())  # each tensor's ten float32 scalars, and a view of one
    held = [round(case["state_bytes_per_weight"]["smd"] * case["weights"]) for case in cases]
    assert held == [size * cases[0]["weights"] + scales for size in (0, 4, 4, 8, 4, 4, 8, 8)]
    assert [case["dtype"] for case in cases] == 4 * ["float32"] + 4 * ["bfloat16"]
    for case in cases:
        assert case["temporary_bytes_per_weight"]["smd"] < 0.01 < case["temporary_bytes_per_weight"]["loop"]
        assert case["seconds"].keys() == case["seconds_reallocated"].keys() == {"smd", "sgd", "loop"}
    assert "loop/SMD" in capsys.readouterr().out
    assert (output.folder / "speed.png").exists()


@pytest.mark.slow
def test_mirror_adamw_is_timed_beside_adamw(run, capsys):
    options = "suite=adamw models=mlp potentials=3 dtypes=float32 rounds=1 first_step=false"
    (case,) = run("bench", *options.split()).results["cases"]
    assert case["seconds"].keys() == {"smd", "adamw", "loop"}
    assert case["state_bytes_per_weight"] == pytest.approx(dict.fromkeys(case["seconds"], 8), rel=1e-3)
    assert "MirrorAdamW/AdamW" in capsys.readouterr().out


@pytest.mark.slow
def test_a_target_is_timed_beside_sgd_and_torchao(run):
    (case,) = run("bench", "suite=targets", "networks=squeezenet1_1", "targets=sparse", "rounds=1").results[
        "cases"
    ]
    assert case["seconds"].keys() == {"smd", "sgd", "torchao"}
    assert case["temporary_bytes_per_weight"] < 0.1 < case["state_bytes_per_weight"] < 8.1


@pytest.mark.slow
def test_the_first_step_is_timed_in_new_processes(run):
    results = run("bench", "models=mlp", "potentials=3", "momentums=0", "rounds=1").results
    assert results["first_step"]["l3"].keys() == {"cold", "cached"}


def test_one_case_is_timed(run):
    options = ["models=mlp", "potentials=2", "dtypes=float32", "momentums=0", "rounds=1", "first_step=false"]
    (case,) = run("bench", *options).results["cases"]
    assert (case["weights"], min(case["seconds"].values()) > 0) == (203_530, True)


def test_an_unknown_model_is_named(run):
    with pytest.raises(SystemExit, match="no model 'vgg'"):
        run("bench", "models=vgg")


@pytest.mark.parametrize(
    ("suite", "rivals"),
    [
        ("theory", {"quad + brentq"}),
        ("interpolate", {"Clarabel", "HiGHS ipm", "HiGHS ds"}),
        ("margin", {"Clarabel", "HiGHS ipm", "HiGHS ds"}),
        ("kernel", {"KernelRidge"}),
    ],
)
def test_the_solvers_race_rivals_that_give_the_same_answers(suite, rivals, run, capsys):
    output = run("bench", f"suite={suite}", "norms=[1,inf]", "shapes=[[10,30]]", "rounds=1")
    assert output.results["status"] == "finished"
    for race in output.results["races"]:
        assert race["seconds"].keys() == {"smd", *rivals}
        assert race["answers"] == pytest.approx(
            dict.fromkeys(race["answers"], race["answers"]["smd"]), rel=1e-5
        )
    assert "rival/smd" in capsys.readouterr().out
    assert (output.folder / "speed.png").exists()


@pytest.mark.slow
def test_regress_races_rivals_that_reach_the_same_objective(run):
    output = run("bench", "suite=regress", "norms=[1,1.5,inf]", "shapes=[[20,50]]", "rounds=1")
    benchmarks = output.results["races"]
    assert (output.results["status"], len(benchmarks)) == ("finished", 13)
    assert {who for race in benchmarks for who in race["seconds"]} == {
        "smd",
        "scikit-learn",
        "skglm",
        "Clarabel",
    }
    for race in benchmarks:
        tolerance = 1e-6 if "Clarabel" in race["answers"] else 1e-9
        assert min(race["answers"].values()) == pytest.approx(max(race["answers"].values()), rel=tolerance)


@pytest.mark.slow
def test_an_epoch_is_timed_beside_the_usual_script(run):
    output = run("bench", "suite=epoch", "network=small_cnn", "images=64", "rounds=1", "compiled=false")
    assert (
        output.results["seconds"].keys()
        == output.results["first_seconds"].keys()
        == {"smd-train", "usual script"}
    )
    assert output.events.Scalars("usual_over_own/smd-train")[0].value == pytest.approx(
        output.results["seconds"]["usual script"] / output.results["seconds"]["smd-train"]
    )
