"""The files of a command that applies a model to data."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fewfire as ff
from fewfire.cli import files
from fewfire.errors import FewfireError
from fewfire.io import pictures, reading, writing
from fewfire.settings import ReadOptions
from fewfire.solvers.ranks import Ranks


@dataclass
class Task:
    model: Path | None
    data: Path
    output: Path
    parameters: dict[str, Any]
    options: dict[str, Any]
    save: Path | None = None

    def __post_init__(self) -> None:
        for written in filter(None, (self.output, self.save)):
            files.require_distinct(written, self.data, self.model)
        if self.save and self.save.resolve() == self.output.resolve():
            raise FewfireError("--save and -o name the same file.")

    def load(self, ability: str, purpose: str) -> Any:
        """Return the saved model, which must have the method ``ability``."""
        assert self.model is not None
        model = ff.load(self.model)
        if not hasattr(model, ability):
            raise FewfireError(f"The {type(model).__name__} in {self.model} cannot {purpose}.")
        return model.set_params(device=self.parameters.get("device", "auto"))

    def read(self, model: Any = None) -> tuple[Any, Any]:
        """Return the file's content, and its rows as the model needs them."""
        found = reading.pictures_at(self.data)
        shape = model and found and ff.images.picture_shape(model)
        if shape:
            stack = pictures.read_stack(found, shape)
            peak = ff.images.training_peak(model)
            return stack, stack if peak == 255 and stack.dtype == np.uint8 else pictures.unit_range(
                stack
            ) * peak
        content = files.read(self.data, ReadOptions(**self.options))
        rows = files.rows_of(content)
        if model is None:
            return content, rows
        if reading.is_table(content) and model.columns_:
            if not content.names or not hasattr(model, "feature_names_in_"):
                content.values = rows = model.columns_.named(rows)
            return content, model.columns_.align(rows, hasattr(model, "classes_"))
        if reading.is_table(content):
            from fewfire.estimators.kinds import as_numbers

            return content, rows.apply(as_numbers).to_numpy()
        if hasattr(model, "feature_names_in_") and rows.shape[1] == model.n_features_in_:
            import pandas as pd

            return content, pd.DataFrame(np.asarray(rows), columns=model.feature_names_in_)
        return content, rows

    def write(self, parts: Iterable[Any], names: list[str] | None = None) -> None:
        if Ranks.join().leads:
            writing.write(self.output, parts, names)
            files.say(f"Wrote {self.output}.")

    def with_results(self, content: Any, added: Any) -> Any:
        """Return a table with results beside its own columns, or beside its pictures' names."""
        from fewfire.io.tables.table import Table

        if reading.is_table(content):
            return content.with_columns(added)
        if found := reading.pictures_at(self.data):
            added.insert(0, "file", list(map(str, found)))
        return Table.of(added)

    @property
    def writes_table(self) -> bool:
        return self.output.suffix.lower() in writing.TABLE_SUFFIXES
