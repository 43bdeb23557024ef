import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    if "ff.lm.LanguageModel(" in text:  # A folder of the model's name stands in for the download.
        shutil.copytree(request.getfixturevalue("tiny_gpt"), "distilbert/distilgpt2")
        for name in "book.txt", "other.txt":
            Path(name).write_text(request.getfixturevalue("story")[:1500], "utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    plt.close("all")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
