"""A short message for whatever stops a command."""

import re
import shlex
import site
import sysconfig
import traceback
from pathlib import Path
from types import FrameType

from hydra.errors import HydraException, InstantiationException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

import smd

# In a checkout, the package's folders stand beside it and are linked into it.
_LIBRARIES = [
    *(Path(smd.__path__[0], name) for name in ("", "potentials", "theory", "experiments")),
    *map(Path, [*site.getsitepackages(), site.getusersitepackages()]),
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "scripts")),
]
_FORESEEN = (
    ValueError,
    TypeError,
    OverflowError,
    OSError,
    ImportError,
    HydraException,
    OmegaConfBaseException,
)
_WRAPPERS = ("hydra._internal", "logging.config")  # modules that raise an error from its real cause


def explain(error: BaseException, starting: bool = False) -> str:
    """Return the cause, and its place if that is in the user's code. `starting` is before any job's work."""
    instantiating = isinstance(error, InstantiationException)
    while error.__cause__ and (isinstance(error, InstantiationException) or _is_wrapper(error)):
        error = error.__cause__
    text = str(error).strip()
    wrong_type = isinstance(error, TypeError) or text.startswith("could not convert")  # as float() says
    if instantiating and wrong_type and (target := _target(error)):
        text = f"An option of {target} has the wrong type: {text}"
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted. {text}".strip()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no default. Set it, as in {error.full_key}=..."
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.partition("=")
        quoted = shlex.quote(f'{key}="{value}"')
        return f"Cannot read {error.override}. Write NAME=VALUE or NAME=[A,B], and quote text: {quoted}"
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}."
        if starting:
            return f"Cannot write to {text} Choose another hydra.run.dir, or hydra.sweep.dir for a sweep."
    elif isinstance(error, MemoryError) or re.search("can't allocate memory|out of memory", text):
        return f"Out of memory. {re.sub(r'.*DefaultCPUAllocator: ', '', text)}".strip()
    if frames:
        text = f"{frames[-1].filename}, line {frames[-1].lineno}: {type(error).__name__}: {text}"
    elif isinstance(error, _FORESEEN):
        return text
    elif not isinstance(error, RuntimeError):
        text = f"{type(error).__name__}: {text}"
    return f"{text}\nHYDRA_FULL_ERROR=1 shows where it happened."


def _modules(error: BaseException) -> list[tuple[str, FrameType]]:
    """Return the frames of an error's traceback, each with the name of its module."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return [(frame.f_globals.get("__name__", ""), frame) for frame in frames]


def _is_wrapper(error: BaseException) -> bool:
    """Return whether an error only reports that an import, or Hydra's log file, has failed."""
    raised_there = any(module.startswith(_WRAPPERS) for module, _ in _modules(error)[-1:])
    return raised_there and isinstance(error, ImportError | ValueError)


def _target(error: BaseException) -> str | None:
    """Return the class or function inside which Hydra's call failed. A call that never began names itself."""
    for module, frame in _modules(error):
        if not module.startswith(_WRAPPERS):
            return type(frame.f_locals["self"]).__name__ if "self" in frame.f_locals else frame.f_code.co_name
    return None


def is_users_file(name: str) -> bool:
    """Return whether a source file is neither Python's, nor ours, nor an installed package's."""
    path = Path(name).resolve()
    return path.is_file() and not any(path.is_relative_to(folder.resolve()) for folder in _LIBRARIES)
