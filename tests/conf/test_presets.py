import pytest
from hydra import compose, initialize_config_module
from hydra.utils import instantiate

from smd.potentials import ElasticNet, Hypentropy, Lp
from smd.theory import Problem, Rademacher, SparseGaussian, optimal_potential


def composed(name, override):
    with initialize_config_module("smd.conf", version_base="1.3"):
        return compose(name, [override])


@pytest.mark.parametrize("p", [1.1, 1.5, 2, 3, 10])
def test_lp_presets(p):
    assert instantiate(composed("train", f"potential=l{p}").potential) == Lp(p)


@pytest.mark.parametrize(("name", "kind"), [("elastic_net", ElasticNet), ("hypentropy", Hypentropy)])
def test_presets_with_a_parameter(name, kind):
    assert type(instantiate(composed("train", f"potential={name}").potential)) is kind


@pytest.mark.parametrize(
    ("name", "problem"),
    [("sparse", Problem(0.3, 0.3, SparseGaussian(0.3))), ("rademacher", Problem(0.5, 0.3, Rademacher()))],
)
def test_optimal_presets(name, problem):
    preset = instantiate(composed("train", f"potential=optimal_{name}").potential)
    assert preset.duals.equal(optimal_potential(problem).duals)


@pytest.mark.parametrize("name", ["gaussian", "laplace", "rademacher", "sparse", "uniform"])
def test_prior_presets_have_second_moment_one(name):
    assert instantiate(composed("linear", f"prior={name}").problem.prior).second_moment == pytest.approx(1)
