"""Reading a command's data, and telling the user what was made of it."""

from pathlib import Path
from typing import Any

from fewfire.errors import FewfireError
from fewfire.estimators.describing import column_facts, listing
from fewfire.io import reading
from fewfire.settings import ReadOptions, TableSettings
from fewfire.solvers.ranks import Ranks


def say(line: str) -> None:
    """Print from the leading process only, and never pass on a file's control characters."""
    if Ranks.join().leads:
        print("".join(c if c.isprintable() else " " for c in line), flush=True)


def print_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts))
    for title, fact in facts.items():
        say(f"{title:<{width}}  {fact}")


def require_distinct(output: Path, *inputs: Path | None) -> None:
    for given in filter(None, inputs):
        files = [given, *reading.files_at(given)]
        if output.exists() and any(file.exists() and output.samefile(file) for file in files):
            raise FewfireError(
                f"{output} is an input, and would be overwritten. Choose another -o."
            )


def read(path: Path, options: ReadOptions) -> Any:
    """Return a `Table`, an array or shards. A vector is one column."""
    content = reading.read_content(path, options)
    if reading.is_table(content):
        rows, columns = content.values.shape
        header = "" if content.names else ", no header (columns are numbered from 0)"
        say(" ".join([f"Read {rows:,} rows × {columns:,} columns{header}.", *content.notes]))
        return content
    if len(content.shape) < 2:
        raise FewfireError(f"{path} holds an array of shape {content.shape}, not rows × columns.")
    if path.is_file() and reading.pictures_at(path):
        raise FewfireError(f"{path} is a single picture. Train on its patches with --patch 8.")
    return content


def rows_of(content: Any) -> Any:
    return content.values if reading.is_table(content) else content


def describe_columns(rows: Any, given: dict[str, Any]) -> None:
    """Say how a table's columns will be used, and point out what only the user can settle."""
    if not hasattr(rows, "columns"):
        return
    from fewfire.estimators.columns import Columns, without_markers
    from fewfire.estimators.kinds import suspected_marker

    options: dict[str, Any] = {
        name: given.get(name) for name in ("ignore", "categorical", "missing")
    }
    columns = Columns.infer(rows, TableSettings(**options))
    print_facts(column_facts(columns))
    # A sample of a large table shows as much.
    numbers = rows.iloc[:: len(rows) // 50_000 + 1, columns.of_kind("number")[:500]]
    markers: dict[float, list[Any]] = {}
    doubts = []
    for name, cells in without_markers(numbers, columns.missing).items():
        values = cells.dropna().astype(float)
        if (marker := suspected_marker(values)) is not None:
            markers.setdefault(marker, []).append(name)
        elif (values % 1 == 0).all() and 1 < values.nunique() <= 10 and name == rows.columns[0]:
            doubts.append(
                f"{name} has only {values.nunique()} values: if a class, give --ignore={name}."
            )
        elif (
            len(values) > 20
            and (values % 1 == 0).all()
            and values.min() > 1e4
            and values.nunique() > 0.9 * len(values)
        ):
            doubts.append(
                f"{name} is nearly all different whole numbers: if an id, give --ignore={name}."
            )
    for marker, names in markers.items():
        say(
            f"Note: {marker:g} stands apart in {listing(names, 4)}: "
            f"if it marks a gap, give --missing={marker:g}."
        )
    for doubt in doubts[:5]:
        say(f"Note: column {doubt}")
