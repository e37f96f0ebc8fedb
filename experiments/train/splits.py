"""Which of a folder's subfolders are splits, and which are classes.

A class holds images, and a split holds classes. Names say only which split is which.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

from torchvision.datasets.folder import IMG_EXTENSIONS

_EXTENSIONS = {*IMG_EXTENSIONS, ".avif", ".gif", ".jfif"}
_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # the best test set first

Files = list[tuple[Path, str]]  # each with its class


@dataclass(frozen=True)
class _Folder:
    """A folder's visible files, and its subfolders."""

    path: Path
    files: list[Path]
    subfolders: list["_Folder"]

    def walk(self) -> Iterator[Path]:
        yield from self.files
        for subfolder in self.subfolders:
            yield from subfolder.walk()

    @cached_property
    def images(self) -> list[Path]:
        """The images at any depth."""
        return sorted(filter(_is_image, self.walk()))

    @cached_property
    def children(self) -> dict[str, "_Folder"]:
        """The subfolders that have images, by name."""
        return {subfolder.path.name: subfolder for subfolder in self.subfolders if subfolder.images}

    def unwrapped(self) -> "_Folder":
        """Return the folder inside any that only wrap it, as unpacking an archive leaves them."""
        inner = list(self.children.values())
        return inner[0].unwrapped() if len(inner) == 1 and inner[0].children else self


def find(root: Path, splits: Sequence[str] | None) -> tuple[Files, Files]:
    """Return the training and the test images, and print what is left out. There may be no test images.

    Args:
        root: The folder.
        splits: The subfolder to train on, and perhaps the one to test on. Empty if the subfolders are
            classes, and None to tell from the content.
    """
    tree = _scan(root)
    if splits is None:
        train, test = _infer(tree.unwrapped())
    else:
        train = _scan(root / splits[0]).unwrapped() if splits else tree.unwrapped()
        test = _classes_folder(_scan(root / splits[1]), train) if splits[1:] else None
    train_files, test_files = _by_class(train), _by_class(test) if test else []
    classes = {name for _, name in train_files}
    if test and (unseen := [name for _, name in test_files if name not in classes]):
        raise ValueError(f"{test.path} has the class {unseen[0]!r}, which {train.path} does not.")
    _print_left_out(tree, {path for path, _ in train_files + test_files})
    return train_files, test_files


def _scan(path: Path) -> _Folder:
    entries = sorted(x for x in path.iterdir() if not x.name.startswith((".", "__MACOSX", "lost+found")))
    folders = [entry for entry in entries if entry.is_dir()]
    return _Folder(path, sorted({*entries} - {*folders}), [_scan(folder) for folder in folders])


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _EXTENSIONS


def _infer(root: _Folder) -> tuple[_Folder, _Folder | None]:
    """Return the folders whose subfolders are the classes: the one to train on, and any to test on."""
    nested = [folder for folder in root.children.values() if folder.children]
    train = _best_named(root, nested, _TRAIN)
    if train is None:
        _require_classes(root)
        return root, None
    others = [folder for folder in root.children.values() if folder is not train]
    classes = train.unwrapped().children.keys()

    def shares_classes(folder: _Folder) -> bool:
        return bool(classes & _classes_folder(folder, train).children.keys())

    if not any(shares_classes(folder) or _rank(folder, _TEST) for folder in others):
        raise _ambiguity(root, f"{train.path.name} may be a split, or a class like {others[0].path.name}")
    # Unlabelled images come loose, or in a single folder with a name such as "unknown".
    test = _best_named(root, list(filter(shares_classes, others)), _TEST)
    test = test or _best_named(root, [x for x in others if len(x.unwrapped().children) > 1], _TEST)
    return train.unwrapped(), test and _classes_folder(test, train)


def _classes_folder(split: _Folder, train: _Folder) -> _Folder:
    """Unwrap a split, unless its only subfolder is one of the classes."""
    return split if split.children.keys() & train.unwrapped().children.keys() else split.unwrapped()


def _require_classes(root: _Folder) -> None:
    """Raise if the subfolders could as well be splits."""
    folders = root.children
    for (name, folder), (other_name, other) in combinations(folders.items(), 2):
        inner = folder.unwrapped().children.keys(), other.unwrapped().children.keys()
        if (shared := inner[0] & inner[1]) and max(map(len, inner)) > 1:
            raise _ambiguity(root, f"{name} and {other_name} both hold a folder {min(shared)}, as splits do")
    for name, folder in folders.items():
        if repeated := folder.children.keys() & folders.keys() - {name}:
            raise _ambiguity(root, f"{min(repeated)} is both beside {name} and inside it")
        if name.lower() in ("test", "testing"):
            raise _ambiguity(root, f"{name} is named like a split, but no training set has classes")
    if any(_rank(x, _TRAIN) for x in folders.values()) and any(_rank(x, _TEST) for x in folders.values()):
        raise _ambiguity(root, "some are named like splits, but the training set holds no classes")


def _rank(folder: _Folder, words: Sequence[str]) -> tuple[int, bool] | None:
    """Return how well a name such as seg_train or TestSet fits these words, least first, or None."""
    name = folder.path.name
    parts = {re.sub("(data)?(set)?$", "", part.lower()) for part in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    return next(((place, name.lower() != word) for place, word in enumerate(words) if word in parts), None)


def _best_named(root: _Folder, folders: list[_Folder], words: Sequence[str]) -> _Folder | None:
    ranks = {place: rank for place, folder in enumerate(folders) if (rank := _rank(folder, words))}
    best = [folders[place] for place, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        raise _ambiguity(root, f"either of {best[0].path.name} and {best[1].path.name} may be {words[0]}")
    return best[0] if best else None


def _ambiguity(root: _Folder, cause: str) -> ValueError:
    return ValueError(
        f"Cannot tell the splits from the classes among the folders in {root.path}: {cause}. Name the splits "
        f"with data.splits=[TRAIN,TEST] or [TRAIN], or pass data.splits=[] if every folder is a class."
    )


def _by_class(split: _Folder) -> Files:
    if not split.children:
        raise ValueError(f"{split.path} must hold a folder of images for each class, but has none.")
    return [(path, name) for name, folder in split.children.items() for path in folder.images]


def _print_left_out(tree: _Folder, used: set[Path]) -> None:
    in_use = {parent for folder in {path.parent for path in used} for parent in (folder, *folder.parents)}
    # Each image counts for its outermost folder that is not in use, or else for the folder that it lies in.
    counts = Counter(
        next((parent for parent in reversed(path.parents) if parent not in in_use), path.parent)
        for path in tree.images
        if path not in used
    )
    for folder, count in counts.items():
        print(f"Left out {count:,} images in {folder}: they are in no class of the training or test set.")
    if strays := [path for path in tree.walk() if not _is_image(path)]:
        print(f"Left out {len(strays):,} files that are not of a known image type, such as {strays[0]}")
