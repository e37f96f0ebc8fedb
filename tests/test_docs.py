"""The examples in the docstrings and the manual run."""

import doctest
import importlib
import pkgutil
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import smd
from smd.experiments import cli
from tests.experiments.toys import arrays, first_quick

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# These take the place of an example's own options, so that it takes a second.
SMALL = {
    "linear": "n=30 seeds=2 problem.delta=0.4 problem.sigma=0.3",
    "train": "data=npz data.path=toy.npz model=small_cnn model.width=2 epochs=1 pruned=[] bits=[]",
    "margin": "samples=20 seeds=2 problem.ratio=2 norms=[1,2] steps=5",
    "kernel": "n=30 seeds=1 points=3",
    "bench": "models=mlp potentials=2 momentums=0 rounds=1 first_step=false",
    "compare": "",
}
SMALL["study"] = shlex.join(
    [f"train='{SMALL['train']} optimizer.lr=0.1'", "plan.rows=['optimizer=sgd']", "seeds=1", "workers=1"]
)


def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(smd.__path__, "smd.")]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


def test_the_api_reference_has_every_public_name():
    listed = {
        name for page in ROOT.glob("docs/api/*.md") for name in re.findall("::: (.*)", page.read_text())
    }
    packages = (smd, smd.compress, smd.potentials, smd.theory)
    public = {f"{own.__name__}.{name}" for own in packages for name in own.__all__}
    assert public - listed == {"smd.kernels"}


def commands(block):
    """Yield the name and the arguments of each of our commands in a shell block, made small."""
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:smd-|-m smd\.experiments\.)(\w+)(.*)", line):
            small = shlex.split(SMALL[found[1]])
            replaced = tuple(own.partition("=")[0] + "=" for own in small)
            kept = [own for own in shlex.split(found[2], comments=True) if not own.startswith(replaced)]
            last_values = [own if "[" in own else re.sub("=.*,", "=", own) for own in kept]  # of a sweep
            yield found[1], last_values + small


@pytest.mark.parametrize("page", first_quick(PAGES), ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    np.savez("toy.npz", **arrays())
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, flags=re.DOTALL):
        if file := re.match(r"# (\S+\.(?:py|yaml))\n", block):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        for name, arguments in commands(block) if language == "sh" else []:
            before = len(list(Path().rglob("results.json")))
            monkeypatch.setattr(sys, "argv", [f"smd-{name}", *arguments])
            getattr(cli, name)()
            assert len(list(Path().rglob("results.json"))) > before
    for target in re.findall(r"\]\(([^):#]+)[)#]", text):
        assert (page.parent / target).exists(), target
