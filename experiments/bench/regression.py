"""Time `regress` beside Clarabel, and on the lasso and the elastic net beside scikit-learn and skglm."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from omegaconf import DictConfig
from tqdm import tqdm

from smd import regress
from smd.experiments.bench.benchmarks import Benchmark, finish, time_contenders
from smd.experiments.bench.measure import describe
from smd.experiments.bench.rivals import (
    PathSolver,
    Solver,
    coordinate_descents,
    elastic_net_gap,
    penalised_clarabel,
)
from smd.experiments.bench.solvers import chosen_norms, chosen_shapes
from smd.experiments.checks import choose_device
from smd.experiments.report import Report
from smd.potentials import ElasticNet, Lp, Potential
from smd.theory import Problem, SparseGaussian
from smd.theory.priors.base import Array

_PENALTY = 0.1  # for the powers above 1
# Shares of the least penalty at which all weights are zero.
_SHARES = {"0.1": np.array([0.1]), "0.01": np.array([0.01]), "path": np.geomspace(1, 0.01, 20)}
_GAP = 1e-10  # as a share of the objective. `regress` has no tolerance, and ends below that
_TOLERANCES = np.logspace(-2, -14, 25)


def run(config: DictConfig, report: Report) -> None:
    """Time one fit, or one path of them. The answer is the objective, summed over the path."""
    device, norms = choose_device(config.device), [p for p in chosen_norms(config) if p < math.inf]
    if not norms:
        raise ValueError("regress takes no penalty on the maximum norm. Give norms a finite p.")
    if missing := [
        module for module in {"sklearn" if p == 1 else "cvxpy" for p in norms} if not find_spec(module)
    ]:
        raise ValueError(f"A rival is {missing[0]}. Install it, as the extra smd-torch[bench] does.")
    benchmarks: list[Benchmark] = []
    for m, n in tqdm(chosen_shapes(config), unit="shape"):
        data = Problem(m / n, 0.3, SparseGaussian(0.1)).sample(n)
        timed = partial(_timed, data.X.numpy(), data.y.numpy(), device, config.rounds)
        for p in norms:
            if p == 1:
                benchmarks += _sparse_cases(data.X.numpy(), data.y.numpy(), timed)
            else:
                rivals = {"Clarabel": partial(penalised_clarabel, p, _PENALTY)}
                benchmarks.append(
                    replace(timed(f"{m} x {n}", Lp(p), np.array([_PENALTY]), rivals), p=f"{p:g}")
                )
            report.save("running", races=[asdict(benchmark) for benchmark in benchmarks])
    finish(report, benchmarks, describe(device))


def _sparse_cases(X: Array, y: Array, timed: Callable[..., Benchmark]) -> Iterator[Benchmark]:
    """Yield a benchmark with each rival, for the lasso and for the elastic net with equal factors."""
    for name, potential, l1_ratio in (("lasso", Lp(1), 1.0), ("elastic net", ElasticNet(1), 0.5)):
        for label, shares in _SHARES.items():
            penalties = shares * np.abs(y @ X).max()
            rivals = {
                who: _at_same_gap(solver, X, y, penalties, l1_ratio)
                for who, solver in coordinate_descents().items()
            }
            whole = timed(f"{len(X)} x {X.shape[1]} {name} {label}", potential, penalties, rivals)
            yield from map(whole.against, rivals)


def _at_same_gap(solver: PathSolver, X: Array, y: Array, penalties: Array, l1_ratio: float) -> Solver:
    """Return a rival with the loosest tolerance at which it reaches the gap."""
    for tolerance in _TOLERANCES:
        solve = partial(solver, penalties, l1_ratio, float(tolerance))
        gaps = map(partial(elastic_net_gap, X, y, l1_ratio), penalties, solve(X, y))
        if max(gaps) < _GAP:
            break
    return solve


def _timed(
    X: Array,
    y: Array,
    device: torch.device,
    rounds: int,
    case: str,
    potential: Potential,
    penalties: Array,
    rivals: Mapping[str, Solver],
) -> Benchmark:
    """Time each solver from arrays on the host to weights on the host. Objectives are off the clock."""
    found: dict[str, Array] = {}

    def ours(X: Array, y: Array) -> Array:
        return regress(torch.as_tensor(X, device=device), y, potential, penalties).weights.cpu().numpy()

    def solve(who: str) -> float:
        found[who] = solvers[who](X, y)
        return math.nan

    def objective(weights: Array) -> float:
        totals = potential.value(torch.as_tensor(weights)).sum(dim=1).numpy()
        return float(np.square(y - weights @ X.T).sum() / 2 + penalties @ totals)

    solvers = {"smd": ours, **rivals}
    timed = time_contenders(case, None, {who: partial(solve, who) for who in solvers}, rounds)
    return replace(timed, answers={who: objective(weights) for who, weights in found.items()})
