"""No command overwrites a file that it did not write, and printed tables fit a terminal."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from smd.experiments.console import format_table
from tests.experiments.toys import first_quick, results

STUDY = Path(__file__).parents[2] / "docs/study"
COMPARE = f"runs={Path(__file__).parent / 'train/released_v1/whole'}"


def contents(folder):
    """Every file but the logs, to which commands only append, and the locks."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not path.name.endswith((".log", "lock"))}


def plant(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    "line", first_quick(["compare runs=R", "linear", "margin", "kernel", "bench", "train seed=1"])
)
def test_a_runs_folder_survives_any_other_command(launch, quick, line):
    launch("train", *quick, "minutes=0", "hydra.run.dir=R")
    before, (name, *arguments) = contents("R"), line.split()
    assert OmegaConf.load("R/.hydra/config.yaml").seed == 0
    with pytest.raises(SystemExit, match=r"results\.json was written by smd-train|another seed"):
        launch(name, *quick * (name == "train"), *arguments, "hydra.run.dir=R")
    assert contents("R") == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.json", '{"accuracy": 0.9}'),
        ("results.json", '{"version": 1, "sta'),
        ("results.json", "[]"),
        ("model.pt", "mine"),
        ("checkpoint.pt", "mine"),
    ],
)
def test_training_refuses_a_foreign_file_before_any_work(launch, quick, name, text):
    plant(f"R/{name}", text)
    with pytest.raises(SystemExit, match=rf"R/{name} .* Move it, or choose another hydra\.run\.dir"):
        launch("train", *quick, "hydra.run.dir=R")
    assert contents("R") == {Path("R", name): text.encode()}


def test_a_model_put_beside_a_stopped_run_is_foreign_too(launch, quick):
    launch("train", *quick, "minutes=0", "hydra.run.dir=R")
    plant("R/model.pt")
    with pytest.raises(SystemExit, match=r"model\.pt is not from smd-train"):
        launch("train", *quick, "hydra.run.dir=R")
    assert Path("R/model.pt").read_text() == "mine"


def test_figures_and_tables_go_beside_foreign_ones_and_replace_their_own(launch, capsys):
    for name in ("table.md", "table.csv.draft", "figure1.png", ".hydra/config.yaml"):
        plant(f"R/{name}")
    mine, listings = contents("R"), []
    for _ in range(2):
        launch("compare", COMPARE, "hydra.run.dir=R")
        listings.append({path.name for path in Path("R").glob("[!e]*")})
    assert mine.items() <= contents("R").items()
    assert listings[0] == listings[1] >= {"table-2.md", "figure1-2.png", *results(Path("R"))["files"]}
    assert "table.md is not from smd-compare, so this one is table-2.md" in capsys.readouterr().out


def test_a_sweep_goes_round_a_foreign_results_file(launch, quick):
    plant("runs/seed=0/results.json", "{")
    for _ in range(2):
        launch("train", "-m", *quick, "seed=0,0", "hydra.sweep.dir=runs")
    foreign, ours = sorted(Path("runs").glob("seed=0*"))
    assert ((foreign / "results.json").read_text(), results(ours)["status"]) == ("{", "finished")


@pytest.mark.parametrize("name", ["multirun.yaml", "optimization_results.yaml"])
def test_a_sweep_refuses_the_folder_of_another_programs_sweep(launch, name):
    plant(f"runs/{name}", "hydra:\n  job:\n    name: my_app\n")
    before = contents("runs")
    with pytest.raises(SystemExit, match=f"{name} is not from smd-compare"):
        launch("compare", "-m", COMPARE, "pick=dense,bits_1", "hydra.sweep.dir=runs")
    assert contents("runs") == before


def test_the_studys_table_fits_80_columns_with_every_cell(run, capsys, monkeypatch):
    monkeypatch.setattr("smd.experiments.compare.command.figures", lambda rows: [])
    markdown = (run("compare", f"runs={STUDY / 'coarse_cnn.jsonl'}").folder / "table.md").read_text("utf-8")
    *printed, _ = capsys.readouterr().out.splitlines()  # the last line has a path
    assert max(map(len, printed)) <= 80
    width = len(next(row for row in printed if row.startswith("-")).split()[0])  # of the names' column
    unwrapped = re.sub(rf"\n {{{width},}}(?=\S+=)", " ", "\n".join(printed)).splitlines()
    for line in markdown.splitlines()[2:]:
        name, *cells = filter(None, map(str.strip, line.split("|")))
        rows = (re.split("  +", row.strip()) for row in unwrapped)
        shown = [cell for row in rows if row[0] == name for cell in row]
        assert [cell for cell in shown if cell != name] == cells


@given(st.data())
def test_any_table_fits_80_columns_and_loses_no_character(data):
    row = st.lists(
        st.text("ab ", max_size=120), min_size=(count := data.draw(st.integers(1, 12))), max_size=count
    )
    header, *rows = data.draw(st.lists(row, min_size=2, max_size=4))
    table = format_table(header, rows)
    assert max(map(len, table.splitlines())) <= 80
    assert table.count("a") >= "".join(map("".join, [header, *rows])).count("a")
