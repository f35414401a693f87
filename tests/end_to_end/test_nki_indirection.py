"""`indirect` views as sources and destinations."""

import numpy as np
import pytest
from harness import bf16, emit, refusal, run
from nki_kernels import kernel

RNG = np.random.default_rng(0)
X = RNG.integers(-9, 10, (64, 40)).astype(np.float32)
INDEX = RNG.integers(0, 40, (64, 2)).astype(np.uint16)  # with repeats
TRN3 = ["--target", "trn3"]
START = "t, i = nl.load(x), nl.load(index)\n"


def offsets(count, group=16, index=INDEX):
    """For each partition, by the reference's formula."""
    at, first = np.arange(count), np.arange(len(index))[:, None] // group * group
    return index[first + at % group, at // group].astype(int)


def gathered(values, count, group=16):
    return np.take_along_axis(values, offsets(count, group), 1)


def scattered(into, values, group=16, adds=False, where=None):
    result, places = into.copy(), offsets(values.shape[1], group)
    for at in np.ndindex(values.shape):
        if where is None or where[at]:
            result[at[0], places[at]] = values[at] + adds * result[at[0], places[at]]
    return result


def result_of(body, x=X, index=INDEX):
    source = kernel("x, index", f"{START}{body}\nreturn stored(out)")
    return run(source, x, index, flags=TRN3)[0]


OUT, SEVENS, G = "out = nl.full((64, 40), 7.0, nl.float32)\n", np.full_like(X, 7), gathered(X, 20)
INTO, FROM = "out.indirect(i, 20)", "t.indirect(i, 20)"
CASES = {
    "out = new(32, rows=64)\nnisa.tensor_copy(out, t.indirect(i))": gathered(X, 32),
    f"out = new(20, rows=64)\nnisa.tensor_scalar(out, {FROM}, nl.add, 1)": G + 1,
    f"out = new(1, rows=64)\nnisa.tensor_reduce(out, nl.add, {FROM}, 1)": G.sum(1, keepdims=True),
    f"{OUT}nisa.tensor_copy({INTO}, t[:, :20], nisa.engine.scalar)": scattered(SEVENS, X[:, :20]),
    f"{OUT}nisa.tensor_copy({INTO}, {FROM})": scattered(SEVENS, G),
    f"{OUT}nisa.activation({INTO}, nl.relu, {FROM})": scattered(SEVENS, np.maximum(G, 0)),
    f"{OUT}nisa.tensor_tensor({INTO}, {FROM}, t[:, 20:], nl.multiply)": scattered(SEVENS, G * X[:, 20:]),
    f"{OUT}nisa.tensor_scalar_cumulative({INTO}, {FROM}, nl.add, nl.add, 0.0)": scattered(SEVENS, G.cumsum(1)),
    f"{OUT}nisa.tensor_copy_predicated({INTO}, t[:, :20], nl.copy(nl.greater(t, 0), dtype=nl.uint8).indirect(i, 20))":
        scattered(SEVENS, X[:, :20], where=G > 0),
    f"{OUT}nisa.tensor_copy_predicated({INTO}, 2.0, nl.copy(nl.greater(t[:, :20], 0), dtype=nl.uint8), True)":
        scattered(SEVENS, np.full_like(G, 2), where=X[:, :20] <= 0),
}  # fmt: skip


@pytest.mark.parametrize("body", CASES)
def test_each_16_partitions_share_a_list(body):
    np.testing.assert_array_equal(result_of(body), CASES[body])


def test_a_matmul_s_groups_have_32_partitions():
    body = """out = new(64, rows=36, buffer=nl.psum)
nisa.nc_matmul(out, t.indirect(i, 36), t.indirect(i))
out = nl.copy(out)"""
    result = result_of(body, bf16(X))
    np.testing.assert_array_equal(result, gathered(X, 36, 32).T @ gathered(X, 64, 32))


@pytest.mark.parametrize("accumulate", ["None", "k > 0"])
def test_a_matmul_scatters_and_accumulates(accumulate):
    body = f"""wide, p = nl.ones((64, 64), nl.bfloat16), nl.full((64, 40), 7.0, nl.float32, buffer=nl.psum)
for k in range(3):
    nisa.nc_matmul(p.indirect(i, 20), wide, t[:, 10 * k : 10 * k + 20], accumulate={accumulate})
out = nl.copy(p)"""
    wanted = SEVENS
    for k in range(3):
        product = np.ones((64, 64), np.float32) @ X[:, 10 * k : 10 * k + 20]
        wanted = scattered(wanted, product, 32, adds=k > 0)
    np.testing.assert_array_equal(result_of(body, bf16(X)), wanted)


def test_mx_data_and_its_scales_are_gathered_together():
    body = """data, scales = new(10, nl.float8_e4m3fn_x4, 64), nl.zeros((64, 10), nl.uint8)
nisa.quantize_mx(data, t, scales)
out = new(6, rows=10, buffer=nl.psum)
nisa.nc_matmul_mx(out, data, data.indirect(i, 6), scales, scales.indirect(i, 6))
out = nl.copy(out)"""
    blocks, index = X.reshape(64, 10, 4) * 2.0 ** np.arange(10)[:, None], INDEX % 10
    picked = np.take_along_axis(blocks, offsets(6, 32, index)[..., None], 1)
    result = result_of(body, bf16(blocks.reshape(64, 40)), index)
    np.testing.assert_array_equal(result, np.einsum("kmq,knq->mn", blocks, picked))


def test_emitted_forms_run_again():
    body = f"{OUT}nisa.activation({INTO}, nl.relu, {FROM})"
    source = kernel("x, index", f"{START}{body}\nreturn stored(out)")
    for stage in "nki", "isa", "bir":
        saved = emit(source, stage, [*TRN3, "--shapes", "f32[64,40]", "uint16[64,2]"])
        np.testing.assert_array_equal(run(saved, X, INDEX, flags=TRN3)[0], CASES[body])


PSUM, HALF = "new(40, rows=64, buffer=nl.psum)", "nl.copy(t, dtype=nl.bfloat16)"
FORBIDDEN = {
    "nisa.tensor_tensor(t, t, t.indirect(i), nl.add)": "no indirect data2, only dst or data1",
    "nisa.reciprocal(t, t.indirect(i))": "no indirect data",
    "nisa.dma_copy(t, t.indirect(i))": "no indirect src",
    "nisa.tensor_copy(t, t.indirect(i), nisa.engine.gpsimd)": "needs engine unknown, vector or scalar",
    f"nisa.activation({PSUM}.indirect(i), nl.exp, t[:, :32])": "cannot scatter into PSUM",
    f"nisa.nc_matmul({PSUM}, t, t.indirect(i))": "an indirect moving must be one of float16",
    f"nisa.nc_matmul({PSUM}, t, {HALF}.indirect(i), tile_position=(64, 0), tile_size=(64, 128))": "needs tile_position 0",
    f"p = {PSUM}\nfor k in 0, 1: nisa.nc_matmul(p.indirect(i[:, k], 8), nl.ones((64, 64), t.dtype), t[:, :8])": "pass accumulate",
    "nisa.tensor_copy(t, t.indirect(i, 40))": "offsets for each group",
    "nisa.tensor_copy(t[:, :9].indirect(i), new(32, rows=64))": "is outside the tensor",
}  # fmt: skip


@pytest.mark.parametrize("body", FORBIDDEN)
def test_what_the_reference_forbids_is_refused(body):
    source = kernel("x, index", f"{START}{body}\nreturn stored(t)")
    assert FORBIDDEN[body] in refusal(source, X, INDEX, flags=TRN3)
