"""Which of a model's parameters are weights to compress."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import Tensor, nn


def require_model(model: object) -> None:
    """Raise unless this is a module."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected the model itself, a torch.nn.Module, got {type(model).__name__}.")


def chosen_weights(model: nn.Module, exclude: str | Iterable[str] = ()) -> dict[str, nn.Parameter]:
    """Return the matrices and kernels by name, without biases and norm gains, and tied weights once.

    Args:
        model: The model.
        exclude: Any of "first" and "last", in the order of the parameters; "embeddings"; and the names of
            layers or parameters, with wildcards such as "*.attn". Each name must match.
    """
    require_model(model)
    norms = (layer for layer in model.modules() if isinstance(layer, nn.LayerNorm | nn.RMSNorm))
    gains = {param for layer in norms for param in layer.parameters()}
    weights = [
        (name, param)
        for name, param in model.named_parameters(remove_duplicate=False)
        if param.ndim > 1 and param not in gains and name.rpartition(".")[2] != "bias"
    ]
    embeddings = (layer for layer in model.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag))
    keywords: dict[str, list[Tensor]] = {
        "first": [param for _, param in weights[:1]],
        "last": [param for _, param in weights[-1:]],
        "embeddings": [layer.weight for layer in embeddings],
    }
    skipped: set[Tensor] = set()
    for entry in [exclude] if isinstance(exclude, str) else exclude:
        skipped.update(keywords[entry] if entry in keywords else _matching(model, entry))
    wanted = {param for _, param in weights} - skipped
    return {name: param for name, param in model.named_parameters() if param in wanted}


def _matching(model: nn.Module, pattern: str) -> list[Tensor]:
    named = model.named_parameters(remove_duplicate=False)
    found: list[Tensor] = [
        x for name, x in named if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
    ]
    if not found:
        raise ValueError(
            f'exclude has {pattern!r}, which is not "first", "last", "embeddings" or a name in the model.'
        )
    return found
