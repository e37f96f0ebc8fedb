import csv
import json
from itertools import count
from pathlib import Path

import pytest
from scipy import stats

from smd.experiments.compare.drawing import figures
from smd.experiments.compare.rows import rows as rows_of
from smd.experiments.runs import read_all

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def add(tmp_path):
    """Write a run's results."""
    numbers = count()

    def add(
        name, validation, test, seed=0, lr=0.1, status="finished", pruned=(0.5, 0.4), extra=None, **options
    ):
        config = {"seed": seed, "epochs": 5, "potential": {"p": 2}, "optimizer": {"lr": lr}}
        config |= {"warmup": 0.2, "batch_size": 16, **options}
        results = {
            **{"version": 1, "status": status, "history": [], "config": config, "test_accuracy": test},
            **({} if validation is None else {"validation_accuracy": validation}),
            "names": {"potential": name, "model": "net", "data": "d", "recipe": "fast"},
            "data_checksum": "a",
            "processes": 1,
            "pruned": {"0.9": dict(zip(("validation_accuracy", "test_accuracy"), pruned, strict=True))},
            "bits": {"1": {"validation_accuracy": 0.3, "test_accuracy": 0.2}},
            "histogram": {"reach": 1.5, "shares": [0.2, 0.6, 0.2]},
        }
        (folder := tmp_path / "runs" / f"{next(numbers):03}").mkdir(parents=True)
        (folder / "results.json").write_text(json.dumps(results | (extra or {})))

    return add


@pytest.fixture
def compare(run, monkeypatch):
    """Return some columns of the rows, without the time that figures take."""

    def compare(columns, *options):
        monkeypatch.setattr("smd.experiments.compare.command.figures", lambda rows: [])
        rows = run("compare", "runs=runs", *options).results["rows"]
        return [tuple(row[key] for key in columns.split()) for row in rows]

    return compare


def test_the_intervals_are_scipys_and_one_seed_has_none(add, run, capsys):
    values = {"l10": [0.93, 0.95, 0.92, 0.96], "sgd": [0.9, 0.91, 0.915], "l3": [0.8]}
    for name, own in values.items():
        for seed, test in enumerate(own):
            add(name, 0.5, test, seed)
    output = run("compare", "runs=runs")
    l10, sgd, l3 = output.results["rows"]
    for row, key, test in [
        (sgd, "test_accuracy", stats.ttest_1samp(values["sgd"], 0)),
        (l10, "over_sgd", stats.ttest_ind(values["l10"], values["sgd"], equal_var=False)),
    ]:
        ends = [row[key] + sign * row[f"{key}_margin"] for sign in (-1, 1)]
        assert ends == pytest.approx(list(test.confidence_interval()))
    assert (l3["test_accuracy_margin"], l3["over_sgd_margin"], sgd["over_sgd"]) == (None, None, None)

    table = (output.folder / "table.md").read_text(encoding="utf-8")
    assert "94.00 ± 2.91" in capsys.readouterr().out
    assert ("94.00 ± 2.91" in table, "±" in table.splitlines()[-1]) == (True, False)
    with (output.folder / "table.csv").open(newline="") as file:
        assert [float(line["test_accuracy"]) for line in csv.DictReader(file)] == pytest.approx(
            [0.94, 0.908333, 0.8]
        )
    assert {path.stem for path in output.folder.glob("*.png")} == {"figure1", "histograms", "pruning", "bits"}


def test_settings_are_picked_on_validation_only(add, compare):
    add("l3", 0.9, 0.7, lr=0.1)
    add("l3", 0.8, 0.99, lr=0.2, pruned=(0.6, 0.1))
    assert compare("settings tried test_accuracy") == [("lr=0.1", 2, 0.7)]
    assert compare("settings pruned_90", "pick=pruned_0.90") == [("lr=0.2", 0.1)]
    assert compare("conditions", "tune=[]") == [("",), ("",)]


def test_more_seeds_of_the_winner_do_not_hand_the_lead_to_one_run(add, compare):
    add("l3", 0.89, 0.5, lr=0.2)
    for seed, validation in enumerate([0.9, 0.86, 0.86]):
        add("l3", validation, 0.7, seed)
    assert compare("settings") == [("lr=0.1",)]


@pytest.mark.parametrize("rival", [0.8, 0.9], ids=["behind", "tied"])
def test_the_seed_that_picked_a_setting_is_left_out_of_its_mean(add, compare, rival):
    add("l3", rival, 0.1, lr=0.05)
    for seed, test in enumerate([0.99, 0.5, 0.7]):
        add("l3", 0.9, test, seed)
    assert compare("settings seeds test_accuracy") == [("lr=0.1", 2, pytest.approx(0.6))]


@pytest.fixture
def compressed(add):
    """Two methods of ours, and three rivals of which two have the same target as the first."""
    for name, group, share, test in [
        ("sparse share=0.9", "potential", 0.9, 0.8),
        ("sparse share=0.5", "potential", 0.5, 0.95),
        ("gradual", "baseline", 0.9, 0.7),
        ("pat share=0.9", "baseline", 0.9, 0.75),
        ("pat share=0.8", "baseline", 0.8, 0.9),
    ]:
        options = {"share": share, **({"steps": None} if group == "potential" else {"_target_": name})}
        size = {"size": {"zeros": share, "bytes": round(1000 * (1 - share))}}
        add(name, 0.5, test, extra=size, **{"potential": None, group: options})


@pytest.mark.usefixtures("compressed")
def test_a_target_is_set_beside_its_best_rival(compare):
    leads = {name: lead for name, lead in compare("name over_rival") if lead is not None}
    assert leads == {"sparse share=0.9": pytest.approx(0.05)}


@pytest.mark.usefixtures("compressed")
def test_the_figure_of_sizes_has_a_line_for_each_method(add, tmp_path):
    add("sgd", 0.9, 0.9, extra={"bytes": 1000, "pruned": {"0.9": {"test_accuracy": 0.4, "bytes": 130}}})
    figure = dict(figures(rows_of(read_all(tmp_path / "runs"), [])))["sizes"]
    lines = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}
    assert (lines["sparse"], lines["sgd"]) == ([[100, 0.8], [500, 0.95]], [[130, 0.4], [1000, 0.9]])
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == [
        "gradual",
        "pat",
        "sparse",
        "sgd",
    ]


@pytest.mark.usefixtures("compressed")
def test_the_runs_as_one_file_give_the_same_table_and_a_damaged_line_is_named(run, monkeypatch):
    monkeypatch.setattr("smd.experiments.compare.command.figures", lambda rows: [])
    first = run("compare", "runs=runs")
    path = first.folder / "runs.jsonl"
    text = path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode() + b"\r\n")
    assert run("compare", f"runs={path}").results["rows"] == first.results["rows"]
    path.write_text(text[:-9])
    with pytest.raises(SystemExit, match=r"Line 5 of .*runs.jsonl is not whole JSON"):
        run("compare", f"runs={path}")


def test_without_validation_nothing_is_picked(add, compare):
    add("l3", None, 0.7, lr=0.1)
    add("l3", None, 0.9, lr=0.2)
    assert compare("settings notes") == [(f"lr={lr}", "no validation split to pick by") for lr in (0.2, 0.1)]


def test_runs_that_differ_are_not_pooled(add, compare):
    add("l3", 0.9, 0.9)
    add("l3", 0.9, 0.9, seed=1, device="cuda", data={"path": "elsewhere.npz"})
    add("l3", 0.9, 0.9, seed=1)  # a repeat
    add("l3", 0.9, 0.8, seed=2, potential={"p": 4})
    add("l3", 0.9, 0.7, seed=3, epochs=50)
    add("l3", 0.9, 0.6, seed=4, extra={"data_checksum": "b"})
    assert compare("name conditions seeds") == [
        ("l3 potential.p=2", "data_checksum=a epochs=5", 2),
        ("l3 potential.p=4", "data_checksum=a epochs=5", 1),
        ("l3 potential.p=2", "data_checksum=a epochs=50", 1),
        ("l3 potential.p=2", "data_checksum=b epochs=5", 1),
    ]


def test_a_potentials_own_argument_can_be_tuned(add, compare):
    for l1, validation in ((0.2, 0.8), (1, 0.9)):
        add(f"elastic_net l1={l1}", validation, 1 - validation, potential={"l1": l1})
    assert compare("name") == [("elastic_net l1=0.2",), ("elastic_net l1=1",)]
    assert compare("name settings", "tune=[optimizer,potential.l1]") == [("elastic_net", "potential.l1=1")]


def test_runs_that_did_not_finish_are_counted_but_not_averaged(add, compare):
    add("l3", 0.8, 0.5)
    add("l3", 0.8, 0.8, seed=3)
    add("l3", 0.9, 0.1, seed=1, status="running")
    add("l3", None, 0.1, seed=2, status="diverged")
    add("l3", 0.99, 0.99, lr=0.2, status="running")
    add("l3", 0.99, 0.99, lr=0.3, status="not_converged")
    add("l10", None, None, status="diverged")
    notes = "1 unfinished, 1 diverged, 1 unfinished in tuning, 1 not fitted in tuning, least lr tried"
    assert compare("name test_accuracy seeds notes") == [
        ("l3", 0.8, 1, notes),
        ("l10", None, 0, "1 diverged"),
    ]


def test_a_setting_that_diverges_at_a_shared_seed_loses(add, compare):
    for seed in (0, 1):
        add("l3", 0.5, 0.5, seed, lr=0.1)
        add("l3", 0.9, 0.9, seed, lr=0.2, status=("finished", "diverged")[seed])
    assert compare("settings") == [("lr=0.1",)]


def test_names_stay_text(add, run, tmp_path):
    names = ["=SUM(A1)", "_a|<b>*c*", "$\\nocommand$"]
    for rank, name in enumerate(names):
        add(name, 0.9, 1 - rank / 10)
    output = run("compare", "runs=runs")
    with (output.folder / "table.csv").open(newline="") as file:
        assert [line["name"] for line in csv.DictReader(file)] == ["'=SUM(A1)", *names[1:]]
    assert r"\_a\|\<b\>\*c\*" in (output.folder / "table.md").read_text(encoding="utf-8")
    drawn = dict(figures(rows_of(read_all(tmp_path / "runs"), [])))
    assert [text.get_text() for text in drawn["pruning"].legends[0].get_texts()] == names


def test_seeds_are_pooled_by_the_precision_that_they_used(add, compare):
    for seed, (option, used) in enumerate(
        [("auto", "float32"), ("float32", "float32"), ("auto", "bfloat16")]
    ):
        add("l3", 0.9, 0.9, seed, precision=option, extra={"precision": used})
    assert compare("conditions seeds") == [("precision=bfloat16", 1), ("precision=float32", 2)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:99], "is not whole JSON"),
        (lambda text: "", "is not whole JSON"),
        (lambda text: '{"accuracy": 0.9}', "was written by another program"),
        (lambda text: "[1]", "was written by another program"),
        (
            lambda text: text.replace('"status"', '"command": "smd-linear", "status"'),
            "was written by smd-linear",
        ),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has format version 2"),
        (lambda text: text.replace('"names"', '"labels"'), "lacks some of what smd-train writes"),
    ],
)
def test_a_half_written_or_foreign_file_is_named_and_skipped(add, compare, tmp_path, capsys, spoil, cause):
    for seed in (0, 1):
        add("l3", 0.9, 0.9, seed)
    path = tmp_path / "runs/001/results.json"
    path.write_text(spoil(path.read_text()))
    assert compare("seeds") == [(1,)]
    assert f"Skipped: runs/001/results.json {cause}" in capsys.readouterr().out


def test_a_comparison_may_lie_among_its_runs(add, run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("smd.experiments.compare.command.figures", lambda rows: [])
    add("l3", 0.9, 0.9)
    first, second = (run("compare", "runs=runs", folder=tmp_path / "runs").results for _ in range(2))
    assert (first, "Skipped" in capsys.readouterr().out) == (second, False)


@pytest.mark.parametrize(
    ("tests", "widest"), [([0.90, 0.94], (0.89, 0.95)), ([0.02, 0.5, 1.0], (0, 1)), ([1.0], (0.9, 1))]
)
def test_plots_keep_accuracy_between_0_and_1_and_two_seeds_apart(add, tmp_path, tests, widest):
    for seed, test in enumerate(tests):
        add("l3", 0.9, test, seed, pruned=(test, test))
    drawn = dict(figures(rows_of(read_all(tmp_path / "runs"), [])))
    for low, high in (drawn["figure1"].axes[0].get_xlim(), drawn["pruning"].axes[0].get_ylim()):
        assert widest[0] <= low <= min(tests) <= max(tests) <= high <= widest[1]


@pytest.mark.parametrize(
    ("content", "option", "message"),
    [
        (None, "runs=???", "runs"),
        (None, "runs=absent", "no folder absent"),
        (None, "runs=.", "holds no results"),
        ('{"version": 1, "sta', "runs=.", "holds no results"),
        (None, "pick=test", "pick must be"),
    ],
)
def test_a_mistake_gets_a_short_message(run, tmp_path, content, option, message):
    if content:
        (tmp_path / "results.json").write_text(content)
    with pytest.raises(SystemExit, match=f"^smd-compare: .*{message}"):
        run("compare", "runs=.", option)


@pytest.mark.parametrize("path", sorted(DOCS.glob("study/*.jsonl")), ids=lambda path: path.stem)
def test_the_studys_accuracies_rebuild_from_the_committed_results(compare, path):
    page = (DOCS / "study.md").read_text("utf-8")
    for mean, margin, seeds in compare("test_accuracy test_accuracy_margin seeds", f"runs={path}"):
        assert (f"{100 * mean:.2f} ± {100 * margin:.2f}" in page, seeds) == (True, 3)
