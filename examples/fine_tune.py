"""Fine-tune a pretrained Hugging Face language model on a text file, with the Trainer.

python examples/fine_tune.py book.txt --potential l1.5
"""

import argparse
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from smd import MirrorAdamW
from smd.potentials import ElasticNet, Lp, Sparse

POTENTIALS = {"l1.5": Lp(1.5), "l3": Lp(3), "l10": Lp(10), "elastic_net": ElasticNet(10)}
CONTEXT = 64


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a folder")
    parser.add_argument(
        "--potential", choices=[*POTENTIALS, "sparse"], help="leave it out to train with torch's AdamW"
    )
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the fine-tuned model")
    options = parser.parse_args(arguments)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(options.text.read_text("utf-8-sig"), verbose=False)["input_ids"])
    if len(tokens) < 10 * CONTEXT:
        parser.error(f"{options.text} has {len(tokens)} tokens, and training needs {10 * CONTEXT}.")
    rows = [{"input_ids": row, "labels": row} for row in tokens.unfold(0, CONTEXT, CONTEXT)]
    training, validation = rows[: len(rows) * 9 // 10], rows[len(rows) * 9 // 10 :]
    model = AutoModelForCausalLM.from_pretrained(options.model)
    pretrained = [param.detach().clone() for param in model.parameters()]

    # These lines are all that differs from fine-tuning with AdamW. Sparse changes 1% of the weights.
    potential = (
        Sparse(0.99, options.steps) if options.potential == "sparse" else POTENTIALS.get(options.potential)
    )
    settings = {"lr": options.lr, "potential": potential, "anchored": True}
    optimizer = (MirrorAdamW, settings) if options.potential else None

    with tempfile.TemporaryDirectory() as folder:
        recipe = TrainingArguments(
            folder,
            max_steps=options.steps,
            learning_rate=options.lr,
            warmup_steps=options.steps // 10,
            weight_decay=0.01,
            per_device_train_batch_size=4,
            bf16=True,
            use_cpu=not torch.cuda.is_available(),
            seed=options.seed,
            save_strategy="no",
            report_to="none",
        )
        trainer = Trainer(model, recipe, train_dataset=training, optimizer_cls_and_kwargs=optimizer)
        trainer.train()
        loss = trainer.evaluate(validation[:: max(1, len(validation) // 48)])["eval_loss"]

    pairs = zip(model.parameters(), pretrained, strict=True)
    changed = sum((now.cpu() != before).sum().item() for now, before in pairs) / model.num_parameters()
    print(f"validation loss {loss:.4f}, with {changed:.1%} of the weights changed")
    if options.save:
        model.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)
    return loss


if __name__ == "__main__":
    main()
