"""Small models on real data, from the starts that people use and from some that are harder."""

from functools import cache, partial

import torch
from sklearn.datasets import load_diabetes, load_digits
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from tests.smd.architectures import Lora

STEPS, BATCH = 400, 64


@cache
def digits():
    x, labels = map(torch.tensor, load_digits(return_X_y=True))
    train, test = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).split(1297)
    return x[train].float() / 16, labels[train], x[test].float() / 16, labels[test]


@cache
def diabetes():
    x, y = (torch.tensor(part).float() for part in load_diabetes(return_X_y=True))
    return x / x.std(dim=0), y[:, None]


class Transformer(nn.Module):
    """One layer, with an image's eight rows as its tokens."""

    def __init__(self, width=32):
        super().__init__()
        self.embed, self.head = nn.Linear(8, width), nn.Linear(width, 10)
        self.position = nn.Parameter(torch.zeros(8, width))
        self.layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        for param in self.parameters():
            if param.ndim > 1:
                nn.init.normal_(param, std=0.02)

    def forward(self, x):
        return self.head(self.layer(self.embed(x.view(-1, 8, 8)) + self.position).mean(dim=1))


def mlp(std=None, head=None, zeros=0.0):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    for layer, size in ((model[0], std), (model[2], std if head is None else head)):
        if size is not None:
            nn.init.normal_(layer.weight, std=size)
            nn.init.zeros_(layer.bias)
        layer.weight.data *= torch.rand_like(layer.weight) >= zeros
    return model


def softmax_regression():
    model = nn.Linear(64, 10)
    for param in model.parameters():
        nn.init.zeros_(param)
    return model


def lora():
    model = mlp().requires_grad_(False)
    model[0], model[2] = Lora(model[0]), Lora(model[2])
    return model


CLASSIFIERS = {
    "transformer": Transformer,
    "small head": partial(mlp, head=0.01),
    "softmax regression": softmax_regression,
    "zero head": partial(mlp, head=0),
    "LoRA": lora,
    "all 0.01": partial(mlp, std=0.01),
    "all 0.001": partial(mlp, std=0.001),
    "95% zeros": partial(mlp, zeros=0.95),
}


def train(model, make_optimizer, x, y, loss, steps, lr, warm_up=0):
    optimizer = make_optimizer([param for param in model.parameters() if param.requires_grad], lr, 0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 if step >= warm_up else 1e-4)
    for _ in range(steps):
        batch = torch.randint(len(x), [BATCH])
        optimizer.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()


def accuracy(start, make_optimizer, steps=STEPS, seed=0, lr=0.05, **options):
    """Return the test accuracy on digits in percent, or NaN if a weight is not finite."""
    torch.manual_seed(seed)
    model, (x, labels, test_x, test_labels) = CLASSIFIERS[start](), digits()
    train(model, make_optimizer, x, labels, cross_entropy, steps, lr, **options)
    if not all(param.isfinite().all() for param in model.parameters()):
        return float("nan")
    return 100 * (model(test_x).argmax(dim=1) == test_labels).float().mean().item()


def diabetes_loss(make_optimizer, steps=STEPS, seed=0, lr=0.01):
    """Return the squared error of a linear model on targets of about 150."""
    torch.manual_seed(seed)
    model, (x, y) = nn.Linear(10, 1), diabetes()
    train(model, make_optimizer, x, y, mse_loss, steps, lr)
    return mse_loss(model(x), y).item()
