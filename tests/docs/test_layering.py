"""The table in docs/internals/architecture.md of what each folder may include."""

import re

import pytest
from pages import ROOT

MAY_INCLUDE = {
    "support": (),
    "frontend": ("support/", "mlir-c/"),
    "penguin": ("support/", "Python.h"),
    "isel": ("support/", "penguin/"),
    "bircodegen": ("support/", "penguin/"),
    "bircodegen/bir": ("support/",),  # or the simulator would see the graph through it
    "sim": ("support/", "bircodegen/bir/"),
}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_it_may(folder):
    sources = [p for p in (ROOT / folder).rglob("*") if p.suffix in (".c", ".h", ".inc", ".def")]
    assert sources
    for source in sources:
        for header in re.findall(
            r'^#include (?:"|<(?=mlir|Python))(.+)[">]', source.read_text(), re.M
        ):
            assert header.startswith((f"{folder}/", *MAY_INCLUDE[folder])), f"{source}: {header}"
