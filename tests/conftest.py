import os
from dataclasses import dataclass

import pytest
import torch

from smd._codegen import modules, program
from tests.cases import FAMILIES, Family, slow


def pytest_configure():
    # The workers inherit this. Idle threads that spin would take the cores from the other workers.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def _private_caches(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    os.environ["SMD_CACHE_DIR"] = str(
        (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "kernels"
    )
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def one_thread():
    """For tiny models, waking a second thread takes longer than the work."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@dataclass
class Backend:
    device: str
    fused: bool
    family: Family

    def optimizer(self, params, **options):
        return self.family.optimizer(params, fused=self.fused, **options)

    def param(self, tensor):
        return tensor.detach().to(self.device, copy=True).requires_grad_()


def _interpret_tritons_own_functions(monkeypatch):
    """Those, such as `sum`, were made for the compiler when Triton was imported."""
    language = pytest.importorskip("triton.language")
    from triton.runtime.interpreter import InterpretedFunction

    for key, function in list(vars(language.standard).items()):
        if type(function).__name__ == "JITFunction":
            for module in (language.standard, language):
                monkeypatch.setattr(module, key, InterpretedFunction(function.fn), raising=False)
    # Calling one patches the language for good, so have that undone for the tests that compile.
    core = language.core
    for patched in (language, core, language.math, core.tensor, core.dtype, core.tensor_descriptor_base):
        for key, member in list(vars(patched).items()):
            if callable(member) or isinstance(member, property):
                monkeypatch.setattr(patched, key, member)


@pytest.fixture(params=["SMD", *slow("MirrorAdamW")])
def family(request):
    """Each optimizer in turn. A back end makes this one if the test uses the fixture, and else `SMD`."""
    return FAMILIES[request.param]


def pytest_collection_modifyitems(items):
    """The interpreter is slow, and test_adamw.py covers Adam's direction in it."""
    items[:] = [item for item in items if not ({"interpreter", "MirrorAdamW"} <= _ids(item))]


def _ids(item):
    return set(item.name.partition("[")[2].removesuffix("]").split("-"))


def _backend(request, monkeypatch):
    name = request.param
    family = request.getfixturevalue("family") if "family" in request.fixturenames else FAMILIES["SMD"]
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if name == "interpreter":
        _interpret_tritons_own_functions(monkeypatch)
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        monkeypatch.setitem(program.BACKENDS, "cpu", "triton")
        # Triton chooses the interpreter as a kernel's module is imported, so these must not be shared.
        monkeypatch.setattr("smd._codegen.triton_kernel._import", modules.from_memory)
    return Backend("cuda" if name == "cuda" else "cpu", name != "reference", family)


@pytest.fixture(params=["reference", "numba", pytest.param("interpreter", marks=pytest.mark.slow), "cuda"])
def backend(request, monkeypatch):
    """Every way to take a step."""
    return _backend(request, monkeypatch)


@pytest.fixture(params=["reference", "numba", "cuda"])
def native(request, monkeypatch):
    """The ways that users take a step, for tests that would be too slow in the interpreter."""
    return _backend(request, monkeypatch)


@pytest.fixture(params=["numba", "interpreter", "cuda"])
def kernel(request, monkeypatch):
    """The fused ways to take a step."""
    return _backend(request, monkeypatch)
