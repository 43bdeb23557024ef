"""What is not changed comes out as it went in. The files are read back by other libraries."""

import csv
import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

import fewfire as ff
from fewfire.io.tables import parquet, records

N = 40
WORDS = ["=1+1", "'=x", "-ve", "@ann", 'a "b",\nc', "{=1}", "Zoë", "1E5", "1.10", " padded ", "x;y"]
EPOCH = datetime.datetime(2020, 1, 1)

#: Each makes a column of Python values.
TEXT = {
    "zip": lambda rng: [f"{z:05}" for z in rng.choice([0, 501, 2134, 10001], N)],
    "phone": lambda rng: [f"+44 20 7946 {z:04}" for z in rng.permutation(N)],
    "region": lambda rng: rng.choice(["NA", "EU", "APAC"], N).tolist(),
    "words": lambda rng: rng.choice(WORDS, N).tolist(),
    "rate": lambda rng: [f"{z}%" for z in rng.integers(100, size=N)],
    "long_id": lambda rng: [str(10**18 + z) for z in rng.permutation(N).tolist()],
}
SHEET = TEXT | {
    "eighths": lambda rng: (rng.integers(8, 99, N) // 2 * 2 / 8 + 0.125).tolist(),
    "count": lambda rng: rng.integers(-5, 900, N).tolist(),
    "ok": lambda rng: (rng.random(N) < 0.5).tolist(),
    "when": lambda rng: [EPOCH + datetime.timedelta(hours=h) for h in range(0, 6 * N, 6)],
}
ARROW = SHEET | {
    "big": lambda rng: (2**62 + rng.integers(10**9, size=N)).tolist(),
    "price": lambda rng: [Decimal(z) / 100 for z in rng.integers(9999, size=N).tolist()],
    "zoned": lambda rng: [EPOCH.replace(tzinfo=datetime.UTC, minute=m) for m in range(N)],
    "tags": lambda rng: [WORDS[:n] for n in rng.integers(4, size=N)],
    "vector": lambda rng: rng.normal(size=(N, 3)).tolist(),
    "struct": lambda rng: [{"u": z} for z in range(N)],
    "bytes": lambda rng: [rng.bytes(3) for _ in range(N)],
}


def random_table(rng, makers):
    columns = {
        "a": rng.normal(size=N).round(12).tolist(),
        "=b": rng.normal(size=N).round(2).tolist(),
    }
    for name in rng.permutation(list(makers))[: 2 * len(makers) // 3]:
        columns[str(name)] = makers[name](rng)
    for name in list(columns)[1:]:
        for row in rng.integers(1, N - 1, 3):
            columns[name][row] = None
    return columns


def save(columns, path):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".xlsx":
        options = {"default_date_format": "yyyy-mm-dd hh:mm"}
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            for (r, c), cell in np.ndenumerate(np.array(rows, object)):
                (sheet.write_string if isinstance(cell, str) else sheet.write)(r, c, cell)
    else:
        rows = [["'" + cell if cell == "'=x" else cell for cell in row] for row in rows]
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".xlsx":
        rows = (
            CalamineWorkbook.from_path(path)
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()
        )
    else:
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
        assert not any(cell[:1] in ("=", "@") or cell == "-ve" for row in rows for cell in row)
        rows = [[cell.removeprefix("'") for cell in row] for row in rows]
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def is_same(found, cell, must_be_typed):
    """Text stands for a value only where the format cannot hold its type."""
    if isinstance(found, str) and not isinstance(cell, str) and not must_be_typed:
        readers = {bool: "TRUE".__eq__, bytes: bytes.fromhex, list: json.loads, dict: json.loads}
        readers[datetime.datetime] = datetime.datetime.fromisoformat
        return readers.get(type(cell), type(cell))(found) == cell
    if type(found) is datetime.date:
        return datetime.datetime.combine(found, datetime.time()) == cell
    is_retyped = isinstance(found, bool) != isinstance(cell, bool)
    return not is_retyped and found == (
        float(cell) if type(cell) is Decimal and type(found) is float else cell
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("target", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("source", ["csv", "tsv", "xlsx", "parquet"])
def test_every_untouched_cell_survives_every_pair_of_formats(
    cli, monkeypatch, source, target, seed
):
    rng = np.random.default_rng([seed, *(source + target).encode()])
    columns = random_table(rng, {"xlsx": SHEET, "parquet": ARROW}.get(source, TEXT))
    save(columns, Path(f"in.{source}"))
    for command in "impute", "outliers":
        cli(f"{command} in.{source} -o out.{target} --max-iter 1 --hidden 4 --save m")
        found = load(Path(f"out.{target}"))
        assert list(found)[: len(columns)] == list(columns)
        for name, cells in columns.items():
            typed = target == "parquet" or (target == "xlsx" and name in SHEET)
            for new, old in zip(found[name], cells, strict=True):
                if old is None:
                    assert command == "impute" or new in (None, "")
                elif source in ("csv", "tsv") and name == "long_id":
                    assert str(new) == old
                else:
                    assert is_same(new, old, typed), (name, new, old)
        assert command == "outliers" or not {None, ""} & set(found["=b"])
    if source == target == "parquet":
        assert list(pq.read_schema("out.parquet"))[:-4] == list(pq.read_schema("in.parquet"))
    # A saved model, and a file that goes through in pieces, give the same verdicts.
    monkeypatch.setattr(records, "PIECE_BYTES", 1500)
    monkeypatch.setattr(records, "TAIL_BYTES", 10)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 1)
    cli(f"outliers in.{source} -o again.{target} --model m")
    again = load(Path(f"again.{target}"))
    scores = [np.array(it.pop("outlier_score"), float) for it in (found, again)]
    np.testing.assert_allclose(*scores, rtol=1e-3)
    assert again == found


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(N)[::-1] ** 2),
        pd.RangeIndex(5, 5 + N),
        pd.date_range("2020", periods=N, name="t"),
    ],
    ids=["unnamed", "range", "dates"],
)
def test_pandas_types_and_index_go_through_parquet(cli, index):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N, 2)).astype("f"), index, ["a", "b"])
    frame["size"] = pd.Categorical(rng.choice(["S", "L"], N), ["S", "M", "L"], ordered=True)
    frame["n"] = pd.array(2**60 + rng.integers(10**6, size=N), "Int64")
    frame["ok"] = pd.array(frame["a"] > 0, "boolean")
    gaps = np.eye(N, 5, dtype=bool)
    (frame := frame.mask(gaps)).to_parquet("x.parquet")
    cli("impute x.parquet -o o.parquet --max-iter 1")
    in_python = ff.AutoencoderImputer(ff.Autoencoder(max_iter=1)).fit_transform(
        ff.read("x.parquet")
    )
    for filled in pd.read_parquet("o.parquet"), in_python:
        assert filled.notna().all(axis=None)
        pd.testing.assert_frame_equal(filled.mask(gaps), frame, check_exact=True, check_freq=False)


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "utf-16", "utf-8-sig"])
def test_a_text_file_keeps_its_spelling_encoding_and_line_ends(cli, encoding):
    city = "Москва" if encoding == "cp1251" else "Łódź"
    known = "a;b;c\r\n" + f"1,50 €;007;{city}\r\n2,0 €;008;y\r\n" * 5
    Path("in.csv").write_bytes(f"{known}?;007;y\r\n".encode(encoding))
    assert ("Windows-1252" in cli("impute in.csv -o out.csv --max-iter 2")) == ("cp" in encoding)
    assert Path("out.csv").read_bytes().startswith(known.encode(encoding))
    filled = Path("out.csv").read_text(encoding).splitlines()[-1].removesuffix(" €;007;y")
    assert 1.5 <= float(filled.replace(".", "!").replace(",", ".")) <= 2


@pytest.mark.parametrize(
    ("out", "message"), [("o.xlsx", "32,767 characters"), ("o.npy", "cannot hold")]
)
def test_what_the_output_cannot_hold_is_found_before_training(cli, table, out, message):
    table.assign(note="x" * 33_000).to_parquet("x.parquet")
    assert message in cli(f"impute x.parquet -o {out} --save m", status=2)
    assert not Path("m").exists()
