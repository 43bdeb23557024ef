"""The errors that fewfire raises on purpose. The command line prints them without a traceback."""


class FewfireError(ValueError):
    """Data, a file or a parameter is unusable; the message names the cause."""


class DivergenceError(FewfireError):
    """Training left the finite numbers and could not be brought back."""


class PeerLostError(RuntimeError):
    """Another process of a distributed run stopped answering."""
