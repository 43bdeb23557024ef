"""A file that could be read in two ways is read in the right one, or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fewfire as ff

QUICK = "--max-iter 1 --hidden 4"


@pytest.fixture
def frame(cli):
    rng = np.random.default_rng(0)
    numbers = {"a": rng.uniform(1, 9, 60).round(2), "b": rng.normal(50, 5, 60).round(1)}
    return pd.DataFrame({"c": rng.choice(["red", "blue"], 60), **numbers})


@pytest.mark.parametrize("address", ["Mill Road, 12\nLondon, UK", "Dear Sir,\nthanks, all good"])
@pytest.mark.parametrize("row", [1, 58])
def test_a_cell_of_two_lines_stays_one_whatever_its_commas(frame, address, row):
    frame = frame.assign(a="High St").astype({"a": object})
    frame.loc[row, "a"] = address
    frame.to_csv("x.csv", index=False)
    assert ff.read("x.csv")["a"].tolist() == frame["a"].tolist()


@pytest.mark.parametrize("name", ["y.csv", "y.xlsx"])
def test_the_header_0_above_labels_whose_last_is_blank_shifts_nothing(cli, frame, name):
    frame.to_csv("x.csv", index=False)
    labels = pd.Series([1, 0] * 28 + [None] * 4, dtype="Int64")
    (labels.to_csv if name == "y.csv" else labels.to_excel)(name, index=False)
    assert name in cli(f"train x.csv --labels {name} -o m", 2)


def test_a_blank_label_does_not_make_up_for_a_row_that_was_left_out(cli, frame):
    frame.mask(pd.Series(frame.index == 5), axis=0).to_csv("x.csv", index=False)
    Path("y.csv").write_text("y\n" + "a\nb\n" * 29 + "a\n\n")
    assert "60 labels" in cli("train x.csv --labels y.csv -o m", 2)


def test_a_later_file_of_another_dialect_is_not_read_by_the_old_decimal_mark(cli, frame):
    frame.to_csv("x.csv", sep=";", decimal=",", index=False)
    cli(f"impute x.csv -o o.csv --save m {QUICK}")
    frame.to_csv("later.csv", index=False, float_format="%.3f")
    assert "--decimal" in cli("impute later.csv -o o.csv --model m", 2)
    cli("impute later.csv -o o.csv --model m --decimal=.")


def test_one_odd_cell_leaves_na_a_region(cli, frame):
    frame.assign(c=["Other", "NA", *["EU", "NA"] * 29]).to_csv("x.csv", index=False)
    assert "Filled 0 cells" in cli(f"impute x.csv -o o.csv {QUICK}")


def test_periods_are_written_as_they_read_and_markers_stay(cli, frame):
    frame.assign(month=pd.period_range("2020-01", periods=60, freq="M")).to_parquet("x.parquet")
    cli(f"impute x.parquet -o o.csv {QUICK}")
    assert pd.read_csv("o.csv")["month"][1] == "2020-02"
    frame.assign(n=[-99, *np.arange(59) % 7]).to_csv("x.csv", index=False)
    cli("outliers x.csv -o o.parquet --missing=-99")
    assert pd.read_parquet("o.parquet")["n"][0] == -99


def test_a_workbook_s_share_is_filled_as_a_share(cli, frame):
    frame.assign(p=[f"{10 + i % 20}%" for i in range(60)]).to_csv("x.csv", index=False)
    cli(f"impute x.csv -o o.csv --save m {QUICK}")
    frame.assign(p=[None, *[0.15] * 59]).to_excel("x.xlsx", index=False)
    cli("impute x.xlsx -o o.csv --model m")
    assert 0.1 <= pd.read_csv("o.csv")["p"][0] <= 0.3


def test_the_largest_sheet_is_no_notes_whatever_its_name(frame):
    with pd.ExcelWriter("x.xlsx") as book:
        frame.to_excel(book, sheet_name="Patient Info", index=False)
        frame[:8].to_excel(book, sheet_name="Summary", index=False)
    with pytest.warns(ff.FewfireWarning, match="Patient Info"):
        assert len(ff.read("x.xlsx")) == 60


def test_years_are_a_header_and_a_guess_that_there_is_none_is_told(frame):
    counts = np.random.default_rng(0).integers(1000, 3000, (60, 3))
    pd.DataFrame(counts, columns=[2000, 2010, 2015]).to_csv("x.csv", index=False)
    assert list(ff.read("x.csv")) == ["2000", "2010", "2015"]
    frame.to_csv("x.csv", index=False, header=False)
    with pytest.warns(ff.FewfireWarning, match="no header"):
        assert len(ff.read("x.csv")) == 60


def test_totals_and_means_go_but_a_long_name_stays(frame):
    text, numbers = frame.to_csv(index=False), frame[["a", "b"]]
    Path("x.csv").write_text(text + "Juan de la Cruz,,\n")
    assert len(ff.read("x.csv")) == 61
    Path("x.csv").write_text(
        text + "Total,{},{}\nAverage,{},{}\n".format(*numbers.sum(), *numbers.mean())
    )
    with pytest.warns(ff.FewfireWarning, match="totals"):
        assert len(ff.read("x.csv")) == 60


def test_parts_cut_from_one_frame_join_up_with_their_folders_values(cli, frame):
    Path("parts/year=2024").mkdir(parents=True)
    frame[:30].astype({"c": "category"}).to_parquet("parts/year=2024/1.parquet")
    frame[30:].to_parquet("parts/year=2024/2.parquet")
    pd.testing.assert_frame_equal(ff.read("parts"), frame.assign(year=2024))
    assert "a part of" in cli("impute parts -o parts/out.parquet", 2)


def test_a_category_that_a_later_file_lacks_wholly_is_filled(cli, frame):
    frame.to_csv("x.csv", index=False)
    cli(f"impute x.csv -o o.csv --save m {QUICK}")
    frame.assign(c=np.nan).to_parquet("x.parquet")
    cli("impute x.parquet -o o.parquet --model m")
    assert set(pd.read_parquet("o.parquet")["c"]) <= {"red", "blue"}


def test_bands_come_back_as_intervals(frame):
    frame["band"] = pd.cut(frame["a"], 3).where(frame.index != 1)
    filled = ff.AutoencoderImputer(ff.Autoencoder(max_iter=1)).fit_transform(frame)["band"]
    assert filled.dtype == frame["band"].dtype
    assert filled.notna().all()


def test_the_results_for_a_file_without_a_header_read_back(cli, frame):
    frame[["a", "b"]].to_csv("x.csv", index=False, header=False)
    cli("outliers x.csv -o o.csv")
    assert ff.read("o.csv").shape == (60, 6)
