"""What AWS's reference promises of NKI, where the plainest instruction would give something else."""

import numpy as np
import pytest
from harness import estimate, run, run_arguments, tonga
from nki_kernels import kernel

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((32, 24)).astype(np.float32)
FLOAT32 = np.finfo(np.float32)
ENDS = [0, np.inf, np.nan, 1, 1.5, np.pi, np.pi / 2, FLOAT32.max, FLOAT32.smallest_subnormal]
ENDS += [2.0**power for power in (-64, -62, -41, -13, 23, 62, 64, 87)]


def floats_of_every_size():
    """Wide enough to need several pieces."""
    values = RANDOM.integers(0, 0x7F800000, (32, 700), dtype=np.uint32).view(np.float32)
    values[:16] = RANDOM.uniform(0, 50, (16, 700))
    values[:2, : len(ENDS)] = ENDS
    values[::2] *= -1
    return values


def refusal(text, folder, *flags):
    return tonga(*run_arguments(folder, text, [X]), *flags, status=1).stderr


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "arctan", "sqrt", "rsqrt", "log"])
def test_an_operator_takes_any_float(name, tmp_path):
    x, text = floats_of_every_size(), kernel("x", f"return stored(nl.{name}(nl.load(x)))")
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        expected = 1 / np.sqrt(wide) if name == "rsqrt" else getattr(np, name)(wide)
    (got,) = run(text, x)
    # An angle is reduced to within 1e-11, which shows beside a zero or a pole.
    slope = {"sin": 1, "cos": 1, "tan": 1 + expected**2}.get(name, 0) * (abs(wide) > 1)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    allowed = 5e-7 * abs(expected) + 1e-11 * slope
    assert (abs(got[finite] - expected[finite]) <= allowed[finite]).all()
    source, written = tmp_path / "source.py", tmp_path / "written.py"
    source.write_text(text)
    tonga("compile", source, "--shapes", "f32[32,700]", "--emit", "nki", "-o", written)
    assert run(written, x)[0].tobytes() == got.tobytes()


def test_the_sine_of_a_large_tile_in_a_loop_fits_sbuf():
    body = "for i in range(4):\n  nl.store(x[i], nl.sin(nl.load(x[i])))\nreturn x"
    report = estimate(kernel("x", body), ["--shapes", "f32[4,128,8192]"])
    assert report["hbm_write_bytes"] == 4 * 128 * 8192 * 4


def test_rsqrt_takes_four_cycles_an_element_on_gpsimd():
    def engines(call):
        text = kernel("x", f"t = nl.load(x)\n{call}\nreturn stored(t)")
        return estimate(text, ["--shapes", "f32[128,16384]", "--target", "trn2"])["engines"]

    precise, fast = engines("t = nl.rsqrt(t)"), engines("nisa.activation(t, nl.rsqrt, t)")
    assert precise["scalar"]["busy_ns"] == 0
    assert precise["gpsimd"]["busy_ns"] == pytest.approx(4 * fast["scalar"]["busy_ns"], rel=0.1)


BIG = "b = nl.full((32, 1), 2**24 + 1, nl.int32); "
VALUES = [
    ("d = nl.sin(t.reshape((32, 4, 6))[:, :, ::2], nl.float32)", np.sin(X.reshape(32, 4, 6)[..., ::2])),
    ("nisa.tensor_copy(p := new(24, buffer=nl.psum), t); d = nl.cos(p)", np.cos(X)),
    ("d = nl.rms_norm(nl.multiply(t, 1e17), t, 1, 24)", X * X / np.sqrt((X * X).mean(1, keepdims=True))),
    ("d = nl.divide(nl.ones((32, 24), nl.bfloat16), t)", 1 / X),
    ("d = nl.divide(t, 0)", X * np.inf),
    ("d = nl.var(t.reshape((32, 4, 6)), 2)", X.reshape(32, 4, 6).var(2, keepdims=True)),
    ("d = nl.all(nl.relu(t)[:, :1], 1)", X[:, :1] > 0),
    (BIG + "d = nl.subtract(2, nl.multiply(b, 3))", np.full((32, 1), -3 * 2**24 - 1)),
    (BIG + "d = nl.negative(nl.floor(b))", np.full((32, 1), -(2**24) - 1)),
    ("d = nl.load(x[3].ap([[24, 4], [1, 5]], offset=2))", X[3:7, 2:7]),
    ("d = nl.copy(t[:, 8:].ap([[24, 32], [1, 5]], offset=0))", X[:, 8:13]),
    ("d = nl.copy(t[:, 8:].ap([[24, 32], [1, 5]], offset=3))", X[:, 11:16]),
    ("nisa.tensor_scalar_reduce(new(24), t, nl.add, 0, nl.max, d := new(1), False, nisa.reduce_cmd.reset_reduce, None, True)", -X.max(1, keepdims=True)),
    ("nisa.tensor_scalar_cumulative(d := new(2), t[:, :2], nl.add, nl.subtract, 0.0)", np.stack([X[:, 0], X[:, 1] - X[:, 0]], 1)),
    ("nisa.nc_matmul(p := new(24, rows=24, buffer=nl.psum), t, t, tile_position=(0, 0), tile_size=(64, 128)); d = p", X.T @ X),
]  # fmt: skip


def test_values_match_numpy():
    steps = "".join(f"{code}; results.append(stored(d))\n" for code, _ in VALUES)
    results = run(kernel("x", f"t, results = nl.load(x), []\n{steps}return results"), X)
    for (code, expected), got in zip(VALUES, results, strict=True):
        tolerance = 1e-5 if got.dtype.kind == "f" else 0
        assert got.shape == expected.shape, code
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=code)


def test_post_init_runs_once_with_or_without_dataclass():
    body = """
        from dataclasses import dataclass
        class Gain(nl.NKIObject):
            factor: float
            def __post_init__(self):
                self.factor *= 2
        @dataclass
        class Other(Gain):
            factor: float
        return stored(nl.multiply(nl.load(x), Gain(factor=2.0).factor * Other(4.0).factor))"""
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], 32 * X)


@pytest.mark.parametrize("operands", ["t, x.vector_select(0, i)", "x.vector_select(0, i), t"])
def test_a_negative_index_is_out_of_range(operands, tmp_path):
    def text(mode):
        index = "nisa.iota(i := new(1, nl.int32), [[0, 1]], -1, 1)"
        copy = f"nisa.dma_copy({operands}, oob_mode=nisa.oob_mode.{mode})"
        return kernel("x", f"t = nl.load(x)\n{index}\n{copy}\nreturn stored(t), x")

    source, written = tmp_path / "source.py", tmp_path / "written.py"
    source.write_text(text("error"))
    tonga("compile", source, "--shapes", "f32[32,24]", "--emit", "nki", "-o", written)
    for model in source, written:
        assert "NCC_ESIM102" in tonga("run", model, "--inputs", saved(tmp_path), status=1).stderr
    tile, table = run(text("skip"), X)
    if operands.startswith("t"):
        np.testing.assert_array_equal(tile, X[[0, *range(31)]])
    else:
        np.testing.assert_array_equal(table, X[[*range(1, 32), 31]])


def saved(folder):
    np.save(folder / "x.npy", X)
    return folder / "x.npy"


MATMUL = "nisa.nc_matmul(new(24, rows=24, buffer=nl.psum), t, t, "
ROWS = "x.vector_select(0, i)"
COLUMN = "t.select(1, i[0, 0])"
REFUSED = [
    ("x.select(0, i[0, 0]).select(0, i[0, 0])", "one scalar_offset"),
    ("x.ap([[24, 32], [1, 24]], scalar_offset=i[0, 0], vector_offset=i)", "one scalar_offset"),
    (f"nisa.tensor_tensor({COLUMN}, {COLUMN}, {COLUMN}, nl.add)", "at most two operands"),
    (f"nisa.dma_compute({ROWS}, [{ROWS}, t], nl.add, unique_indices=False)", "must be unique"),
    (MATMUL + "is_transpose=True, accumulate=True)", "cannot accumulate"),
    (MATMUL + "tile_position=(32, 0))", "go together"),
    (MATMUL + "tile_position=(7, 0), tile_size=(32, 32))", "multiple of tile_size"),
    ("nisa.nc_matmul(new(24, rows=48, buffer=nl.psum), new(48), t, tile_position=(0, 0), tile_size=(32, 32))", "exceeds tile_size"),
    ("nisa.memset(nl.ndarray((32, 8), nl.uint8, address=(0, 2)).view(nl.float32), 1)", "not aligned"),
    ("nisa.tensor_scalar(t, t, nl.add, 1.0, engine=nisa.engine.gpsimd)", "no other operator"),
    ("nl.rsqrt(new(24, buffer=nl.psum))", "must be in SBUF"),
]  # fmt: skip


@pytest.mark.parametrize(("code", "message"), REFUSED)
def test_what_would_give_a_wrong_value_is_refused(code, message, tmp_path):
    text = kernel("x", f"t, i = nl.load(x), nl.zeros((32, 1), nl.int32)\n{code}\nreturn stored(t)")
    assert message in refusal(text, tmp_path, "--target", "trn2")


def test_pipes_in_different_orders_are_refused(tmp_path):
    body = """
        me, t = nl.program_id(), nl.load(x)
        for pipe in (me, 1 - me):
            nisa.sendrecv(t, new(24), 1 - me, 1 - me, pipe)
        return stored(t)"""
    assert "pipe_id" in refusal(kernel("x", body), tmp_path, "--target", "trn2", "--lnc", "2")


def test_a_written_kernel_may_be_edited_to_count_in_python(tmp_path):
    source, written = tmp_path / "source.py", tmp_path / "written.py"
    source.write_text(kernel("x", "return stored(nl.load(x))"))
    tonga("compile", source, "--shapes", "f32[32,24]", "--emit", "nki", "-o", written)
    edit = """
    steps = []
    for i in range(5):
        steps.append(i)
    return nl.shared_constant([[len(steps)]], nl.int32)
    return ["""
    written.write_text(written.read_text().replace("\n    return [", edit))
    assert run(written, X)[0].item() == 5


def test_an_estimate_leaves_out_a_rare_branch():
    def bytes_read(is_rare):
        body = f"""
            import tonga_nki
            flag = nisa.register_alloc(nl.load(x[:1, :1]))
            with tonga_nki.when(flag.register_value - 1, is_rare={is_rare}):
                nl.store(x, nl.load(x))"""
        return estimate(kernel("x", body), ["--shapes", "i32[32,24]"])["hbm_read_bytes"]

    assert bytes_read(False) - bytes_read(True) == 32 * 24 * 4
