"""One column of a table, held as its source had it, so that it can be written back the same."""

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.tables.guard import RISKY, guarded
from fewfire.io.tables.numbers import (
    Spelling,
    Strings,
    is_number,
    parsed,
    plainly,
    spelt,
)

_FORMS = {
    "number": ("integer", "floating", "decimal"),
    "text": ("string", "null"),
    "category": ("boolean", "dictionary"),
    "date": ("temporal",),
    "list": ("list", "large_list", "fixed_size_list"),
}


class Change(NamedTuple):
    """New values for the cells ``where``: floats, rows of floats, or an array of objects."""

    where: Array
    values: Array
    spelling: Spelling = Spelling()
    #: Whether the column keeps its type, although that rounds the values.
    keeps_type: bool = True


class Reading(NamedTuple):
    """Cells as numbers: NaN for a gap, and also for the ``strays``, which are neither."""

    numbers: Array
    strays: Array


@dataclass(eq=False)
class Cells:
    """Cells of one Arrow type."""

    array: Any
    _readings: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice | Array) -> Cells:
        if isinstance(rows, slice):
            return type(self)(self.array[rows])
        chunks = chained(self.array).chunks
        if len(chunks) < 2 or not len(rows) or (np.diff(rows) < 0).any():
            return type(self)(self.array.take(rows))
        # Arrow would first copy all the chunks into one.
        starts = np.cumsum([0, *map(len, chunks)])
        parts = zip(
            chunks, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False
        )
        return type(self)(
            pa.concat_arrays([it.take(own - at) for it, at, own in parts if len(own)])
        )

    def joined(self, others: Sequence[Cells]) -> Cells:
        return type(self)(chained(*(part.array for part in (self, *others))))

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    @cached_property
    def form(self) -> str:
        """Return what the type alone says: a key of ``_FORMS``, or "other"."""
        kind = self.array.type
        if pa.types.is_large_string(kind):
            return "text"
        found = (
            form
            for form, tests in _FORMS.items()
            for t in tests
            if getattr(pa.types, f"is_{t}")(kind)
        )
        return next(found, "other")

    def objects(self) -> list[Any]:
        if is_of_pandas(kind := self.array.type):  # Arrow knows only a period's ordinal.
            values = kind.to_pandas_dtype().__from_arrow__(self.array)
            return [
                None if is_gap else str(it)
                for it, is_gap in zip(values, values.isna(), strict=True)
            ]
        return list(self.array.to_pylist())

    def sample(self, count: int) -> list[Any]:
        """Return the values of cells from all over the column, trimmed, less the empty ones."""
        places = np.arange(count) * (len(self) - 1) // max(count - 1, 1)
        values = (self[places] if count < len(self) else self).objects()
        values = [value.strip() if isinstance(value, str) else value for value in values]
        return [value for value in values if value is not None and value == value and value != ""]

    def distinct(self) -> tuple[list[Any], Array]:
        """Return the different values, and each cell's place among them; −1 for a null."""
        array = self.decoded()
        values = pc.unique(array).drop_null()
        places = pc.index_in(array, values).fill_null(-1).to_numpy()
        return type(self)(values).objects(), places

    def decoded(self) -> Any:
        kind = self.array.type
        if pa.types.is_dictionary(kind):
            return self.array.cast(kind.value_type)
        return self.array.cast(pa.string()) if pa.types.is_null(kind) else self.array

    def words(self) -> Strings:
        """Return the cells that are text, trimmed; null for the others."""
        return pc.utf8_trim_whitespace(self.decoded().cast(pa.string()))

    def is_filled(self) -> Array:
        cells = pc.not_equal(self.words(), "") if self.form == "text" else self.array.is_valid()
        return np.asarray(cells.fill_null(False))

    def numbers(self, mark: str, gaps: tuple[str, ...]) -> Reading:
        """Read the cells with this decimal mark, where ``gaps`` are the texts that mean none."""
        if (mark, gaps) not in self._readings:
            self._readings[mark, gaps] = self._read(mark, gaps)
        return self._readings[mark, gaps]

    def forget_numbers(self) -> None:
        self._readings.clear()
        vars(self).pop("plain", None)

    @cached_property
    def plain(self) -> Array | None:
        """The cells as floats, if they are empty or spell nothing else, and in Python's way."""
        if self.form != "text":
            return None
        if (numbers := plainly(cells := self.decoded(), pa.float64())) is None:
            numbers = plainly(pc.if_else(pc.equal(cells, ""), None, cells), pa.float64())
        return None if numbers is None else numbers.to_numpy(zero_copy_only=False)

    def _read(self, mark: str, gaps: tuple[str, ...]) -> Reading:
        array, none = self.decoded(), np.zeros(0, int)
        if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
            return Reading(array.to_numpy(zero_copy_only=False), none)
        if pa.types.is_boolean(array.type):
            return Reading(array.cast(pa.float64()).to_numpy(zero_copy_only=False), none)
        if self.form in ("list", "other"):
            return Reading(np.full(len(self), np.nan), np.flatnonzero(self.is_filled()))
        if mark == "." and self.plain is not None:
            return Reading(self.plain, none)
        return read_words(self.words(), mark, gaps)

    def vectors(self) -> Array | None:
        """Return lists of numbers as rows, with NaN for a null; None if their lengths differ."""
        lengths = pc.unique(pc.list_value_length(self.array)).drop_null()
        values = pc.list_flatten(self.array)
        if len(lengths) != 1 or not len(values) or Cells(values).form != "number":
            return None
        known = Cells(values).numbers(".", ()).numbers.reshape(-1, lengths[0].as_py())
        if len(known) == len(self):
            return known
        rows = np.full((len(self), known.shape[1]), np.nan, np.result_type(known.dtype, np.float32))
        rows[self.is_filled()] = known
        return rows

    def changed(self, change: Change) -> Cells:
        array, values = self.decoded(), change.values
        if self.form == "list":
            rows = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
            is_float = pa.types.is_floating(array.type.value_type)
            new = rows.cast(array.type if is_float else pa.list_(pa.float64()))
            array = array.cast(new.type)
        elif (
            not change.keeps_type
            and values.dtype != object
            and not pa.types.is_floating(array.type)
        ):
            return Cells(pa.array(_spread(change), mask=~change.where))
        elif pa.types.is_null(self.array.type) or (
            self.form == "number"
            and isinstance(values[0], str)
            and not is_number(values[0])
            and not self.is_filled().any()
        ):
            new = pa.array(values.tolist())
            array = pa.nulls(len(self), new.type)
        else:
            new = self._converted(change, array.type)
        places = np.where(
            change.where, len(self) + np.cumsum(change.where) - 1, np.arange(len(self))
        )
        result = chained(array, new).take(places)
        if pa.types.is_dictionary(self.array.type):
            return Cells(_encoded_like(result, self.array))
        return type(self)(result)

    def _converted(self, change: Change, kind: Any) -> Any:
        values = change.values
        if values.dtype == object:
            texts = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]
            try:
                return pa.array(texts, pa.string()).cast(kind)
            except pa.ArrowException:
                raise FewfireError(
                    f"A column of {kind} cannot hold levels such as {texts[0]!r}."
                ) from None
        if self.form == "text":
            return spelt(pa.array(_shortened(values)), change.spelling).cast(kind)
        if pa.types.is_decimal(kind):
            return pa.array([Decimal(f"{value:.{kind.scale}f}") for value in values], kind)
        return pa.array(values if pa.types.is_floating(kind) else np.rint(values)).cast(
            kind, safe=False
        )

    def as_text(self, decimal: str) -> Strings:
        """Return the cells as a delimited file holds them; nothing in it can run as a formula."""
        array = self.decoded()
        form = Cells(array).form
        if form == "number":
            text = pc.if_else(
                array.is_null(nan_is_null=True), None, spelt(array, Spelling(decimal))
            )
        elif form == "text":
            text = array.cast(pa.string())
            text = guarded(text) if has_any(text, RISKY) else text
        else:
            text = guarded(pa.array(map(text_of, Cells(array).objects()), pa.string()))
        return text.fill_null("")

    def as_arrow(self) -> Any:
        return self.array


def is_of_pandas(kind: Any) -> bool:
    return isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("pandas.")


def chained(*arrays: Any) -> Any:
    """Join Arrow arrays, whether they are in chunks or not, without a copy."""
    chunks = [c for it in arrays for c in (it.chunks if isinstance(it, pa.ChunkedArray) else [it])]
    return pa.chunked_array(chunks, arrays[0].type)


def has_any(strings: Strings, characters: bytes) -> bool:
    """Whether a cell may have one of these, by a quick look at the bytes."""
    for chunk in filter(len, chained(strings).chunks):
        _, offsets, data = chunk.buffers()
        start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
        text = data[int(start) : int(stop)].to_pybytes() if stop > start else b""
        if any(character in text for character in characters):
            return True
    return False


def text_of(value: Any) -> Any:
    """Return any value as text, or None for None."""
    match value:
        case None | str():
            return value
        case bool():
            return str(value).upper()
        case bytes():
            return value.hex()
        case list() | dict() | tuple():
            return json.dumps(value, ensure_ascii=False, default=text_of)
        case datetime.datetime():
            return value.isoformat(" ")
    return str(value)


def read_words(words: Strings, mark: str, gaps: tuple[str, ...]) -> Reading:
    words = pc.if_else(pc.is_in(words, pa.array(["", *gaps])), None, words)
    numbers = parsed(words, mark)
    strays = np.flatnonzero(pc.and_(numbers.is_null(), words.is_valid()))
    return Reading(numbers.to_numpy(zero_copy_only=False), strays)


def _spread(change: Change) -> Array:
    values = np.zeros(len(change.where), change.values.dtype)
    values[change.where] = change.values
    return values


def _shortened(values: Array) -> Array:
    """Keep 9 digits, and at least 3 decimals: an estimate has no more to say."""
    if values.dtype == np.float32:
        return values
    decimals = 8 - np.floor(np.log10(np.abs(values) + 1e-300))
    factors = 10 ** decimals.clip(3, 22)
    return np.where((decimals > 22) | (decimals < -3), values, np.rint(values * factors) / factors)


def _encoded_like(values: Any, original: Any) -> Any:
    """Keep a category's levels and their order, and add any new ones at the end."""
    chunks = chained(original).chunks
    levels = pc.unique(chained(*(chunk.dictionary for chunk in chunks), values)).drop_null()
    codes = pc.index_in(values, levels).cast(original.type.index_type).combine_chunks()
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=original.type.ordered)
