"""Potentials that depend on the variances, and potentials in files."""

import json
import math
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from smd import SMD, interpolate, total_potential
from smd.potentials import (
    ByVariance,
    Lp,
    SpectralTables,
    Tabulated,
    Weighted,
    check_potential,
    load_potential,
    save_potential,
)
from smd.potentials.plain import to_plain
from tests.cases import CROWDED, EVERY_KIND, Exponential, descend

LEVELS = [0.1, 1.0, 4.0]
SPACED = SpectralTables(LEVELS, [[-1, 0, 2], [0.5, 1, 3], [-4, -3, -1]], [[-3, 0, 1], [-1, 1, 2], [1, 2, 9]])
CLOSE = SpectralTables(
    LEVELS,
    torch.stack([CROWDED.weights * k for k in (1, 0.01, 2)]),
    torch.stack([CROWDED.duals + k for k in (0, 1, -1)]),
)
every_table = pytest.mark.parametrize("tables", [SPACED, CLOSE], ids=["spaced", "close"])


@every_table
def test_each_coordinate_has_the_table_nearest_to_its_variance(tables):
    bound, w = tables.bind([4.0, 0.11, 1.9, 2.1]), torch.linspace(-9, 9, 1001).double()[:, None]
    check_potential(bound)
    steps = torch.tensor([0.1, 1, 2, 30]).double()
    for column, row in enumerate([2, 0, 1, 2]):
        table = Tabulated(tables.weights[row], tables.duals[row])
        for name in ("value", "mirror", "inverse"):
            assert_close(getattr(bound, name)(w)[:, column], getattr(table, name)(w[:, 0]))
        assert_close(bound.prox(w, steps)[:, column], table.prox(w[:, 0], steps[column].item()))
    assert tables.unbound


@every_table
def test_the_kernels_step_as_the_reference_does(tables, kernel):
    potential, start = tables.bind(torch.tensor(LEVELS).repeat(50)), torch.randn(3, 150).double()
    fused, plain = kernel.param(start), start.clone()
    descend(kernel.optimizer([fused], lr=0.1, momentum=0.9, potential=potential), [fused], 3)
    descend(SMD([plain], lr=0.1, momentum=0.9, potential=potential, fused=False), [plain], 3)
    assert_close(fused.detach().cpu(), plain)


@pytest.mark.parametrize("potential", [SPACED, ByVariance(lambda s: Weighted(Lp(2), s))], ids=repr)
@pytest.mark.parametrize(
    "use",
    [
        lambda potential: SMD([torch.zeros(2)], potential=potential),
        lambda potential: interpolate([[1.0, 2.0]], [1.0], potential),
        lambda potential: total_potential(torch.zeros(2), potential),
        lambda potential: potential.mirror(torch.zeros(2)),
    ],
)
def test_it_raises_until_it_is_bound(potential, use):
    with pytest.raises(
        ValueError, match=r"^\S+\(.*\) depends on each feature's variance. Use potential.bind"
    ):
        use(potential)
    use(potential.bind([4.0, 0.1]))


@pytest.mark.parametrize(
    ("variances", "message"), [([0.004, 1e-4], "not Σ_ii/n"), ([1, 0], "positive"), ([math.nan], "finite")]
)
def test_variances_that_cannot_be_right_are_refused(variances, message):
    with pytest.raises(ValueError, match=message):
        SPACED.bind(variances)


@pytest.mark.parametrize(
    "potential",
    [*EVERY_KIND[:-1], Lp(math.inf), SPACED, CLOSE.bind([4, 0.1]), Weighted(SPACED.bind([1, 1]), [2.0, 0.3])],
    ids=repr,
)
def test_a_file_gives_back_the_same_potential(potential, tmp_path):
    save_potential(potential, tmp_path / "psi.json")
    torch.save(potential, tmp_path / "psi.pt")
    w = torch.tensor([[0.3], [0.9]]).double()
    for loaded in (load_potential(tmp_path / "psi.json"), torch.load(tmp_path / "psi.pt", weights_only=True)):
        assert repr(loaded) == repr(potential)
        one, other = (own.bind([4, 1]) if own.unbound else own for own in (loaded, potential))
        assert one.prox(w, 0.5).equal(other.prox(w, 0.5))


def test_a_file_of_format_1_opens():
    loaded = load_potential(Path(__file__).with_name("potential_v1.json"))
    assert loaded.bind(LEVELS).mirror(torch.ones(3)).tolist() == [0.5, 1, 16]


def test_a_checkpoint_of_format_1_brings_its_bound_tables():
    weights = torch.zeros(3)
    optimizer = SMD([weights])
    optimizer.load_state_dict(
        torch.load(Path(__file__).parents[1] / "smd/checkpoint_v1_spectral.pt", weights_only=True)
    )
    assert optimizer.param_groups[0]["potential"].mirror(torch.ones(3)).tolist() == [0.5, 1, 16]
    assert optimizer.state[weights]["dual"].shape == (3,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 1, "kind": "Lp"', "Expecting"),
        ("{}", "it has no 'version'"),
        ("[1]", ""),
        (json.dumps({**to_plain(Lp(2)), "version": 2}), "Upgrade"),
    ],
)
def test_a_file_that_is_not_a_potential_is_named(text, message, tmp_path):
    (tmp_path / "psi.json").write_text(text)
    with pytest.raises(ValueError, match=f"psi.json cannot be read as a saved potential: .*{message}"):
        load_potential(tmp_path / "psi.json")


def test_code_is_not_saved_and_the_old_file_stays(tmp_path):
    save_potential(Lp(3), tmp_path / "psi.json")
    with pytest.raises(TypeError, match="Exponential holds code"):
        save_potential(Weighted(Exponential(), 2), tmp_path / "psi.json")
    assert load_potential(tmp_path / "psi.json") == Lp(3)
