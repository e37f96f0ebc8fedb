"""The examples in the docstrings and the manual run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import smd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(smd.__path__, "smd.")]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0
    assert sum(outcome.failed for outcome in outcomes) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL):
        exec(block, names)
    for target in re.findall(r"\]\(([^):#]+)[)#]", text):
        assert (page.parent / target).exists(), target
