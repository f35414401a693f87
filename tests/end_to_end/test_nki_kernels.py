"""Choosing a kernel, giving it arguments, taking its results, and being told what is wrong."""

import re

import numpy as np
import pytest
from harness import ROOT, bf16, emit, refusal, round_bf16, run, run_with_report, tonga
from nki_kernels import FIRST_LINE, kernel
from scipy import special

X = np.arange(128 * 8, dtype=np.float32).reshape(128, 8)


def test_the_example_computes_a_linear_layer():
    random = np.random.default_rng(1)
    x, w = (round_bf16(random.standard_normal((256, n)) / 4) for n in (384, 1024))
    bias = random.standard_normal((1, 1024)).astype(np.float32)
    (result,) = run(ROOT / "examples" / "nki_linear_gelu.py", bf16(x), bf16(w), bias)
    linear = x.T @ w + bias
    np.testing.assert_allclose(result, linear * special.ndtr(linear), rtol=2**-8, atol=1e-5)


def test_arguments_go_by_name_and_options_fill_the_rest(tmp_path):
    body = "return stored(nl.multiply(nl.subtract(nl.load(a), nl.load(b)), scale * sign))"
    (tmp_path / "k.py").write_text(kernel("a, scale, b, sign=-1", body))
    np.savez(tmp_path / "in.npz", b=X, a=3 * X)
    tonga("run", "k.py", "--inputs", "in.npz", "--arg", "scale=4", "-o", "out.npz", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output0"], -8 * X)


def test_a_file_with_several_kernels_needs_a_name():
    text = kernel("x", "return x") + "@nki.jit\ndef other(x):\n    return kernel(x[1])\n"
    assert "choose with --kernel from kernel, other" in refusal(text, X)
    np.testing.assert_array_equal(run(text, X, flags=["--kernel", "other"])[0], X[1])


def test_an_input_may_be_updated_in_place():
    text = kernel("x", "nl.store(x[2:4], nl.negative(nl.load(x[0:2])))\nreturn x, x[3]")
    expected = X.copy()
    expected[2:4] = -X[:2]
    whole, row = run(text, X)
    np.testing.assert_array_equal(whole, expected)
    np.testing.assert_array_equal(row, expected[3])


def test_a_kernel_may_import_its_neighbours_and_frameworks_that_it_does_not_call(tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "__init__.py").write_text("from .scaling import Scale\n")
    (tmp_path / "helpers" / "scaling.py").write_text(
        "from __future__ import annotations\nimport dataclasses, nki.language as nl\n"
        "@dataclasses.dataclass\nclass Scale(nl.NKIObject):\n  by: float\n"
    )
    imports = "import torch\nfrom torch_xla.core import xla_model\nfrom helpers import Scale\n"
    body = "return stored(nl.multiply(nl.load(x), Scale(3).by))"
    main = "if __name__ == '__main__':\n    kernel(torch.rand(3))\n"
    (tmp_path / "k.py").write_text(imports + kernel("x", body) + main)
    np.testing.assert_array_equal(run(tmp_path / "k.py", X)[0], 3 * X)


def test_print_speaks_once_with_real_indices():
    text = kernel("x", "print('start')\nfor i in range(3):\n  print('step', i)\nreturn x")
    assert run_with_report(text, X).stdout.startswith("start\nstep 0\nstep 1\nstep 2\nS")


def test_written_nki_imports_tonga_only_for_what_nki_lacks():
    plain = emit(kernel("x", "return stored(nl.exp(nl.load(x)))"), "nki", ["--shapes", "f32[4,4]"])
    assert "nisa.activation(" in plain and "tonga_nki" not in plain


# The last line of each is at fault.
MISTAKES = [
    ("nl.ndarray((129, 4), nl.float32)", "at most 128"),
    ("nl.ndarray((128, 50000), nl.float32)", "200000 bytes in each partition of SBUF"),
    ("nl.ndarray((128, 4097), nl.float32, nl.psum)", "16388 bytes in each partition of PSUM"),
    ("t = nl.load(x)\nfor i in range(9):\n  nl.exp(t[:, i : i + 1])", "elements 8 to 8 are not within axis 1"),
    ("t = nl.ones((128, 600), nl.float32)\nnl.matmul(t[:, :8], t, transpose_x=True)", "the limit is 512"),
    ("t = nl.load(x)\nnisa.nc_matmul(new(8, rows=8), t, t)", "dst cannot be in SBUF"),
    ("t = nl.load(x)\nnisa.tensor_copy(new(7, rows=128), t)", "must have 7"),
    ("t = nl.load(x)\nnisa.tensor_copy(new(8), t[16:48])", "must start at a multiple of 32"),
    ("t = nl.load(x)\nnisa.tensor_tensor(t, t, t, nl.divide)", "multiply by a reciprocal"),
    ("t = nl.load(x)\nnisa.exponential(t, t)", "trn"),
    ("t = nl.load(x)\nnisa.activation(nl.exp, t, t)", "dst comes first"),
    ("r = nisa.register_alloc(1)\nfor _ in (1, 2):\n  assert r", "can only be tested by an `if` or a `while`"),
    ("for i in nl.dynamic_range(nisa.register_alloc(2)):\n  [x, x][i]", "only known on the chip"),
    ("nisa.no_such_call(x)", "does not simulate nki.isa.no_such_call"),
    ("assert x.ndim == 3, 'three axes'", "AssertionError: three axes"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "cause"), MISTAKES)
def test_a_mistake_is_reported_at_its_line(body, cause):
    message = refusal(kernel("x", body + "\nreturn x"), X)
    assert f"model.py:{FIRST_LINE + body.count(chr(10))}:" in message and cause in message


@pytest.mark.parametrize(("buffer", "columns"), [("sbuf", 30000), ("psum", 2560)])
def test_tiles_that_do_not_fit_together_name_the_line(buffer, columns):
    tile = f"nl.ones((128, {columns}), nl.float32, nl.{buffer})"
    body = f"a = {tile}\nb = {tile}\nreturn stored(nl.add(a[:, :4], nl.copy(b[:, :4])))"
    message = refusal(kernel("x", body), X)
    line = int(re.search(r"model.py:(\d+):", message)[1])
    assert line in (FIRST_LINE + 1, FIRST_LINE + 2) and f"each {buffer.upper()} part" in message


def test_missing_arguments_are_named():
    assert "lacks y, n; give tensors with" in refusal(kernel("x, y, n", "return x"), X)
    assert "lacks n; give tensors with" in refusal(kernel("x, *, n", "return x"), X)


def test_starred_parameters_take_the_arguments_left_over():
    body = "return stored(nl.multiply(nl.subtract(*map(nl.load, pair)), options['by']))"
    (result,) = run(kernel("*pair, **options", body), 3 * X, X, flags=["--arg", "by=4"])
    np.testing.assert_array_equal(result, 8 * X)


def test_tiles_at_overlapping_addresses_share_their_bytes():
    body = """
        whole = nl.ndarray((128, 8), nl.float32, address=(0, 4096))
        nisa.dma_copy(whole, x)
        for i in range(3):
            corner = nl.ndarray((32, 2), nl.float32, address=(64, 4096 + 24))
            nisa.tensor_scalar(corner, corner, nl.multiply, 2)
        return stored(whole)
        """
    expected = X.copy()
    expected[64:96, 6:] *= 8
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], expected)


def test_device_print_shows_a_tile():
    text = kernel("x", "nl.device_print('corner', nl.load(x[1:2, :2]))\nreturn x")
    for model in (text, emit(text, "nki", ["--shapes", "f32[128,8]"])):
        result = run_with_report(model, X)
        assert re.search(r"corner.*8.*9", result.stdout + result.stderr, re.DOTALL)
