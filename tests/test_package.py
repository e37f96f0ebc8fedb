"""The package as it is installed and imported."""

import json
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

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


def test_the_library_imports_no_heavy_package():
    loaded = call(sys.executable, "-c", "import sys, smd, smd.potentials, smd.theory; print(*sys.modules)")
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
