"""What unwritten memory holds, how much is live, and how much there is."""

import numpy as np
import pytest
from harness import estimate, refusal, run, save_model, tonga
from nki_kernels import kernel
from numpy.testing import assert_array_equal
from test_collectives import collective, ids, reducer

X = np.arange(32 * 8, dtype=np.float32).reshape(32, 8)


def run_unchecked(folder, body, *flags):
    """The hazard checker would refuse these kernels."""
    np.save(folder / "x.npy", X)
    files = ["--inputs", folder / "x.npy", "-o", folder / "y.npz"]
    tonga("run", save_model(folder, kernel("x", body)), *files, *flags)
    return np.load(folder / "y.npz")["output0"]


@pytest.mark.parametrize(
    "dtype",
    ["float32", "tfloat32", "bfloat16", "float16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2"],
)
def test_unwritten_sbuf_is_nan_in_every_float_type(tmp_path, dtype):
    body = f"return stored(nl.copy(new(8, nl.{dtype}), nl.float32))"
    assert np.isnan(run_unchecked(tmp_path, body, "--target", "trn3")).all()


@pytest.mark.parametrize(
    "body",
    [
        "return stored(nl.copy(new(8, buffer=nl.psum)))",
        "return stored(nl.load(new(8, buffer=nl.private_hbm)))",
        "return stored(nl.load(new(8, buffer=nl.shared_hbm)))",
        "return new(8, buffer=nl.shared_hbm)",
        """sums = new(8, rows=8, buffer=nl.psum)
nisa.nc_matmul(sums, nl.load(x), nl.load(x), accumulate=True)
return stored(nl.copy(sums))""",
        """nisa.iota(rows := new(1, nl.int32), [[0, 1]], 0, 1)
nisa.dma_copy(picked := new(8), new(8, buffer=nl.private_hbm).vector_select(0, rows))
return stored(picked)""",
    ],
)
def test_unwritten_psum_and_hbm_are_nan(tmp_path, body):
    assert np.isnan(run_unchecked(tmp_path, body)).all()


@pytest.mark.parametrize("memory", ["sbuf", "shared_hbm"])
@pytest.mark.parametrize("part", [np.s_[:, 2:5], np.s_[:, ::2], np.s_[:7, :]], ids=str)
def test_only_the_written_part_has_values(tmp_path, memory, part):
    body = f"""t = new(8, buffer=nl.{memory})
nisa.dma_copy(t[{part}], x[{part}])
return {"stored(t)" if memory == "sbuf" else "t"}"""
    expected = np.full_like(X, np.nan)
    expected[part] = X[part]
    assert_array_equal(run_unchecked(tmp_path, body), expected)


def test_a_tile_does_not_inherit_the_values_of_the_one_before_it(tmp_path):
    """Each takes most of SBUF, so the second has the first's addresses."""
    body = """first = nl.full((32, 40000), 1.0, nl.float32)
total = nl.sum(first[:, :8], 1, keepdims=True)
return stored(nl.add(new(40000)[:, :8], total))"""
    assert np.isnan(run_unchecked(tmp_path, body)).all()


def test_reading_leftovers_spares_a_tile_that_another_engine_has_yet_to_read(tmp_path):
    """SBUF is so full that `second` has the addresses of `first`, which the busy Scalar reads late."""
    body = """wide, slow, first, kept = new(16384), new(16384), new(16000), new(8)
nisa.memset(first, 3)
nisa.memset(wide, 0)
nisa.activation(slow, nl.exp, wide)
nisa.activation(kept, nl.copy, first[:, 15000:15008])
second, both = new(16000), new(16)
nisa.memset(second[:, :8], 1)
nisa.tensor_copy(both[:, 8:], second[:, 15000:15008])
nisa.tensor_copy(both[:, :8], kept)
return stored(both), stored(slow[:, :1]), stored(wide[:, :1])"""
    for level in "-O1", "-O2":
        both = run_unchecked(tmp_path, body, level)
        assert_array_equal(both[:, :8], 3)
        assert np.isnan(both[:, 8:]).all()


@pytest.mark.parametrize(
    ("transfer", "result", "rows"),
    [
        ("t, x.vector_select(0, rows)", "stored(t)", [0, *range(31)]),
        ("out.vector_select(0, rows), t", "out", [*range(1, 32), 31]),
    ],
)
def test_a_negative_index_is_skipped_only_on_request(transfer, result, rows):
    body = f"""out = stored(t := nl.load(x))
nisa.iota(rows := new(1, nl.int32), [[0, 1]], -1, 1)
nisa.dma_copy({transfer}, oob_mode=nisa.oob_mode.MODE)
return {result}"""
    assert_array_equal(run(kernel("x", body.replace("MODE", "skip")), X)[0], X[rows])
    assert "outside" in refusal(kernel("x", body.replace("MODE", "error")), X)


@pytest.mark.parametrize(("order", "live"), [("LSLSLSLS", 1), ("LLSSLLSS", 2), ("LLLLSSSS", 4)])
def test_the_sbuf_peak_counts_the_tiles_that_are_live_together(order, live):
    body = f"""out, tiles, done = nl.ndarray(x.shape, x.dtype, nl.shared_hbm), [], 0
for step in "{order}":
    if step == "L":
        tiles.append(nl.load(x[len(tiles)]))
    else:
        nl.store(out[done], tiles[done])
        done += 1
return out"""
    report = estimate(kernel("x", body), ["--shapes", "f32[4,128,512]", "-O0"])
    assert report["sbuf_peak_bytes"] == live * 128 * 512 * 4


def test_two_cores_share_a_bank(tmp_path):
    flags = ["--target", '{"base": "trn2", "hbm_bytes": 16777216}', "--lnc", "1"]
    x = np.zeros((8, 5 << 18), np.float32)  # 10 MiB of input and output for each core
    models = {
        cores: collective("collective_broadcast", ids([list(range(cores))]), x, x, replicas=cores)
        for cores in (1, 8)
    }
    assert estimate(models[1], flags)["cores"] == 1
    message = tonga("estimate", save_model(tmp_path, models[8]), *flags, status=1).stderr
    assert "NCC_EOOM001" in message
    assert "2 cores share" in message
    tonga(
        "compile",
        tmp_path / "model.mlir",
        "--target",
        "trn2",
        "--lnc",
        "1",
        "-o",
        tmp_path / "model.json",
    )
    assert "NCC_EBVF002" in tonga("estimate", tmp_path / "model.json", *flags, status=1).stderr


def test_hundreds_of_cores_map_their_memory(tmp_path):
    x = np.arange(320 * 4, dtype=np.float32).reshape(320, 4)
    groups, add = ids([list(range(320))]), reducer("add", "f32")
    model = collective("all_reduce", groups, x, x, add, replicas=320)
    np.save(tmp_path / "x.npy", x)
    files = ["--inputs", tmp_path / "x.npy", "-o", tmp_path / "y.npz"]
    tonga("run", save_model(tmp_path, model), *files, "--target", "trn2")
    assert_array_equal(np.load(tmp_path / "y.npz")["output0"], np.broadcast_to(x.sum(0), x.shape))
