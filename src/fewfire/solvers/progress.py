"""The progress bar, on standard error or in a notebook."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from importlib import import_module

#: Takes the share done (None if unknown), and what to say of the work.
Reporter = Callable[[float | None, str], None]

# With verbose="auto", a fit that is over this quickly shows nothing.
QUIET_SECONDS = 0.5
REDRAW_SECONDS, LINE_SECONDS = 0.1, 5


@contextmanager
def progress_bar(title: str, verbose: bool | str) -> Iterator[Reporter]:
    """Yield a function to report to. Where no bar can be drawn, verbose=True prints lines."""
    began, display = time.monotonic(), _display()
    next_report = began + (QUIET_SECONDS if verbose == "auto" else 0)
    is_silent = not verbose or (verbose == "auto" and display is _lines)
    show, first_share, latest = None, None, ""

    def report(share: float | None, text: str) -> None:
        nonlocal next_report, show, first_share, latest
        now, latest = time.monotonic(), text
        first_share = share if first_share is None else first_share
        if is_silent or now < next_report:
            return
        if share and first_share is not None and share > first_share:
            left = (now - began) * (1 - share) / (share - first_share)
            text += f"  {timedelta(seconds=round(left))} left"
        show = show or stack.enter_context(display(title))
        show(share, text)
        next_report = now + (LINE_SECONDS if display is _lines else REDRAW_SECONDS)

    with ExitStack() as stack:
        yield report
        if show:
            show(1.0, f"{latest}  done in {timedelta(seconds=round(time.monotonic() - began))}")


def _display() -> Callable[[str], AbstractContextManager[Reporter]]:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if getattr(shell, "kernel", None):
        return _in_notebook
    return _on_terminal if sys.stderr is not None and sys.stderr.isatty() else _lines


@contextmanager
def _lines(title: str) -> Iterator[Reporter]:
    yield lambda _, text: print(f"{title}: {text}", file=sys.stderr)


@contextmanager
def _on_terminal(title: str) -> Iterator[Reporter]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = title, BarColumn(20), "{task.description}"
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda share, text: bar.update(
            task, total=share and 1, completed=share, description=text, refresh=True
        )


@contextmanager
def _in_notebook(title: str) -> Iterator[Reporter]:
    """One output, which is updated in place and needs no widgets."""
    display = import_module("IPython.display").display
    output = display({"text/plain": title}, raw=True, display_id=True)

    def show(share: float | None, text: str) -> None:
        value, words = ("", "") if share is None else (f' value="{share:.3f}"', f" {share:.0%}")
        markup = f"{title} <progress{value}></progress> <code>{html.escape(text)}</code>"
        output.update({"text/html": markup, "text/plain": f"{title}{words}  {text}"}, raw=True)

    yield show
