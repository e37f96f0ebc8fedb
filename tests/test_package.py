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
from tests.cases import slow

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
    "smd": {"potentials", "smd", "llvmlite", "numba", "numpy", "psutil", "scipy", "torch", "triton"},
    "conf": set(),
}
MAY_IMPORT["smd"] |= {"safetensors", "torch_pruning"}


def imported_names(file):
    """Yield the full name behind each import that can run, wherever it stands in the file."""
    tree = ast.parse(file.read_bytes())
    guards = [x for x in tree.body if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"]
    skipped = [statement for guard in guards for statement in guard.body]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in skipped:
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            yield from (f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".") for alias in node.names)


def imports(file):
    """Yield the folder or the package behind each import."""
    for top, second, *_ in (name.split(".") for name in imported_names(file)):
        yield second if top == "smd" and second in FOLDERS else top


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_only_as_the_layout_allows(folder):
    files = [file for file in (ROOT / folder).rglob("*.py") if file.parent != ROOT / "smd/estimators"]
    allowed = MAY_IMPORT[folder] | sys.stdlib_module_names
    assert files
    assert [(file.name, name) for file in files for name in imports(file) if name not in allowed] == []


def test_the_estimators_add_only_the_theory_and_scikit_learn():
    allowed = {"potentials", "smd", "theory", "numpy", "sklearn", "torch"} | sys.stdlib_module_names
    assert {name for file in (ROOT / "smd/estimators").glob("*.py") for name in imports(file)} <= allowed


ROOMS = {  # what each part of smd/ may import from the rest of the package
    "_codegen": ("_torch", "potentials.atomic", "potentials.roots", "potentials.series"),  # and no potential
    "_engine": ("_torch", "_codegen.program"),
    "compress": ("_calls", "_channels", "_layers", "_weights", "potentials.atomic", "potentials.compression"),
    "estimators": ("potentials", "solvers", "theory"),
    "optim": ("_torch", "_channels", "_layers", "_weights", "_codegen.program", "_engine", "potentials"),
    "solvers": ("kernels", "memory", "potentials"),
}


@pytest.mark.parametrize("room", ROOMS)
def test_imports_within_smd_run_one_way(room):
    allowed = tuple(f"smd.{name}." for name in (room, *ROOMS[room]))
    names = {name for file in (ROOT / "smd" / room).rglob("*.py") for name in imported_names(file)}
    assert {name for name in names if name.startswith("smd.") and not name.startswith(allowed)} == set()


def source_files(*folders):
    return [file for folder in folders for file in (ROOT / folder).rglob("*.py")]


def test_only_the_potentials_ask_which_class_a_potential_has():
    kinds = "|".join({*smd.potentials.__all__, "Tables", "BUILT_IN"} - {"Potential"})
    asks = r"(isinstance|issubclass)\(.*, \(?|type\(.*\) (is|is not|in|not in|==|!=) \(?"
    check = re.compile(rf"({asks})(\w+ \| |\w+, )*({kinds})\b(?!\()")
    files = source_files("smd", "theory", "experiments")
    assert [(file.name, x[0]) for file in files for x in check.finditer(file.read_text("utf-8"))] == []


def test_torchs_private_names_stand_in_one_module():
    private = re.compile(r"torch(\.\w+)*\._[a-zA-Z]|\._version\b")
    files = source_files("smd", "potentials", "theory", "experiments")
    assert {
        file.name for file in files if private.search(file.read_text("utf-8").replace("smd._torch", ""))
    } == {"_torch.py"}


@pytest.mark.parametrize(
    "imports", ["import smd, torch", *slow("import torch, smd", "import smd.theory, torch")]
)
def test_a_script_of_any_name_loads_a_saved_potential_after_a_bare_import(tmp_path, imports):
    torch.save(Lp(3), tmp_path / "saved.pt")
    (tmp_path / "smd-mine.py").write_text(
        f"{imports}\nprint(torch.load('saved.pt'), smd.theory.Rademacher().mean)"
    )
    assert call(sys.executable, "smd-mine.py", cwd=tmp_path) == "Lp(3) 0.0\n"


def test_every_public_name_is_there():
    typed = re.findall(r" as (\w+)$", (ROOT / "smd/__init__.py").read_text(), re.MULTILINE)
    assert {name for name in typed if getattr(smd, name)} == {
        *smd.__all__,
        "compress",
        "potentials",
        "theory",
    }
    assert set(typed) <= set(dir(smd))


def test_the_library_imports_no_heavy_package():
    loaded = call(sys.executable, "-c", "import sys, smd.theory; from smd import *; print(*sys.modules)")
    heavy = {"hydra", "torchvision", "tensorboard", "matplotlib", "numba", "llvmlite", "triton", "sklearn"}
    assert not heavy & set(loaded.split())


@pytest.mark.slow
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
