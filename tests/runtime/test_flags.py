"""Flags, their opposites, and what a saved stage remembers of them."""

from pathlib import Path

import numpy as np
import pytest
from harness import run, tonga

MATMUL = """\
func.func @main(%x: tensor<128x128xf32>, %w: tensor<128x128xf32>) -> tensor<128x128xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<128x128xf32>, tensor<128x128xf32>) -> tensor<128x128xf32>
  return %0 : tensor<128x128xf32>
}
"""


def spoilt_rows(model, *flags):
    x = np.ones((128, 128), np.float32)
    x[5] = np.nan
    return np.isnan(run(model, x, np.ones_like(x), flags=flags)[0]).any(1).sum()


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ((), 1),
        (("--exact-transposes",), 1),
        (("--no-exact-transposes",), 128),
        (("--exact-transposes=false",), 128),
        (("--no-exact-transposes", "--exact-transposes"), 1),
    ],
)
def test_transposes_are_exact_unless_turned_off(flags, rows):
    assert spoilt_rows(MATMUL, *flags) == rows


@pytest.mark.parametrize("stage", ["penguin", "graph"])
def test_a_saved_stage_is_inexact_only_if_that_was_asked_for(stage):
    Path("model.mlir").write_text(MATMUL)
    saved = Path("saved.py")
    tonga("compile", "model.mlir", "--emit", stage, "-o", saved, "--no-exact-transposes")
    assert spoilt_rows(saved) == 128
    assert spoilt_rows(saved, "--exact-transposes") == 1
    code = saved.read_text().partition("# tonga options:")[0]
    saved.write_text(f"{code}# tonga options: O=2 demote-f64=false exact-transposes=false\n")
    assert spoilt_rows(saved) == 1


def test_only_flags_have_an_opposite():
    tonga("estimate", "model.mlir", "--no-check-hazards", "--no-demote-f64")
    assert "no option" in tonga("estimate", "model.mlir", "--no-target", status=2).stderr
    assert "no option" in tonga("diff", "model.mlir", "--no-vs", status=2).stderr


def test_diff_names_a_flag_that_is_off():
    done = tonga("diff", "model.mlir", "--random", "0", "--vs", "--no-exact-transposes")
    assert "-O2 --no-exact-transposes" in done.stdout
