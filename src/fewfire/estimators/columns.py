"""What a table's columns are, and their conversion to and from a matrix of numbers and levels."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from fewfire.errors import FewfireError
from fewfire.estimators.kinds import as_numbers, infer_kind
from fewfire.io.matrices import Array
from fewfire.settings import Labels, TableSettings

#: A category keeps at most this many levels; the rarer ones share one pooled level.
MAX_LEVELS = 200


@dataclass
class Column:
    name: Any
    #: "number" and "category" are learnt from; "id", "date", "text", "empty", "ignored" are not.
    kind: str
    levels: list[Any] = field(default_factory=list)
    #: The training frequency of each level, and last of the pool.
    shares: list[float] = field(default_factory=list)

    def codes(self, cells: pd.Series) -> Array:
        """Return each cell's level number. 1, 1.0 and "1" are one level, as files may differ."""
        positions, values = pd.factorize(cells)
        known = {_spelling(level): code for code, level in enumerate(self.levels)}
        codes = [known.get(_spelling(value), len(self.levels)) for value in values]
        return np.array([*codes, np.nan])[positions]


@dataclass
class Columns:
    """A table's columns in order. In the matrix, the numbers come first, then the categories."""

    columns: list[Column]
    missing: list[Any]

    @classmethod
    def infer(cls, frame: pd.DataFrame, settings: TableSettings) -> Self:
        markers = _listed(settings.missing)
        frame = without_markers(frame, markers)
        chosen = dict.fromkeys(positions(frame, settings.categorical, "categorical"), "category")
        chosen |= dict.fromkeys(positions(frame, settings.ignore, "ignore"), "ignored")
        columns, empty = [], frame.isna().all().to_numpy()
        for index, (name, dtype) in enumerate(frame.dtypes.items()):
            kind = "empty" if empty[index] else chosen.get(index)
            kind = kind or infer_kind(name, dtype, lambda i=index: frame.iloc[:, i])  # type: ignore[misc]
            name = name if isinstance(name, str | int) else str(name)
            is_category = kind == "category"
            columns.append(
                _category(name, frame.iloc[:, index]) if is_category else Column(name, kind)
            )
        table = cls(columns, markers)
        if not table.learnt:
            found = ", ".join(f"{column.name} ({column.kind})" for column in columns[:8])
            raise FewfireError(f"No column holds numbers or categories to learn from: {found}.")
        return table

    def of_kind(self, kind: str) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind == kind]

    @property
    def learnt(self) -> list[int]:
        """The table's position of each of the matrix's columns."""
        return self.of_kind("number") + self.of_kind("category")

    @property
    def shares(self) -> list[Array]:
        return [np.array(self.columns[index].shares) for index in self.of_kind("category")]

    @property
    def are_all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @property
    def are_plain(self) -> bool:
        """Whether an array of these columns needs no encoding."""
        return not self.missing and self.are_all_numbers

    @property
    def input_names(self) -> list[str]:
        """A name for each of the network's inputs."""
        names = [str(self.columns[index].name) for index in self.of_kind("number")]
        for column in (self.columns[index] for index in self.of_kind("category")):
            names += [f"{column.name} = {level}" for level in [*column.levels, "(other)"]]
        return names

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Match columns by position, for when either this table or that one has no header."""
        names = [column.name for column in self.columns]
        return frame.set_axis(names, axis=1) if frame.shape[1] == len(names) else frame

    def align(self, frame: pd.DataFrame, may_have_label: bool = False) -> pd.DataFrame:
        """Return a file's columns in the training order. Those not learnt from may be absent."""
        names = [column.name for column in self.columns]
        if list(frame.columns) == names:
            return frame
        if (
            isinstance(frame.columns[0], int | np.integer)
            and frame.shape[1] != len(names) + may_have_label
        ):
            raise FewfireError(f"The model needs {len(names)} columns, not {frame.shape[1]}.")
        absent = [names[index] for index in self.learnt if names[index] not in frame.columns]
        if absent:
            raise FewfireError(f"The model needs columns that the data lacks: {_some(absent)}.")
        return frame.reindex(columns=names)

    def encode(self, frame: pd.DataFrame) -> Array:
        frame = without_markers(frame, self.missing)
        numbers = frame if self.are_all_numbers else frame.iloc[:, self.of_kind("number")]
        dtypes = set(numbers.dtypes)
        if not all(dtype.kind in "biuf" for dtype in dtypes):
            numbers = numbers.apply(as_numbers)
        if len(dtypes) == 1 and dtypes <= {np.dtype(name) for name in ("f4", "u1", "u2")}:
            matrix = numbers.to_numpy()
        else:
            matrix = numbers.to_numpy(np.float64, na_value=np.nan)
        codes = [self.columns[i].codes(frame.iloc[:, i]) for i in self.of_kind("category")]
        return np.column_stack([matrix, *codes]) if codes else matrix

    def decode(self, matrix: Array, carried: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the learnt columns as a table, with the others taken from ``carried``."""
        parts = pd.DataFrame(matrix, columns=self.learnt, copy=False)
        for index in self.of_kind("category"):
            levels = pd.Series(self.columns[index].levels)
            parts[index] = levels.take(parts[index].to_numpy(int).clip(max=len(levels) - 1)).array
        if carried is None:
            parts = parts.sort_index(axis=1)
            return parts.set_axis([self.columns[index].name for index in parts.columns], axis=1)
        for index, dtype in enumerate(carried.dtypes):
            if index not in parts.columns:
                parts[index] = carried.iloc[:, index].array
            elif (
                isinstance(dtype, pd.CategoricalDtype) and parts[index].isin(dtype.categories).all()
            ):
                parts[index] = parts[index].astype(dtype)
        return parts.sort_index(axis=1).set_axis(carried.columns, axis=1).set_axis(carried.index)

    def fill(self, frame: pd.DataFrame, matrix: Array, gaps: Array) -> pd.DataFrame:
        """Return a copy of ``frame`` that takes just the cells ``gaps`` from ``matrix``."""
        result, guesses = frame.copy(), self.decode(matrix, frame)
        for place in np.flatnonzero(gaps.any(0)):
            index = self.learnt[place]
            column = guesses.iloc[:, index]
            if self.columns[index].kind == "category":  # Rare levels were pooled in the matrix.
                old = frame.iloc[:, index]
                column = old.astype(object).mask(gaps[:, place], column.to_numpy(object))
                if isinstance(old.dtype, pd.CategoricalDtype):
                    column = column.astype(
                        pd.CategoricalDtype(
                            old.cat.categories.union(column.unique(), sort=False), old.cat.ordered
                        )
                    )
                else:
                    column = column.infer_objects()
            result.isetitem(index, column)
        return result


def _category(name: Hashable, cells: pd.Series) -> Column:
    counts = cells.value_counts()
    spellings = [_spelling(level) for level in counts.index]
    levels = dict(zip(spellings[::-1], counts.index.tolist()[::-1], strict=True))
    counts = counts.groupby(spellings).sum().sort_values(ascending=False, kind="stable")
    common = counts[counts >= min(5, counts.iloc[0], max(len(cells) / 50, 1))].head(MAX_LEVELS)
    shares = np.append(common, counts.sum() - common.sum()) / counts.sum()
    kept = [levels[spelling] for spelling in common.index]
    kept = [level if isinstance(level, str | int | float) else str(level) for level in kept]
    return Column(name, "category", kept, shares.tolist())


def _spelling(value: Any) -> str:
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value).strip()


def _listed(labels: Labels) -> list[Any]:
    return [] if labels is None else np.atleast_1d(np.array(labels, dtype=object)).tolist()


def _some(names: list[Any]) -> str:
    return ", ".join(map(repr, names[:8])) + (" and more" if len(names) > 8 else "")


def without_markers(frame: pd.DataFrame, markers: list[Any]) -> pd.DataFrame:
    """Return the frame with NaN for every marker, whether it is held as text or as a number."""
    if not markers:
        return frame
    numbers = pd.to_numeric(pd.Series(markers, dtype=object), errors="coerce").dropna().tolist()
    return frame.mask(frame.isin([*markers, *numbers, *map(_spelling, numbers)]))


def positions(frame: pd.DataFrame, labels: Labels, parameter: str) -> list[int]:
    """Find columns by name, or failing that by position."""
    names, found = [str(name) for name in frame.columns], []
    for label in _listed(labels):
        if isinstance(label, str) and label in names:
            found.append(names.index(label))
        elif str(label).removeprefix("-").isdigit() and -len(names) <= int(label) < len(names):
            found.append(int(label) % len(names))
        else:
            raise FewfireError(
                f"{parameter} names the column {label!r}, but the columns are {_some(names)}."
            )
    return found
