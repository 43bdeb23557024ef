"""What a parameter may be: each rule checks a Python value and parses a flag's text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Rule:
    text: str
    accepts: Callable[[Any], bool]
    #: Raises ValueError for text that is not of this kind.
    parse: Callable[[str], Any]

    def __or__(self, other: Rule) -> Rule:
        def parse(text: str) -> Any:
            try:
                return self.parse(text)
            except ValueError:
                return other.parse(text)

        return Rule(
            f"{self.text} or {other.text}",
            lambda value: self.accepts(value) or other.accepts(value),
            parse,
        )


def one_of(*options: str | int | None) -> Rule:
    spellings = [str(option).lower() for option in options]
    return Rule(
        f"one of {list(options)}" if len(options) > 3 else " or ".join(map(repr, options)),
        lambda value: isinstance(value, str | Integral | None) and value in options,
        lambda text: options[spellings.index(text.lower())],
    )


def _number(text: str, within: Callable[[Any], bool], kind: type = Real) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, kind) and not isinstance(value, bool) and within(value)

    return Rule(text, accepts, int if kind is Integral else float)


def _is_list_of(value: Any, accepts: Callable[[Any], bool]) -> bool:
    listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return listed and all(map(accepts, value))


def _parse_widths(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _is_label(value: Any) -> bool:
    return isinstance(value, str | Real) and not isinstance(value, bool)


def _is_encoding(value: Any) -> bool:
    try:
        return bool("a".encode(value))
    except LookupError, TypeError:
        return False


AUTO = one_of("auto")
NONE = one_of(None)
NAME = Rule("a name", lambda value: isinstance(value, str), str)
ENCODING = Rule("an encoding that Python knows", _is_encoding, str)
SWITCH = Rule("True or False", lambda value: isinstance(value, Integral) and value in (0, 1), bool)
COUNT = _number("a whole number from 1", lambda value: value >= 1, Integral)
SIDE = _number("a whole number from 2 to 64", lambda value: 2 <= value <= 64, Integral)
WINDOW = _number("a whole number from 2 to 10,000", lambda value: 2 <= value <= 10_000, Integral)
WHOLE = _number("a whole number from 0", lambda value: value >= 0, Integral)
POSITIVE = _number("a number above 0, up to 1e30", lambda value: 0 < value <= 1e30)
NOT_NEGATIVE = _number("a number from 0 to 1e30", lambda value: 0 <= value <= 1e30)
SHARE = _number("a number from 0 and below 1", lambda value: 0 <= value < 1)
PROBABILITY = _number("a number between 0 and 1", lambda value: 0 < value < 1)
MINORITY = _number("a number above 0 and up to 0.5", lambda value: 0 < value <= 0.5)
SEED = _number(
    "a whole number from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32, Integral
) | Rule("a RandomState", lambda value: type(value).__name__ == "RandomState", int)
WIDTHS = Rule(
    "a whole number from 1, or a list of them",
    lambda value: COUNT.accepts(value) or (_is_list_of(value, COUNT.accepts) and len(value) > 0),
    _parse_widths,
)
LABELS = Rule(
    "a name or number, or a list of them",
    lambda value: _is_label(value) or _is_list_of(value, _is_label),
    lambda text: text.split(","),
)
COLUMN = Rule(
    "a column's name or position",
    lambda value: isinstance(value, str | Integral) and not isinstance(value, bool),
    str,
)
DEVICE = Rule(
    "'auto', 'cpu', 'cuda' or 'cuda:N'",
    lambda value: bool(re.fullmatch(r"auto|(cpu|cuda)(:(0|[1-9][0-9]?))?", str(value))),
    str,
)
VERBOSITY = AUTO | Rule("True or False", lambda value: isinstance(value, Integral), bool)
#: For parameters that hold estimators, which their owner checks.
ESTIMATOR = Rule("an estimator", lambda value: True, str)
