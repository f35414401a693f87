"""Each call of nki.isa and nki.language against numpy, and again through the NKI that Tonga writes."""

import numpy as np
import pytest
from harness import round_bf16, run, tonga
from nki_kernels import kernel
from scipy import special

RANDOM = np.random.default_rng(0)
X, Y = (RANDOM.standard_normal((32, 24)).astype(np.float32) for _ in range(2))
N = RANDOM.integers(0, 24, (32, 24)).astype(np.uint32)
COLUMN, ROW, INDEX = Y[:, :1], np.arange(32)[:, None], np.arange(24)
TOP = -np.sort(-X, axis=1)[:, :8]
LOWEST = np.finfo(np.float32).min


def scan():
    result = np.empty_like(X)
    for i in INDEX:
        result[:, i] = X[:, i] * (result[:, i - 1] if i else 0.5) + Y[:, i]
    return result


def scattered():
    result = np.zeros((40, 24), np.float32)
    result[39 - ROW[:, 0]] = X
    return result


def local_gather():
    lists = np.repeat(N[:, 0].reshape(2, 16), 16, axis=0)
    return np.take_along_axis(X, lists.astype(int), 1)


def top_of_lists():
    lists = round_bf16(X).reshape(2, 16, 24).transpose(0, 2, 1).reshape(2, -1)[:, :380]
    at = np.argsort(-lists, 1, kind="stable")[:, 31::-1]
    listed = np.take_along_axis(lists, at, 1), at
    return [each.reshape(2, 2, 16).transpose(0, 2, 1).reshape(32, 2) for each in listed]


# x, y and n are tiles, `column` is y's first, and the inputs in HBM are X, Y and N. A case's
# result is `d`, which starts as a float32 tile of x's shape.
ON_TRN1 = [
    ("nisa.activation(d, nl.exp, x, bias=column, scale=0.5)", np.exp(X / 2 + COLUMN)),
    ("nisa.activation_reduce(new(24), nl.square, x, nl.add, d := new(1))", (X * X).sum(1, keepdims=True)),
    ("nisa.tensor_tensor(d, x, y, np.subtract)", X - Y),
    ("nisa.tensor_tensor(d, nl.abs(x), y, nl.power)", abs(X) ** Y),
    ("big = nl.left_shift(n, 25); nisa.tensor_tensor(d := new(24, nl.uint32), big, n, nl.add)", (N << 25) + N),
    ("nisa.tensor_scalar(d, x, nl.subtract, column, True, nl.maximum, 0.25)", np.maximum(COLUMN - X, 0.25)),
    ("nisa.tensor_scalar(d, x, nl.multiply, 2, op1=nl.add, operand1=column, engine=nisa.scalar_engine)", 2 * X + COLUMN),
    ("nisa.tensor_scalar(d := new(24, nl.uint32), n, nl.bitwise_xor, 0xFFFFFFF1)", N ^ 0xFFFFFFF1),
    ("nisa.scalar_tensor_tensor(d, x, nl.multiply, column, nl.subtract, y, reverse1=True)", Y - X * COLUMN),
    ("nisa.scalar_tensor_tensor(d, x, nl.multiply, nl.copy(column, dtype=nl.bfloat16), nl.add, y)", Y + X * round_bf16(COLUMN)),
    ("nisa.tensor_scalar_reduce(d, x, nl.add, 1, nl.max, d := new(1))", X.max(1, keepdims=True) + 1),
    ("nisa.tensor_scalar_reduce(d, x, nl.add, 0, nl.add, d := new(1), reduce_cmd=nisa.reduce_cmd.load_reduce, reduce_init=column)", X.sum(1, keepdims=True) + COLUMN),
    ("nisa.tensor_reduce(d := new(2), nl.max, x.reshape((32, 2, 3, 4)), (2, 3), negate=True)", -X.reshape(32, 2, 12).max(2)),
    ("nisa.tensor_partition_reduce(d := new(24, rows=1), nl.add, x)", X.sum(0, keepdims=True)),
    ("nisa.tensor_tensor_scan(d, x, y, 0.5, nl.multiply, nl.add)", scan()),
    ("nisa.tensor_scalar_cumulative(d, x, nl.multiply, nl.add, 2.0)", np.cumsum(2 * X, 1)),
    ("nisa.reciprocal(d, x)", 1 / X),
    ("nisa.tensor_copy(d := new(24, nl.bfloat16), x)", round_bf16(X)),
    ("nisa.memset(d, -2); nisa.tensor_copy_predicated(d, x, n, reverse_pred=True)", np.where(N, -2, X)),
    ("nisa.select_reduce(d, nl.copy(n, nl.uint8), x, column)", np.where(N, X, COLUMN)),
    ("nisa.iota(d, [[10, 4], [-1, 6]], 3, 100)", 3 + 100 * ROW + INDEX // 6 * 10 - INDEX % 6),
    ("nisa.affine_select(d, [[-1, 24]], 1, x, -9.0, nl.greater_equal, offset=-2)", np.where(ROW - INDEX >= 2, X, -9)),
    ("nisa.nc_transpose(d := new(32, rows=24), x)", X.T),
    ("nisa.nc_transpose(d := new(32, rows=24, buffer=nl.psum), x)", X.T),
    ("nisa.nc_transpose(p := new(32, nl.bfloat16, 24, nl.psum), nl.copy(x, nl.bfloat16)); d = nl.copy(p)", round_bf16(X.T)),
    ("nisa.dma_transpose(d := new(32, rows=24), x)", X.T),
    ("nisa.nc_stream_shuffle(d, x, [31 - i for i in range(32)])", X[::-1]),
    ("nisa.bn_stats(s := new(6), x); nisa.bn_aggr(d := new(2), s)", np.stack([X.mean(1), X.var(1)], 1)),
    ("nisa.max8(d := new(8), x)", TOP),
    ("nisa.max8(top := new(8), x); nisa.nc_find_index8(d := new(8, nl.uint32), x, top)", np.argsort(-X)[:, :8]),
    ("nisa.max8(top := new(8), x); nisa.nc_match_replace8(d, x, top, -7.0)", np.where(TOP[:, 7:] <= X, -7, X)),
    ("nisa.nc_n_gather(d, x, n)", np.take_along_axis(X, N.astype(int), 1)),
    ("nisa.local_gather(d := new(16), x, nl.copy(n[:, 0], nl.uint16))", local_gather()),
    ("nisa.dropout(d, x, 0.0)", X),
    ("nisa.dma_compute(d, [X, y, x, Y, x], nl.add)", 3 * X + 2 * Y),
    ("nisa.dma_copy(d, X.vector_select(0, n[:, 0]))", X[N[:, 0]]),
    ("nisa.iota(i := new(1, nl.int32), [[0, 1]], 39, -1); d = nl.zeros((40, 24), nl.float32, nl.hbm); nisa.dma_copy(d.vector_select(0, i), x); d = nl.load(d)", scattered()),
    ("nisa.memset(d, 5); nisa.dma_copy(d, X.vector_select(0, nl.add(n[:, 0], 20)), oob_mode=nisa.oob_mode.skip)", np.where(N[:, :1] < 12, X[(N[:, 0] + 20) % 32], 5)),
    ("d = nl.load(X.select(0, n[0, 0]).expand_dim(0))", X[N[0, :1]]),
    ("nisa.tensor_copy(d := new(1), x.ap([[24, 32], [1, 1]], scalar_offset=n[0, 1], indirect_dim=1))", X[:, N[0, 1:2]]),
    ("d = nl.load(X[1:30:4, -5:])", X[1:30:4, -5:]),
    ("d = nl.copy(x.rearrange(('p', ('a', 'b')), ('p', 'b', 'a'), {'a': 4}))", X.reshape(32, 4, 6).swapaxes(1, 2)),
    ("d = nl.copy(x[:, 2:6].view(nl.uint16))", X[:, 2:6].copy().view(np.uint16)),
    ("d = nl.load_transpose2d(X)", X.T),
    ("d = nl.matmul(x, nl.transpose(y))", X @ Y.T),
    ("d = nl.add(x, nl.load(Y[3:4]))", X + Y[3]),
    ("d = nl.divide(nl.gelu(x), column)", X * special.ndtr(X) / COLUMN),
    ("d = nl.where(nl.greater(x, y), x, 2.0)", np.where(X > Y, X, 2)),
    ("d = nl.subtract(nl.floor(x), nl.multiply(nl.ceil(y), nl.trunc(x)))", np.floor(X) - np.ceil(Y) * np.trunc(X)),
    ("d = nl.softmax(x)", special.softmax(X, axis=1)),
    ("d = nl.var(x, 1, keepdims=True)", X.var(1, keepdims=True)),
    ("d = nl.rms_norm(x, y, 1, 24)", X * Y / np.sqrt((X * X).mean(1, keepdims=True) + 1e-6)),
    ("d = nl.cos(nl.tanh(x))", np.cos(np.tanh(X))),
    ("d = nl.shared_identity_matrix(5, nl.float16)", np.eye(5)),
]  # fmt: skip

SMALL = "small = nl.copy(nl.bitwise_and(n, 3), nl.float8_e4m3).reshape((32, 2, 12)); "
ON_TRN3 = [
    ("nisa.dma_transpose(d := new(32, nl.uint16, 48), X.view(nl.uint16).ap([[48, 32], [1, 48]], vector_offset=n[:, 0]))", X.view(np.uint16)[N[:, 0]].T),
    ("d = nl.abs_max(x, y)", np.where(abs(X) > abs(Y), X, Y)),
    ("nisa.tensor_reduce(d := new(1), nl.abs_min, x, 1)", np.take_along_axis(X, abs(X).argmin(1)[:, None], 1)),
    ("nisa.activate2(d, nl.prelu, x, 2.0, 0.0, nl.multiply, nl.bypass, relu_param=0.25)", np.where(X < 0, X / 2, 2 * X)),
    ("nisa.activate2(new(24), nl.copy, x, 0, 0, nl.bypass, nl.bypass, reduce_op=nl.minimum, reduce_res=(d := new(1)), reduce_cmd=nisa.reduce_cmd.reset_reduce)", X.min(1, keepdims=True)),
    ("d = nl.gelu_apprx_sigmoid_dx(x)", special.expit(1.702 * X) * (1 + 1.702 * X * special.expit(-1.702 * X))),
    ("nisa.topk(best := new(32, nl.bfloat16), at := new(32, nl.uint32), nl.copy(x, nl.bfloat16), 380); d = best[:, :2]", top_of_lists()[0]),
    ("d = at[:, :2]", top_of_lists()[1]),
    ("d = nl.gather_flattened(x, n)", np.take_along_axis(X, N.astype(int), 1)),
    ("nisa.nonzero_with_count(d := new(7, nl.int32, 1), nl.load(nl.shared_constant([[0, 3, 0, 0, -1, 2]], nl.int32)), 10)", [[11, 14, 15, -1, -1, -1, 3]]),
    ("nisa.sequence_bounds(d := new(12, rows=1), nl.load(nl.shared_constant([[1, 1, 2, 2, 2, 0]], nl.float32)))", [[0, 0, 2, 2, 2, 6, 2, 2, 5, 5, 5, -1]]),
    ("nisa.exponential(d, x, column)", np.exp(X - COLUMN)),
    ("nisa.activate2(d, nl.tanh, x, 2.0, column, nl.multiply, nl.subtract, reverse1=True)", np.tanh(COLUMN - 2 * X)),
    ("b = nl.copy(n, nl.float32); nisa.range_select(d, x, nl.greater, nl.less, b[:, 0], b[:, 1], range_start=2)", np.where((N[:, :1] < INDEX + 2) & (N[:, 1:2] > INDEX + 2), X, LOWEST)),
    (SMALL + "nisa.nc_matmul(d := new(12, rows=12, buffer=nl.psum), small, small, perf_mode=nisa.matmul_perf_mode.double_row)", (N & 3).reshape(64, 12).T @ (N & 3).reshape(64, 12)),
    ("nisa.quantize_mx(q := new(6, nl.float8_e4m3fn_x4), nl.copy(nl.bitwise_and(n, 3), nl.bfloat16), s := new(6, nl.uint8)); nisa.nc_matmul_mx(d := new(6, rows=6, buffer=nl.psum), q, q, s, s)", np.einsum("pak,pbk->ab", *2 * [(N & 3).reshape(32, 6, 4)])),
]  # fmt: skip


def kernel_of(cases):
    steps = "".join(f"d = new(24); {code}; results.append(stored(d))\n" for code, _ in cases)
    start = "x, y, n = nl.load(X), nl.load(Y), nl.load(N)\ncolumn, results = y[:, 0], []\n"
    return "import numpy as np\n" + kernel("X, Y, N", f"{start}{steps}return results")


@pytest.mark.parametrize(("target", "cases"), [("trn1", ON_TRN1), ("trn3", ON_TRN3)])
def test_calls_match_numpy_and_survive_being_written_out(target, cases, tmp_path):
    text, flags = kernel_of(cases), ["--target", target]
    results = run(text, X, Y, N, flags=flags)
    for (code, expected), result in zip(cases, results, strict=True):
        tolerance = 2e-5 if result.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=code)
    source, written = tmp_path / "source.py", tmp_path / "written.py"
    source.write_text(text)
    shapes = ["--shapes", "f32[32,24]", "f32[32,24]", "ui32[32,24]"]
    tonga("compile", source, *flags, *shapes, "--emit", "nki", "-o", written)
    for (code, _), result, again in zip(cases, results, run(written, X, Y, N), strict=True):
        assert result.tobytes() == again.tobytes(), code


@pytest.mark.parametrize(
    ("choice", "scale", "largest"), [("doubled", 127 + 1, 256), ("ocp", 127, 448)]
)
def test_ocp_s_mx_scale_saturates_where_the_doubled_one_rounds_up(choice, scale, largest):
    body = """
        data, scales = new(1, nl.float8_e4m3fn_x4), nl.zeros((32, 1), nl.uint8)
        nisa.quantize_mx(data, nl.full((32, 4), -510.0, nl.bfloat16), scales)
        return stored(data.view(nl.float8_e4m3fn)), stored(scales)
    """
    data, scales = run(kernel("", body), flags=["--target", "trn3", "--mx-scale", choice])
    assert (data == -largest).all() and (scales[:4] == scale).all()
