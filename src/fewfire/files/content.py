"""A command's data: rows to train on, and batches with their results beside them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewfire import images
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags
from fewfire.interchange import read_model
from fewfire.io import formats, pictures, reading, writing
from fewfire.io.atomic import PathLike
from fewfire.io.formats import suffix_of
from fewfire.io.matrices import Array
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.settings import ReadOptions, listed

#: Results are computed and written this many values at a time.
BATCH_VALUES = 4_000_000

#: From a batch of rows, as the model needs them, to what is to be written for them.
Work = Callable[[Any], Any]
Kind = TypeVar("Kind", bound=Model)


class Content:
    """An array, shards or pictures. `TableContent` is the same for a table."""

    #: Whether no row of the file was left out for being empty.
    is_whole = True

    def __init__(self, path: PathLike, options: ReadOptions, model: Model | None) -> None:
        self.names = reading.pictures_at(path)
        if self.names and model and (shape := images.picture_shape(model)):
            stack, peak = pictures.read_stack(self.names, shape), images.training_peak(model)
            as_trained = peak == 255 and stack.dtype == np.uint8
            self.rows = stack if as_trained else pictures.unit_range(stack) * peak
            return
        if self.names and Path(path).is_file():
            raise FewfireError(f"{path} is a single picture, not a set of rows.")
        self.rows = reading.open_content(path, options)
        if len(self.rows.shape) < 2:
            raise FewfireError(
                f"{path} holds an array of shape {self.rows.shape}, not rows × columns."
            )

    def sample(self) -> tuple[Any, Array, int]:
        """Return the rows to train on, their numbers, and how many rows there are."""
        return self.rows, np.arange(self.rows.shape[0]), self.rows.shape[0]

    def require_holds(self, out: PathLike, n_added: int | None) -> None:
        """Raise now any error that writing the rows to ``out`` would; None is for them alone."""
        if suffix_of(out) == ".xlsx":
            from fewfire.io.tables.workbook import require_sheet_size

            require_sheet_size(self.rows.shape[0], n_added or int(np.prod(self.rows.shape[1:])))

    def whole(self, model: Model) -> tuple[Any, Any]:
        """Return all that is there, and its rows as the model needs them."""
        return self.rows, self.rows

    def rewrite(self, model: Model, out: PathLike, work: Work, draws: int | None = None) -> None:
        """Write the rows as ``work`` returns them; with ``draws``, that many times over."""
        batches = (rows for _ in range(draws or 1) for _, rows in self._batches(model, 0))
        write(out, (np.asarray(work(rows)) for rows in batches))

    def annotate(
        self, model: Model, out: PathLike, work: Work, width: int = 0, keeps_learnt: bool = True
    ) -> None:
        """Write the named columns that ``work`` returns, beside what the rows are known by."""
        from fewfire.io.tables.cells import cells_of
        from fewfire.io.tables.table import Dialect, Table

        def annotated(start: int, rows: Any) -> Table:
            names = list(map(str, self.names[start : start + rows.shape[0]]))
            return Table([], [], [], Dialect()).beside(
                ({"file": cells_of(names)} if names else {}) | work(rows)
            )

        write(out, (annotated(*batch) for batch in self._batches(model, width)))

    def results(self, model: Model, out: PathLike, work: Work, width: int = 0) -> None:
        """Write only the arrays that ``work`` returns."""
        write(out, (work(rows) for _, rows in self._batches(model, width)))

    def _batches(self, model: Model, width: int) -> Iterator[tuple[Any, Any]]:
        size = batch_size(model, width)
        return ((i, self.rows[i : i + size]) for i in range(0, max(self.rows.shape[0], 1), size))


def batch_size(model: Model, width: int) -> int:
    return max(1, BATCH_VALUES // max(model.schema.width, width))


def open_content(path: PathLike, options: ReadOptions, model: Model | None = None) -> Content:
    if reading.tables_at(path):
        from fewfire.files.tables import TableContent

        return TableContent(path, options, model)
    return Content(path, options, model)


def write(path: PathLike, parts: Iterable[Any]) -> None:
    if Ranks.join().leads:
        writing.write(path, parts)


def writes_table(path: PathLike) -> bool:
    return suffix_of(path) in formats.WRITTEN_TABLES


def open_model(
    path: PathLike, kind: type[Kind] | tuple[type[Kind], ...], purpose: str, flags: Flags
) -> Kind:
    """The flag ``missing`` adds to the model's markers."""
    model = read_model(path)
    if not isinstance(model, kind):
        raise FewfireError(f"The {model.settings.kind} in {path} cannot {purpose}.")
    if "missing" in flags:
        layout = model.schema.layout.tabular
        layout = replace(layout, missing=[*layout.missing, *listed(flags["missing"])])
        model.schema = replace(model.schema, layout=layout)
    return model.with_settings(replace(model.settings, device=flags.get("device", "auto")))
