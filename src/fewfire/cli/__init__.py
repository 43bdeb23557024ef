"""The command line: it parses, calls the library and prints."""

import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

import typer

from fewfire.cli.commands import app
from fewfire.errors import OUT_OF_MEMORY, FewfireError, PeerLostError, is_out_of_memory

#: The base of all mistakes in the flags, which typer does not export.
UsageError: type[typer.BadParameter] = typer.BadParameter.__mro__[1]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a mistake, which one line explains.

    Any other error is a bug, and keeps its traceback.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _printing():
            return int(app(arguments, "fewfire", standalone_mode=False) or 0)
    except KeyboardInterrupt, typer.Abort:
        return 130
    except PeerLostError as error:
        _complain(f"Error: {error}")
        return 1
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        _complain(f"Error: {cause}.")
    except FewfireError as error:
        _complain(f"Error: {str(error).splitlines()[0]}")
    except UsageError as error:
        _complain(f"Error: {error.format_message()} See --help.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _complain(f"Error: {OUT_OF_MEMORY}")
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 2


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """A file's control characters are never passed on."""
        _print("".join(c if c.isprintable() else " " for c in record.getMessage()), sys.stdout)


def _print(line: str, stream: TextIO | None) -> None:
    """That nobody is listening any more, as after ``| head``, is no reason to lose a result."""
    if stream is None or stream.closed:
        return
    try:
        print(line, file=stream, flush=True)
    except OSError:
        with suppress(OSError):  # Or Python would try again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _printing() -> Iterator[None]:
    """Put the library's log on standard output, and its warnings on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.closed:
        sys.stdout.reconfigure(errors="replace")  # A narrow code page must not fail a finished job.
    logger, printer = logging.getLogger("fewfire"), _Printer()
    level = logger.level
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
            yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)


def _complain(line: str) -> None:
    rank = os.environ.get("RANK", "0")
    _print(line if rank == "0" else f"Rank {rank}: {line}", sys.stderr)
