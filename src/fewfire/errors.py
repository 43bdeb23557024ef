"""The errors that fewfire raises on purpose. The command line prints them without a traceback."""

from importlib import import_module
from typing import Any


class FewfireError(ValueError):
    """Data, a file or a parameter is unusable; the message names the cause."""


class FewfireWarning(UserWarning):
    """Something in the data was left out or assumed."""


class DivergenceError(FewfireError):
    """Training left the finite numbers and could not be brought back."""


class PeerLostError(RuntimeError):
    """Another process of a distributed run stopped answering."""


OUT_OF_MEMORY = "The job ran out of memory. Use fewer rows at a time, or a smaller model."


def extra(module: str, name: str) -> Any:
    """Return a package that only the extra of this name installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise FewfireError(
            f"This needs {module}: pip install {module}, or fewfire's extra {name!r}."
        ) from None


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch says so only in the words of a plain RuntimeError."""
    in_torch = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return in_torch or isinstance(error, MemoryError)
