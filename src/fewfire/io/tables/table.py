"""Columns of cells with their names, and what is known of how their source spells things."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Tabular
from fewfire.io.tables import numbers
from fewfire.io.tables.cells import Cells, Change, has_any
from fewfire.io.tables.numbers import GAPS, Spelling
from fewfire.io.tables.untyped import Text

#: A column's spelling is judged from this many of its cells.
SAMPLE = 400


@dataclass
class Dialect:
    """What all batches of one source share."""

    #: None if the source is not delimited text.
    separator: str | None = None
    encoding: str = "utf-8"
    has_bom: bool = False
    newline: str = "\n"
    #: The user's word on a mark that the cells leave open.
    decimal: str | None = None
    #: Whether a gap may be typed as text, as in files that people edit, or is always a null.
    types_gaps: bool = False
    is_workbook: bool = False
    #: A Parquet file's metadata, and the columns that it calls pandas' index.
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    index: list[str] = field(default_factory=list)
    #: By column, the decimal marks that have been settled so far.
    marks: dict[Any, str] = field(default_factory=dict)


@dataclass(eq=False)
class Table(Tabular):
    columns: Sequence[Cells]
    #: The columns' names, made unique; their positions if there is no header.
    labels: list[Any]
    #: The names as the source had them.
    header: list[str] | None
    dialect: Dialect = field(default_factory=Dialect)
    #: How many of the source's rows come before these.
    start: int = 0
    #: The times in the index of the DataFrame that this was, if that had any.
    index: Cells | None = None

    @classmethod
    def of(cls, columns: Sequence[Cells], header: list[str] | None, dialect: Dialect) -> Self:
        return cls(
            columns, unique(header) if header else list(range(len(columns))), header, dialect
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.labels)

    def __getitem__(self, rows: slice | Array) -> Table:
        start = self.start + (rows.indices(len(self))[0] if isinstance(rows, slice) else 0)
        columns, index = [cells[rows] for cells in self.columns], self.index and self.index[rows]
        return replace(self, columns=columns, start=start, index=index)

    def joined(self, others: Sequence[Table]) -> Table:
        parts = zip(self.columns, *(other.columns for other in others), strict=True)
        return (
            replace(self, columns=[first.joined(rest) for first, *rest in parts])
            if others
            else self
        )

    def only(self, places: Sequence[int]) -> Table:
        header = self.header and [self.header[place] for place in places]
        labels = [self.labels[place] for place in places]
        return Table([self.columns[i] for i in places], labels, header, self.dialect, self.start)

    def without_index(self) -> Table:
        places = [i for i, label in enumerate(self.labels) if label not in self.dialect.index]
        return replace(self.only(places), index=self.indexed_times())

    def indexed_times(self) -> Cells | None:
        found = (
            self.columns[self.labels.index(it)] for it in self.dialect.index if it in self.labels
        )
        return next((cells for cells in found if cells.form == "date"), None)

    def beside(self, added: dict[str, Cells]) -> Table:
        names = self.header or list(map(str, self.labels))
        labels = unique([*names, *added])
        header = [*names, *labels[len(names) :]]
        return Table([*self.columns, *added.values()], labels, header, self.dialect, self.start)

    def changed(self, changes: dict[int, Change]) -> Any:
        """Return a copy with new values in some columns, as the kind of table that this was."""
        columns = [
            cells.changed(changes[i]) if i in changes else cells
            for i, cells in enumerate(self.columns)
        ]
        return replace(self, columns=columns)

    def each(self, function: Callable[[int], Any], places: Sequence[int]) -> list[Any]:
        """Return a function's result for some columns. Arrow lets threads work side by side."""
        if len(self) < 5000:
            return list(map(function, places))
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(function, places))

    def forget_numbers(self) -> bool:
        """If the cells are text, give back the memory of what was read from them, and say so."""
        for cells in self.columns if self.dialect.separator else ():
            cells.forget_numbers()
        pa.default_memory_pool().release_unused()
        return bool(self.dialect.separator)

    def block(self, places: list[int]) -> Array | None:
        """Return columns as one array, if they are held as numbers in a way that makes it quick."""
        return None

    def are_floats(self) -> list[bool]:
        """Return which columns are known to be floats, without a look at each."""
        return [False] * len(self.labels)

    def known(self, place: int, gaps: Sequence[str], count: int = SAMPLE) -> list[Any]:
        """Return some of a column's values that are not gaps, from all over it."""
        cells = self.columns[place]
        values = [
            value for value in cells.sample(count) if not (isinstance(value, str) and value in gaps)
        ]
        if len(values) >= min(20, len(cells)) or len(cells) <= count:
            return values
        rare = (text for text in cells.distinct()[0][:count] if text is not None)
        return values + [text for text in rare if str(text).strip() not in ("", *gaps)]

    def holds_numbers(self, place: int, gaps: Sequence[str] = GAPS) -> bool:
        """Whether a column of text is one of numbers."""
        if self._has_plain_fractions(place):
            return True
        values = self.known(place, gaps)
        return bool(values) and numbers.are_numbers(values)

    def _has_plain_fractions(self, place: int) -> bool:
        """The commonest column of all, of which there may be thousands, needs no closer look."""
        cells = self.columns[place]
        return (
            isinstance(cells, Text)
            and any(map(_FRACTION, cells.array[:4].to_pylist()))
            and cells.plain is not None
        )

    def spelling(self, place: int, saved: Spelling | None = None) -> Spelling:
        """Return how a column spells numbers: as ``saved``, unless its cells cannot be read so."""
        if self.columns[place].form == "number":
            return saved or Spelling()
        label = self.labels[place]
        marks = self.dialect.marks
        decimal = saved.decimal if saved else None
        if not saved and self._has_plain_fractions(place):
            return Spelling(marks.setdefault(label, "."))
        if label not in marks and (mark := self._mark(place, decimal)):
            marks[label] = mark
        signs = (saved.prefix, saved.suffix) if saved else numbers.affixes(self._texts(place, 16))
        return Spelling(marks.get(label) or decimal, *signs)

    def _texts(self, place: int, count: int = SAMPLE) -> list[str]:
        values = self.columns[place].sample(count)
        return [value for value in values if isinstance(value, str) and numbers.is_number(value)]

    def _marked(self, place: int) -> list[str]:
        """Return some of the numbers that have a point or a comma; one will do if it is a proof."""
        head = self._texts(place, 8)
        if numbers.proven_marks(head):
            return head
        if isinstance(cells := self.columns[place], Text) and not has_any(cells.array, b".,"):
            return []
        words = cells.words()
        marked = Cells(words.filter(pc.or_(*(pc.match_substring(words, mark) for mark in ".,"))))
        return [text for text in marked.sample(SAMPLE) if numbers.is_number(text)]

    def _mark(self, place: int, saved: str | None) -> str | None:
        texts, dialect = self._marked(place), self.dialect
        if proofs := numbers.proven_marks(texts):
            return saved if saved in proofs else next(iter(proofs))
        if not texts or dialect.decimal:
            return dialect.decimal if texts else None
        # Every mark is followed by three digits. Other columns can raise a doubt about the
        # reading that is usual in such a file, or allay it, but cannot overturn it.
        seen = "," if "," in texts[0] else "."
        usual = {";": ",", ",": "."}.get(dialect.separator or "")
        if saved:
            others = self._marks_elsewhere(place)
            is_other_dialect = saved not in others and (seen in others or seen == usual)
            return saved if seen == saved or not is_other_dialect else self._refuse(place, texts[0])
        if seen == "." and (usual == "." or not dialect.types_gaps):
            return "."
        if numbers.groups_thousands(self._texts(place)) or "$" in texts[0]:
            return "." if seen == "," or "$" in texts[0] else ","
        others = self._marks_elsewhere(place)
        if seen == "." and "," not in others:
            return "."
        has_bare = any(text.isdigit() for text in self._texts(place))
        if others == {usual} and (seen == "," or has_bare):
            return usual
        return self._refuse(place, texts[0])

    def _refuse(self, place: int, text: str) -> NoReturn:
        raise FewfireError(
            f"In column {self.labels[place]!r}, the {'comma' if ',' in text else 'point'} of "
            f"{text!r} could be a decimal mark or separate thousands. "
            "Give --decimal=, or --decimal=."
        )

    def _marks_elsewhere(self, place: int) -> set[str]:
        places = [i for i in range(min(len(self.labels), 100)) if self.columns[i].form == "text"]
        others = [i for i in places if i != place and self.holds_numbers(i)]
        return {mark for i in others for mark in numbers.proven_marks(self._texts(i, 50))}

    def numbers(self, place: int, spelling: Spelling, gaps: Sequence[str]) -> tuple[Array, Array]:
        """Return a column as numbers, and the rows whose cells are neither numbers nor gaps."""
        cells = self.columns[place]
        values, strays = cells.numbers(spelling.decimal or ".", tuple(gaps))
        for cell in cells[strays[:SAMPLE]].sample(SAMPLE) if len(strays) else ():
            if isinstance(cell, str) and numbers.is_number(cell):
                raise FewfireError(
                    f"Column {self.labels[place]!r} has both decimal points and decimal commas, as "
                    f"in {cell!r}. Make them all one or the other."
                )
        return 100 * values if self.holds_shares(place, spelling) else values, strays

    def holds_shares(self, place: int, spelling: Spelling) -> bool:
        """A workbook shows 12% and holds 0.12."""
        is_typed = self.dialect.is_workbook and self.columns[place].form == "number"
        return is_typed and "%" in spelling.suffix

    def literal_markers(self, place: int) -> list[str]:
        """Return the usual markers of a gap that are values in this column of words."""
        values = self.known(place, (), 5000)
        if not self.dialect.types_gaps:
            return [marker for marker in GAPS if marker in values]
        words = Counter(str(value) for value in values if value not in GAPS)
        codes = {word for word in words if re.fullmatch("[A-Z]{2,5}(-[A-Z]+)?", word)}
        are_codes = sum(words[code] for code in codes) >= 0.8 * words.total()
        return ["NA"] if are_codes and not codes <= _ANSWERS else []


#: A number whose point cannot separate thousands.
_FRACTION = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))([eE][-+]?\d+)?").fullmatch
_ANSWERS = {"YES", "NO", "TRUE", "FALSE", "MALE", "LOW", "MED", "HIGH", "ON", "OFF"}


def unique(names: Sequence[str]) -> list[Any]:
    labels: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        label = name
        while label in labels:
            repeats[name] += 1
            label = f"{name}.{repeats[name]}"
        labels[label] = None
    return list(labels)
