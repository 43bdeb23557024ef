"""Tables to and from the DataFrames of pandas and Polars, and Arrow's own."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_object_dtype

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.tables.cells import Cells, Change
from fewfire.io.tables.numbers import GAPS, plainly
from fewfire.io.tables.parquet import arrow_table
from fewfire.io.tables.table import Dialect, Table
from fewfire.io.tables.untyped import Mixed, Text


class PandasTable(Table):
    """A view of a DataFrame. A column becomes `Cells` only if it is looked at."""

    def __init__(self, frame: pd.DataFrame) -> None:
        labels: list[Any] = [
            name if isinstance(name, str | int) else str(name) for name in frame.columns.tolist()
        ]
        header = labels if all(isinstance(name, str) for name in frame.columns) else None
        super().__init__(_LazyColumns(frame), labels, header)
        self.frame = frame
        for level in range(frame.index.nlevels):
            if (times := frame.index.get_level_values(level)).dtype.kind in "Mm":
                self.index = Cells(pa.array(times))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: slice | Array) -> Table:
        return PandasTable(self.frame.iloc[rows])

    def holding(self, matrix: Array) -> pd.DataFrame:
        return pd.DataFrame(matrix, self.frame.index, self.frame.columns)

    def block(self, places: list[int]) -> Array | None:
        part = self.frame if len(places) == len(self.labels) else self.frame.iloc[:, places]
        dtypes = set(part.dtypes)
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
        return part.to_numpy(None if len(dtypes) == 1 else np.float64)

    def are_floats(self) -> list[bool]:
        return [dtype.kind == "f" for dtype in self.frame.dtypes]

    def changed(self, changes: dict[int, Change]) -> pd.DataFrame:
        columns = [
            _changed(cells, changes[i]) if i in changes else cells
            for i, (_, cells) in enumerate(self.frame.items())
        ]
        result = pd.DataFrame({i: cells.array for i, cells in enumerate(columns)}, self.frame.index)
        objects = {i: object for i, cells in enumerate(columns) if cells.dtype == object}
        return (result.astype(objects) if objects else result).set_axis(self.frame.columns, axis=1)


class _LazyColumns(Sequence[Cells]):
    def __init__(self, frame: pd.DataFrame) -> None:
        self._width, self._cells = frame.shape[1], cache(lambda place: _cells(frame.iloc[:, place]))

    def __len__(self) -> int:
        return self._width

    def __getitem__(self, place: Any) -> Any:
        return self._cells(place)


def _has_spans(series: pd.Series) -> bool:
    """Whether its categories are intervals, as from ``pd.cut``, or periods."""
    levels = series.dtype.categories if isinstance(series.dtype, pd.CategoricalDtype) else None
    return isinstance(levels, pd.IntervalIndex | pd.PeriodIndex)


def _cells(series: pd.Series) -> Cells:
    if series.dtype.kind == "c":
        raise FewfireError(f"Complex data not supported: column {series.name!r}.")
    series = series.cat.rename_categories(str) if _has_spans(series) else series
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = Cells(pa.array(series, from_pandas=True))
        if cells.form != "other" or series.dtype == object:
            return cells
    return Mixed(series.astype(object).where(series.notna(), None).to_numpy())


def _changed(series: pd.Series, change: Change) -> pd.Series:
    dtype, (where, values, *_) = series.dtype, change
    if values.dtype != object and values.ndim == 1 and where.all() and not change.keeps_type:
        return pd.Series(values)
    if isinstance(dtype, np.dtype) and dtype.kind == "f" and values.dtype != object:
        numbers = series.to_numpy(copy=True)
        numbers[where] = values
        return pd.Series(numbers)
    cells = _cells(series)
    if is_object_dtype(dtype) or (
        values.dtype == object and not cells.is_filled().any() and cells.form != "category"
    ):
        objects = series.to_numpy(object, copy=True)
        is_typed = cells.form in ("number", "category", "list") and cells.is_filled().any()
        new = cells.changed(change)[np.flatnonzero(where)].objects() if is_typed else values
        objects[where] = np.fromiter(map(np.array, new) if values.ndim > 1 else new, object)
        return pd.Series(objects, dtype=object)
    array = cells.changed(change).array
    if _has_spans(series):
        named = array.to_pandas().cat.set_categories(dtype.categories.map(str))
        return named.cat.rename_categories(dtype.categories)
    if isinstance(dtype, np.dtype | pd.CategoricalDtype):
        return array.to_pandas()
    return array.to_pandas(types_mapper=lambda _: dtype)


class ArrowTable(Table):
    """Answers as a pyarrow Table."""

    def changed(self, changes: dict[int, Change]) -> Any:
        return arrow_table(super().changed(changes))


class PolarsTable(ArrowTable):
    def changed(self, changes: dict[int, Change]) -> Any:
        import polars

        return polars.from_arrow(super().changed(changes))


def table_of(X: Any) -> Table:
    """Return any library's table as ours."""
    if isinstance(X, Table | pd.DataFrame):
        return X if isinstance(X, Table) else PandasTable(X)
    is_arrow = isinstance(X, pa.Table | pa.RecordBatch)
    try:
        arrow = X if is_arrow else X.to_arrow()
    except pa.ArrowException as error:
        raise FewfireError(
            f"A column has a type that Arrow lacks, such as Int128: {error}."
        ) from None
    dialect = Dialect(metadata=arrow.schema.metadata or {})
    return (ArrowTable if is_arrow else PolarsTable).of(
        list(map(Cells, arrow.columns)), arrow.column_names, dialect
    )


def stacked(first: Any, second: Any) -> Table:
    """Return one table's rows after another's. Columns are matched by name if both have names."""
    second = second if isinstance(second, Table) else PandasTable(pd.DataFrame(second))
    if first.header and second.header and set(first.labels) != set(second.labels):
        raise FewfireError("X_unlabeled must have the same column names as X.")
    is_named = first.header and second.header and first.labels != second.labels
    order = [second.labels.index(name) for name in first.labels] if is_named else slice(None)
    if first.dialect is second.dialect:
        return first.joined([second])
    above, below = (t.frame if isinstance(t, PandasTable) else to_frame(t) for t in (first, second))
    return PandasTable(
        pd.concat([above, below.iloc[:, order].set_axis(above.columns, axis=1)], ignore_index=True)
    )


def to_frame(table: Table, gaps: Sequence[str] = GAPS) -> pd.DataFrame:
    """Return a file's table for pandas. Typed cells stay as they are; text is read for numbers."""
    if table.dialect.types_gaps:
        columns = table.each(lambda place: values_of(table, place, gaps), range(len(table.labels)))
        return pd.DataFrame(dict(zip(table.labels, columns, strict=True)), copy=False)
    arrow = arrow_table(table)
    frame = arrow.to_pandas()
    for name, cells in zip(arrow.column_names, arrow.columns, strict=True):
        if (
            pa.types.is_integer(cells.type)
            and name in frame
            and isinstance(frame[name].dtype, np.dtype)
        ):
            frame[name] = _exact(cells).array
    return frame


def values_of(table: Table, place: int, gaps: Sequence[str]) -> Any:
    """Return one column as pandas would hold it."""
    cells = table.columns[place]
    if cells.form != "text":
        return (
            _exact(cells.array) if _is_large(cells) else cells.array.to_pandas(date_as_object=False)
        )
    if not (table.holds_numbers(place, gaps) or not table.known(place, gaps)):
        gaps = sorted(set(gaps) - set(table.literal_markers(place)))
    elif isinstance(cells, Text):
        return _numbers(table, place, gaps)
    is_gap = pc.is_in(words := cells.words(), pa.array(["", *gaps]))
    if not isinstance(cells, Mixed):
        return pc.if_else(
            is_gap, None, words if isinstance(cells, Text) else cells.decoded()
        ).to_pandas()
    return (
        pd.Series(np.where(is_gap, None, cells.array), dtype=object).fillna(np.nan).infer_objects()
    )


def _numbers(table: Table, place: int, gaps: Sequence[str]) -> Any:
    cells, spelling = table.columns[place], table.spelling(place)
    if spelling.decimal is None and (whole := plainly(cells.array, pa.int64())) is not None:
        return whole.to_numpy()
    numbers, strays = table.numbers(place, spelling, gaps)
    if len(strays):
        numbers = numbers.astype(object)
        numbers[strays] = cells[strays].words().to_pylist()
    return numbers if numbers.flags.writeable else numbers.copy()


def _is_large(cells: Cells) -> bool:
    return (
        pa.types.is_integer(cells.array.type) and (pc.max(pc.abs(cells.array)).as_py() or 0) > 2**53
    )


def _exact(whole: Any) -> pd.Series:
    """With a gap among them, pandas would round whole numbers through floats."""
    nullable = str(whole.type).capitalize().replace("Ui", "UI")
    return (
        whole.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(nullable))
        if whole.null_count
        else whole.to_pandas()
    )
