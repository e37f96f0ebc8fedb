"""Our optimizers under Lightning and the Hugging Face Trainer, each stopped and resumed."""

import lightning
import pytest
import torch
import transformers
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.testing import assert_close

from smd import group_parameters
from smd.potentials import ElasticNet, Lp, Quantized, Sparse
from tests.cases import FAMILIES, SKEWED

RECIPE = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}


class Regression(lightning.LightningModule):
    def __init__(self, potential, fused, family="SMD"):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))

    def training_step(self, x, _):
        return (self.net(x) - x[:, :1].sin()).square().mean()

    def configure_optimizers(self):
        options = dict(self.hparams)
        optimizer = FAMILIES[options.pop("family")].optimizer(group_parameters(self), **options, **RECIPE)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("precision", "potential"),
    [
        ("32-true", SKEWED),
        ("bf16-true", Lp(1.1)),
        pytest.param("32-true", Quantized(4, 12), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_lightning(family, native, tmp_path, precision, potential):
    batches = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8)

    def fit(epochs, checkpoint=None):
        model = Regression(potential, native.fused, family.ours.__name__)
        trainer = lightning.Trainer(
            accelerator=native.device,
            devices=1,
            precision=precision,
            max_epochs=epochs,
            gradient_clip_val=1.0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            plugins=LightningEnvironment(),  # or it looks for a cluster
        )
        trainer.fit(model, batches, ckpt_path=checkpoint, weights_only=True)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return model

    early, whole, resumed = fit(1), fit(3), fit(3, tmp_path / "1.ckpt")
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    x = batches.dataset.to(whole.net[0].weight)
    assert whole.training_step(x, 0) < early.training_step(x, 0)


class Unconfigured(Regression):
    configure_optimizers = lightning.LightningModule.configure_optimizers

    def __init__(self):
        super().__init__(None, None)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.linspace(-2, 2, 64).view(16, 4), batch_size=8)


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("chosen", "potential"),
    [
        ([], Lp(2)),
        (["--optimizer.potential=smd.potentials.Lp", "--optimizer.potential.p=3"], Lp(3)),
        (
            ["--optimizer.potential=smd.potentials.ElasticNet", "--optimizer.potential.l1=0.5"],
            ElasticNet(0.5),
        ),
    ],
    ids=["default", "Lp", "ElasticNet"],
)
def test_lightnings_command_line_reruns_the_config_that_it_saved(
    family, tmp_path, monkeypatch, chosen, potential
):
    def fit(*arguments):
        monkeypatch.setattr("sys.argv", ["main.py", "fit", *arguments])
        return LightningCLI(Unconfigured)

    monkeypatch.chdir(tmp_path)
    trainer = ["--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]
    trainer.append("--trainer.plugins+=lightning.pytorch.plugins.environments.LightningEnvironment")
    first = fit(f"--optimizer=smd.{family.ours.__name__}", "--optimizer.lr=0.1", *chosen, *trainer)
    second = fit("--config=lightning_logs/version_0/config.yaml")
    assert second.trainer.optimizers[0].param_groups[0]["potential"] == potential
    assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("potential", "anchored"),
    [
        (ElasticNet(0.1), False),
        *(pytest.param(Sparse(0.5, 12), x, marks=pytest.mark.slow) for x in (False, True)),
    ],
    ids=str,
)
def test_the_hugging_face_trainer(family, native, tmp_path, potential, anchored):
    data = [{"input_ids": (row := (start + torch.arange(8)) % 16), "labels": row} for start in range(16)]
    config = transformers.GPT2Config(
        vocab_size=16, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )

    def train(checkpoint=None):
        torch.manual_seed(0)
        arguments = transformers.TrainingArguments(
            tmp_path / ("resumed" if checkpoint else "whole"),
            max_steps=12,
            save_steps=5,
            logging_steps=3,
            warmup_steps=2,
            per_device_train_batch_size=4,
            weight_decay=0.01,
            use_cpu=native.device == "cpu",
            report_to="none",
            disable_tqdm=True,
        )
        options = {"momentum": 0.9, "potential": potential, "anchored": anchored, "fused": native.fused}
        options["lr"] = 0.1 if family.theirs is torch.optim.SGD else 0.03
        trainer = transformers.Trainer(
            transformers.GPT2LMHeadModel(config),
            arguments,
            train_dataset=data,
            optimizer_cls_and_kwargs=(family.ours, family.options(**options)),
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer

    whole, resumed = train(), train(str(tmp_path / "whole" / "checkpoint-5"))
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    losses = [line["loss"] for line in whole.state.log_history if "loss" in line]
    assert losses[-1] < 0.9 * losses[0]
    assert (whole.model.lm_head.weight == 0).any() != anchored
    if potential.moves:
        assert 0.5 <= whole.optimizer.optimizer.progress()[0].share <= 0.501
