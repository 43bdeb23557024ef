"""The progress bar, on standard error or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

#: Takes the share done (None if unknown), and what to say of the work.
Reporter = Callable[[float | None, str], None]

# With verbose="auto", a fit that is over this quickly shows nothing.
QUIET_SECONDS = 0.5
REDRAW_SECONDS, LINE_SECONDS = 0.1, 5


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(title: str, verbose: bool | str) -> Iterator[Reporter]:
    """Yield a function to report to. Where no bar can be drawn, verbose=True prints lines."""
    began = time.monotonic()
    next_report = began + (QUIET_SECONDS if verbose == "auto" else 0)
    watched, show, first_share = _is_watched(), None, None

    def report(share: float | None, text: str) -> None:
        nonlocal next_report, show, first_share
        now = time.monotonic()
        first_share = share if first_share is None else first_share
        if not verbose or (verbose == "auto" and not watched) or now < next_report:
            return
        if share and first_share is not None and share > first_share:
            left = (now - began) * (1 - share) / (share - first_share)
            text += f"  {timedelta(seconds=round(left))} left"
        show = show or (_draw_bar(title, stack) if watched else _print_line(title))
        show(share, text)
        next_report = now + (REDRAW_SECONDS if watched else LINE_SECONDS)

    with ExitStack() as stack:
        yield report


def _print_line(title: str) -> Callable[[float | None, str], None]:
    return lambda _, text: print(f"{title}: {text}", file=sys.stderr)


def _draw_bar(title: str, stack: ExitStack) -> Callable[[float | None, str], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console = Console(stderr=True)
    if console.is_jupyter:  # Live displays there would need ipywidgets.
        console = Console(file=sys.stdout, force_jupyter=False, force_terminal=True, width=110)
    columns = title, BarColumn(20), "{task.description}"
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = stack.enter_context(bar).add_task("", total=None)
    return lambda share, text: bar.update(
        task, total=share and 1, completed=share, description=text, refresh=True
    )
