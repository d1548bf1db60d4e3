"""A page's `python` blocks, in order, are a program for two ranks. `py` marks a fragment."""

import re
from pathlib import Path

import pytest

from in_turn import outputs_of
from launching import launch

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
PROGRAMS = {
    page.name: "\n".join(blocks)
    for page, text in sorted(PAGES.items())
    if (blocks := re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}


@pytest.mark.timeout(160)
@pytest.mark.parametrize("starts_jax", [False, True])
def test_the_code_runs(starts_jax, tmp_path):
    """`init_distributed` must come first in its job."""
    pages = [page for page, code in PROGRAMS.items() if ("init_distributed" in code) == starts_jax]
    assert pages
    for page in pages:
        (tmp_path / page).write_text(PROGRAMS[page])
    assert list(outputs_of(2, {page: [page] for page in pages}, cwd=tmp_path)) == pages


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)#\s]+)", text):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_reference_has_every_name_and_option(tmp_path):
    (tmp_path / "names.py").write_text("import jaxmpi as jm; print(*jm._api.__all__, jm.options())")
    printed = launch(1, tmp_path / "names.py").stdout
    names = re.findall(r"(\w+)=", printed) + printed.partition("options(")[0].split()
    assert {"allreduce", "node_local"} <= set(names)
    reference = PAGES[ROOT / "docs/reference.md"]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
