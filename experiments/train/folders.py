"""The reader of a folder of images by class."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tqdm import tqdm

from smd.experiments.checks import as_count
from smd.experiments.train.images import Dataset, allocate, from_arrays, naming, stratified_order
from smd.experiments.train.splits import Files, find


def folder(path: str, size: int | None = None, test: float = 0.2, splits: object = "auto") -> Dataset:
    """Read CLASS/IMAGE files, in a folder for each split or else straight under the path.

    Args:
        path: The folder.
        size: The side of the square to which each image is scaled and cropped. None keeps them as they are.
        test: The share of the images to hold out, where no folder has a test set.
        splits: The subfolders to train and to test on, none if the subfolders are classes, or "auto".
    """
    root = Path(str(path)).expanduser()
    train_files, test_files = find(root, _split_names(splits))
    if not test_files:
        train_files, test_files = _hold_out(train_files, test)
    paths = [path for path, _ in train_files + test_files]
    pixels = _read(paths, None if size is None else as_count("data.size", size))
    y_train, y_test = (np.array([name for _, name in files]) for files in (train_files, test_files))
    with naming(root):
        return from_arrays(pixels[: len(y_train)], y_train, pixels[len(y_train) :], y_test)


def _split_names(splits: object) -> list[str] | None:
    if splits == "auto":
        return None
    if isinstance(splits, str) or not isinstance(splits, Sequence) or len(splits) > 2:
        raise ValueError(f"data.splits must be auto, [TRAIN,TEST], [TRAIN] or [], got {splits!r}.")
    if len(set(splits)) < len(splits):
        raise ValueError(f"data.splits must name two different folders, got {splits!r}.")
    return list(map(str, splits))


def _hold_out(files: Files, share: float) -> tuple[Files, Files]:
    if not (isinstance(share, float) and 0 < (count := round(share * len(files))) < len(files)):
        raise ValueError(f"data.test={share} must hold out some of the {len(files)} images, but not all.")
    labels = np.unique([name for _, name in files], return_inverse=True)[1]
    order = stratified_order(torch.from_numpy(labels)).tolist()
    print(f"There is no labelled test set, so {count:,} of the {len(files):,} images are held out as one.")
    return [files[i] for i in sorted(order[count:])], [files[i] for i in sorted(order[:count])]


def _read(paths: list[Path], size: int | None) -> NDArray[Any]:
    """Return the images as one array. Only decoding tells an image's shape, as a header may be rotated."""
    mode = _shared_mode(paths)
    first = _decode(paths[0], mode, size)
    pixels = allocate((len(paths), *first.shape), first.dtype)

    def store(index: int) -> None:
        if (image := _decode(paths[index], mode, size)).shape != first.shape:
            pair = ((paths[0], first), (paths[index], image))
            both = " and ".join(f"{path} is {x.shape[1]} x {x.shape[0]}" for path, x in pair)
            raise ValueError(f"The images differ in size: {both}. Set data.size, such as data.size=32.")
        pixels[index] = image

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(tqdm(pool.map(store, range(len(paths))), "reading", len(paths), leave=False, unit="image"))
    return pixels


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is rotated.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is not a whole image: {error}") from error


def _shared_mode(paths: list[Path]) -> str:
    """Return the Pillow mode that can hold all the images, from their headers."""
    modes: dict[str, Path] = {}
    for path in paths:
        with _opened(path) as image:
            grey = image.mode in ("1", "L", "LA")
            modes.setdefault("F" if image.mode[0] in "IF" else "L" if grey else "RGB", path)
    if "F" in modes and len(modes) > 1:
        other = modes.get("L") or modes["RGB"]
        raise ValueError(f"{modes['F']} has more than 8 bits a pixel and {other} has 8: their ranges differ.")
    return "RGB" if "RGB" in modes else next(iter(modes))


def _decode(path: Path, mode: str, size: int | None) -> NDArray[Any]:
    with _opened(path) as image:
        if size:
            image.draft(None, (2 * size, 2 * size))  # a JPEG decodes faster at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if mode != "F" and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(mode)
        return np.asarray(ImageOps.fit(image, (size, size)) if size else image)
