"""What-if targets: unusual constants give the right values or a refusal, and are remembered."""

import json

import numpy as np
import pytest
from harness import ROOT, bf16, emit, estimate, refusal, round_bf16, run
from low_precision import quantize, scaled_dot
from numpy.testing import assert_allclose, assert_array_equal
from test_fast_matmuls import fp8_dot, sparse_case, sparse_model
from test_mx import E4, E5, linear_layer, spread_values

TRANSFORMER = ROOT / "examples" / "transformer"
WHAT_IFS = [
    {"sbuf_partition_bytes": 16384},
    {"sbuf_partition_bytes": 4 << 20, "psum_banks": 64, "psum_bank_bytes": 65536},
    {"psum_banks": 1, "dma_engines": 1},
    {"psum_banks": 3, "psum_bank_bytes": 516},
    {"dma_engines": 7, "dma_latency_ns": 0, "dma_issue_ns": 0},
    {"dma_engines": 128, "tensor_ghz": 0.01},
]


def target_flags(folder, base, constants):
    path = folder / "what if.json"
    path.write_text(json.dumps({"base": base} | constants, indent=2))
    return ["--target", path]


@pytest.mark.parametrize("constants", WHAT_IFS, ids=str)
def test_transformer(tmp_path, constants):
    flags = target_flags(tmp_path, "trn1", constants)
    inputs, expected = (np.load(TRANSFORMER / f"{name}.npz") for name in ("inputs", "expected"))
    (y,) = run(TRANSFORMER / "model.mlir", *inputs.values(), flags=flags)
    assert_allclose(y, *expected.values(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("constants", WHAT_IFS, ids=str)
def test_mx_and_sparse(tmp_path, constants):
    flags = target_flags(tmp_path, "trn3", constants)
    x, w = spread_values((270, 640), 2), spread_values((640, 10), 3)
    (lhs, lhs_scales), (rhs, rhs_scales) = quantize(x, 1, E4), quantize(w.T, 1, E5)
    (y,) = run(linear_layer(270, 10, 640), bf16(x), bf16(w), flags=flags)
    assert_array_equal(y, abs(round_bf16(scaled_dot(lhs, rhs, lhs_scales, rhs_scales))))
    inputs, expected = sparse_case((300,), 600, 140)
    assert_array_equal(run(sparse_model((300,), 600, 140), *inputs, flags=flags)[0], expected)


def test_small_hbm_is_refused(tmp_path):
    flags = target_flags(tmp_path, "trn2", {"hbm_bytes": 4096})
    inputs, _ = sparse_case((64,), 64, 64)
    assert "HBM" in refusal(sparse_model((64,), 64, 64), *inputs, flags=flags)


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa", "bir", "nki"])
def test_emitted_files_remember_the_constants(tmp_path, stage):
    constants = {"sbuf_partition_bytes": 1 << 20, "tensor_ghz": 0.1, "dma_engines": 4}
    flags = target_flags(tmp_path, "trn2", constants)
    emitted = emit(fp8_dot(512, 512, 512, "bf16"), stage, flags)
    given = estimate(emitted, flags)["time_ns"]
    flags[1].unlink()
    other = ["--target", '{"base": "trn2", "dma_engines": 4, "sbuf_partition_bytes": 1048576}']
    assert estimate(emitted)["time_ns"] == given > estimate(emitted, other)["time_ns"]


@pytest.mark.parametrize("stage", ["graph", "isa", "bir"])
@pytest.mark.parametrize(
    ("saved", "given", "refused_stages"),
    [
        ('{"dma_engines": 8}', "trn1", ["bir"]),
        ("trn1", '{"dma_engines": 8}', ["bir"]),
        ("trn2", '{"sbuf_partition_bytes": 229376}', ["isa", "bir"]),
        ("trn1", '{"tensor_ghz": 1, "sbuf_partition_bytes": 1048576}', []),
    ],
)
def test_a_file_for_another_target_is_right_or_refused(stage, saved, given, refused_stages):
    inputs, expected = (np.load(TRANSFORMER / f"{name}.npz") for name in ("inputs", "expected"))
    emitted = emit(TRANSFORMER / "model.mlir", stage, ["--target", saved, "--lnc", "1"])
    if stage in refused_stages:
        assert "NCC_EBVF009" in refusal(emitted, *inputs.values(), flags=["--target", given])
    else:
        (y,) = run(emitted, *inputs.values(), flags=["--target", given])
        assert_allclose(y, *expected.values(), rtol=1e-4, atol=1e-4)
