"""The errors that fewfire raises on purpose. The command line prints them without a traceback."""


class FewfireError(ValueError):
    """Data, a file or a parameter is unusable; the message names the cause."""


class FewfireWarning(UserWarning):
    """Something in the data was left out or assumed."""


class DivergenceError(FewfireError):
    """Training left the finite numbers and could not be brought back."""


class PeerLostError(RuntimeError):
    """Another process of a distributed run stopped answering."""


OUT_OF_MEMORY = "The job ran out of memory. Use fewer rows at a time, or a smaller model."


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch says so only in the words of a plain RuntimeError."""
    in_torch = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return in_torch or isinstance(error, MemoryError)
