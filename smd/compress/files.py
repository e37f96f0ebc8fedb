"""Saving a model to a small safetensors file, and loading it. The manual defines the format."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor, nn

from smd._layers import can_resize, resize_
from smd.compress.encodings import Encoded, decode, encode
from smd.compress.state import Source, named_tensors, on_host, unwrapped
from smd.potentials.atomic import replacing

VERSION = 1
_KEY = "smd.compress"
_NAMED = 3  # tensors, in a message

Entry = dict[str, Any]


def save(model: Source, file: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a model's parameters and buffers to a safetensors file, each in its smallest lossless form.

    A sparse tensor is stored as a bitmap and its non-zeros, and one on a grid of up to 8 bits as packed
    integers and scales. Both are found from the weights alone. Tied weights are stored once, and nothing
    is pickled. A file at that path is replaced in one move, so a crash leaves the old one or the new.

    Args:
        model: The model, or its state dict.
        file: A path, or a binary file that is open for writing.
    """
    entries, parts, storages = [], {}, set()
    for names, original in named_tensors(model):
        encoded = encode(tensor := on_host(original))
        entry = {
            "names": names,
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
        }
        entries.append(entry | {"crc32": _checksum(tensor), "encoding": encoded.encoding, **encoded.layout})
        for part, content in encoded.parts.items():
            storage = content.untyped_storage().data_ptr()  # safetensors refuses views that overlap
            parts[f"{names[0]}::{part}" if part else names[0]] = (
                content.clone() if storage in storages else content
            )
            storages.add(storage)
    manifest = {"version": VERSION, "crc32": zlib.crc32(_as_json(entries).encode()), "tensors": entries}
    metadata = {_KEY: _as_json(manifest)}
    if isinstance(file, str | os.PathLike):
        with replacing(Path(file)) as draft:
            safetensors.torch.save_file(parts, draft, metadata)
    else:
        file.write(safetensors.torch.save(parts, metadata))


def load(model: nn.Module, path: str | os.PathLike[str], *, shrunk: bool = False) -> None:
    """Fill a model with the parameters and buffers that `save` wrote.

    The tensors keep the model's devices and dtypes, as under `load_state_dict`. The whole file is checked
    first, so an error leaves the model as it was.

    Args:
        model: A model with the same names and shapes.
        path: The file.
        shrunk: Whether the file may be of a model from `shrink`. The layers are then narrowed to fit it.

    Raises:
        ValueError: If the file is damaged, is not from `save`, or is of another model.
    """
    model, path = unwrapped(model), Path(path)
    present = named_tensors(model)
    path.open("rb").close()  # for the system's own error, if there is no such file
    with _reading(path):
        file: Any = safetensors.safe_open(path, "pt")
    with file:
        entries = _entries(path, file.metadata() or {})
        shapes = {name: tuple(entry["shape"]) for entry in entries for name in entry["names"]}
        _require_fit(
            path, model, {name: tuple(x.shape) for names, x in present for name in names}, shapes, shrunk
        )
        with _reading(path):
            keys = set(file.keys())
            tensors = [_read(file, keys, entry) for entry in entries]
    state = {name: x for entry, x in zip(entries, tensors, strict=True) for name in entry["names"]}
    for (first, *others), _ in present:
        for name in others:
            if state[name] is not state[first] and _checksum(state[name]) != _checksum(state[first]):
                raise ValueError(f"The model ties {name} to {first}, but they differ in {path}.")
    resized = {x: state[names[0]] for names, x in present if x.shape != state[names[0]].shape}
    resize_(model, {old: old.new_empty(new.shape) for old, new in resized.items()})
    current = model.state_dict()  # with the modules' versions, which some of them read as they load
    current.update(state)
    model.load_state_dict(current)


def _entries(path: Path, metadata: dict[str, str]) -> list[Entry]:
    if _KEY not in metadata:
        raise ValueError(f"{path} is not from smd.compress.save. Try safetensors.torch.load_model.")
    with _reading(path):
        manifest = json.loads(metadata[_KEY])
        is_newer = manifest["version"] > VERSION
    if is_newer:
        raise ValueError(
            f"{path} has version {manifest['version']} of the format. Upgrade smd-torch to load it."
        )
    with _reading(path):
        if zlib.crc32(_as_json(manifest["tensors"]).encode()) != manifest["crc32"]:
            raise ValueError("its list of tensors fails its checksum")
        return list(manifest["tensors"])


def _read(file: Any, keys: set[str], entry: Entry) -> Tensor:
    name, dtype, shape = entry["names"][0], vars(torch)[entry["dtype"]], tuple(entry["shape"])
    wanted = {
        part: f"{name}::{part}"
        for part in ("mask", "codes", "scales", "palette", "places", "values", "signs")
    }
    parts = {part: file.get_tensor(key) for part, key in (wanted | {"": name}).items() if key in keys}
    tensor = decode(Encoded(entry["encoding"], parts, entry), dtype, shape)
    if (tensor.dtype, tensor.shape, _checksum(tensor)) != (dtype, shape, entry["crc32"]):
        raise ValueError(f"{name} fails its checksum")
    return tensor


def _require_fit(
    path: Path,
    model: nn.Module,
    shapes: dict[str, tuple[int, ...]],
    stored: dict[str, tuple[int, ...]],
    shrunk: bool,
) -> None:
    """Raise unless the file has the model's names and shapes, or narrower ones where those are allowed."""
    other = [name for name in shapes if stored.get(name, shapes[name]) != shapes[name]]
    narrower = [name for name in other if can_resize(model, name, shapes[name], stored[name])]
    faults = {
        "It lacks": [name for name in shapes if name not in stored],
        "The model lacks": [name for name in stored if name not in shapes],
        "It has": [
            f"{name} as {stored[name]} for {shapes[name]}"
            for name in other
            if not (shrunk and name in narrower)
        ],
    }
    if sentences := [f"{start} {_listed(items)}." for start, items in faults.items() if items]:
        hint = " If it was shrunk, pass shrunk=True." * (
            len(sentences) == 1 and bool(other) and other == narrower and not shrunk
        )
        raise ValueError(f"{path} is of another model. {' '.join(sentences)}{hint}")


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + f" and {len(items) - _NAMED} more" * (len(items) > _NAMED)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # safetensors, JSON, zlib and torch each have their own
        raise ValueError(f"{path} is damaged, or is no safetensors file: {error}") from error


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data) if tensor.numel() else 0


def _as_json(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))
