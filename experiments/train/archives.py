"""The four arrays of a NumPy archive, under the names that people give them."""

import re
import zipfile
import zlib
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from smd.experiments.train.images import allocate

_KINDS = {"x": "x|images?|imgs?|data|features|inputs", "y": "y|labels?|targets?"}
_SPLITS = {"train": ["train|training"], "test": ["test|testing", "val|valid|validation"]}  # best first
_CHUNK = 2**24  # bytes


def read(file: BinaryIO) -> tuple[list[NDArray[Any]], list[str]]:
    """Return x_train, y_train, x_test and y_test, and the names of the arrays that are left out."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            keys = [key for split in _SPLITS for key in _keys_of(split, members)]
            arrays = [_array(archive, members[key]) for key in keys]
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"It is not a whole .npz archive: {error}") from error
    return arrays, [key for key in members if key not in keys]


def _keys_of(split: str, keys: Collection[str]) -> list[str]:
    """Return the keys of a split's samples and labels."""
    candidates = [{kind: _matching(kind, words, keys) for kind in _KINDS} for words in _SPLITS[split]]
    found = next((pair for pair in candidates if all(pair.values())), candidates[0])
    if missing := [f"{kind}_{split}" for kind in _KINDS if not found[kind]]:
        raise ValueError(f"It lacks {' and '.join(missing)}, and holds {', '.join(keys) or 'nothing'}.")
    for kind, matches in found.items():
        if (usual := f"{kind}_{split}") in matches:
            found[kind] = [usual]
        elif len(matches) > 1:
            raise ValueError(f"Either of {matches[0]} and {matches[1]} may be {usual}. Give one that name.")
    return [key for (key,) in found.values()]


def _matching(kind: str, split_words: str, keys: Collection[str]) -> list[str]:
    pattern = rf"({_KINDS[kind]})[\W_]?({split_words})|({split_words})[\W_]?({_KINDS[kind]})"
    return [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Unpack an array a chunk at a time, so that a large one never has to fit in memory."""
    with archive.open(name) as source:
        first_version = npy.read_magic(source) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(source)
        if dtype.hasobject:
            raise ValueError(
                f"Only plain arrays are read, but {name.removesuffix('.npy')} holds pickled Python objects. "
                "Save it after .astype(str) or .astype(float)."
            )
        array = allocate(shape[::-1] if fortran_order else shape, dtype)
        content = array.reshape(-1).view(np.uint8)
        for start in range(0, len(content), _CHUNK):
            part = content[start : start + _CHUNK]
            if len(chunk := source.read(len(part))) < len(part):
                raise EOFError(f"{name} ends early.")
            part[:] = np.frombuffer(chunk, np.uint8)
    return array.T if fortran_order else array
