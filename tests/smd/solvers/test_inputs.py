"""The forms in which users hold their data, and the classes of the solvers' errors."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from smd import InconsistentError, NotConvergedError, NotSeparableError, interpolate, kernel_ridge, max_margin
from smd.kernels import NTK
from smd.potentials import Lp

RNG = np.random.default_rng(0)
FRAME = pd.get_dummies(
    pd.DataFrame(RNG.standard_normal((8, 10))).assign(count=RNG.integers(9, size=8), kind=list("abcabcab"))
)
X, Y = FRAME.to_numpy(float), np.arange(8) % 2
SOLVERS = {
    "interpolate": lambda X, y: interpolate(X, y, Lp(1)).weights,
    "max_margin": lambda X, y: max_margin(X, y, Lp(3)).weights,
    "kernel_ridge": lambda X, y: kernel_ridge(X, y, NTK(), 0.1).predict(X).flatten(),
}
FORMS = {
    "a frame with booleans": (FRAME, pd.Series(Y > 0)),
    "its values": (FRAME.to_numpy(), pd.DataFrame({"y": Y})),
    "nullable columns": (FRAME.convert_dtypes(), pd.Series(Y > 0, dtype="boolean")),
    "categories": (FRAME.astype({"count": "category"}), pd.Series(Y, dtype="category")),
    "sparse columns": (FRAME.astype({"kind_a": pd.SparseDtype(bool)}), Y),
    "csr_matrix": (sparse.csr_matrix(X), sparse.csr_matrix(Y[:, None])),
    "csc_array": (sparse.csc_array(X), Y),
    "coo_array": (sparse.coo_array(X), Y),
    "lil_matrix": (sparse.lil_matrix(X), Y),
}
every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_answer_of_an_array(solver, form):
    assert_close(SOLVERS[solver](*FORMS[form]), SOLVERS[solver](X, Y), rtol=0, atol=0)


@pytest.mark.parametrize(
    "form",
    [lambda X: pd.DataFrame(X).assign(flag=False), sparse.csr_array, list, torch.tensor],
    ids=["frame", "sparse", "rows", "tensor"],
)
def test_every_form_keeps_the_rounding_of_float32(form):
    data = RNG.standard_normal((20, 51)).astype(np.float32)
    data -= data.mean(axis=0)
    expected = np.linalg.pinv(data[1:, 1:].astype(float)) @ data[1:, 0]
    assert_close(
        interpolate(form(data[:, 1:]), data[:, 0], Lp(2)).weights[:50].numpy(), expected, atol=1e-6, rtol=0
    )


@every_solver
@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (FRAME.assign(town="12"), TypeError, "real numbers, got '12' in column 'town'"),
        (FRAME.assign(day=pd.Timestamp(0)), TypeError, "in column 'day'"),
        (FRAME.assign(gap=pd.array([True] * 7 + [None])), ValueError, r"NaN or infinity, first at \[7, 14\]"),
        ([[1.0, None]] * 8, TypeError, r"got None at \[0, 1\]"),
        (sparse.csr_array(1j * X), TypeError, "real numbers, got complex128"),
        (sparse.coo_array((10**7, 10**7)), MemoryError, "A dense copy of X"),
    ],
    ids=["text", "dates", "missing", "None", "complex", "too large"],
)
def test_what_cannot_be_a_matrix_of_numbers_is_named(solver, given, error, message):
    with pytest.raises(error, match=message):
        SOLVERS[solver](given, Y)


@pytest.mark.parametrize(
    ("solve", "error"), [(interpolate, InconsistentError), (max_margin, NotSeparableError)]
)
def test_only_data_without_a_solution_raise_the_solvers_own_value_error(solve, error):
    with pytest.raises(ValueError, match=r"contradict|not separable") as caught:
        solve([[1.0], [1.0]], [0, 1], Lp(2))
    assert caught.type is error
    with pytest.raises(ValueError, match="NaN") as caught:
        solve([[1.0], [np.nan]], [0, 1], Lp(2))
    assert caught.type is ValueError
    assert issubclass(NotConvergedError, RuntimeError)
