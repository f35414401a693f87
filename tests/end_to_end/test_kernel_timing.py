"""What a kernel's author can choose that changes only times, and the SBUF that is theirs."""

import numpy as np
import pytest
from harness import bf16, emit, estimate, refusal, run, run_with_report
from nki_kernels import kernel
from numpy.testing import assert_array_equal

TRN2 = ["--target", "trn2"]
ALWAYS_WARM = ["--target", '{"base": "trn2", "tensor_warmup_ns": 0}']
RNG = np.random.default_rng(0)
W, X = (RNG.integers(-3, 4, (128, n)).astype(np.float32) for n in (128, 512))


def quadrant_matmuls(position):
    tile = f", tile_position={position}, tile_size=(32, 128)" if position else ""
    body = f"""
        w, x, d = nl.load(w), nl.load(x), new(2048, rows=128)
        sums = [new(512, rows=128, buffer=nl.psum) for _ in range(4)]
        for repeat in range(16):
            for q in range(4):
                rows = slice(32 * q, 32 * q + 32)
                nisa.nc_matmul(sums[q], w[rows], x[rows], accumulate=repeat > 0{tile})
        for q in range(4):
            nisa.tensor_copy(d[:, 512 * q : 512 * q + 512], sums[q])
        return stored(d)"""
    return kernel("w, x", body)


@pytest.mark.parametrize(
    ("position", "speedup"), [("(32 * q, 0)", 4), ("(32 * (q % 2), 0)", 2), ("(0, 0)", 1)]
)
def test_matmuls_on_different_parts_of_the_array_overlap(position, speedup):
    whole, tiled = (
        run_with_report(quadrant_matmuls(p), bf16(W), bf16(X), flags=ALWAYS_WARM)
        for p in (None, position)
    )
    expected = np.hstack(
        [16 * w.T @ x for w, x in zip(np.split(W, 4), np.split(X, 4), strict=True)]
    )
    assert_array_equal(tiled.outputs[0], expected)
    before, after = (result.report["engines"]["tensor"]["busy_ns"] for result in (whole, tiled))
    assert before / after == pytest.approx(speedup, rel=0.1)
    assert (tiled.report["time_ns"] < whole.report["time_ns"]) == (speedup > 1)


def test_a_strided_stationary_tile_loads_a_column_a_cycle():
    def time_ns(columns):
        body = f"""
            w, sums = nl.load(w), new(1, rows=128, buffer=nl.psum)
            for i in range(1000):
                nisa.nc_matmul(sums, w[:, {columns}], w[:, :1], accumulate=i > 0)
            d = new(1, rows=128)
            nisa.tensor_copy(d, sums)
            return stored(d)"""
        flags = [*ALWAYS_WARM, "--shapes", "bf16[128,256]"]
        return estimate(kernel("w", body), flags)["time_ns"]

    assert time_ns("::2") - time_ns(":128") == pytest.approx(1000 * (128 - 32) / 2.4, rel=0.01)


@pytest.mark.parametrize(
    ("matmuls", "pause_ns", "lost_ns"),
    [(40, 1000, 3400), (40, 5000, 10 * 3400), (8, 4000, 80 * 219), (4, 2000, 40 * 219)],
)
def test_the_tensor_engine_keeps_its_full_rate_only_under_steady_work(matmuls, pause_ns, lost_ns):
    """Ten bursts of matmuls of 219 ns. EngineSmith's notes saw 6.8 us at half rate after a gap of
    5 us, and half rate also through phases of low activity."""
    body = f"""
        w, x = nl.load(w), nl.load(x)
        sums, delay = new(512, rows=128, buffer=nl.psum), new({pause_ns}, rows=128)
        for burst in range(10):
            for i in range({matmuls}):
                nisa.nc_matmul(sums, w, x, accumulate=i > 0)
            first = new(1, rows=128)
            nisa.tensor_copy(first, sums[:, :1])
            nisa.tensor_copy(delay, first.broadcast(1, {pause_ns}))
            nisa.tensor_copy(w[:, :1], delay[:, :1])
        return stored(delay[:, :1])"""
    shapes = ["--shapes", "bf16[128,128]", "bf16[128,512]"]
    real, warm = (estimate(kernel("w, x", body), [*t, *shapes]) for t in (TRN2, ALWAYS_WARM))
    assert real["time_ns"] - warm["time_ns"] == pytest.approx(lost_ns, rel=0.05)


def copies(mode):
    body = f"""
        d = new(64, rows=128)
        for i in range(64):
            nisa.dma_copy(d[:, i : i + 1], x[:, i : i + 1], dge_mode=nisa.dge_mode.{mode})
        return stored(d)"""
    return kernel("x", body)


def test_who_builds_the_descriptors_sets_the_pace():
    shapes = [*TRN2, "--shapes", "f32[128,64]"]
    host, hardware, gpsimd = (estimate(copies(m), shapes) for m in ("none", "hwdge", "swdge"))
    fixed_ns = hardware["time_ns"] - 64 * 600  # AWS gives 600 ns for each
    assert 9500 < fixed_ns < 16000
    assert host["time_ns"] - fixed_ns == pytest.approx(64 * 355, rel=0.1)
    assert hardware["engines"]["gpsimd"]["busy_ns"] == 0
    assert gpsimd["engines"]["gpsimd"]["busy_ns"] == pytest.approx(64 * 600, rel=0.05)


@pytest.mark.parametrize(("mode", "bytes_per_ns"), [("unknown", 23), ("none", 27.2)])
def test_descriptors_from_the_host_stream_at_the_documented_peak(mode, bytes_per_ns):
    body = f"""
        d = new(8192, rows=128)
        nisa.dma_copy(d, x, dge_mode=nisa.dge_mode.{mode})
        return stored(d[:, :1])"""
    report = estimate(kernel("x", body), [*TRN2, "--shapes", "f32[128,8192]"])
    engine_bytes = 8 * 8192 * 4
    assert engine_bytes / report["engines"]["dma"]["busy_ns"] == pytest.approx(bytes_per_ns, 0.02)


@pytest.mark.parametrize(("source", "hbm_bytes"), [("bf16", 2), ("f32", 4)])
@pytest.mark.parametrize(("tile", "tile_bytes"), [("bfloat16", 2), ("float32", 4)])
def test_a_casting_transfer_moves_its_wider_side(source, hbm_bytes, tile, tile_bytes):
    body = f"""
        d = new(8192, nl.{tile}, rows=128)
        nisa.dma_copy(d, x)
        return stored(d[:, :1])"""
    report = estimate(kernel("x", body), [*TRN2, "--shapes", f"{source}[128,8192]"])
    engine_bytes = 8 * 8192 * max(hbm_bytes, tile_bytes)
    assert engine_bytes / report["engines"]["dma"]["busy_ns"] == pytest.approx(23, 0.02)
    assert report["hbm_read_bytes"] == 128 * 8192 * hbm_bytes


def swap(engine):
    body = f"""
        d, other = new(32, rows=128), 1 - nl.program_id(0)
        nisa.sendrecv(nl.load(x), d, other, other, 0, nisa.dma_engine.{engine})
        return stored(d)"""
    return kernel("x", body)


@pytest.mark.parametrize(("engine", "measured_ns"), [("gpsimd_dma", 850), ("dma", 2000)])
@pytest.mark.parametrize("stage", ["isa", "bir", "nki"])
def test_a_swap_takes_what_was_measured_for_its_engine(engine, measured_ns, stage):
    """By EngineSmith/enginesmith, in its notes on kernel fusion."""
    flags = [*TRN2, "--lnc", "2", "--shapes", "f32[128,32]"]
    report = estimate(emit(swap(engine), stage, flags), flags if stage == "nki" else TRN2)
    assert report["engines"]["collective"]["busy_ns"] == pytest.approx(measured_ns, rel=0.1)


@pytest.mark.parametrize("stage", ["isa", "bir", "nki"])
def test_saved_kernels_keep_those_choices(stage):
    for text, shapes in (
        (quadrant_matmuls("(32 * q, 0)"), ["bf16[128,128]", "bf16[128,512]"]),
        (copies("none"), ["f32[128,64]"]),
    ):
        flags = [*TRN2, "--shapes", *shapes]
        saved = estimate(emit(text, stage, flags), flags if stage == "nki" else TRN2)
        assert saved["time_ns"] == pytest.approx(estimate(text, flags)["time_ns"], rel=0.01)


def test_the_runtime_keeps_part_of_each_partition():
    def filling(size):
        return kernel("x", f"d = new({size} // 4); nisa.memset(d, 1); return stored(d)")

    (y,) = run(filling("nl.tile_size.total_available_sbuf_size"), W, flags=TRN2)
    assert y.shape == (32, (224 * 1024 - 16648) // 4)
    assert "212728" in refusal(filling(224 * 1024 - 16644), W, flags=TRN2)


def test_tiles_that_the_vendor_would_spill_run_with_a_warning():
    body = """
        a, b = new(28 * 1024), new(28 * 1024)
        nisa.memset(a, 1); nisa.memset(b, 2)
        return stored(b), stored(a)"""
    result = run_with_report(kernel("x", body), W, flags=TRN2)
    assert [np.unique(y).tolist() for y in result.outputs] == [[2], [1]]
    assert "NCC_WOOM101" in result.stderr
