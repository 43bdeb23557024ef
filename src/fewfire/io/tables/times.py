"""A column of dates, times of day or numbers, read as instants."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from fewfire.io.matrices import Array
from fewfire.io.tables.cells import Cells

ISO = "ISO8601"
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
#: Meters and weather stations name an hour by its end.
_END_OF_DAY = "(^|[ T])24:00"
_TIMES_OF_DAY = "%H:%M:%S", "%H:%M", "%H.%M.%S", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p"


class Instants(NamedTuple):
    """Seconds since 1970, or since midnight, with NaN for a gap or a stray."""

    #: These give the order; the others are what the clock on the wall showed.
    utc: Array
    local: Array
    #: The rows whose cells are neither times nor gaps.
    strays: Array


def is_time_of_day(form: str) -> bool:
    return form in _TIMES_OF_DAY


def form_of(cells: Cells, gaps: tuple[str, ...]) -> str | None:
    """Return the format that reads most cells. Days or months first: whichever moves by less."""
    if _is_stamped(cells):
        return f"{ISO} {cells.array.type.tz or ''}".strip()
    places = np.linspace(0, len(cells) - 1, min(len(cells), 2000)).astype(int)
    some = cells[places]
    texts = [it for it in some.words().to_pylist() if it and it not in gaps]
    if not texts:
        return None
    examples = texts[0], texts[len(texts) // 2], texts[-1]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(it, first) for it in examples for first in (False, True)]
        days = [
            guess_datetime_format(it.split()[0], first)
            for it in examples
            for first in (False, True)
        ]
    forms = [*_TIMES_OF_DAY, *guesses, *(f"{d} {it}" for d in days if d for it in _TIMES_OF_DAY)]
    if re.match(r"\d{4}-\d\d", examples[1]):
        if len(instants(some, ISO, gaps).strays) <= len(texts) / 10:
            return ISO
        forms = [f"%Y-%m-%d {it}" for it in _TIMES_OF_DAY]

    def misfit(form: str) -> tuple[int, float]:
        utc, _, strays = instants(some, form, gaps)
        return len(strays), float(np.abs(np.diff(utc[~np.isnan(utc)])).sum())

    misfits = {form: misfit(form) for form in dict.fromkeys(forms) if form}
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best][0] <= len(texts) / 2 else None


def instants(cells: Cells, form: str, gaps: tuple[str, ...]) -> Instants:
    """``ISO`` may be followed by a zone, in which stamps that know their own are then read."""
    form, zone = (ISO, form[len(ISO) + 1 :]) if form.startswith(ISO) else (form, "")
    if _is_stamped(cells):
        stamps = cells.array.to_pandas()
        stamps = stamps.dt.tz_convert(zone) if zone and stamps.dt.tz else stamps
        return Instants(_seconds(stamps), _seconds(stamps.dt.tz_localize(None)), np.zeros(0, int))
    words = pc.replace_substring(cells.words(), " UTC", "Z") if form == ISO else cells.words()
    words = pc.if_else(pc.is_in(words, pa.array(["", *gaps], words.type)), None, words)
    ends_day = np.asarray(pc.match_substring_regex(words, _END_OF_DAY).fill_null(False))
    words = pc.replace_substring_regex(words, _END_OF_DAY, r"\100:00") if ends_day.any() else words
    utc = local = _parsed(words, form)
    if pc.any(pc.match_substring_regex(words.drop_null()[:50], _OFFSET)).as_py():
        bare = re.sub(" ?%[zZ]", "", form)
        local = _parsed(pc.replace_substring_regex(words, _OFFSET, r"\1"), bare)
    if is_time_of_day(form):
        utc = local = utc % 86_400
    utc, local = utc + 86_400 * ends_day, local + 86_400 * ends_day
    return Instants(utc, local, np.flatnonzero(np.isnan(utc) & np.asarray(words.is_valid())))


def seconds_of(cells: Cells) -> Array | None:
    """Return the lengths of cells that are durations."""
    if isinstance(cells.array, np.ndarray) or not pa.types.is_duration(cells.array.type):
        return None
    return cells.array.to_pandas().dt.total_seconds().to_numpy()


def _is_stamped(cells: Cells) -> bool:
    return not isinstance(cells.array, np.ndarray) and pa.types.is_timestamp(cells.array.type)


def _parsed(words: pa.Array, form: str) -> Array:
    return _seconds(pd.to_datetime(words.to_pandas(), format=form, errors="coerce", utc=True))


def _seconds(stamps: pd.Series) -> Array:
    plain = stamps.dt.tz_convert(None) if stamps.dt.tz else stamps
    return (plain.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
