import contextlib
import gzip
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import fewfire as ff
from fewfire.io.tables import records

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
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always", ff.FewfireWarning)
            frame = ff.read(tmp_path / name, **options)
        run.said = " ".join(str(warning.message) for warning in said)
        return frame

    return run


SPLINTERS = np.array(
    [*(bytes([b]) for b in b'",;\t |\n\r#.-0e(%\xff\x00'), b"", b'""', b"\n\n"], object
)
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
    "notes": text() + "\nSource: the lab, 2026\nAll in mg,,,\n",
    "notes under totals": text() + "Sum,4.5,65,\n,,,\n* estimated,,,\n",
    "comments": text().replace("Bo,", "# second day\nBo,"),
    "old Mac lines": text().replace("\n", "\r"),
    "trailing minus": text().replace("-3.75", "3.75-"),
    "accountants' minus": text().replace("-3.75", "(3.75)"),
    "padded quotes": text(", ").replace(" T", ' "T"'),
    "padded cells": text(" , "),
    "NA": text().replace(",,", ",NA,"),
    "trailing separators": text(rows=[NAMES, *([*row, ""] for row in ROWS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    frame = read(FORMS[form])
    assert list(frame) == NAMES
    assert frame.fillna({"Cd4": -1}).to_numpy().tolist() == EXPECTED
    is_told = re.search("utf-16|1252|title|empty|totals|notes|comments|separators", form)
    assert bool(read.said) == bool(is_told)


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


def test_a_column_s_spelling_is_never_caught_from_another(read):
    frame = read('choices,weight\n"1,3",12.345\n2,67.891\n')
    assert frame["weight"].tolist() == [12.345, 67.891]
    assert read("a;b\n1,5;2.25\n2,5;3.5\n").to_numpy().tolist() == [[1.5, 2.25], [2.5, 3.5]]
    assert read("a;b\n1.230;1\n987;2\n")["a"].tolist() == [1230, 987]
    for separator in ";\t":
        with pytest.raises(ff.FewfireError, match=r"'12\.345'.*--decimal"):
            read("choices;weight\n1,3;12.345\n2;67.891\n".replace(";", separator))
    assert read("price\n1,5\n2\n3,25\n")["price"].tolist() == [1.5, 2, 3.25]


@pytest.mark.parametrize("cell", ["red|large", "51.5;-0.1", "a\tb", "1;2;3"])
def test_another_separator_in_every_row_does_not_split_it(read, cell):
    assert read("a,variant,b\n" + f"1.5,{cell},2\n" * 50)["variant"].tolist() == [cell] * 50


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(("first", "last"), [('"Big', '"Small'), ('"Big', 'Pipe 12"'), ('"', '"')])
def test_stray_quotes_swallow_no_rows(read, separator, first, last):
    names = [first, *"abcdef", last, '"Big" burger']
    frame = read(text(separator, [NAMES[:3], *([name, "1", "2.5"] for name in names)]))
    assert frame["name"].tolist() == names
    assert "quotation marks" in read.said


def test_a_last_row_is_a_total_only_if_its_numbers_are(read):
    firms = "company,revenue,staff\nBP,210,87\nExxon,344,62\nShell,316,103\n"
    assert (len(read(firms + "Total,237,102\n")), read.said) == (4, "")
    assert (len(read(firms + "Ann Lee,,\n")), read.said) == (4, "")
    assert len(read(firms + "Grand total,870,84\n")) == 3  # A sum and a mean.
    assert len(read(firms + firms.partition("\n")[2] + ",1740,504\n")) == 6


def test_valid_utf_8_is_utf_8_and_others_are_named(read):
    assert read("item,price\nabc,€1.50\nabd,€2.50\n")["price"].tolist() == [1.5, 2.5]
    assert (read("a,b\nÃ¤ §,1\nx,2\n")["a"][0], read.said) == ("Ã¤ §", "")
    assert read("a,b\nŁódź,1\n".encode("cp1250"), encoding="cp1250")["a"][0] == "Łódź"
    with pytest.raises(ff.FewfireError, match="--encoding"):
        read("a,b\nx,1\n".encode("utf-16-le"))


def test_markers_of_gaps_give_way_to_codes_and_can_be_switched_off(read):
    content = "region,sex,x\nEU,MALE,1\nNA,NA,NA\nAPAC,FEMALE,3\n"
    assert read(content).iloc[1].isna().tolist() == [False, True, True]
    assert read(content, default_missing=False).iloc[1].tolist() == ["NA"] * 3


def test_gzipped_files_and_folders_of_parts_read_as_one_table(read, tmp_path):
    whole = read(text())
    pd.testing.assert_frame_equal(read(gzip.compress(text().encode()), "x.csv.gz"), whole)
    for name in "csv", "parquet":
        (tmp_path / name).mkdir()
        (tmp_path / name / "_SUCCESS").touch()
        for number, part in (2, whole[:1].convert_dtypes()), (10, whole[1:].iloc[:, ::-1]):
            getattr(part, f"to_{name}")(tmp_path / name / f"part{number}.{name}", index=False)
        assert ff.read(tmp_path / name).fillna({"Cd4": -1}).to_numpy().tolist() == EXPECTED
    whole.to_parquet(tmp_path / "hive", partition_cols=["flag"])
    assert ff.read(tmp_path / "hive")["flag"].tolist() == list("FFTT")
    (tmp_path / "csv" / "part11.csv").write_text("other,names\n1,2\n")
    with pytest.raises(ff.FewfireError, match="parts differ"):
        ff.read(tmp_path / "csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_where_a_file_is_cut_into_pieces_makes_no_difference(read, monkeypatch, encoding):
    rows = [[f"n{i}", f"{i}.5", str(i), '"é,\n""ü"""' if i > 300 else "x"] for i in range(600)]
    content = "Title\n" + text(rows=[NAMES, *rows]) + "Total,180000,179700,\n\nSource: us\n"
    whole, said = read(content.encode(encoding)), read.said
    assert whole.shape == (600, 4)
    monkeypatch.setattr(records, "TAIL_BYTES", 100)
    for size in range(1000, 1010, 2):
        monkeypatch.setattr(records, "PIECE_BYTES", size)
        pd.testing.assert_frame_equal(read(content.encode(encoding)), whole)
        assert sorted(read.said.split()) == sorted(said.split())


@pytest.mark.parametrize("form", FORMS)
def test_any_damage_to_a_text_file_is_read_or_is_our_own_error(read, form):
    rng, whole = np.random.default_rng(0), FORMS[form]
    whole, n_read = whole if isinstance(whole, bytes) else whole.encode(), 0
    for _ in range(12):
        damaged = bytearray(whole)
        for place in rng.integers(len(whole) - 8, size=3):
            damaged[place : place + rng.integers(3)] = rng.choice(SPLINTERS)
        with contextlib.suppress(ff.FewfireError):
            assert len(read(bytes(damaged))) <= len(damaged.splitlines())
            n_read += 1
    assert n_read or form == "utf-16"
