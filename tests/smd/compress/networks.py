"""Small networks with every way of tying channels."""

import torch
from torch import nn


def block(inputs, outputs, **options):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False, **options), nn.BatchNorm2d(outputs)
    )


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.outer = block(3, 8), block(8, 6), block(6, 8)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((x + self.outer(self.inner(x).relu())).relu().mean((2, 3)))


class Branches(nn.Module):
    """Two branches, one with a depthwise convolution, are concatenated, normalised and flattened."""

    def __init__(self):
        super().__init__()
        self.left, self.right, self.depthwise = nn.Conv2d(3, 3, 1), block(3, 4), block(4, 4, groups=4)
        self.norm, self.activation, self.head = nn.BatchNorm2d(7), nn.PReLU(7), nn.Linear(7 * 4, 4)

    def forward(self, x):
        x = self.activation(self.norm(torch.cat([self.left(x), self.depthwise(self.right(x))], 1)))
        return self.head(nn.functional.adaptive_avg_pool2d(x, 2).flatten(1))


class GPT(nn.Module):
    """One block, with the head tied to the embedding."""

    def __init__(self, width=16):
        super().__init__()
        self.embedding, self.places = nn.Embedding(20, width), nn.Parameter(torch.randn(5, width))
        self.norm, self.qkv, self.mix = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 24), nn.GELU(), nn.Linear(24, width))
        self.head = nn.Linear(width, 20, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens) + self.places
        heads = (own.unflatten(2, (2, -1)).transpose(1, 2) for own in self.qkv(self.norm(x)).chunk(3, 2))
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return self.head(x + self.mlp(x))


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    ends = {"bos_token_id": 0, "eos_token_id": 0}
    return GPT2LMHeadModel(GPT2Config(vocab_size=20, n_positions=8, n_embd=16, n_layer=2, n_head=2, **ends))


def images():
    return torch.randn(3, 3, 8, 8)


def tokens():
    return torch.randint(20, (3, 5))
