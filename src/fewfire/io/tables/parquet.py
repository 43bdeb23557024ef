"""Parquet files, in and out. A column keeps its Arrow type, and pandas' index stays one."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fewfire.io.tables.cells import Cells
from fewfire.io.tables.table import Dialect, Table

#: About how many values are read at a time.
BATCH_VALUES = 1_000_000


def common_types(paths: list[Path]) -> dict[str, Any]:
    """Return types that hold every part's columns: one may have only nulls, or whole numbers."""
    import pyarrow.parquet as pq

    schemas = list(map(pq.read_schema, paths))
    plain = {it.name for schema in schemas for it in schema if not pa.types.is_dictionary(it.type)}

    def decoded(field: Any) -> Any:
        is_odd = field.name in plain and pa.types.is_dictionary(field.type)
        return field.with_type(field.type.value_type) if is_odd else field

    schemas = [pa.schema(map(decoded, schema)) for schema in schemas]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return dict(zip(schema.names, schema.types, strict=True))


def read_parquet(path: Path, types: dict[str, Any]) -> Iterator[Table]:
    import pyarrow.parquet as pq

    if b"pandas.period" in pq.read_schema(path).serialize().to_pybytes():
        import pandas as pd

        pa.array(pd.PeriodIndex([], freq="D"))  # This teaches Arrow the type.
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
        dialect, ranges = _indexed(schema, n_rows, is_part=bool(types))
        group = file.metadata.row_group(0) if n_rows else None
        width = _values_per_row(group) if group else 1
        start = 0
        for batch in file.iter_batches(max(64, int(BATCH_VALUES / max(width, 16)))):
            own = [
                cells.cast(types.get(name, cells.type))
                for name, cells in zip(schema.names, batch.columns, strict=True)
            ]
            extra = [pa.array(numbers[start : start + len(batch)]) for numbers in ranges.values()]
            yield Table.of(list(map(Cells, [*own, *extra])), [*schema.names, *ranges], dialect)
            start += len(batch)


def _indexed(schema: Any, n_rows: int, is_part: bool) -> tuple[Dialect, dict[str, Any]]:
    """Return the dialect, and as a column any evenly spaced index that says something.

    pandas keeps such an index in the metadata, where other formats cannot see it.
    """
    pandas, ranges = schema.pandas_metadata or {}, {}
    for entry in pandas.get("index_columns", []):
        if not isinstance(entry, dict):
            continue
        name = str(entry["name"] or "__index_level_0__")
        # Parts that were cut from one frame each go on where the last one stopped.
        is_row_number = is_part or (entry["start"], entry["step"]) == (0, 1)
        if (entry["name"] or not is_row_number) and name not in schema.names:
            ranges[name] = entry["start"] + entry["step"] * np.arange(n_rows)
            pandas["index_columns"] = [name]
            described = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            pandas["columns"].append({"name": entry["name"], "field_name": name, **described})
    index = [name for name in pandas.get("index_columns", []) if name in [*schema.names, *ranges]]
    noted = {b"pandas": json.dumps(pandas | {"index_columns": index}).encode()} if pandas else {}
    return Dialect(metadata=(schema.metadata or {}) | noted, index=index), ranges


def _values_per_row(group: Any) -> float:
    n_values = sum(group.column(i).num_values for i in range(group.num_columns))
    return n_values / max(group.num_rows, 1)


def arrow_table(table: Table) -> Any:
    arrays, names = [cells.as_arrow() for cells in table.columns], list(map(str, table.labels))
    metadata = dict(table.dialect.metadata)
    if b"pandas" in metadata:
        pandas = json.loads(metadata[b"pandas"])
        floats = {
            name
            for name, cells in zip(names, arrays, strict=True)
            if pa.types.is_floating(cells.type)
        }
        # A column that has become floats must not be turned back, and a new one's name is text.
        pandas["columns"] = [
            entry
            for entry in pandas["columns"]
            if entry["field_name"] not in floats or "float" in entry["pandas_type"]
        ]
        if set(names) - {entry["field_name"] for entry in pandas["columns"]}:
            pandas["column_indexes"] = []
        metadata[b"pandas"] = json.dumps(pandas).encode()
    return pa.Table.from_arrays(arrays, names, metadata=metadata or None)


def write_parquet(path: Path, parts: Iterable[Table]) -> None:
    import pyarrow.parquet as pq

    tables = map(arrow_table, parts)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
