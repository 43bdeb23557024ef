"""Telling the user what was made of their data, through the logger ``fewfire``."""

import logging
import os
import sys
from typing import Any

LOGGER = logging.getLogger("fewfire")


def leads() -> bool:
    """Whether this is the process that prints and writes. Without torch, there is no group."""
    if "torch" not in sys.modules:
        return os.environ.get("RANK", "0") == "0"
    from fewfire.machine.ranks import Ranks

    return Ranks.join().leads


def is_heard() -> bool:
    return LOGGER.isEnabledFor(logging.INFO) and leads()


def say(*lines: str) -> None:
    for line in lines if is_heard() else ():
        LOGGER.info("%s", line)


def aligned(facts: dict[str, str]) -> list[str]:
    width = max(map(len, facts), default=0)
    return [f"{title:<{width}}  {fact}" for title, fact in facts.items()]


def listing(items: list[Any], most: int = 30) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def briefly(number: float) -> str:
    """Return a number with four significant digits, or with all of its whole part."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e16 else f"{number:.4g}"
