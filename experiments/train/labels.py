"""Labels in the forms in which they are saved, as classes from 0 up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def encode(
    y_train: NDArray[Any], y_test: NDArray[Any], train_count: int, test_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp], list[Any]]:
    """Return the class of each training and test sample, and the sorted labels that the classes stand for."""
    train, test = _flat("y_train", y_train, train_count), _flat("y_test", y_test, test_count)
    widths = [y.size // len(flat) for y, flat in ((y_train, train), (y_test, test))]
    if min(widths) > 1 and widths[0] != widths[1]:
        raise ValueError(f"The one-hot y_train has {widths[0]} columns, but y_test has {widths[1]}.")
    if (train.dtype.kind == "U") != (test.dtype.kind == "U"):
        raise ValueError(
            f"y_train and y_test must both be text or both be numbers, "
            f"got {train[0].item()!r} and {test[0].item()!r}."
        )
    classes = np.unique(train)
    if len(classes) < 2:
        raise ValueError(f"Every training sample has the label {classes[0].item()!r}. It takes two classes.")
    if len(unseen := test[~np.isin(test, classes)]):
        raise ValueError(f"y_test has the label {unseen[0].item()!r}, which y_train does not.")
    return np.searchsorted(classes, train), np.searchsorted(classes, test), classes.tolist()


def _flat(name: str, labels: NDArray[Any], count: int) -> NDArray[Any]:
    """Return one number or string for each sample, from a vector, a row, a column or one-hot rows."""
    if labels.dtype.kind not in "buifSU":
        raise ValueError(f"{name} must hold whole numbers or text, got {labels.dtype}.")
    if labels.shape not in ((count,), (count, 1), (1, count)):
        wanted = f"{name} must hold one label for each of {count} samples"
        if labels.ndim != 2 or len(labels) != count or labels.dtype.kind in "SU":
            raise ValueError(f"{wanted}, got shape {labels.shape}.")
        one_hot = ((labels == 1).sum(1) == 1) & ((labels != 0).sum(1) == 1)
        if not one_hot.all():
            raise ValueError(f"{wanted}, but its row {one_hot.argmin()} is not one-hot.")
        return np.asarray(labels.argmax(1))
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{name} must hold classes, but some of its numbers are not whole.")
    try:
        return np.char.decode(labels.ravel(), "utf-8") if labels.dtype.kind == "S" else labels.ravel()
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} has the label {error.object!r}, which is not UTF-8.") from error
