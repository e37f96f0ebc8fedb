"""The package as it is installed and imported."""

import ast
import json
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
import torch

import smd
from smd.potentials import Lp

ROOT = Path(__file__).parents[1]
FOLDERS = ["smd", "potentials", "theory", "experiments", "conf"]


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_folder_of_code_is_listed_as_a_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        file.parent.relative_to(ROOT).parts for name in FOLDERS for file in (ROOT / name).rglob("*.py")
    }
    assert set(listed) == {".".join(parts if parts[0] == "smd" else ("smd", *parts)) for parts in folders}


MAY_IMPORT = {
    "potentials": {"potentials", "numpy", "scipy", "torch"},
    "theory": {"potentials", "theory", "numpy", "scipy", "torch"},
    "smd": {"potentials", "smd", "llvmlite", "numba", "numpy", "psutil", "scipy", "torch"},
    "conf": set(),
}


def imports(file):
    """Yield the folder or the package behind each import that can run, wherever it stands in the file."""
    tree = ast.parse(file.read_bytes())
    guards = [x for x in tree.body if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"]
    skipped = [statement for guard in guards for statement in guard.body]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in skipped:
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            for alias in node.names:
                top, second, *_ = f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").split(".")
                yield second if top == "smd" and second in FOLDERS else top


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_only_as_the_layout_allows(folder):
    files = list((ROOT / folder).rglob("*.py"))
    allowed = MAY_IMPORT[folder] | sys.stdlib_module_names
    assert files
    assert [(file.name, name) for file in files for name in imports(file) if name not in allowed] == []


def test_every_public_name_is_there_and_saved_potentials_load_after_a_bare_import(tmp_path):
    torch.save(Lp(3), tmp_path / "saved.pt")
    program = "import smd, torch; print(torch.load('saved.pt'), smd.theory.Rademacher().mean)"
    assert call(sys.executable, "-c", program, cwd=tmp_path) == "Lp(3) 0.0\n"
    typed = re.findall(r" as (\w+)$", (ROOT / "smd/__init__.py").read_text(), re.MULTILINE)
    assert {name for name in typed if getattr(smd, name)} == {*smd.__all__, "potentials", "theory"}
    assert set(typed) <= set(dir(smd))


def test_the_library_imports_no_heavy_package():
    loaded = call(sys.executable, "-c", "import sys, smd.theory; from smd import *; print(*sys.modules)")
    heavy = {"hydra", "torchvision", "tensorboard", "matplotlib", "numba", "llvmlite", "triton"}
    assert not heavy & set(loaded.split())


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_runs_beside_the_users_own_experiments_and_conf(route, tmp_path):
    source, prefix, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    # The new environment borrows this one's packages, but not the .pth file that leads to the checkout.
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip, offline = [prefix / "bin/python", "-m", "pip"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if route == "wheel":
        call(*pip, "wheel", *offline, "-w", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            call(*git, *arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"
    call(*pip, "install", *offline, "--ignore-installed", requirement)
    shutil.rmtree(source)
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"smd"}
    configs = [
        {file.relative_to(top) for file in (top / "conf").rglob("*.yaml")} for top in (packages / "smd", ROOT)
    ]
    assert configs[0] == configs[1]

    for name in ("experiments", "conf", "potentials"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise ImportError('the user has this name')")
    (project / "conf/linear.yaml").write_text("not: [valid")
    call(prefix / "bin/smd-linear", "problem.delta=0.4", "seeds=2", "potentials=[2,optimal]", cwd=project)
    (results,) = project.glob("outputs/smd-linear/*/results.json")
    assert json.loads(results.read_text())["status"] == "finished"
    where = call(prefix / "bin/python", "-c", "import smd.experiments as e; print(e.__file__)", cwd=project)
    assert Path(where.strip()).is_relative_to(packages)
