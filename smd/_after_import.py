"""Running code as soon as another package has been imported, without importing that package."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(package: str, callback: Callable[[], object]) -> None:
    """Call a function now if a top-level package has been imported, and otherwise once it is."""
    if package in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(package, callback))


class _Finder:
    """Finds a package as the other finders do, and adds the callback to its loader."""

    def __init__(self, package: str, callback: Callable[[], object]) -> None:
        self._package, self._callback = package, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._package:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                loader.exec_module = execute
                sys.meta_path.remove(self)
                self._callback()

            loader.exec_module = execute_and_call
        return spec
