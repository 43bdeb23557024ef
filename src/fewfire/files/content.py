"""A command's data: rows to train on, and batches with their results beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import images
from fewfire.data import levels
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags
from fewfire.interchange import read_model
from fewfire.io import formats, reading, writing
from fewfire.io.atomic import PathLike
from fewfire.io.formats import files_at, suffix_of
from fewfire.io.matrices import Array
from fewfire.io.pictures import stacks
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.settings import ReadOptions, listed

#: Results are computed and written this many values at a time.
BATCH_VALUES = 4_000_000

#: From a batch of rows, as the model needs them, to what is to be written for them.
Work = Callable[[Any], Any]
#: Tells whether pictures that are to be trained on keep their own sizes.
AnySize = Callable[[stacks.Album], bool] | None


class Content:
    """An array, shards or pictures. `TableContent` is the same for a table."""

    #: Whether no row of the file was left out for being empty.
    is_whole = True
    #: For pictures, each row's file and page.
    pages: Sequence[tuple[Path, int]] = ()

    def __init__(
        self, path: PathLike, options: ReadOptions, model: Model | None, any_size: AnySize = None
    ) -> None:
        self.rows: Any
        if stacks.pictures_at(path) and not any(
            it.suffix in formats.SHARDS for it in files_at(path)
        ):
            self.rows, self.pages = _read_pictures(path, model, any_size)
        else:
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

    def let_go(self) -> None:
        """Give back the memory of what can be read again."""

    def rewrite(self, model: Model, out: PathLike, work: Work, draws: int | None = None) -> None:
        """Write the rows as ``work`` returns them; with ``draws``, that many times over."""
        batches = (rows for _ in range(draws or 1) for _, rows in self._batches(model, 0))
        write(out, (np.asarray(work(rows)) for rows in batches))

    def annotate(
        self, model: Model, out: PathLike, work: Work, width: int = 0, keeps_learnt: bool = True
    ) -> None:
        """Write the named columns that ``work`` returns, beside what the rows are known by."""
        from fewfire.io.tables.table import Dialect, Table
        from fewfire.io.tables.untyped import cells_of

        has_stacks = any(page > 1 for _, page in self.pages)

        def annotated(start: int, rows: Any) -> Table:
            pages = self.pages[start : start + rows.shape[0]]
            names = {"file": cells_of([str(path) for path, _ in pages])} if pages else {}
            names |= {"page": cells_of([page for _, page in pages])} if has_stacks else {}
            return Table([], [], [], Dialect()).beside(names | work(rows))

        write(out, (annotated(*batch) for batch in self._batches(model, width)))

    def results(self, model: Model, out: PathLike, work: Work, width: int = 0) -> None:
        """Write only the arrays that ``work`` returns."""
        write(out, (work(rows) for _, rows in self._batches(model, width)))

    def _batches(self, model: Model, width: int) -> Iterator[tuple[Any, Any]]:
        size = batch_size(model, width)
        return ((i, self.rows[i : i + size]) for i in range(0, max(self.rows.shape[0], 1), size))


def _read_pictures(
    path: PathLike, model: Model | None, any_size: AnySize
) -> tuple[Any, list[tuple[Path, int]]]:
    """For a model, they get the size, bands and units of those that it was trained on."""
    stacks.warn_of_others(path)
    found = stacks.pictures_at(path)
    if any_size or (model and model.takes_any_size):
        album = stacks.Album.of(found)
        if model:
            return album, album.pages
        if any_size and any_size(album):
            convert = partial(levels.in_units, units=levels.of_type(album[0]))
            return replace(album, convert=convert), album.pages
    if model and (shape := model.schema.layout.image_shape or images.picture_shape(model)):
        stack, pages = stacks.read_stack(found, tuple(shape))
        trained = levels.of_training(model.schema.scaling)
        own = [levels.as_trained(picture, trained) for picture in stack]
        if set(own) != {trained}:
            stack = np.stack([it.mapped(row, trained) for it, row in zip(own, stack, strict=True)])
        return stack, pages
    if Path(path).is_file() and len(list(stacks.each_page(found[0]))) == 1:
        raise FewfireError(
            f"{path} is a single picture, not a set of rows. "
            "fewfire train --patch 8 learns from its patches."
        )
    return stacks.read_stack(found)


def batch_size(model: Model, width: int) -> int:
    return max(1, BATCH_VALUES // max(model.schema.width, width))


def open_content(
    path: PathLike, options: ReadOptions, model: Model | None = None, any_size: AnySize = None
) -> Content:
    if reading.tables_at(path):
        from fewfire.files.tables import TableContent

        return TableContent(path, options, model)
    return Content(path, options, model, any_size)


def write(path: PathLike, parts: Iterable[Any]) -> None:
    if Ranks.join().leads:
        writing.write(path, parts)


def writes_table(path: PathLike) -> bool:
    return suffix_of(path) in formats.WRITTEN_TABLES


def open_model[Kind: Model](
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
