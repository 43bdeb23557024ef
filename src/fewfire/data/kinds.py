"""Telling numbers and categories from the ids, dates and free text that must not be learnt."""

import re
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from fewfire.errors import FewfireError

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uuid)$|^(?i:id)[\W_]|[a-z]I[Dd]$")
_COUNTER_NAME = re.compile(r"(^|[\W_])(no\.?|nr|number|key)$|^(index|row|unnamed: 0|)$", re.I)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(?:\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d"
    rf"|\d{{1,2}}[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} (?:\d{{1,2}},? )?\d{{4}})(?:[ T.].*)?"
)
_DECORATED_NUMBER = r"[-+(]?[$€£]? ?-?\d[\d,.' ]*\)? ?[%$€£]?"


def infer_kind(name: Hashable, dtype: Any, column: Callable[[], pd.Series]) -> str:
    """Return a column's kind. ``column`` fetches the cells, which most numbers never need."""
    if dtype.kind == "c":
        raise FewfireError(f"Complex data not supported: column {name!r}.")
    if dtype.kind in "mM":
        return "date"
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return "category"
    named = isinstance(name, str) and bool(_ID_NAME.search(name) or _COUNTER_NAME.search(name))
    if dtype.kind in "iu" or (dtype.kind == "f" and named):
        return "id" if _is_numeric_id(str(name), column().dropna()) else "number"
    return "number" if dtype.kind == "f" else _text_kind(name, column())


def _is_numeric_id(name: str, cells: pd.Series) -> bool:
    values = cells.to_numpy(np.float64)
    if _ID_NAME.search(name):
        return bool((values % 1 == 0).all())
    if len(values) < 20:
        return False
    if _COUNTER_NAME.search(name):
        return bool((values % 1 == 0).all()) and cells.nunique() >= max(20, 0.3 * len(values))
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _text_kind(name: Hashable, cells: pd.Series) -> str:
    counts = cells.dropna().astype(str).str.strip().value_counts()
    texts, n = counts.index.to_series(), counts.sum()

    def share(matches: Any) -> float:
        return float(counts[np.asarray(matches)].sum() / n)

    if share(texts.str.fullmatch(_DATE)) >= 0.9:
        return "date"
    is_id = bool(_ID_NAME.search(str(name)))
    is_coded = share(texts.str.fullmatch(r"0\d+|\d{16,}")) > 0  # Postcodes and long ids.
    numeric = pd.to_numeric(texts, errors="coerce").notna()
    like_numbers = numeric | texts.str.fullmatch(_DECORATED_NUMBER)
    few_words = (~like_numbers).sum() <= 2 and like_numbers.sum() >= 3
    if not is_id and not is_coded and share(like_numbers) >= (0.5 if few_words else 0.9):
        as_numbers(cells)
        return "number"
    words = float((texts.str.count(" ") + 1).mean())
    scattered = (len(counts) > 20 and share(counts >= 5) < 0.5) or len(counts) == n >= 8
    if scattered or (words >= 5 and (counts == 1).mean() >= 1 / 3):
        return "text" if words > 1.2 and not is_id else "id"
    return "category"


def as_numbers(cells: pd.Series) -> pd.Series:
    """Return a column as numbers, or say which cell is not one and what would settle it."""
    numbers = pd.to_numeric(cells, errors="coerce")
    strays = np.flatnonzero(numbers.isna() & cells.notna())
    if len(strays):
        value, name = cells.iloc[strays[0]], cells.name
        raise FewfireError(
            f"Column {name!r} holds numbers, but row {strays[0] + 1} has {value!r}. Correct it, "
            f"or give --missing={value!r} if it marks a gap, or --categorical or --ignore={name!r} "
            "(in Python, the parameters of those names)."
        )
    return numbers


def numbers_of(frame: pd.DataFrame) -> Any:
    """Return columns of numbers as one array, in their own type if they share a small one."""
    dtypes = set(frame.dtypes)
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        frame = frame.apply(as_numbers)
    if len(dtypes) == 1 and dtypes <= {np.dtype(name) for name in ("f4", "u1", "u2")}:
        return frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan)


def suspected_marker(cells: pd.Series) -> float | None:
    """Return an extreme, repeated, round value that looks like a stand-in for "missing"."""
    values, counts = np.unique(cells.dropna().to_numpy(np.float64), return_counts=True)
    if len(values) < 10:
        return None
    for end, neighbour, far in (0, 1, -1), (-1, -2, 0):
        gap, rest = abs(values[end] - values[neighbour]), abs(values[far] - values[neighbour])
        alone_below_zero = values[end] < 0 <= values[neighbour]
        if values[end] % 1 == 0 and counts[end] >= 3 and (gap > rest or alone_below_zero):
            return float(values[end])
    return None
