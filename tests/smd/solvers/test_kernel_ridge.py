import math

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

from smd import kernel_ridge
from smd.kernels import NTK, Compositional, InnerProduct
from smd.solvers import ridge, shifts

RNG = np.random.default_rng(0)
X, Z, Y = (RNG.standard_normal(shape) for shape in ((40, 6), (7, 6), (40, 3)))
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def cosine(x, z):
    return 1.0 if np.array_equal(x, z) else x @ z / math.sqrt((x @ x) * (z @ z))


def ntk(x, z):
    t = cosine(x, z)
    return (3 * t * (math.pi - math.acos(t)) + math.sqrt(1 - t * t)) / (4 * math.pi)


def layer(t):
    return 0.2 + 0.5 * t + 0.3 * t**3


KERNELS = {
    "exp": (InnerProduct(), lambda x, z: math.exp(x @ z / len(x))),
    "ntk": (NTK(), ntk),
    "deep": (Compositional([0.2, 0.5, 0, 0.3], depth=2), lambda x, z: layer(layer(cosine(x, z)))),
}


@pytest.fixture(params=["each", "path", "spectrum"])
def fitted(request, monkeypatch):
    """Return the coefficients and predictions for some ridges, by each of the three methods."""
    monkeypatch.setattr(shifts, "_FEW", math.inf if request.param == "spectrum" else 2)

    def fitted(X, y, kernel, ridges):
        if request.param != "each":
            fit = kernel_ridge(X, y, kernel, ridges)
            return fit.coefficients.numpy(), fit.predict(Z).numpy()
        fits = [kernel_ridge(X, y, kernel, own) for own in ridges]
        return np.stack([fit.coefficients for fit in fits]), np.stack([fit.predict(Z) for fit in fits])

    return fitted


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["columns", "vector"])
def test_it_is_scikit_learns(fitted, name, y, monkeypatch):
    monkeypatch.setattr(ridge, "_PIECE", 100)
    ridges, (kernel, formula) = [0, 1e-3, 5], KERNELS[name]
    others = [KernelRidge(own, kernel=formula).fit(X, y) for own in ridges]
    expected = np.stack([own.dual_coef_ for own in others]), np.stack([own.predict(Z) for own in others])
    assert_close(fitted(X, y, kernel, ridges), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", KERNELS)
def test_duplicates_are_fitted_by_their_mean_with_the_least_coefficients(fitted, name):
    kernel = KERNELS[name][0]
    single = kernel_ridge(X, Y.mean(axis=1), kernel)
    coefficients, values = fitted(np.vstack([X, X, X]), Y.T.ravel(), kernel, [0, 1e-15, 3.0])
    for index in (0, 1):
        assert_close(coefficients[index], np.tile(single.coefficients / 3, 3))
        assert_close(values[index], single.predict(Z).numpy())
    assert_close(values[2], kernel_ridge(X, Y.mean(axis=1), kernel, 1.0).predict(Z).numpy())


def test_a_linear_kernel_gives_least_squares(fitted):
    _, values = fitted(X, Y, InnerProduct(lambda t: t), [0, 1e-20])
    assert_close(values, np.stack(2 * [Z @ np.linalg.lstsq(X, Y, rcond=None)[0]]))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_few_samples(fitted, n):
    _, values = fitted(X[:n], Y[:n, 0], InnerProduct(), [0, 1])
    gram, new = np.exp(X[:n] @ X[:n].T / 6), np.exp(Z @ X[:n].T / 6)
    assert_close(
        values, np.stack([new @ np.linalg.solve(gram + own * np.eye(n), Y[:n, 0]) for own in (0, 1)])
    )


def test_a_path_takes_one_factorisation(monkeypatch):
    from scipy.linalg import lapack

    monkeypatch.setattr(shifts, "_FEW", 2)
    calls, reduce = [], lapack.dsytrd
    monkeypatch.setattr(
        lapack, "dsytrd", lambda *args, **options: calls.append(1) or reduce(*args, **options)
    )
    for name in ("eigh", "cholesky_ex"):
        monkeypatch.setattr(torch.linalg, name, pytest.fail)
    assert kernel_ridge(X, Y, NTK(), np.linspace(0, 1, 20)).coefficients.shape == (20, 40, 3)
    assert calls == [1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ridges", [0, [0, 0.1]])
def test_the_fit_stays_on_the_device_and_owns_its_samples(device, ridges):
    samples = torch.tensor(X, device=device)
    fit = kernel_ridge(samples, Y, NTK(), ridges)
    samples.zero_()
    assert_close(fit.predict(X).view(-1, 40, 3)[0], torch.tensor(Y, device=device))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernel_ridge(X, Y[:5], NTK()), "a row for each of X's 40"),
        (lambda: kernel_ridge(X, Y, NTK), "kernel must be"),
        (lambda: kernel_ridge(X, Y, NTK(), -1), "none negative"),
        (lambda: kernel_ridge(0 * X, Y, NTK()), "none may be all zeros"),
        (lambda: kernel_ridge(100 * X, Y, InnerProduct()), "overflow"),
        (lambda: kernel_ridge(X, Y, InnerProduct(torch.tanh)), "not positive semidefinite"),
        (lambda: kernel_ridge(X, Y, InnerProduct(torch.tanh), [0, 1]), "not positive semidefinite"),
        (lambda: kernel_ridge(X, Y, NTK()).predict(Z[:, :2]), "2 columns, but the fit had 6"),
        (lambda: kernel_ridge(np.ones((10**6, 1)), np.ones(10**6), NTK()), "at most 30,000"),
        (lambda: Compositional([1, -1]), "not negative"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
