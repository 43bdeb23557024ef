"""Labels from a column of a table or from a file of their own."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fewfire.errors import FewfireError
from fewfire.io.reading import is_table, read_content
from fewfire.settings import ReadOptions


def read_labels(path: Path, n_rows: int) -> pd.Series:
    """Return one label for each of ``n_rows`` rows. A file with one line more has a header."""
    content = read_content(path, ReadOptions(header=False), keep_empty_rows=True)
    cells = content.values.to_numpy() if is_table(content) else np.asarray(content)
    if sum(size > 1 for size in cells.shape) > 1:
        raise FewfireError(f"{path} must hold one column of labels, not {cells.shape}.")
    labels = pd.Series(cells.ravel())
    if is_table(content) and len(labels) == n_rows + 1 and pd.notna(labels.iloc[0]):
        labels = read_content(path, ReadOptions(header=True), keep_empty_rows=True).values.iloc[
            :, 0
        ]
    if len(labels) != n_rows:
        raise FewfireError(f"{path} has {len(labels):,} labels, but the data has {n_rows:,} rows.")
    return labels


def split_labels(labels: pd.Series) -> tuple[Any, Any]:
    """Return which rows have a label, and those labels. Whole numbers stay whole."""
    known = (labels.notna() & (labels.astype(str).str.strip() != "")).to_numpy()
    if not known.any():
        raise FewfireError("Every label is blank.")
    values = labels[known].to_numpy()
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        return known, values.astype(np.int64)
    return known, values
