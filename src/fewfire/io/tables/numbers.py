"""From columns of text to numbers and gaps, whichever decimal mark the file uses."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError

GAPS = ("", "?", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>")

_SIGNS = "[$€£%]"
LIKE_A_NUMBER = (
    rf"[-+−]?{_SIGNS}? ?[-−]?(?:\d+(?:[ '’\xa0{chr(0x202F)}.,]\d{{3}})*(?:[.,]\d*)?|[.,]\d+)"
    rf"(?:[eE][-+]?\d+)?[ \xa0]?{_SIGNS}?"
)

Text = Any


def parse_columns(
    columns: list[Text], names: list[Any], decimal: str | None
) -> tuple[list[Any], str]:
    """Return each column as numbers if it is all numbers, else as text; and the decimal mark.

    In a column of numbers with some words, the numbers are respelt so that Python reads them.
    """
    plain = [_as_numbers(column) if decimal != "," else None for column in columns]
    if all(numbers is not None for numbers in plain):
        return plain, "."
    cleaned = [
        c if numbers is not None else _cleaned(c) for c, numbers in zip(columns, plain, strict=True)
    ]
    if decimal != ",":
        plain = [
            _as_numbers(c) if numbers is None else numbers
            for c, numbers in zip(cleaned, plain, strict=True)
        ]
    digits = {i: _digits(cleaned[i]) for i, numbers in enumerate(plain) if numbers is None}
    digits = {i: cells for i, cells in digits.items() if cells is not None}
    if not decimal and any(_any(cells, ",") for cells in digits.values()):
        # Now "1.234" may be a thousand too, so every column with a point has a say.
        digits |= {
            i: cleaned[i]
            for i, numbers in enumerate(plain)
            if numbers is not None and _any(cleaned[i], r"\.")
        }
    marks = {i: {decimal} if decimal else _proven_marks(cells) for i, cells in digits.items()}
    proven = set().union(*marks.values())
    parsed = [c if numbers is None else numbers for c, numbers in zip(cleaned, plain, strict=True)]
    for index, cells in digits.items():
        mark = _mark(cells, marks[index] or proven, names[index])
        if decimal and _other(decimal) in _proven_marks(cells):
            raise FewfireError(
                f"column {names[index]!r} does not use {decimal!r} as its decimal mark"
            )
        respelt = pc.replace_substring(pc.replace_substring(cells, _other(mark), ""), ",", ".")
        column = pc.coalesce(respelt, cleaned[index])
        numbers = _as_numbers(column)
        parsed[index] = column if numbers is None else numbers
    return parsed, "," if proven == {","} else "."


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _any(cells: Text, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _cleaned(column: Text) -> Text:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(trimmed, pa.array(GAPS)), pa.scalar(None, trimmed.type), trimmed)


def _as_numbers(column: Text) -> Any:
    try:
        numbers = pc.cast(column, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if (numbers[:100] != np.floor(numbers[:100]))[np.isfinite(numbers[:100])].any():
        return numbers
    # Long ids and postcodes would not survive being numbers. A code is never 0; a padded count is.
    if _any(column, r"^\d{16,}$") or (_any(column, r"^0\d+$") and not (numbers == 0).any()):
        return None
    whole = (np.abs(numbers) < 2**53).all() and not _any(column, r"[.eE]")
    return numbers.astype(np.int64) if whole else numbers


def _digits(column: Text) -> Text | None:
    """Return a mostly numeric column's numbers without currency or spacing; words are null."""
    is_number = pc.match_substring_regex(column, f"^{LIKE_A_NUMBER}$")
    if not (pc.mean(is_number).as_py() or 0) >= 0.5:
        return None
    bare = pc.replace_substring_regex(pc.replace_substring(column, "−", "-"), r"[^-+.,\deE]", "")
    return pc.if_else(is_number, bare, pa.scalar(None, column.type))


def _proven_marks(cells: Text) -> set[str]:
    """Return the marks that some cell shows to be decimal, as 1,5 and 1.234.567 do for a comma."""
    proofs = r"{m}(\d{{0,2}}|\d{{4,}})$|{m}\d*[eE]|(^[-+]?0?|\d{{4}}){m}|{o}\d+({m}|{o})"
    return {m for m in ".," if _any(cells, proofs.format(m=f"[{m}]", o=f"[{_other(m)}]"))}


def _mark(cells: Text, candidates: set[str], name: Any) -> str:
    if len(candidates) == 1:
        return next(iter(candidates))
    with_comma = pc.filter(cells, pc.match_substring(cells, ","))
    if not len(with_comma):
        return "."
    if _proven_marks(cells):
        raise FewfireError(
            f"column {name!r} has both decimal points and decimal commas, as in "
            f"{with_comma[0].as_py()!r}. Make them all one or the other"
        )
    raise FewfireError(
        f"in column {name!r}, the comma of {with_comma[0].as_py()!r} could be a decimal mark or "
        "separate thousands. Give --decimal=, or --decimal=."
    )
