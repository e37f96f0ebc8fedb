import copy

import pytest
import torch
from tensorboard.plugins.hparams import metadata
from torch.testing import assert_close

from smd.experiments.train import data
from smd.experiments.train.images import stratified_order
from smd.experiments.train.logger import curves
from smd.experiments.train.model import resnet18, small_cnn
from tests.experiments.toys import arrays, first_quick, outcome

POTENTIALS = ("l1.1", "l10", "optimal_sparse", "elastic_net", "hypentropy")
METHODS = first_quick([*(f"potential={name}" for name in POTENTIALS), "optimizer=sgd", "optimizer=adamw"])
SPLITS = {
    f"{measure}/{split}" for measure in ("loss", "accuracy") for split in ("train", "validation", "test")
}


def weights(output):
    return torch.load(output.folder / "model.pt", weights_only=True)


@pytest.mark.slow
def test_the_default_model_is_resnet18(run, archive):
    output = run("train", "data=npz", f"data.path={archive()}", "epochs=1", "pruned=0.9", "bits=1")
    resnet18(classes=3).load_state_dict(weights(output))
    assert (output.folder / "curves.png").stat().st_size > 10_000
    assert "weights/conv1.weight" in output.tags["histograms"]
    assert output.results["names"] == {
        "potential": "l2",
        "model": "resnet18",
        "data": "data.npz",
        "recipe": "fast",
    }


@pytest.mark.parametrize("method", METHODS)
def test_training_learns_and_logs_the_same_tags(run, quick, method):
    output = run("train", *quick, method, "epochs=10", "optimizer.lr=0.03", "optimizer.fused=true")
    results = output.results
    assert (results["version"], results["status"], len(results["history"])) == (1, "finished", 10)
    assert results["names"]["potential"] == method.partition("=")[2]
    assert min(results["test_accuracy"], results["validation_accuracy"]) > 0.9
    assert results["train_loss"] < results["history"][0]["train_loss"]
    assert set(output.tags["scalars"]) == {*SPLITS, "loss/batch", "lr", "potential", "bregman", "sparsity"}
    assert {"weights/standardised", "weights/0.weight"} <= set(output.tags["histograms"])
    assert {path.name for path in output.folder.glob("[crm]*")} == {"curves.png", "results.json", "model.pt"}


@pytest.mark.parametrize("method", METHODS)
def test_a_run_that_diverges_says_so(run, quick, method):
    results = run("train", *quick, method, "optimizer.lr=1e37").results
    assert results["status"] == "diverged"


def test_the_bar_shows_validation_accuracy_and_the_tables_fit_80_columns(run, quick, capsys):
    results = run("train", *quick, "bits=1").results
    printed = capsys.readouterr()
    assert f"validation={results['validation_accuracy']:.1%}" in printed.err
    assert max(map(len, printed.out.splitlines()[:-1])) <= 80  # the last line has a path
    assert f"Training on {results['device']} in {results['precision']}" in printed.out


def test_the_curves_keep_accuracy_between_0_and_100_percent():
    history = [{"epoch": n + 1, "train_loss": 1.0, "train_accuracy": float(n)} for n in range(2)]
    assert curves(history, "").axes[1].get_ylim() == (0, 1)


def test_a_loss_that_ends_huge_but_finite_has_diverged(run, quick):
    results = run("train", *quick, "optimizer.lr=300", "optimizer=adamw", "optimizer.weight_decay=0").results
    assert (results["status"], results["train_loss"] > 100) == ("diverged", True)


@pytest.mark.slow
def test_the_seed_decides_the_run_and_l2_is_sgd(run, quick):
    one, same, other = (run("train", *quick, f"seed={seed}") for seed in (1, 1, 2))
    assert outcome(one.folder) == outcome(same.folder) != outcome(other.folder)
    assert_close(weights(run("train", *quick, "seed=1", "optimizer=sgd")), weights(one), rtol=1e-4, atol=1e-5)


def test_the_logged_measures_are_those_of_the_saved_weights(run, quick):
    textbook = ["potential=l3", "potential_on=all", "optimizer.scale=null"]
    output = run("train", *quick, *textbook, "optimizer.lr=0.01", "seed=5")
    torch.manual_seed(5)
    start = small_cnn(3, width=4)
    end = copy.deepcopy(start)
    end.load_state_dict(weights(output))
    w, r = (torch.cat([p.detach().double().flatten() for p in own.parameters()]) for own in (end, start))
    logged = {tag: output.events.Scalars(tag)[-1].value for tag in ("potential", "bregman", "sparsity")}
    assert logged["potential"] == pytest.approx(w.abs().pow(3).sum() / 3)
    bregman = (w.abs() ** 3 - r.abs() ** 3) / 3 - r * r.abs() * (w - r)
    assert logged["bregman"] == pytest.approx(bregman.sum())
    inner = torch.cat([(end[i].weight / end[i].weight.square().mean().sqrt()).flatten() for i in (3, 6, 9)])
    assert logged["sparsity"] == pytest.approx((inner.abs() < 0.01).float().mean().item())
    histogram = output.events.Histograms("weights/3.weight")[-1].histogram_value
    assert (sum(histogram.bucket), histogram.max) == (end[3].weight.numel(), end[3].weight.max().item())

    rates = [event.value for event in output.events.Scalars("lr")]
    assert rates == pytest.approx([0.0025, 0.0075, *(0.01 * (k - 0.5) / 8 for k in range(8, 0, -1))])
    (content,) = output.events.PluginTagToContent("hparams").values()
    shown = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (shown["potential"].string_value, shown["lr"].number_value) == ("l3", 0.01)


@pytest.mark.slow
def test_figure_1s_recipe_is_textbook_smd_until_the_training_set_is_fitted(run, quick, archive):
    options = [*quick, "recipe=figure1", "potential=l3", "validation=0", "batch_size=96", "optimizer.lr=0.01"]
    short = run("train", *options, "epochs=3")
    assert short.results["status"] == "not_converged"

    dataset = data.npz(archive())
    mean, std = dataset.statistics
    images = ((dataset.train.pixels - mean) / std).permute(0, 3, 1, 2)
    torch.manual_seed(0)
    model = small_cnn(3, width=4)
    for _ in range(3):
        loss = torch.nn.functional.cross_entropy(model(images), dataset.train.labels)
        for param, grad in zip(
            model.parameters(), torch.autograd.grad(loss, model.parameters()), strict=True
        ):
            dual = param * param.abs() - 0.01 * grad
            param.data = dual.sign() * dual.abs().sqrt()
    assert_close(weights(short), model.state_dict(), rtol=1e-3, atol=1e-4)

    fitted = run("train", *options, "epochs=500")
    assert (fitted.results["status"], len(fitted.results["history"]) < 500) == ("finished", True)
    model.load_state_dict(weights(fitted))
    assert torch.equal(model.eval()(images).argmax(1), dataset.train.labels)


def test_compressed_accuracies_are_those_of_torchs_own_tools(run, quick, archive):
    from torch.nn.utils.prune import l1_unstructured
    from torch.optim.swa_utils import update_bn

    noisy = arrays(count=300)
    noisy = {
        key: x // 24 + x[::-1, ::-1, ::-1].mean(-1, keepdims=True) if x.ndim > 1 else x
        for key, x in noisy.items()
    }
    dataset = data.npz(archive(**noisy))
    options = ["epochs=12", "augment=false", "batch_size=270", "pruned=[0.5,0.9,0.99]", "bits=1"]
    output = run("train", *quick, *options)
    mean, std = dataset.statistics
    train, test = (((own.pixels - mean) / std).permute(0, 3, 1, 2) for own in (dataset.train, dataset.test))

    def accuracy(change):
        model = small_cnn(3, width=4)
        model.load_state_dict(weights(output))
        for index in (3, 6, 9):
            change(model[index])
        update_bn([train[stratified_order(dataset.train.labels)[30:]]], model)
        return (model.eval()(test).argmax(1) == dataset.test.labels).sum().item() / 30

    def binarise(layer):
        layer.weight.data = layer.weight.sign() * layer.weight.abs().mean()

    expected = [accuracy(lambda layer, x=x: l1_unstructured(layer, "weight", x)) for x in (0.5, 0.9, 0.99)]
    assert [own["test_accuracy"] for own in output.results["pruned"].values()] == expected
    assert len(set(expected)) > 1
    assert output.results["bits"]["1"]["test_accuracy"] == accuracy(binarise)
    assert sum(output.results["histogram"]["shares"]) == pytest.approx(1, abs=0.01)


def test_biases_and_gains_stay_on_l2_unless_asked(run, quick):
    options = [*quick, "epochs=1", "batch_size=96"]
    sgd, mixed, whole = (
        weights(run("train", *options, *extra))
        for extra in ([], ["potential=l10"], ["potential=l10", "potential_on=all"])
    )
    assert not torch.equal(whole["1.bias"], sgd["1.bias"])
    assert [key for key in sgd if not torch.equal(sgd[key], mixed[key])] == [
        f"{i}.weight" for i in (0, 3, 6, 9, 14)
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.path=???", "data.path"),
        (f"data.path={__file__}", "not a whole .npz"),
        ("epochs=0", "epochs must be"),
        ("seed=1.5", "seed must be"),
        ("validation=1", "validation must be"),
        ("validation=0.99", "Only 1 of the 96 images"),
        ("schedule=cosine", "schedule must be linear or constant"),
        ("fit=99", "fit must be"),
        ("pruned=[90]", "Each of pruned"),
        ("bits=[0]", "Each of bits"),
        ("device=gpu", "device=gpu is not"),
        ("device=cuda:99", "CUDA GPUs"),
        ("model._target_=nowhere.Net", "nowhere"),
        ("optimizer=sgd potential=l10", "SGD takes no potential"),
        ("tuned=nowhere", "no folder nowhere"),
    ],
)
def test_a_mistake_gets_a_short_message(run, quick, override, message):
    with pytest.raises(SystemExit, match=f"(?s)^smd-train: .*{message}"):
        run("train", *quick, *override.split(" " if override.startswith("optimizer") else "\n"))
