"""Train a small character GPT on any text file, with AdamW or with MirrorAdamW.

python examples/char_gpt.py book.txt --potential l1.5
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import trange

from smd import MirrorAdamW, group_parameters
from smd.potentials import ElasticNet, Hypentropy, Lp
from smd.theory import Problem, SparseGaussian, optimal_potential

POTENTIALS = {
    "l1.1": Lp(1.1),
    "l1.5": Lp(1.5),
    "l3": Lp(3),
    "l10": Lp(10),
    "elastic_net": ElasticNet(0.5),
    "hypentropy": Hypentropy(0.1),
    "optimal": optimal_potential(Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3))),
}
CONTEXT, BATCH = 64, 32


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)  # four heads
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, characters: int, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(characters, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, characters, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]))


def read(path: Path) -> tuple[int, Tensor, Tensor]:
    """Return the number of distinct characters, and windows from the first 90% and from the rest."""
    characters, tokens = torch.tensor([*map(ord, path.read_text("utf-8-sig"))]).unique(return_inverse=True)
    if len(tokens) < 20 * CONTEXT:
        raise ValueError(f"{path} has {len(tokens)} characters, and training needs {20 * CONTEXT}.")
    training, validation = tokens.tensor_split([len(tokens) * 9 // 10])
    stride = max(CONTEXT, len(validation) // 1024)
    return len(characters), training.unfold(0, CONTEXT + 1, 1), validation.unfold(0, CONTEXT + 1, stride)


def loss_on(model: nn.Module, windows: Tensor) -> Tensor:
    windows = windows.to(next(model.parameters()).device)
    return nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def train(model: nn.Module, optimizer: torch.optim.Optimizer, windows: Tensor, steps: int) -> None:
    """Warm the rate up over a tenth of the steps, and then lower it linearly to zero."""
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
    )
    for _ in trange(steps, desc="training", leave=False):
        optimizer.zero_grad()
        loss_on(model, windows[torch.randint(len(windows), [BATCH])]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--potential", choices=POTENTIALS, help="leave it out to train with torch's AdamW")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    characters, training, validation = read(options.text)
    torch.manual_seed(options.seed)
    model = GPT(characters).to("cuda" if torch.cuda.is_available() else "cpu")
    groups = group_parameters(model, weight_decay=0)  # biases and norm gains get no potential, and no decay
    if options.potential:
        optimizer = MirrorAdamW(groups, options.lr, weight_decay=0.1, potential=POTENTIALS[options.potential])
    else:
        optimizer = torch.optim.AdamW(groups, options.lr, weight_decay=0.1)
    train(model, optimizer, training, options.steps)

    with torch.no_grad():
        loss = loss_on(model, validation).item()
    print(f"validation loss {loss:.4f}")
    return loss


if __name__ == "__main__":
    main()
