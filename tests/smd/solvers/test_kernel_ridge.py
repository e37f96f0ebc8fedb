import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

from smd import kernel_ridge
from smd.kernels import NTK, Compositional, InnerProduct
from smd.solvers import ridge, spectral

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
    monkeypatch.setattr(spectral, "_FEW", math.inf if request.param == "spectrum" else 2)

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


@pytest.mark.parametrize("ridges", [0, 1, [0, 1]], ids=str)
@pytest.mark.parametrize("repeats", [0, 100])
def test_raw_digits_are_interpolated_though_the_diagonal_spans_20_orders_of_magnitude(ridges, repeats):
    digits, labels = (part[:500] for part in load_digits(return_X_y=True))
    fit = kernel_ridge(
        np.r_[digits, digits[:repeats]], np.r_[labels, labels[:repeats] + 1], InnerProduct(), ridges
    )
    means = labels + 0.5 * (np.arange(500) < repeats)
    assert np.linalg.norm(fit.predict(digits).numpy() - means, axis=-1).max() < 1e-11 * np.linalg.norm(means)


def linear(X, Z):
    return X @ Z.T


def test_the_units_of_a_sample_do_not_decide_the_rank(fitted):
    units = np.logspace(-6, 6, 5)[:, None]
    _, values = fitted(X[:5] * units, Y[:5] * units, linear, [0, 1e-30])
    assert_close(values, np.stack(2 * [Z @ np.linalg.lstsq(X[:5], Y[:5], rcond=None)[0]]))


def test_uneven_samples_of_low_rank_give_ridge_regression(fitted):
    samples, ridges = np.r_[X * np.logspace(-2, 2, 40)[:, None], 3 * X[:1], 0 * X[:1]], [0, 1e-9, 1, 1e4]
    labels = np.r_[Y, Y[:2]]
    stacks = [(np.r_[samples, own**0.5 * np.eye(6)], np.r_[labels, np.zeros((6, 3))]) for own in ridges]
    expected = np.stack([Z @ np.linalg.lstsq(*stack, rcond=None)[0] for stack in stacks])
    assert_close(fitted(samples, labels, linear, ridges)[1], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 10, 300])
def test_the_rounding_of_centred_float32_samples_is_no_constraint(offset):
    data = (offset + np.random.default_rng(0).standard_normal((40, 101))).astype(np.float32)
    single, double = (own - own.mean(axis=0) for own in (data, data.astype(np.float64)))
    weights = kernel_ridge(single[:, 1:], single[:, 0], linear).predict(np.eye(100)).numpy()
    assert_close(weights, np.linalg.pinv(double[1:, 1:]) @ double[1:, 0], rtol=0, atol=1e-6)


def test_a_sample_that_is_only_rounding_is_no_constraint():
    samples, labels = np.r_[X[:3], 1e-16 * X[3:4]], np.r_[Y[:3, 0], 1e-16]
    assert_close(
        kernel_ridge(samples, labels, linear).predict(Z).numpy(), Z @ np.linalg.pinv(X[:3]) @ Y[:3, 0]
    )
    # Under the exponential kernel the same sample has features of its own, however large the others' are.
    fit = kernel_ridge(8 * samples, labels, InnerProduct())
    assert fit.predict(8 * samples[3:]).item() == pytest.approx(0, abs=1e-12)
    assert fit.coefficients[3] != 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ridges", [0, [0, 0.1]], ids=str)
@pytest.mark.parametrize("units", [1, np.logspace(-1, 1, 40)[:, None]], ids=["even", "uneven"])
def test_a_large_matrix_never_reaches_the_gpus_eigh(device, ridges, units, monkeypatch):
    samples = X / np.linalg.norm(X, axis=1, keepdims=True) * units
    expected, eigh = kernel_ridge(samples, Y, linear, ridges).predict(Z), torch.linalg.eigh
    monkeypatch.setattr(spectral, "_MOST_FOR_EIGH", 10)
    monkeypatch.setattr(torch.linalg, "eigh", lambda gram: eigh(gram) if gram.is_cpu else pytest.fail("eigh"))
    assert_close(
        kernel_ridge(torch.tensor(samples, device=device), Y, linear, ridges).predict(Z).cpu(), expected
    )


def test_beyond_its_limit_a_gpu_takes_a_cholesky_factorisation_for_each_ridge(monkeypatch):
    assert not spectral.needs_host(torch.empty(20_000, 20_000, device="meta"))
    assert spectral.needs_host(torch.empty(20_001, 20_001, device="meta"))
    expected = kernel_ridge(X, Y, NTK(), [0, 0.1]).coefficients
    monkeypatch.setattr(spectral, "needs_host", lambda gram: True)
    monkeypatch.setattr(spectral, "solve_path", pytest.fail)
    assert_close(kernel_ridge(X, Y, NTK(), [0, 0.1]).coefficients, expected)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_few_samples(fitted, n):
    _, values = fitted(X[:n], Y[:n, 0], InnerProduct(), [0, 1])
    gram, new = np.exp(X[:n] @ X[:n].T / 6), np.exp(Z @ X[:n].T / 6)
    assert_close(
        values, np.stack([new @ np.linalg.solve(gram + own * np.eye(n), Y[:n, 0]) for own in (0, 1)])
    )


def test_a_path_takes_one_factorisation(monkeypatch):
    from scipy.linalg import lapack

    monkeypatch.setattr(spectral, "_FEW", 2)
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
        (lambda: kernel_ridge(X, Y[:5], NTK()), "one label for each of X's 40"),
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
