"""The tests in a browser run where Chromium is on the PATH."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import fewfire as ff

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def written(cli, table):
    table.loc[:, "note"] += HOSTILE
    table.rename(columns={"size": HOSTILE}).to_csv("in.csv", index=False)
    cli("train in.csv -o m --sparsity topk --hidden 100 --max-iter 3")

    def write(flags=""):
        cli(f"report m in.csv -o report.html {flags}")
        return Path("report.html").read_text("utf-8")

    return write


@pytest.fixture
def browse():
    """Open a file. An error in its script fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    errors = []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("pageerror", lambda error: errors.append(error))

        def opened(path):
            page.goto(Path(path).resolve().as_uri())
            page.wait_for_selector(".unit")
            return page

        yield opened
    assert not errors


def test_cells_appear_only_on_request_and_all_text_is_escaped(written):
    private, shared = written(), written("--text note")
    assert not re.search("viewed by|farm|https?:", private)
    assert "viewed by agent" in shared
    assert "farm" not in shared
    assert "<img src=x" not in private + shared


def test_only_pictures_are_drawn_and_only_sparse_codes_get_their_chart(digits, tmp_path):
    def page(model, X):
        ff.report.write(model.fit(X), X, tmp_path / "r.html")
        return (tmp_path / "r.html").read_text("utf-8")

    pictures = page(ff.SparseAutoencoder(max_iter=12), digits)
    assert pictures.count("data:image/png") == 5
    activations = np.random.default_rng(0).normal(size=(300, 64)).clip(0)
    plain = page(ff.Autoencoder(hidden=3, scale=None), activations)
    assert re.findall("<figcaption>(.*?)<", plain) == ["Map of the codes"]
    assert not re.search('"filterSheet"|"columns"|never fire<', plain)


def test_the_gallery_draws_searches_and_sorts(written, browse):
    written("--text note")
    page = browse("report.html")
    assert page.locator(".unit").count() == 60
    page.select_option("#order", "common")
    shares = [float(it) for it in re.findall(r"on ([\d.]+)% of", page.inner_text("#units"))]
    assert shares == sorted(shares, reverse=True) != sorted(shares)
    link = page.locator(".unit a").first
    number = link.inner_text()
    link.click()
    expect(page.locator(".unit")).to_have_count(1)
    assert page.locator(".unit strong").all_inner_texts() == [f"Unit {number}"]
    assert page.locator("img[src=x]").count() == 0


def test_a_table_s_units_track_real_columns_and_the_odd_row_and_column_show(
    table, browse, tmp_path
):
    rng = np.random.default_rng(0)
    table = table[["size", "price", "rooms"]].assign(luck=rng.normal(size=300))
    table["agent"] = rng.choice(list("abcdef"), 300, p=[0.9, 0.02, 0.02, 0.02, 0.02, 0.02])
    model = ff.Autoencoder(hidden=1, activation="linear", random_state=0).fit(table)
    table.loc[77, "price"] += 400_000
    ff.report.write(model, table, tmp_path / "r.html")
    page = browse(tmp_path / "r.html")
    found = dict(
        re.findall(r"([a-z]+) \(([-+\d.]+)\)", page.inner_text(".unit").replace("Tracks", ""))
    )
    assert set(found) == {"size", "price", "rooms"}
    truth = np.corrcoef(model.transform(table)[:, 0], table["size"])[0, 1]
    assert float(found["size"]) == pytest.approx(truth, abs=0.011)
    fits = dict(re.findall(r"(\w+)\s+(-?\d+)%", page.inner_text("#fits")))
    assert int(fits["size"]) > 90 > 10 > int(fits["luck"])
    assert re.match(r"77\s+[\d.]+\s+price", page.locator("#worst tr").nth(1).inner_text())


def test_a_token_s_card_shades_its_contexts_and_keeps_characters_whole(
    tiny_gpt, story, browse, tmp_path
):
    lm = ff.lm.LanguageModel(tiny_gpt, device="cpu")
    ff.lm.Activations(lm, [story], 2, context=64).save(tmp_path / "s")
    shards = ff.read(tmp_path / "s")
    model = ff.SparseAutoencoder(sparsity="topk", hidden=40, k=3, max_iter=3, random_state=0)
    ff.report.write(model.fit(shards), shards, tmp_path / "r.html")
    page = browse(tmp_path / "r.html")
    contexts = page.locator(".context").all_text_contents()
    assert len(contexts) > 200
    assert all(it.replace("↵", "\n") in story for it in contexts)
    assert all(any(word in it for it in contexts) for word in ("猫", "naïve", "<b>"))

    codes, tokens = model.transform(shards).toarray(), np.asarray(shards.beside("tokens")).ravel()
    letters = [lm.tokenizer.decode([it]) for it in tokens[codes.argmax(0)]]
    unit = next(unit for unit, letter in enumerate(letters) if letter.isalpha())
    card = page.locator(".unit").nth(unit)
    shaded = card.locator(".context").first.locator("span[title]")
    strongest = max(shaded.all(), key=lambda it: float(it.get_attribute("title")))
    assert float(strongest.get_attribute("title")) == pytest.approx(codes[:, unit].max(), rel=0.06)
    assert strongest.inner_text() == letters[unit]
    pushed = lm.model.lm_head(
        lm.model.transformer.ln_f(lm.model.lm_head.weight.new_tensor(model.directions_[unit]))
    )
    name = lm.tokenizer.decode([int(pushed.argmax())])
    assert card.locator("code").first.text_content() == name or name == "\ufffd"
    assert "Middling" in card.inner_text()
