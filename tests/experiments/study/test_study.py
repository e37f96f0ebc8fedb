import json
from importlib.resources import files
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from smd.experiments.study.rows import parse_row, tune
from tests.experiments.toys import QUICK, results

GRIDS = {"a": list("0123456"), "b": list("012")}
PLANS = [path for path in (files("smd.conf") / "plan").iterdir() if path.name.endswith(".yaml")]


@pytest.mark.parametrize(
    ("peak", "tried"),
    [
        ((3, 1), "21 31 41, 30 32"),
        ((5, 0), "21 31 41, 51, 61, 50 52"),
        ((0, 2), "21 31 41, 11, 01, 00 02"),
    ],
)
def test_the_search_widens_until_its_best_is_inside(peak, tried):
    batches = []

    def score(settings):
        batches.append(" ".join(own["a"] + own["b"] for own in settings))
        return [-abs(int(own["a"]) - peak[0]) - abs(int(own["b"]) - peak[1]) for own in settings]

    assert tune(GRIDS, score) == {"a": str(peak[0]), "b": str(peak[1])}
    assert ", ".join(batches) == tried


def test_a_row_replaces_the_shared_options_and_the_user_both():
    row = parse_row("epochs=2 lr=1,2,3 bits=[1,2]", "epochs=3 potential=l3 end=4,5", "lr=7 'path=\"a b\"'")
    assert row.fixed == {"epochs": "3", "lr": "7", "bits": "[1,2]", "potential": "l3", "path": '"a b"'}
    assert (row.name, row.grids) == ("epochs=3,potential=l3", {"end": ["4", "5"]})
    assert tune({}, pytest.fail) == {}


@pytest.mark.slow
@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.name)
def test_each_row_of_a_plan_is_a_command_line_of_smd_train(path):
    with initialize_config_module("smd.conf", version_base="1.3"):
        plan = compose("study", [f"plan={path.name.removesuffix('.yaml')}"]).plan
        for row in (parse_row(plan.shared, own, "") for own in plan.rows):
            values = row.fixed | {key: grid[0] for key, grid in row.grids.items()}
            config = compose("train", [f"{key}={value}" for key, value in values.items()])
            assert config.optimizer.lr == float(values["optimizer.lr"])


@pytest.fixture
def study(launch, archive):
    def study(rows, *options):
        Path("conf/plan").mkdir(parents=True, exist_ok=True)
        shared = " ".join(
            [*QUICK, "data=npz", f"data.path={archive()}", "epochs=4", "optimizer.lr=1e-6,0.05"]
        )
        OmegaConf.save({"shared": shared, "rows": rows}, "conf/plan/mine.yaml")
        launch("study", "--config-dir", "conf", "plan=mine", "hydra.run.dir=runs", *options)
        return results(Path("runs"))

    return study


@pytest.mark.slow
def test_a_study_tunes_runs_fresh_seeds_and_goes_on_where_it_stopped(study, run, capsys):
    Path("conf/potential").mkdir(parents=True)
    Path("conf/potential/l4.yaml").write_text("_target_: smd.potentials.Lp\np: 4\n")
    rows = ["optimizer=sgd", "potential=l4"]
    assert study(rows, "minutes=0")["status"] == "running"
    assert "2 of 2 rows are not done" in capsys.readouterr().out

    table = study(rows, "seeds=[1,2]", "workers=2")["rows"]
    assert {(row["name"], row["settings"], row["tried"], row["seeds"]) for row in table} == {
        (name, "lr=0.05", 2, 2) for name in ("sgd", "l4")
    }
    written = {path: path.read_bytes() for path in Path("runs").glob("*/*/results.json")}
    assert sorted(json.loads(own)["config"]["seed"] for own in written.values()) == [0, 0, 0, 0, 1, 1, 2, 2]
    assert run("compare", "runs=runs/runs.jsonl").results["rows"] == table

    with pytest.raises(SystemExit, match=r"1 of the rows failed.*\npotential=l5: .*l5"):
        study(["potential=l5", *rows], "seeds=[1,2]")
    assert {path: path.read_bytes() for path in written} == written
    assert results(Path("runs"))["rows"] == table


@pytest.mark.parametrize(
    ("option", "message"), [("seeds=[0,1]", "0 is for tuning"), ("workers=0", "workers must be")]
)
def test_a_mistake_gets_a_short_message(study, option, message):
    with pytest.raises(SystemExit, match=f"^smd-study: .*{message}"):
        study(["optimizer=sgd"], option)
