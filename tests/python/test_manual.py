"""The code in docs/python.md runs, in order, as one script, and so does that in docs/jax.md."""

import re

import pytest
from samples import ROOT


def test_the_code_blocks_run(tmp_path, monkeypatch):
    pytest.importorskip("jax")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "python.md"
    text, scope = page.read_text(), {"__name__": "manual"}
    for block in re.finditer(r"```python\n(.*?)```", text, re.DOTALL):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), scope)
    assert {"trace.json", "report.html", "sweep.csv"} <= {path.name for path in tmp_path.iterdir()}


def test_the_jax_page_times_a_large_matmul():
    pytest.importorskip("jax")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "jax.md").read_text(), re.S)[1], scope)
    assert scope["p"].report.flops == 2 * 16384**3
