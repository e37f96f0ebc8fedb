"""A short message for whatever stops a command."""

import re
import shlex
import site
import sysconfig
import traceback
from pathlib import Path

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
_WRAPPERS = ("Error loading", "Unable to configure handler")  # of an import, and of Hydra's log file


def explain(error: BaseException, starting: bool = False) -> str:
    """Return the cause, and its place if that is in the user's code. `starting` is before any job's work."""
    built = re.match(r"Error in call to target '.*?(\w+)'", str(error))
    while error.__cause__ and (isinstance(error, InstantiationException) or str(error).startswith(_WRAPPERS)):
        error = error.__cause__
    text = str(error).strip()
    if built and (isinstance(error, TypeError) or text.startswith("could not convert")):
        text = f"An option of {built[1]} has the wrong name or type: {text}"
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


def is_users_file(name: str) -> bool:
    """Return whether a source file is neither Python's, nor ours, nor an installed package's."""
    path = Path(name).resolve()
    return path.is_file() and not any(path.is_relative_to(folder.resolve()) for folder in _LIBRARIES)
