"""Flags made from the parameters that ``settings`` declares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from typing import Annotated, Any

import typer

from fewfire.errors import FewfireError
from fewfire.rules import Rule


@dataclass
class Flags:
    """Annotates an argument that receives, as a dict, those of these flags that were given."""

    settings: type
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    @property
    def fields(self) -> list[Field[Any]]:
        wanted = (entry for entry in fields(self.settings) if entry.name not in self.without)
        return [entry for entry in wanted if not self.only or entry.name in self.only]


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Expand each argument annotated with `Flags` into the options that typer will show."""
    signature = inspect.signature(command)
    groups = {
        name: marker
        for name, parameter in signature.parameters.items()
        for marker in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(marker, Flags)
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            texts = {entry: given.pop(entry.name) for entry in group.fields}
            given[name] = {
                e.name: _parsed(e, text) for e, text in texts.items() if text is not None
            }
        command(**given)

    own = [
        p.replace(kind=p.KEYWORD_ONLY)
        for name, p in signature.parameters.items()
        if name not in groups
    ]
    own += [_option(entry) for group in groups.values() for entry in group.fields]
    run.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return run


def _option(entry: Field[Any]) -> inspect.Parameter:
    rule: Rule = entry.metadata["rule"]
    flag, text = entry.name.replace("_", "-"), entry.metadata["doc"]
    kind: Any = bool if rule.accepts(True) else list[str] if rule.accepts(["a", "b"]) else str
    if kind is not bool and entry.default not in (None, "auto"):
        text += f" Default: {entry.default}."
    names = f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}"
    metavar = None if kind is bool else "..."
    option = typer.Option(names, help=text, show_default=False, metavar=metavar)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        entry.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _parsed(entry: Field[Any], given: str | bool | list[str]) -> Any:
    if isinstance(given, bool):
        return given
    rule: Rule = entry.metadata["rule"]
    text = ",".join(given) if isinstance(given, list) else given
    try:
        value = rule.parse(text)
    except ValueError:
        value = text
    if not rule.accepts(value):
        raise FewfireError(f"--{entry.name.replace('_', '-')} must be {rule.text}, not {text!r}.")
    return value
