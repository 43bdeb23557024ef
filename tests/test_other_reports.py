"""The pages of detectors and imputers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fewfire as ff


def page(model, X, tmp_path, **more):
    ff.report.write(model, X, tmp_path / "page.html", **more)
    return (tmp_path / "page.html").read_text()


def test_an_odd_row_s_cells_are_shown_only_if_asked_for(table, tmp_path):
    table = table.rename(columns={"price": "<i>price"})
    model = ff.AutoencoderDetector(random_state=0).fit(table)
    table.loc[7, "<i>price"] = 987654
    private, told = (page(model, table, tmp_path, cells=it) for it in (False, True))
    assert "<b>&lt;i&gt;price</b>: observed +" in private
    assert not any(cell in private for cell in ("987654", "farm", "agent"))
    assert "observed 987654, expected" in told


def test_a_log_s_page_has_its_incidents(cli):
    values = np.random.default_rng(0).normal(size=(600, 2))
    values[400:420, 1] += 9
    log = pd.DataFrame(values, pd.date_range("2026-01-01", periods=600, freq="s"), ["a", "$b_$"])
    log.to_csv("log.csv")
    cli("outliers log.csv -o out.csv --window auto --save m --random-state 0")
    cli("report m log.csv -o page.html")
    text = Path("page.html").read_text()
    assert "<b>2026-01-01 00:06:4" in text
    assert "Scores over time" in text
    assert "Observed and expected values" in text


@pytest.mark.parametrize("side", [12, 64])
def test_odd_pictures_get_heat_maps(side, tmp_path):
    pictures = np.random.default_rng(0).normal(0.5, 0.05, (40, side, side)).clip(0, 1)
    model = ff.AutoencoderDetector(random_state=0).fit(pictures)
    pictures[3, 2:8, 2:8] = 1
    text = page(model, pictures, tmp_path)
    assert text.count('alt="Heat map"') == (model.predict(pictures) < 0).sum()
    assert text.split("<figcaption>Picture ")[1].startswith("3,")


def test_an_imputer_s_page_counts_gaps_and_gives_errors(table, tmp_path):
    table.loc[:29, "size"] = np.nan
    model = ff.AutoencoderImputer(random_state=0).fit(table)
    first = page(model, table, tmp_path).split("<tr>")[2]
    assert all(
        it in first for it in (">size<", ">30<", "10.0%", f"{model.errors_['size'].error:.4g}")
    )
