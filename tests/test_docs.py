import re
from dataclasses import replace
from pathlib import Path

import pytest

from dynuq.training import fitting
from dynuq.training.config import SETTINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    with_lengths = fitting.with_lengths
    monkeypatch.setattr(fitting, "with_lengths", lambda *given: replace(with_lengths(*given), epochs=1))
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    assert "dynuq" in names


def test_every_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in SETTINGS if f"`{name}`" not in text] == []


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([\w./]+)[#)]", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
