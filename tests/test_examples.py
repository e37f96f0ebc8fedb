"""The scripts in examples/, at a small size and without the network."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.cases import slow

pytestmark = pytest.mark.usefixtures("one_thread")
SENTENCE = "the naïve dual of a weight takes the step . "


def main_of(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))["main"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(200 * SENTENCE, encoding="utf-8-sig")
    return str(tmp_path / "text.txt")


@pytest.mark.parametrize("potential", ["l1.5", *slow(None, "optimal")])
def test_the_character_gpt_learns_a_text(text, potential):
    loss = main_of("char_gpt")([text, "--steps=25", *([f"--potential={potential}"] if potential else [])])
    assert loss < 0.6 * math.log(len(set(SENTENCE)))


@pytest.mark.slow
@pytest.mark.parametrize("potential", [None, "l10", "sparse"])
def test_fine_tuning_lowers_a_saved_models_loss(text, tmp_path, capsys, potential):
    import tokenizers
    import transformers

    words = {word: number for number, word in enumerate(sorted(set(SENTENCE.split())))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "."))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=".").save_pretrained(
        tmp_path / "start"
    )
    sizes = {"vocab_size": len(words), "n_positions": 64, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "start")

    arguments = [text, f"--model={tmp_path / 'start'}", "--lr=0.01", f"--save={tmp_path / 'tuned'}"]
    loss = main_of("fine_tune")(arguments + ([f"--potential={potential}"] if potential else []))
    assert loss < 0.75 * math.log(len(words))
    before, after = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name).parameters()
        for name in ("start", "tuned")
    )
    changed = torch.cat([(a != b).flatten() for a, b in zip(before, after, strict=True) if a.ndim > 1])
    assert (0.009 <= changed.float().mean() <= 0.01) == (potential == "sparse")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "share"), [("sparse", 0.17), ("2:4", 0.56), ("channels", 0.3), ("ternary", 0.1)]
)
def test_training_to_a_target_gives_a_small_file_that_classifies(tmp_path, monkeypatch, target, share):
    labels = np.arange(256) % 3
    pixels = (
        np.random.default_rng(0).integers(100, size=(256, 8, 8, 3))
        + 150 * np.eye(3, dtype=int)[labels, None, None]
    )
    data = SimpleNamespace(data=pixels.astype(np.uint8), targets=labels.tolist())
    monkeypatch.setattr("torchvision.datasets.CIFAR10", lambda *_, **__: data)
    file = tmp_path / "model.safetensors"
    assert main_of("train_small")([f"--target={target}", "--steps=60", f"--file={file}"]) > 0.95
    assert file.stat().st_size < share * 4 * 242_000
