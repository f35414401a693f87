"""Chips that do not exist: a target file gives a core capabilities, or takes them away."""

import json
import re

import numpy as np
import pytest
from harness import ROOT, bf16, emit, estimate, refusal, round_bf16, run
from low_precision import quantize, scaled_dot
from nki_kernels import kernel
from numpy.testing import assert_allclose, assert_array_equal
from test_fast_matmuls import fp8_dot, sparse_case, sparse_model
from test_mx import E4, E5, linear_layer, spread_values

TRANSFORMER = ROOT / "examples" / "transformer"
TABLE = (ROOT / "support" / "target.def").read_text()
FLAGS = re.findall(r"^(?:CAPABILITY|FAST_MODE)\((\w+),", TABLE, re.M)
X = np.random.default_rng(0).standard_normal((32, 24)).astype(np.float32)


def chip(base, **fields):
    return ["--target", json.dumps({"base": base} | fields)]


def test_no_code_compares_generations():
    folders = ("support", "frontend", "penguin", "nki", "isel", "bircodegen", "sim", "runtime")
    sources = [p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in (".c", ".h", ".py")]
    comparison = re.compile(r'\bgeneration("\])? *([<>]|[=!]=)')
    assert sources
    assert [path.name for path in sources if comparison.search(path.read_text())] == []


@pytest.mark.parametrize("seed", range(6))
def test_any_mixture_computes_the_transformer(seed):
    choices = np.random.default_rng(seed // 2).integers(0, 2, len(FLAGS)) ^ seed % 2
    flags = chip("trn1", **{key: bool(on) for key, on in zip(FLAGS, choices, strict=True)})
    inputs, expected = (np.load(TRANSFORMER / f"{name}.npz") for name in ("inputs", "expected"))
    (y,) = run(TRANSFORMER / "model.mlir", *inputs.values(), flags=flags)
    assert_allclose(y, *expected.values(), rtol=1e-4, atol=1e-4)


def test_the_oldest_core_runs_the_newest_matmuls_once_it_has_them():
    flags = chip("trn1", has_mx=True, has_sparse_matmul=True)
    x, w = spread_values((70, 640), 2), spread_values((640, 10), 3)
    (lhs, lhs_scales), (rhs, rhs_scales) = quantize(x, 1, E4), quantize(w.T, 1, E5)
    (y,) = run(linear_layer(70, 10, 640), bf16(x), bf16(w), flags=flags)
    assert_array_equal(y, abs(round_bf16(scaled_dot(lhs, rhs, lhs_scales, rhs_scales))))
    inputs, expected = sparse_case((30,), 600, 140)
    assert_array_equal(run(sparse_model((30,), 600, 140), *inputs, flags=flags)[0], expected)


def test_the_compiler_chooses_by_capability():
    model = fp8_dot(512, 512, 512, "f8E5M2")
    for base in ("trn1", "trn3"):
        for has_it in (False, True):
            bir = emit(model, "bir", chip(base, has_double_row=has_it))
            assert ('"double_row":true' in bir) == has_it


def test_a_kernel_is_told_which_targets_have_its_instruction():
    text = kernel("x", "nisa.exponential(d := new(24), nl.load(x)); return stored(d)")
    (y,) = run(text, X, flags=chip("trn1", has_exponential=True))
    assert_allclose(y, np.exp(X), rtol=2e-5)
    message = refusal(text, X, flags=chip("trn3", has_exponential=False))
    assert "(--target trn3), or a target file with has_exponential" in message


@pytest.mark.parametrize(
    "call", ["dma_copy(d := new(24, h, 16)", "dma_transpose(d := new(16, h, 24)"]
)
def test_only_some_chips_build_descriptors_in_hardware(call):
    start = "rows = nl.load(x[:16], h := nl.float16)\n"
    text = kernel("x", f"{start}nisa.{call}, rows, dge_mode=nisa.dge_mode.hwdge); return stored(d)")
    half = X[:16].astype(np.float16)
    for flags in (chip("trn2"), chip("trn1", has_hardware_descriptors=True)):
        assert_array_equal(run(text, X, flags=flags)[0], half.T if "transpose" in call else half)
    assert "needs NeuronCore-v3 (--target trn2)" in refusal(text, X, flags=chip("trn1"))


def test_saved_instructions_need_the_capabilities_that_they_were_chosen_for():
    saved = emit(fp8_dot(64, 64, 64, "f8E5M2"), "bir", ["--target", "trn2"])
    message = refusal(saved, flags=chip("trn3", has_exact_transpose=False))
    assert "NCC_EBVF009" in message
    assert "with has_exact_transpose" in message


def test_a_fast_mode_changes_the_time_of_saved_instructions():
    body = """
        x = nl.load(x)
        nisa.tensor_copy(y := new(8192, nl.bfloat16), x, engine=nisa.vector_engine)
        return stored(y)
    """
    saved = emit(kernel("x", body), "bir", ["--target", "trn2", "--shapes", "bf16[32,8192]"])
    packed, plain = (
        estimate(saved, chip("trn2", has_packed_vector=on))["engines"]["vector"]["busy_ns"]
        for on in (True, False)
    )
    assert plain == pytest.approx(8192 / 0.96, rel=0.01)
    assert packed == pytest.approx(plain / 4, rel=0.01)
