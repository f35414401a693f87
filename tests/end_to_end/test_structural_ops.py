"""The corners of the structural ops that random programs do not reach."""

import numpy as np
import pytest
import reference_ops as ops
import scipy.linalg
import scipy.stats
from harness import emit, estimate, run
from program import COMPLEX, Program, i64s


@pytest.fixture
def p():
    return Program()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def adder(p):
    return lambda a, b: [p.binary("add", a, b)]


def test_reduce_applies_its_initial_value_once_and_keeps_order(p, rng):
    x = p.input("i32", rng.integers(-(2**31), 2**31, (3, 37, 5)))
    start = p.input("i32", 12345)

    def last_odd(a, b):  # associative, but not commutative
        one = p.constant("i32", 1)
        return [p.select(p.compare("EQ", p.binary("and", b, one), one), b, a)]

    p.check(
        ops.reduce(p, [x], [start], [1], adder(p)) + ops.reduce(p, [x], [start], [2, 1], last_odd)
    )


@pytest.mark.parametrize("target", ["trn1", "trn2"])
@pytest.mark.parametrize("rows", [127, 129, 300])
@pytest.mark.parametrize("element, op", [("ui8", "add"), ("ui32", "xor"), ("f32", "add")])
def test_a_reduction_along_a_broadcast_counts_every_copy(p, rng, element, op, rows, target):
    shape = [rows, 8]
    x = ops.broadcast(p, p.input(element, rng.integers(1, 99, 8)), shape, [1])
    (total,) = ops.reduce(p, [x], [p.constant(element, 0)], [0], lambda a, b: [p.binary(op, a, b)])
    p.check([p.binary(op, x, ops.broadcast(p, total, shape, [1]))], ["--target", target])


def test_argmax_takes_the_first_nan_or_the_first_of_equals(p):
    rows = [[1, np.nan, 7, np.nan], [2, 5, 5, 1], [-np.inf] * 4, [0, np.inf, 3, np.inf]]
    x = p.input("f32", rows)
    operands = [x, p.iota("i32", x.shape, 1)]
    initial = [p.constant("f32", -np.inf), p.constant("i32", 0)]
    value, index = ops.reduce(p, operands, initial, [1], ops.arg_extremum(p, "GT"))
    assert index.array.tolist() == [1, 1, 0, 1]
    p.check([value, index])


def test_a_region_with_a_loop_runs_for_each_element(p):
    x, y = p.input("i32", [[3, 0, 2], [1, 4, 2]]), p.input("i32", [[5, 6, 7], [8, 9, 10]])

    def double_repeatedly(count, value):
        def body(left, total):
            return [p.binary("subtract", left, p.constant("i32", 1)), p.binary("add", total, total)]

        zero = p.constant("i32", 0)
        return ops.repeat(p, [count, value], lambda left, _: [p.compare("GT", left, zero)], body)[
            1:
        ]

    results = [p.value("i32", y.array << x.array)]
    region = p.scalar_region(double_repeatedly, [x, y])
    p.check(p.emit("map", [x, y], results, f"dimensions = {i64s([0, 1])}", [region]))


def test_tensors_without_elements(p):
    empty, x, seven = (
        p.input("f32", np.zeros((0, 3))),
        p.input("f32", np.ones((2, 3))),
        p.input("f32", 7),
    )
    zero = p.constant("i32", 0)
    outputs = [
        *ops.reduce(p, [empty], [seven], [0], adder(p)),
        ops.dot(p, empty, empty, ops.DotAxes([], [], [0], [0]), "f32"),
        ops.pad(p, empty, seven, [1, 0], [1, 0], [2, 0]),
        ops.concatenate(p, [empty, x, empty], 0),
        ops.dynamic_update_slice(p, x, empty, [zero, zero]),
        p.binary("add", empty, empty),
        *ops.branch(
            p, p.input("i1", False), [lambda: [empty, x], lambda: [empty, p.binary("add", x, x)]]
        ),
    ]
    p.check(outputs)


@pytest.mark.parametrize("element", ["i8", "ui8"])
def test_long_dots_of_bytes_are_exact(p, rng, element):
    x, y = (p.input(element, rng.integers(100, 128, (3, 2501)) * k) for k in (-1, 1))
    p.check([ops.dot(p, x, y, ops.DotAxes([], [], [1], [1]), "i32")])


def test_embedding_gradient(p, rng):
    table, tokens = p.input("f32", np.zeros((50, 130))), p.input("i32", rng.integers(-2, 55, 300))
    rows = p.input("f32", rng.integers(-9, 9, (300, 130)))
    indexing = ops.Indexing([1], [0], [], [], [0], 1)
    p.check(ops.scatter(p, [table, tokens, rows], indexing, [1, 130], adder(p)))


def test_total_order_sorts_zeros_infinities_and_nans(p):
    values = np.array([np.nan, 0.0, -np.inf, -0.0, 1e-40, -np.nan, np.inf, -1], np.float32)
    x = p.input("f32", values)
    operands = [x, p.iota("i32", x.shape, 0)]
    places = ops.sort(p, operands, 0, lambda a, b, *_: [p.compare("LT", a, b, total=True)])[1]
    assert places.array.tolist() == [5, 2, 7, 3, 1, 4, 6, 0]
    p.check([places])


def test_long_rows_sort_stably(p, rng):
    x = p.input("f32", rng.integers(1, 900, (2, 4999)))
    order = np.argsort(-x.array, kind="stable")
    operands = [x, p.iota("i32", x.shape, 1)]
    p.check(ops.sort(p, operands, 1, lambda a, b, *_: [p.compare("GT", a, b)], order))


@pytest.mark.parametrize("axes", [[1], [0, 1]])
def test_a_sorted_tensor_can_be_reversed(p, rng, axes):
    keys, others = (p.input(element, rng.integers(0, 99, (3, 8))) for element in ("ui8", "f32"))
    results = ops.sort(p, [keys, others], 0, lambda a, b, *_: [p.compare("LT", a, b)])
    p.check([ops.reverse(p, results[0], axes), results[1]])


def test_windows_that_meet_only_padding_and_holes(p, rng):
    x, one = p.input("ui32", rng.integers(2, 9, (521, 16))), p.constant("ui32", 1)
    window = ops.Window([1, 3], [3, 2], [2, 0], [1, 3], [3, 1], [1, 1])
    p.check(ops.reduce_window(p, [x], [one], window, lambda a, b: [p.binary("multiply", a, b)]))


def test_top_k_of_a_vocabulary(p, rng):
    p.check(ops.top_k(p, p.input("bf16", rng.integers(1, 250, (2, 20011))), 90))


@pytest.mark.parametrize("length", [2 * 3 * 131, 521])
def test_fft_of_awkward_lengths(p, rng, length):
    x = p.input(COMPLEX, rng.normal(size=(2, length)) + 1j * rng.normal(size=(2, length)))
    p.check([ops.fft(p, x, "FFT", [length])])


def random_matrices(rng, element, shape):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if element == COMPLEX else 0)


@pytest.mark.parametrize(("element", "order", "lower"), [("f32", 67, True), (COMPLEX, 5, False)])
def test_cholesky_reads_one_triangle(p, rng, element, order, lower):
    root = random_matrices(rng, element, (2, order, order))
    a = root @ root.conj().swapaxes(1, 2) + order * np.eye(order)
    factor = np.array([scipy.linalg.cholesky(matrix, lower) for matrix in a])
    a = np.where(np.tri(order, k=0 if lower else -1, dtype=bool) == lower, a, np.nan)
    result = p.op("cholesky", [p.input(element, a)], factor, f"lower = {str(lower).lower()}")
    p.check([ops.approximately(result, 1e-5)])


@pytest.mark.parametrize(
    ("element", "rows", "columns"), [("f32", 70, 67), ("f32", 3, 7), (COMPLEX, 5, 5)]
)
def test_qr_and_its_product_are_lapacks(p, rng, element, rows, columns):
    a = random_matrices(rng, element, (2, rows, columns))
    a[1, :, 0] = 0  # which needs no reflection
    raw = [scipy.linalg.qr(matrix, mode="raw")[0] for matrix in a]
    factors = [np.array(part) for part in zip(*raw, strict=True)]
    results = [p.value(element, part) for part in factors]
    results = p.emit("custom_call", [p.input(element, a)], results, 'call_target_name = "Qr"')
    if rows >= columns:
        q = np.array([scipy.linalg.qr(matrix, mode="economic")[0] for matrix in a])
        target = 'call_target_name = "ProductOfElementaryHouseholderReflectors"'
        results = [*results, p.op("custom_call", results, q, target)]
    p.check([ops.approximately(result, 1e-4) for result in results])


def test_cholesky_of_an_indefinite_matrix_is_nan(p):
    a = p.input("f32", [[[4, 2], [2, 10]], [[1, 2], [2, 1]]])
    p.check([p.op("cholesky", [a], [[[2, 0], [1, 3]], np.full((2, 2), np.nan)], "lower = true")])


@pytest.mark.parametrize(
    ("element", "order", "forms"),
    [("f32", 67, [0b0110]), ("f32", 4, [0, 3, 5, 9, 15]), (COMPLEX, 3, [0b0011, 0b0100])],
)
def test_triangular_solve(p, rng, element, order, forms):
    a = p.input(
        element, random_matrices(rng, element, (2, order, order)) / order + 2 * np.eye(order)
    )
    outputs = []
    for form in forms:
        left, lower, adjoint, unit = (bool(form >> bit & 1) for bit in range(4))
        b = p.input(
            element, random_matrices(rng, element, (2, order, 3) if left else (2, 3, order))
        )
        matrix = (np.tril if lower else np.triu)(a.array)
        matrix = np.where(np.eye(order) * unit, 1, matrix)
        inverse = np.linalg.inv(matrix.conj().swapaxes(1, 2) if adjoint else matrix)
        flags = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
        transpose = (
            f"transpose_a = #stablehlo<transpose {'ADJOINT' if adjoint else 'NO_TRANSPOSE'}>"
        )
        x = inverse @ b.array if left else b.array @ inverse
        outputs.append(p.op("triangular_solve", [a, b], x, f"{flags}, {transpose}"))
    p.check([ops.approximately(x, 1e-5) for x in outputs])


def test_batch_norms(p, rng):
    x, dy = (p.input("f32", rng.normal(2, 3, (5, 3, 7))) for _ in range(2))
    scale, offset = (p.input("f32", rng.normal(size=3)) for _ in range(2))
    mean, variance = (f(x.array, (0, 2), keepdims=True) for f in (np.mean, np.var))
    unit, gain = (x.array - mean) / np.sqrt(variance + 0.25), scale.array[:, None]
    y = unit * gain + offset.array[:, None]
    doffset, dscale = (a.sum((0, 2), keepdims=True) for a in (dy.array, dy.array * unit))
    dx = gain / np.sqrt(variance + 0.25) * (dy.array - (doffset + unit * dscale) / 35)

    def layer(name, operands, *arrays):
        results = [ops.approximately(p.value("f32", a.squeeze()), 1e-5) for a in arrays]
        return p.emit(
            f"batch_norm_{name}", operands, results, "epsilon = 0.25 : f32, feature_index = 1"
        )

    trained = layer("training", [x, scale, offset], y, mean, variance)
    inferred = layer("inference", [x, scale, offset, *trained[1:]], y)
    p.check(trained + inferred + layer("grad", [x, scale, *trained[1:], dy], dx, dscale, doffset))


# The states wrap, so that the carries are tested. The bits are XLA:CPU's.
RANDOM_BITS = [
    (
        "THREE_FRY",
        [180388626439, 4294967294],
        "ui32",
        [180388626439, 4294967300],
        [
            [1384670693, 2375182796, 4044586155],
            [2773900685, 89042809, 2101136967],
            [3858366083, 4141386877, 1497707922],
        ],
    ),
    ("THREE_FRY", [1, 2], "ui64", [1, 4], [9236835810183407956, 16087790271692313299]),
    (
        "PHILOX",
        [38654705669, 18446744073709551615, 3],
        "ui16",
        [38654705669, 1, 4],
        [[63083, 47285, 3107], [38710, 1962, 2291]],
    ),
    (
        "DEFAULT",
        [77, 5],
        "ui64",
        [77, 7],
        [17155458096834436969, 16295183878299724233, 16179441866091556751],
    ),
]


def test_random_bits_are_xlas(p):
    outputs = []
    for algorithm, state, element, next_state, bits in RANDOM_BITS:
        results = [
            p.value("ui64", np.array(next_state, "u8")),
            p.value(element, np.array(bits, "u8")),
        ]
        attributes = f"rng_algorithm = #stablehlo<rng_algorithm {algorithm}>"
        operand = p.input("ui64", np.array(state, "u8"))
        outputs += p.emit("rng_bit_generator", [operand], results, attributes)
    p.check(outputs)


def test_rng_has_the_distribution_asked_for(p):
    def draw(distribution, element, a, b):
        operands = [p.constant(element, a), p.constant(element, b), p.constant("i64", [4000])]
        attributes = f"rng_distribution = #stablehlo<rng_distribution {distribution}>"
        return p.op("rng", operands, np.zeros(4000), attributes)

    draws = [
        draw("UNIFORM", "f32", -1, 3),
        draw("UNIFORM", "i32", -2, 5),
        draw("NORMAL", "f32", 1, 2),
    ]
    floats, integers, normal = run(p.text(draws))
    assert -1 <= floats.min() < -0.99 and 2.99 < floats.max() < 3
    assert set(integers) == set(range(-2, 5))
    assert scipy.stats.kstest(floats, "uniform", (-1, 4)).pvalue > 0.001
    assert scipy.stats.kstest(normal, "norm", (1, 2)).pvalue > 0.001


def test_rng_differs_between_ops_and_between_trips(p):
    bounds = [p.constant("i32", 0), p.constant("i32", 2**30), p.constant("i64", [50])]

    def draw():
        attributes = "rng_distribution = #stablehlo<rng_distribution UNIFORM>"
        return p.op("rng", bounds, np.zeros(50), attributes)

    def test(i, *_):
        return [p.compare("LT", i, p.constant("i32", 2))]

    def body(i, _, latest):
        return [p.binary("add", i, p.constant("i32", 1)), latest, draw()]

    first, second = draw(), draw()
    in_loop = ops.repeat(p, [bounds[0], first, first], test, body)[1:]
    assert np.unique(run(p.text([first, second, *in_loop]))).size == 200


def test_estimate_counts_the_trips_of_a_counted_loop():
    def instructions(start):
        p = Program()

        def body(i, x):
            return [p.binary("subtract", i, p.constant("i32", 3)), p.binary("add", x, x)]

        initial = [p.constant("i32", start), p.input("i32", np.ones(8))]
        results = ops.repeat(
            p, initial, lambda i, _: [p.compare("GE", i, p.constant("i32", 0))], body
        )
        assert f"range(0, {start // 3 + 1}, 1)" in emit(p.text(results), "graph")
        return estimate(p.text(results))["instructions"]

    assert instructions(299) > 5 * instructions(29)


@pytest.mark.parametrize("op", ["sort", "scatter", "cumsum", "cholesky"])
def test_programs_grow_with_the_logarithm_of_their_tensors(op):
    def size(n):
        p = Program()
        x, zero = p.input("f32", np.zeros((n, 1))), p.constant("f32", 0)
        if op == "sort":
            order = np.zeros((n, 1), int)
            y = ops.sort(
                p, [x], 0, lambda a, b: [p.compare("LT", p.binary("subtract", a, b), zero)], order
            )
        elif op == "scatter":
            operands = [x, p.input("i32", np.arange(n) // 2), x]
            y = ops.scatter(p, operands, ops.Indexing([1], [0], [], [], [0], 1), [1, 1], adder(p))
        elif op == "cumsum":
            window = ops.Window([n, 1], [1, 1], [n - 1, 0], [0, 0], [1, 1], [1, 1])
            y = ops.reduce_window(p, [x], [zero], window, adder(p))
        else:
            y = [p.op("cholesky", [p.input("f32", np.eye(n))], np.eye(n))]
        return len(emit(p.text(y), "graph").splitlines())

    assert size(1024) < 2 * size(128)
