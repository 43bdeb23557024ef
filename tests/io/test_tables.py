from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fewfire as ff

ROWS = [
    ["Zoë", "1.5", "10", "T"],
    ["Ann Lee", "2.25", "", "F"],
    ["Bo", "-3.75", "30", "T"],
    ["Cy", "4.5", "25", "F"],
]
NAMES = ["name", "CD4", "Cd4", "flag"]
EXPECTED = [
    ["Zoë", 1.5, 10, "T"],
    ["Ann Lee", 2.25, -1, "F"],
    ["Bo", -3.75, 30, "T"],
    ["Cy", 4.5, 25, "F"],
]


def text(separator=",", rows=(NAMES, *ROWS)):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def run(content, name="run[1].csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ff.read(tmp_path / name, **options)

    return run


FORMS = {
    "plain": text(),
    "tabs": text("\t"),
    "pipes": text("|"),
    "decimal commas": text(";").replace(".", ","),
    "quoted decimal commas": text(
        '","', [[f'"{r[0]}', r[1].replace(".", ","), r[2], f'{r[3]}"'] for r in (NAMES, *ROWS)]
    ),
    "runs of spaces": " "
    + text("   ").replace("Ann Lee", '"Ann Lee"').replace("2.25   ", "2.25   ?"),
    "utf-16": text("\t").encode("utf-16"),
    "windows-1252": text().encode("cp1252"),
    "byte-order mark and CRLF": text().replace("\n", "\r\n").encode("utf-8-sig"),
    "titles": "Results, 2026\n# by the lab\n\n" + text(),
    "padded title": "Results,,,\n,,,\n" + text(),
    "empty rows and columns": text(
        rows=[["", *row, "", ""] for row in (NAMES, ROWS[0], [""] * 4, *ROWS[1:])]
    )
    + "\n\n",
    "a row of totals": text() + "Total,4.5,65,\n",
    "padded cells": text(" , "),
    "NA": text().replace(",,", ",NA,"),
    "trailing separators": text(rows=[NAMES, *([*row, ""] for row in ROWS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    frame = read(FORMS[form])
    assert list(frame) == NAMES
    assert frame.fillna({"Cd4": -1}).to_numpy().tolist() == EXPECTED


def test_headers_are_told_from_data(read):
    assert list(read(text(rows=ROWS))) == [0, 1, 2, 3]
    assert list(read('"a" "b"\n"x" 1.5 2\n"y" 3.5 4\n')) == ["", "a", "b"]
    assert list(read("400,402,404,406\n.1,.5,.2,.3\n.4,.2,.6,.1\n")) == ["400", "402", "404", "406"]
    assert list(read("0,1,2\n0.3,0.2,0.4\n0.5,0.9,0.1\n")) == ["0", "1", "2"]
    assert read("1,2,3\n4,5,6\n7,8,9\n").shape == (3, 3)
    assert read("1,2,3\n4,5,6\n7,8,9\n", header=True).shape == (2, 3)
    assert read(text(rows=zip(NAMES, *ROWS, strict=True)), transpose=True)["CD4"].sum() == 4.5


def test_numbers_keep_their_meaning(read):
    frame = read('zip,pay,share\n00501,"$1,200.50",5%\n10001,$3.00,12.5%\n')
    assert frame.to_numpy().tolist() == [["00501", 1200.5, 5], ["10001", 3, 12.5]]
    assert read("a;b\n1.234;0,5\n2;1.000,25\n").to_numpy().tolist() == [[1234, 0.5], [2, 1000.25]]
    assert read("a;b\n1,234;1\n5,678;2\n", decimal=",")["a"].tolist() == [1.234, 5.678]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;1\n5,678;2\n", "'1,234'.*--decimal"),
        ("a;b\n1,5;1\n5.25;2\n", "both decimal points and decimal commas"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4 has 3 cells"),
        ("1,2\n3,4\n5,6,7,8\n5,6,7,9\n5,6,7,1\n", "2 cells, but most have 4"),
        ("x,2,7\n1,5,3\n2,8,1\n", "--header or --no-header"),
        ('a,b\n1,"x\n2,y\n3,z\n', "quotation mark"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
    ],
)
def test_an_ambiguous_file_names_the_cause(read, content, message):
    with pytest.raises(ff.FewfireError, match=message):
        read(content)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_output_keeps_rows_names_and_cells_and_text_stays_text(cli, table, suffix):
    table.loc[0, "note"], table.loc[1, "note"], table.loc[2, "size"] = "=1+1", 'a "b",\nc', np.nan
    table.loc[3, "note"] = "{=1+1}"
    table.rename(columns={"rooms": "@rooms"}).to_csv("in.csv", index=False)
    cli(f"impute in.csv -o out.{suffix} --max-iter 2")
    result, guard = ff.read(f"out.{suffix}"), "'" * (suffix in ("csv", "tsv"))
    assert list(result) == ["id", "sold", "size", "kind", "price", f"{guard}@rooms", "note"]
    assert result["note"][:4].tolist() == [f"{guard}=1+1", 'a "b",\nc', table["note"][2], "{=1+1}"]
    assert result["size"].notna().all()
    np.testing.assert_array_equal(result["size"].drop(2), table["size"].drop(2))


def test_untouched_cells_keep_their_spelling(cli):
    Path("in.csv").write_text("a;b;c\n" + "1,50;007;x\n2,0;008;y\n" * 5 + "?;007;x\n")
    cli("impute in.csv -o out.csv --max-iter 2")
    *kept, last = Path("out.csv").read_text().splitlines()
    assert kept == Path("in.csv").read_text().splitlines()[:-1]
    assert 1.5 <= float(last.removesuffix(";007;x").replace(",", ".")) <= 2


def test_a_workbook_with_a_title_and_dates(tmp_path):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3), "x": [1.234, np.nan, 3]})
    with pd.ExcelWriter(tmp_path / "b.xlsx", "xlsxwriter") as writer:
        frame.to_excel(writer, startrow=2, index=False)
        writer.sheets["Sheet1"].write(0, 0, "Measurements")
    pd.testing.assert_frame_equal(ff.read(tmp_path / "b.xlsx"), frame, check_dtype=False)
