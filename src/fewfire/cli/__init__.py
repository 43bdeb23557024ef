"""The command line: it parses, calls the library and prints."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from fewfire.cli.commands import app
from fewfire.errors import FewfireError, PeerLostError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a mistake, which one or two lines explain."""
    import typer

    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A narrow code page must not fail a finished job.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            return int(app(arguments, "fewfire", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except PeerLostError as error:
        _say(f"Error: {error}")
        return 1
    except OSError as error:
        _say(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}."
        )
    except MemoryError:
        _say("Error: The job ran out of memory. Use fewer rows at a time, or a smaller model.")
    except (FewfireError, ValueError) as error:
        _say(f"Error: {str(error).splitlines()[0]}")
    except Exception as error:
        # typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        _say(f"Error: {error.format_message()} See --help.")
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 2


def _say(line: str) -> None:
    rank = os.environ.get("RANK", "0")
    sys.stderr.write(f"{line}\n" if rank == "0" else f"Rank {rank}: {line}\n")
