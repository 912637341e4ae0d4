"""Runs the Python in the manual. The blocks of one page share their names, and may await at the top level."""

import ast
import inspect
import re
import sys
import types
from pathlib import Path

import pytest
import trio

import hosepipe

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run -->\n)?```python\n(?P<code>.*?)^```\n(?:\n?```text\n(?P<printed>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_prints_what_the_page_says(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        padded = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        code = compile(padded, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if block["skip"]:
            continue
        if code.co_flags & inspect.CO_COROUTINE:
            trio.run(eval, code, vars(module))
        else:
            exec(code, vars(module))
        printed = capsys.readouterr().out
        if block["printed"] is not None:
            assert printed.rstrip() == block["printed"].rstrip()


def test_the_reference_covers_every_public_name():
    listed = set(
        re.findall(r"^::: hosepipe\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    )
    assert set(hosepipe.__all__) - listed == set()
