"""The test in a browser runs where Chromium is on the PATH."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import fewfire as ff

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page(cli, table):
    table.loc[:, "note"] += HOSTILE
    table.rename(columns={"size": HOSTILE}).to_csv("in.csv", index=False)
    cli("train in.csv -o m --sparsity topk --hidden 100 --max-iter 3")

    def write(flags=""):
        cli(f"report m in.csv -o report.html {flags}")
        return Path("report.html").read_text()

    return write


def test_cells_appear_only_on_request_and_all_text_is_escaped(page):
    private, shared = page(), page("--text note")
    assert not re.search("viewed by|farm|https?:", private)
    assert "viewed by agent" in shared
    assert "farm" not in shared
    assert "<img src=x" not in private + shared


def test_pictures_get_filters_and_examples(digits, tmp_path):
    ff.report.write(ff.SparseAutoencoder(max_iter=3).fit(digits), digits, tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("data:image/png") == 5


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_gallery_draws_searches_and_sorts_in_a_browser(page, tmp_path):
    script = """<script>setTimeout(() => {
      const seen = [byId("units").childElementCount];
      byId("order").value = "common"; byId("order").onchange();
      seen.push(data.frequency[listed[0]] === Math.max(...data.frequency));
      byId("search").value = "73"; byId("search").oninput();
      seen.push(document.querySelector("strong").textContent, document.images.length);
      document.title = seen.join("|");
    })</script>"""
    Path("probe.html").write_text(page("--text note") + script)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking"
    flags += " --disable-component-update"
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), *as_root, f"--user-data-dir={tmp_path}/profile"]
    command += ["--virtual-time-budget=2000", "--dump-dom", Path("probe.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    assert "<title>60|true|Unit 73|2</title>" in dom
