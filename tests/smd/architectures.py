"""Small models that start with a tensor whose size says little, each on a task that needs that tensor."""

import torch
from torch import nn

INPUTS, WIDTH, CLASSES, TOKENS = 8, 64, 4, 48


def by_radius(count):
    """A ReLU network without biases gives x and 2x one class, so it cannot learn this."""
    labels = torch.randint(CLASSES, [count])
    directions = nn.functional.normalize(torch.randn(count, INPUTS))
    return directions * (1 + labels + 0.6 * torch.rand(count))[:, None], labels


def by_products(count, share=1.5):
    """A linear model gets only part of this, so a residual network needs its branches."""
    x = torch.randn(count, INPUTS)
    return x, (x[:, :CLASSES] + share * x[:, :CLASSES] * x[:, CLASSES:]).argmax(dim=1)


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
    def __init__(self, base, rank=8):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def adapted():
    """A network that SGD has trained on another mixture of the same terms, frozen, with adapters."""
    model = residual(nn.Identity)
    train(model, lambda count: by_products(count, share=0.3), torch.optim.SGD, steps=300)
    for block in model.requires_grad_(False)[1:-1]:
        block[1], block[3] = Lora(block[1]), Lora(block[3])
    return model


def with_biases(std):
    layers = [nn.Linear(INPUTS, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES))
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
    "LoRA": (adapted, by_products),
    "embedding of 1": (lambda: embedded(1), by_tokens),
    "embedding of 0.02": (lambda: embedded(0.02), by_tokens),
}


def train(model, draw, make_optimizer, steps=1000, lr=0.05):
    """Train on fresh batches at a rate that falls to zero."""
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = make_optimizer(trained, lr=lr, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        x, labels = draw(128)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        schedule.step()


def accuracy(name, make_optimizer, seed, **options):
    """Return the accuracy on new data after training."""
    torch.manual_seed(seed)
    build, draw = ARCHITECTURES[name]
    model = build()
    train(model, draw, make_optimizer, **options)
    x, labels = draw(4000)
    return (model.eval()(x).argmax(dim=1) == labels).float().mean().item()
