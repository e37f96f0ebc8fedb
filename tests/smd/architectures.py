"""Small models that start with a tensor whose size says little, each on a task that needs that tensor."""

import torch
from torch import nn

INPUTS, WIDTH, CLASSES, TOKENS = 8, 64, 4, 48


def by_radius(count):
    """A ReLU network without biases gives x and 2x one class, so it cannot learn this."""
    labels = torch.randint(CLASSES, [count])
    directions = nn.functional.normalize(torch.randn(count, INPUTS))
    return directions * (1 + labels + 0.6 * torch.rand(count))[:, None], labels


def by_products(count):
    """A linear model gets only part of this, so a residual network needs its branches."""
    x = torch.randn(count, INPUTS)
    return x, (x[:, :CLASSES] + 1.5 * x[:, :CLASSES] * x[:, CLASSES:]).argmax(dim=1)


def by_tokens(count):
    """There are more tokens than an embedding has dimensions, so random embeddings do not suffice."""
    tokens = torch.randint(TOKENS, [count])
    return tokens, tokens % CLASSES


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class LayerScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full([WIDTH], 1e-6))

    def forward(self, x):
        return self.gain * x


class Lora(nn.Module):
    def __init__(self, inputs, outputs, rank=8):
        super().__init__()
        self.base = nn.Linear(inputs, outputs).requires_grad_(False)
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + 2 * self.up(self.down(x))


def perceptron(linear=nn.Linear):
    return nn.Sequential(
        linear(INPUTS, WIDTH), nn.ReLU(), linear(WIDTH, WIDTH), nn.ReLU(), linear(WIDTH, CLASSES)
    )


def with_biases(std):
    model = perceptron()
    for layer in model[::2]:
        nn.init.normal_(layer.bias, std=std)
    return model


def residual(last):
    blocks = [
        Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), last())
        for _ in range(2)
    ]
    return nn.Sequential(nn.Linear(INPUTS, WIDTH), *blocks, nn.Linear(WIDTH, CLASSES))


def zero_gain():
    norm = nn.BatchNorm1d(WIDTH)
    nn.init.zeros_(norm.weight)
    return norm


def embedded(std):
    model = nn.Sequential(nn.Embedding(TOKENS, 6), nn.LayerNorm(6), nn.Linear(6, CLASSES))
    nn.init.normal_(model[0].weight, std=std)
    return model


ARCHITECTURES = {
    "zero biases": (lambda: with_biases(0), by_radius),
    "biases of 1e-6": (lambda: with_biases(1e-6), by_radius),  # as torchvision's ViT starts
    "zero norm gain": (lambda: residual(zero_gain), by_products),
    "layer scale": (lambda: residual(LayerScale), by_products),
    "LoRA": (lambda: perceptron(Lora), by_products),
    "embedding of 1": (lambda: embedded(1), by_tokens),
    "embedding of 0.02": (lambda: embedded(0.02), by_tokens),
}


def accuracy(name, make_optimizer, seed, steps=400, lr=0.1):
    """Train on fresh batches at a falling rate, and return the accuracy on new data."""
    torch.manual_seed(seed)
    build, draw = ARCHITECTURES[name]
    model = build()
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = make_optimizer(trained, lr=lr, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        x, labels = draw(128)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        schedule.step()
    x, labels = draw(4000)
    return (model.eval()(x).argmax(dim=1) == labels).float().mean().item()
