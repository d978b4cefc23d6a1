"""The docs' code runs, their links lead somewhere, and their generated table is current."""

import re

import pytest
from helpers import ROOT, code_of, python

import torch_ascend_ops as ao

PAGES = [*sorted(ROOT.glob("README*.md")), ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# test_npu.py runs the blocks of these, on the stand-in.
NEED_AN_NPU = ("ascend.md",)


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p) and p.name not in NEED_AN_NPU], ids=lambda p: p.name)
def test_python_blocks_run_and_print_what_they_say(page):
    printed = python("-c", code_of(page))
    for promised in re.findall(r"^print\(.*\)  # (.*)$", code_of(page), re.MULTILINE):
        assert promised in printed.splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = page.read_text()
    linked = [page.parent / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    named = [ROOT / path for path in re.findall(r"\b(?:scripts|examples|benchmarks|tests|csrc)/[\w/.]*\w", text)]
    assert [path for path in linked + named if not path.exists()] == []


def test_every_public_name_is_documented():
    assert [
        name for name in [*ao.__all__, "any"] if not re.search(rf"\b{name}\b", (ROOT / "docs/api.md").read_text())
    ] == []
    assert [name for name in ao.checks.__all__ if f"`{name}" not in (ROOT / "docs/checks.md").read_text()] == []


def test_the_table_of_dtypes_is_the_codes():
    assert python(ROOT / "scripts/dtype_table.py") in (ROOT / "docs/api.md").read_text()


def test_the_first_example():
    assert "step 0, eager and compiled: tensor([0.4895, 4.5993, 0.9203, 3.2112])" in python(
        ROOT / "examples/quickstart.py"
    )
