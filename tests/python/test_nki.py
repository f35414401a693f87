"""`tonga.nki`: kernels that are objects of this Python."""

import enum
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tonga
import tonga.nki.isa as nisa
import tonga.nki.language as nl
from tonga import nki

X = np.arange(32 * 8, dtype=np.float32).reshape(32, 8)
Sign = enum.Enum("Sign", {"plus": 1.0, "minus": -1.0})


@nki.jit
def clamp(x, sign=Sign.plus, limit=np.inf):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
    for i in nl.affine_range(nl.program_id(), x.shape[1], nl.num_programs()):
        column = nl.load(x[:, i : i + 1])
        nisa.tensor_scalar(column, column, nl.multiply, sign.value, op1=nl.minimum, operand1=limit)
        nl.store(out[:, i : i + 1], column)
    return out


def test_a_kernel_is_traced_without_taking_the_name_nki():
    program = tonga.compile(clamp, X, Sign.minus, check_hazards=True)
    np.testing.assert_array_equal(program(X)[0], -X)
    program = tonga.compile(clamp, "f32[32,8]", args={"limit": 9})
    np.testing.assert_array_equal(program(X)[0], np.minimum(X, 9))
    assert any("test_nki.py:" in op.source for op in program.estimate().ops)
    assert not any(name.partition(".")[0] == "nki" for name in sys.modules)


def test_a_grid_asks_for_two_cores():
    outputs, report = tonga.compile(clamp[2], X, target="trn2").run(X)
    np.testing.assert_array_equal(outputs[0], X)
    assert report.cores == 2


def test_each_compilation_traces_once_for_its_own_target():
    sizes = []

    @nki.jit
    def probe(x):
        for _ in nl.affine_range(3):
            sizes.append(nl.tile_size.sbuf_fmax_bytes)
        return x

    for size in 1 << 16, 1 << 17:
        tonga.compile(probe, X, target={"base": "trn1", "sbuf_partition_bytes": size})
    assert sizes == [1 << 16] * 3 + [1 << 17] * 3


def test_threads_may_trace_at_once():
    def clamped(limit):
        return tonga.compile(clamp, X, Sign.plus, limit)(X)[0].max()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(clamped, range(8))) == list(range(8))


def test_an_error_names_the_kernel_s_line():
    def faulty(x):
        return nl.load(x[:99])

    with pytest.raises(tonga.Error, match="not within axis 0") as raised:
        tonga.compile(nki.jit(faulty), X)
    assert (raised.value.file, raised.value.line) == (__file__, faulty.__code__.co_firstlineno + 1)


def test_every_kind_of_parameter_takes_its_own_argument():
    @nki.jit
    def total(x, /, *more, scale=1.0, **named):
        tile = nl.load(x)
        for term in (*more, named["bias"], named["shift"]):
            tile = nl.add(nl.multiply(tile, 2), term if np.isscalar(term) else nl.load(term))
        out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        nl.store(out, nl.multiply(tile, scale))
        return out

    program = tonga.compile(total, X, 3.0, X, kwargs={"bias": X, "shift": 5.0})
    assert [spec.name for spec in program.inputs] == ["x", "more_1", "bias"]
    expected = (((2 * X + 3) * 2 + 7 * X) * 2 - X) * 2 + 5
    np.testing.assert_array_equal(program(X, 7 * X, -X)[0], expected)
