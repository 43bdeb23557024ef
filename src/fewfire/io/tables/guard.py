"""The guard against formulas: a leading quote keeps text from being run by a spreadsheet."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fewfire.io.tables.numbers import LIKE_A_NUMBER, Strings, plainly

#: Text that a spreadsheet would run, or that would read back as a guarded form of such text.
_RUNS = r"^'*(?:\s*(?:[=@]|[-+]\s*\S)|[\t\r])"
#: Such text has one of these characters.
RISKY = b"=@+-\t\r"


def guarded(cells: Strings) -> Strings:
    """Put a quote before text that a spreadsheet would run."""
    if plainly(cells, pa.float64()) is not None:
        return cells
    return pc.if_else(would_run(cells), pc.binary_join_element_wise("'", cells, ""), cells)


def would_run(cells: Strings) -> Any:
    runs = pc.match_substring_regex(cells, _RUNS)
    if not pc.any(runs).as_py():
        return runs
    return pc.and_not(runs, pc.match_substring_regex(cells, rf"^'* *{LIKE_A_NUMBER}\s*$"))
