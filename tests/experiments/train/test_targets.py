"""smd-train with the fast CNNs, MirrorAdamW, a target or a baseline."""

import pytest
import torch
from omegaconf import OmegaConf

from smd import compress
from smd.experiments.runs import settings
from smd.experiments.train.batches import BatchLoader
from smd.experiments.train.fast_cnn import Whitening, coarse_cnn, fast_cnn
from smd.experiments.train.loading import load_data
from tests.experiments.toys import first_quick

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def fast(quick):
    return [own for own in quick if own != "model=small_cnn"] + ["model=coarse_cnn", "optimizer.fused=false"]


@pytest.mark.parametrize(
    "case",
    first_quick(
        [
            ("potential=sparse potential.share=0.8", {"zeros": 0.8}),
            ("potential=sparse_2_4 optimizer=mirror_adamw", {"zeros": 0.5}),
            ("potential=sparse_channels", {}),
            ("potential=quantized potential.bits=ternary", {"levels": 3}),
            ("baseline=gradual_pruning", {"zeros": 0.9}),
            ("baseline=pat optimizer=adamw", {"zeros": 0.9}),
            ("baseline=prune_and_fine_tune", {"zeros": 0.5}),
            ("baseline=straight_through", {"levels": 2}),
            ("baseline=parq", {"levels": 2}),
            *(
                (
                    f"baseline={name}",
                    {"parameters": sum(x.numel() for x in coarse_cnn(3, width=2).parameters())},
                )
                for name in ("narrow", "torch_pruning")
            ),
        ]
    ),
    ids=lambda case: case[0],
)
def test_a_run_records_what_it_reached_and_saves_that_model(run, fast, case):
    options, expected = case
    output = run("train", *fast, *options.split())
    size, path = output.results["size"], output.folder / "model.safetensors"
    assert {key: size[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert size["bytes"] == path.stat().st_size
    assert ("target/share" in output.tags["scalars"]) == options.startswith("potential")

    wide = coarse_cnn(3, width=4)
    compress.load(model := coarse_cnn(3, width=4), path, shrunk=True)
    assert size["parameters"] == sum(param.numel() for param in model.parameters())
    if size["parameters"] == sum(param.numel() for param in wide.parameters()):
        assert expected
        torch.testing.assert_close(model.state_dict(), torch.load(output.folder / "model.pt"), rtol=0, atol=0)
        assert model.block1.conv.weight.all()
        assert model.head.weight.all()


@pytest.mark.parametrize(
    "method", first_quick(["baseline=straight_through", "baseline=parq", "potential=quantized"])
)
def test_one_bit_leaves_none_of_an_identity_starts_zeros(run, fast, method):
    # On images this small, the last kernels' outer weights get no gradient.
    size = run("train", *fast, "model=fast_cnn", method).results["size"]
    assert (size["levels"], size["zeros"]) == (2, 0)


@pytest.mark.slow
def test_mirror_adamw_stands_beside_adamw(launch, run, quick):
    launch("train", "-m", *quick, "optimizer=adamw,mirror_adamw", "potential=l2,l3", "optimizer.fused=false")
    rows = {row["name"]: row for row in run("compare", "runs=outputs").results["rows"]}
    assert set(rows) == {"adamw", "mirror_adamw l2", "mirror_adamw l3"}
    assert (rows["adamw"]["over_adamw"], rows["mirror_adamw l2"]["over_adamw"]) == (None, 0)
    lead = rows["mirror_adamw l3"]["test_accuracy"] - rows["adamw"]["test_accuracy"]
    assert rows["mirror_adamw l3"]["over_adamw"] == pytest.approx(lead)


@pytest.mark.slow
def test_a_baselines_schedule_is_picked_on_validation(launch, run, quick):
    launch(
        "train", "-m", *quick, "baseline=gradual_pruning", "baseline.share=0.5,0.9", "baseline.end=0.5,0.8"
    )
    launch("train", *quick, "optimizer=sgd")
    found = run("compare", "runs=outputs", "tune=[baseline.end]").results["rows"]
    assert {row["name"]: (row["tried"], row["zeros"] and round(row["zeros"], 2)) for row in found} == {
        "sgd": (1, None),
        "gradual_pruning share=0.5": (2, 0.5),
        "gradual_pruning share=0.9": (2, 0.9),
    }
    assert all((row["over_sgd"] is None) == (row["name"] == "sgd") for row in found)


def test_a_baseline_refuses_our_optimizers(run, quick):
    with pytest.raises(SystemExit, match="Use optimizer=sgd or adamw"):
        run("train", *quick, "baseline=pat", "optimizer=smd")


def test_a_target_needs_weights_outside_exclude(run, quick):
    with pytest.raises(SystemExit, match="no weights to compress"):
        run("train", *quick, "potential=sparse", "exclude=['*']")


def test_a_new_option_sets_a_run_apart_only_off_its_old_value():
    assert settings({"seed": 0, "label_smoothing": 0, "baseline": None, "exclude": ["first", "last"]}) == {
        "seed": 0
    }
    assert settings({"label_smoothing": 0.1, "exclude": []}) == {"label_smoothing": 0.1, "exclude": "[]"}


@pytest.mark.parametrize("stride", [1, 2])
def test_whitening_decorrelates(stride):
    images, stem = torch.randn(500, 3, 8, 8).cumsum(1).cumsum(3), Whitening(3, stride)
    stem.fit(images)
    whitened, step = stem(images), 2 // stride
    assert whitened.shape == (500, 12, 8 // stride, 8 // stride)
    outputs = whitened[..., ::step, ::step].movedim(1, -1).reshape(-1, 12)  # the fitted patches
    # The floor under the variances is what keeps the diagonal below 1.
    torch.testing.assert_close(outputs.T @ outputs / len(outputs), torch.eye(12), atol=0.01, rtol=0)


def test_fast_cnn_starts_by_passing_each_blocks_inputs_on():
    model = fast_cnn(10)
    for block in (model.block1, model.block3, model.block4):
        inputs = torch.randn(2, block.conv.in_channels, 4, 4)
        passed, rest = block.conv(inputs).tensor_split([block.conv.in_channels], dim=1)
        torch.testing.assert_close(passed, inputs)
        assert rest.all()


def test_alternating_flips_show_each_image_both_ways_in_two_epochs(archive):
    data = load_data(OmegaConf.create({"_target_": "smd.experiments.train.data.npz", "path": archive()}), 0)
    options = {"validation": 0, "samples": None, "batch_size": 96, "shift": 0, "augment": True}
    options |= {"cutout": 0, "label_noise": 0}
    loader = BatchLoader(data, OmegaConf.create(options | {"flip": "alternating"}), torch.device("cpu"))
    ((plain, _),) = loader.plain("train")

    def mirrored(seed, number):
        ((images, _),) = loader.epoch(seed, number)
        return (plain.flip(3)[:, None] == images).flatten(2).all(2).any(1)

    assert mirrored(5, 1).sum() == 48
    assert mirrored(5, 1).equal(~mirrored(6, 2))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "method",
    [
        *(f"potential={name}" for name in ("l3", "sparse", "sparse_channels", "quantized")),
        *(f"baseline={name}" for name in ("gradual_pruning", "pat", "parq", "straight_through", "narrow")),
        "baseline=torch_pruning",
    ],
)
def test_a_replayed_cuda_graph_trains_as_plain_steps_do(run, fast, method, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    options = [*fast[:-1], method, "epochs=4", "precision=float32"]
    plain, replayed = (run("train", *options, f"compile={flag}").folder for flag in ("false", "auto"))
    torch.testing.assert_close(
        *(torch.load(own / "model.pt") for own in (plain, replayed)), rtol=1e-3, atol=1e-4
    )
