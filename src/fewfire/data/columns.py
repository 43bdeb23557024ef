"""What a table's columns are, and their conversion to and from a matrix of numbers and levels."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from fewfire.data.kinds import infer_kind, numbers_of
from fewfire.data.layout import Data, Layout, as_array, is_frame
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix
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


class Columns(Layout):
    """A table's columns in order. In the matrix, the numbers come first, then the categories."""

    @classmethod
    def infer(cls, X: Data, settings: TableSettings) -> Self:
        frame = _as_frame(X)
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
        table = cls(tuple(X.shape[1:]), columns, markers, _names(X) is not None)
        if not table.learnt:
            found = ", ".join(f"{column.name} ({column.kind})" for column in columns[:8])
            raise FewfireError(f"No column holds numbers or categories to learn from: {found}.")
        return table

    def of_kind(self, kind: str) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind == kind]

    @property
    def learnt(self) -> list[int]:
        return self.of_kind("number") + self.of_kind("category")

    @property
    def shares(self) -> list[Array]:
        return [np.array(self.columns[index].shares) for index in self.of_kind("category")]

    @property
    def are_all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @property
    def is_plain(self) -> bool:
        return not self.missing and self.are_all_numbers

    @property
    def input_names(self) -> list[str]:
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

    def matrix(self, X: Data) -> Matrix:
        if self.is_plain and not is_frame(X):
            return super().matrix(X)
        self.require_width(X)
        if self.names and (given := _names(X)) and given != self.names:
            raise FewfireError(f"The columns must be {_some(self.names)}, not {_some(given)}.")
        frame = without_markers(_as_frame(X), self.missing)
        matrix = numbers_of(
            frame if self.are_all_numbers else frame.iloc[:, self.of_kind("number")]
        )
        codes = [self.columns[i].codes(frame.iloc[:, i]) for i in self.of_kind("category")]
        return np.column_stack([matrix, *codes]) if codes else matrix

    def like(self, X: Data, matrix: Array) -> Any:
        if self.are_all_numbers:
            return super().like(X, matrix)
        table = self._decoded(matrix, _as_frame(X))
        return table if is_frame(X) else table.to_numpy()

    def rows(self, matrix: Array) -> Any:
        return matrix if self.are_all_numbers else self._decoded(matrix)

    def by_column(self, cells: Array) -> Array:
        if self.are_all_numbers:
            return cells
        spread = np.full((len(cells), self.n_features), np.nan, cells.dtype)
        spread[:, self.learnt] = cells
        return spread

    def _decoded(self, matrix: Array, carried: pd.DataFrame | None = None) -> pd.DataFrame:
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

    def filled(self, X: Data, matrix: Array, gaps: Array) -> Any:
        if self.is_plain and not is_frame(X):
            return super().filled(X, matrix, gaps)
        frame = _as_frame(X)
        result, guesses = frame.copy(), self._decoded(matrix, frame)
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
        return result if is_frame(X) else result.to_numpy()


def _as_frame(X: Data) -> pd.DataFrame:
    if is_frame(X):
        return X
    return pd.DataFrame((X if isinstance(X, np.ndarray) else as_array(X)).reshape(X.shape[0], -1))


def _names(X: Data) -> list[str] | None:
    is_named = is_frame(X) and all(isinstance(name, str) for name in X.columns)
    return list(X.columns) if is_named else None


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
