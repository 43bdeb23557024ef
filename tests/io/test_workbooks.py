import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import fewfire as ff

ROWS = np.random.default_rng(0).normal(size=(12, 2)).round(3)


def fill(sheet, names, top=0, left=0):
    sheet.write_row(top, left, names)
    for row, values in enumerate(ROWS, top + 1):
        sheet.write_row(row, left, values)
    return sheet


def test_a_title_and_dates(tmp_path):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3), "x": [1.234, np.nan, 3]})
    with pd.ExcelWriter(tmp_path / "b.xlsx", "xlsxwriter") as writer:
        frame.to_excel(writer, startrow=2, index=False)
        writer.sheets["Sheet1"].merge_range(0, 0, 0, 1, "Measurements")
    with pytest.warns(ff.FewfireWarning, match="Measurements"):
        pd.testing.assert_frame_equal(ff.read(tmp_path / "b.xlsx"), frame, check_dtype=False)


def test_neither_notes_nor_a_hidden_sheet_are_taken_for_the_data(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        hidden = fill(book.add_worksheet("Hidden"), ["salary", "bonus"])
        book.add_worksheet("Sheet1").write_column(0, 0, ["Our survey", "Made in May", "Ask Ann"])
        fill(book.add_worksheet("Data"), ["a", "b"]).activate()
        hidden.hide()
    with pytest.warns(ff.FewfireWarning, match="'Hidden', 'Sheet1' will not be carried over"):
        assert list(ff.read(tmp_path / "b.xlsx")) == ["a", "b"]
    with pytest.warns(ff.FewfireWarning):
        assert list(ff.read(tmp_path / "b.xlsx", sheet="Hidden")) == ["salary", "bonus"]


def test_merged_cells_have_their_value_and_errors_are_reported(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        sheet = fill(book.add_worksheet(), ["a", "b"], left=1)
        sheet.write(0, 0, "region")
        sheet.merge_range(1, 0, 6, 0, "North")
        sheet.merge_range(7, 0, 12, 0, "South")
        sheet.write_formula(3, 1, "=1/0", None, "#DIV/0!")
    with pytest.warns(ff.FewfireWarning, match="#DIV/0! in B4"):
        frame = ff.read(tmp_path / "b.xlsx")
    assert frame["region"].tolist() == ["North"] * 6 + ["South"] * 6
    np.testing.assert_array_equal(frame["a"], np.where(np.arange(12) == 2, np.nan, ROWS[:, 0]))
