"""The reader of a folder of images by class."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torchvision.datasets.folder import IMG_EXTENSIONS
from tqdm import tqdm

from smd.experiments.checks import as_count
from smd.experiments.train.images import Dataset, allocate, from_arrays, spread

_EXTENSIONS = {*IMG_EXTENSIONS, ".avif", ".gif", ".jfif"}
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")

Files = list[tuple[Path, str]]  # each with its class


def folder(path: str, size: int | None = None, test: float = 0.2) -> Dataset:
    """Read CLASS/IMAGE files, in folders train and test or else straight under the path.

    Args:
        path: The folder.
        size: The side of the square to which each image is scaled and cropped. None keeps them as they are.
        test: The share of the images to hold out, where no folder has a test set.
    """
    train_files, test_files = _splits(Path(str(path)).expanduser(), test)
    paths = [path for path, _ in train_files + test_files]
    mode, shape = _layout(paths, None if size is None else as_count("data.size", size))
    pixels = allocate((len(paths), *shape), np.float32 if mode == "F" else np.uint8)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        decoded = pool.map(partial(_decode, mode=mode, size=size), paths)
        for index, image in enumerate(tqdm(decoded, "reading", len(paths), leave=False, unit="image")):
            pixels[index] = image
    y_train, y_test = (np.array([name for _, name in files]) for files in (train_files, test_files))
    return from_arrays(pixels[: len(y_train)], y_train, pixels[len(y_train) :], y_test)


def _splits(root: Path, share: float) -> tuple[Files, Files]:
    folders = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    train = folders.get("train") or folders.get("training")
    files = _by_class(train or root)
    if train and (tests := [folders[name] for name in _TEST_FOLDERS if name in folders]):
        if tests[1:]:
            print(f"Testing on {tests[0]}. {tests[1]} is not used: validation takes a share of {train}.")
        held, classes = _by_class(tests[0]), {name for _, name in files}
        if unseen := [name for _, name in held if name not in classes]:
            raise ValueError(f"{tests[0]} has the class {unseen[0]!r}, which {train} does not.")
        return files, held
    if not (isinstance(share, float) and 0 < (count := round(share * len(files))) < len(files)):
        raise ValueError(f"data.test={share} must hold out some of the {len(files)} images, but not all.")
    labels = np.unique([name for _, name in files], return_inverse=True)[1]
    order = spread(torch.from_numpy(labels)).tolist()
    return [files[i] for i in sorted(order[count:])], [files[i] for i in sorted(order[:count])]


def _by_class(root: Path) -> Files:
    found = [(path, own.name) for own in _visible(root) if own.is_dir() for path in _files(own)]
    files = [(path, name) for path, name in found if path.suffix.lower() in _EXTENSIONS]
    if not files:
        raise ValueError(f"{root} must hold a folder of images for each class, but has none.")
    if len(files) < len(found):
        stray = next(path for path, _ in found if path.suffix.lower() not in _EXTENSIONS)
        print(f"Left out {len(found) - len(files)} files that are not of a known image type, such as {stray}")
    return files


def _visible(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _files(root: Path) -> Iterator[Path]:
    for path in _visible(root):
        yield from _files(path) if path.is_dir() else [path]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is not a whole image: {error}") from error


def _layout(paths: list[Path], size: int | None) -> tuple[str, tuple[int, ...]]:
    """Return the mode and the shape that all images share, from their headers."""
    modes: dict[str, Path] = {}
    sizes: dict[tuple[int, int], Path] = {}
    for path in paths:
        with _opened(path) as image:
            grey = image.mode in ("1", "L", "LA")
            modes.setdefault("F" if image.mode[0] in "IF" else "L" if grey else "RGB", path)
            turned = not size and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes.setdefault((size, size) if size else image.size if turned else image.size[::-1], path)
        if len(sizes) > 1:
            both = " and ".join(f"{own} is {width} x {height}" for (height, width), own in sizes.items())
            raise ValueError(f"The images differ in size: {both}. Set data.size, such as data.size=32.")
    if "F" in modes and len(modes) > 1:
        other = modes.get("L") or modes["RGB"]
        raise ValueError(f"{modes['F']} has more than 8 bits a pixel and {other} has 8: their ranges differ.")
    (shape,) = sizes
    return ("RGB", (*shape, 3)) if "RGB" in modes else (next(iter(modes)), shape)


def _decode(path: Path, mode: str, size: int | None) -> NDArray[Any]:
    with _opened(path) as image:
        if size:
            image.draft(None, (2 * size, 2 * size))  # a JPEG decodes faster at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if mode != "F" and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(mode)
        return np.asarray(ImageOps.fit(image, (size, size)) if size else image)
