"""A kernel's loops stay loops when they can, and mean what Python means when they cannot."""

import re
import textwrap

import numpy as np
import pytest
from harness import emit, refusal, run
from nki_kernels import kernel

X = np.arange(4 * 48, dtype=np.float32).reshape(4, 48) % 13 - 6
SHAPES = ["--shapes", "f32[4,48]"]
# Each body turns the tile `t`, a copy of X, into the result. These mean the same to numpy.
HELPERS = """
def add(dst, value):
    nisa.tensor_scalar(dst, dst, nl.add, value)
def add_tile(dst, src):
    nisa.tensor_tensor(dst, dst, src, nl.add)
def copy(src):
    return nl.copy(src)
"""
NUMPY_HELPERS = {"add": np.ndarray.__iadd__, "add_tile": np.ndarray.__iadd__, "copy": np.copy}

# A name, the most instructions that its text may have, and the body.
LOOPS = [
    ("affine", 1, "for i in range(12):\n  add(t[:, 4 * i : 4 * i + 4], 1.0)"),
    ("downward", 1, "for i in range(46, 0, -3):\n  add_tile(t[:, i : i + 1], t[:, i + 1 : i + 2])"),
    ("divided", 1, "for i in range(24):\n  add(t[:, i // 3 * 5 + i % 3], 1.0)"),
    ("triangular", 1, "for i in range(9):\n  for j in range(i + 1):\n    add(t[:, 4 * i + j], 1.0)"),
    ("sometimes_empty", 5, "for i in range(9):\n  v = 2.0\n  for j in range(i):\n    v = 3.0\n  add(t[:, i], v)"),
    ("first_is_odd", 3, "for i in range(40):\n  add(t[:, i], 5.0 if i == 0 else 1.0)"),
    ("ragged_end", 6, "for i in range(0, 48, 5):\n  add_tile(t[:, i : min(i + 5, 48)], copy(t[:, : min(5, 48 - i)]))"),
    ("flag", 3, "first = True\nfor i in range(40):\n  add(t[:, i], 5.0 if first else 1.0)\n  first = False"),
    ("used_after", 4, "for i in range(40):\n  add(t[:, i], 1.0)\nadd(t[:, i + 2], 7.0)"),
    ("value", 6, "for i in range(6):\n  add(t[:, i], i * 0.5)"),
    ("counter", 8, "n = 0\nfor i in range(8):\n  add(t[:, n // 4], 1.0)\n  n += 1"),
    ("counter_in_a_list", 8, "n = [0]\nfor i in range(8):\n  add(t[:, n[0] // 4], 1.0)\n  n[0] += 1"),
    ("iterator", 6, "it = iter([0, 0, 0, 1, 2, 2])\nfor i in range(6):\n  add(t[:, next(it)], 1.0)"),
    ("previous_index", 8, "last = 9\nfor i in range(8):\n  add_tile(t[:, i], t[:, last])\n  last = i"),
    ("previous_tile", 17, "last = copy(t[:, 9])\nfor i in range(8):\n  now = copy(t[:, i])\n  add_tile(t[:, i], last)\n  last = now"),
    ("swap", 10, "a, b = t[:, 0], t[:, 1]\nfor i in range(10):\n  add_tile(a, b)\n  a, b = b, a"),
    ("list_of_tiles", 10, "c = []\nfor i in range(5):\n  c.append(copy(t[:, i]))\nfor i in range(5):\n  add_tile(t[:, i], c[4 - i])"),
    ("break", 7, "for i in range(40):\n  add(t[:, i], 1.0)\n  if i == 6:\n    break"),
    ("break_at_once", 1, "for i in range(40):\n  add(t[:, i], 1.0)\n  break"),
    ("caught", 6, "for i in range(6):\n  try:\n    v = [1.0, 2.0][i]\n  except BaseException:\n    v = 9.0\n  add(t[:, i], v)"),
    ("default_argument", 8, "def f(n=[]):\n  n.append(0)\n  return len(n) // 4\nfor i in range(8):\n  add(t[:, f()], 1.0)"),
    ("class_variable", 8, "class C:\n  seen = ''\nc = C()\ndel C\nfor i in range(8):\n  type(c).seen += 'x'\n  add(t[:, len(c.seen) // 4], 1.0)"),
    ("keyword_default", 8, "def f(*, n=[]):\n  n.append(0)\n  return len(n) // 4\nfor i in range(8):\n  add(t[:, f()], 1.0)"),
    ("bound_method", 8, "pop = [3, 2, 2, 1, 1, 0, 0, 0].pop\nfor i in range(8):\n  add(t[:, pop()], 1.0)"),
    ("private_name", 8, "__n = 0\nfor i in range(8):\n  add(t[:, __n // 4], 1.0)\n  __n += 1"),
    ("generator", 30, "import numpy\nr = numpy.random.default_rng(1)\nfor i in range(30):\n  add(t[:, int(r.random() < 0.1)], 1.0)"),
    ("numpy_random", 30, "import numpy\nnumpy.random.seed(0)\nfor i in range(30):\n  add(t[:, int(numpy.random.rand() < 0.1)], 1.0)"),
    ("random", 30, "import random\nrandom.seed(0)\nfor i in range(30):\n  add(t[:, int(random.random() < 0.3)], 1.0)"),
    ("harmless_objects", 1, "import enum, functools, math, numpy\nE = enum.Enum('E', 'a b')\nkept = E.a, numpy.dtype('f4'), numpy.add, math.sin, {1}, functools.partial(add)\nfor i in range(40):\n  kept[5](t[:, i], 1.0)"),
    ("enumerate", 5, "for n, i in enumerate(range(3, 8)):\n  add(t[:, i], n // 3)"),
    ("carried", 3, "s = copy(t[:, 0])\nfor i in range(40):\n  add_tile(s, t[:, i])\n  add_tile(t[:, i + 1], s if i >= 0 else None)"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "most", "body"), LOOPS, ids=[name for name, *_ in LOOPS])
def test_a_loop_does_what_python_would(name, most, body):
    text = HELPERS + kernel("x", f"t = nl.load(x)\n{body}\nreturn stored(t)")
    expected = X.copy()
    exec(body, {**NUMPY_HELPERS, "t": expected})
    np.testing.assert_array_equal(run(text, X)[0], expected)
    assert len(re.findall(r"nisa\.tensor_", emit(text, "nki", SHAPES))) <= most


ACCUMULATIONS = {
    "automatic": "for k in range(6):\n  for j in range(2):\n    product(k, j)",
    "inner": "for j in range(2):\n  for k in range(6):\n    product(k, j)",
    "flattened": "for n in range(12):\n  product(n // 2, n % 2)",
    "unrolled": "for k in (0, 1, 2, 3, 4, 5):\n  for j in range(2):\n    product(k, j)",
    "after_zeros": "nisa.memset(p, 0)\nfor k in range(6):\n  for j in range(2):\n    product(k, j)",
    "by_comparison": "for k in range(6):\n  for j in range(2):\n    product(k, j, accumulate=k > 0)",
    "by_negation": "for k in range(6):\n  for j in range(2):\n    product(k, j, accumulate=not k == 0)",
}


@pytest.mark.parametrize("name", ACCUMULATIONS)
def test_the_first_matmul_into_a_place_replaces_and_later_ones_add(name):
    setup = """
        t = nl.load(x).reshape((4, 6, 8))
        p = nl.ndarray((8, 2, 4), nl.float32, buffer=nl.psum)
        def product(k, j, **flags):
            nisa.nc_matmul(p[:, j], t[:, k], t[:, k, 4 * j : 4 * j + 4], **flags)
        """
    text = kernel("x", f"{textwrap.dedent(setup)}{ACCUMULATIONS[name]}\nreturn stored(p)")
    rows = X.reshape(24, 8)
    np.testing.assert_array_equal(run(text, X)[0].reshape(8, 8), rows.T @ rows)


def test_a_tile_declared_outside_a_loop_keeps_its_values():
    body = """
        out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm)
        for _ in range(2):
            window = nl.ndarray((4, 24), x.dtype)
            for i in range(24):
                nisa.dma_copy(window[:, i], x[:, i])
                nisa.dma_copy(out[:, 2 * i], window[:, i])
                nisa.dma_copy(out[:, 2 * i + 1], window[:, i // 2])
        return out
        """
    expected = np.stack([X[:, :24], X[:, np.arange(24) // 2]], axis=-1).reshape(X.shape)
    np.testing.assert_array_equal(run(kernel("x", body), X)[0], expected)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_registers_steer_loops(trips):
    body = """
        t, left = nl.load(x), nl.load(n)
        count = nisa.register_alloc()
        nisa.register_load(count, n)
        for i in nl.dynamic_range(count):
            nisa.dma_copy(t[:, nl.ds(i, 1)], x[:, nl.ds(2 * i + 1, 1)])
        while count:
            nisa.tensor_scalar(t, t, nl.multiply, 2.0)
            nisa.tensor_scalar(left, left, nl.subtract, 1)
            nisa.register_load(count, left)
        nisa.register_move(count, 77)
        nisa.register_store(left, count)
        return stored(t), stored(left)
        """
    expected = X.copy()
    expected[:, :trips] = X[:, 1 : 2 * trips : 2]
    text, n = kernel("x, n", body), np.array([[trips]], np.int32)
    for model in (text, emit(text, "nki", [*SHAPES, "i32[1,1]"])):
        result, last = run(model, X, n)
        np.testing.assert_array_equal(result, expected * 2**trips)
        assert last == 77


def test_a_dynamic_axis_becomes_a_bir_dynamic_for_axis_and_a_test_a_bir_affine_predicate():
    body = """
        t, count = nl.load(x), nisa.register_alloc()
        nisa.register_load(count, n)
        for _ in nl.dynamic_range(count):
            nisa.tensor_scalar(t, t, nl.add, 1.0)
        while count:
            nisa.tensor_scalar(t, t, nl.multiply, 2.0)
            nisa.register_move(count, 0)
        return stored(t)
        """
    graph = emit(kernel("x, n", body), "isa", [*SHAPES, "i32[1,1]"])
    assert "DynamicAxis(" in graph and "AffinePredicate(" in graph
    bir = emit(graph, "bir")
    assert re.search(r'"DynamicForLoopAxis":.*IntRuntimeValueKind', bir)
    assert re.search(r'"cond":.*IntRuntimeValueKind', bir)
    np.testing.assert_array_equal(run(bir, X, np.array([[3]], np.int32))[0], 2 * (X + 3))


def test_state_in_a_neighbouring_module_is_seen(tmp_path):
    counter = "n = 0\ndef quarter():\n  global n\n  n += 1\n  return (n - 1) // 4\n"
    body = (
        "t = nl.load(x)\nfor i in range(12):\n  add(t[:, counter.quarter()], 1)\nreturn stored(t)"
    )
    (tmp_path / "counter.py").write_text(counter)
    (tmp_path / "k.py").write_text("import counter\n" + HELPERS + kernel("x", body))
    np.testing.assert_array_equal(run(tmp_path / "k.py", X)[0], X + 4 * (np.arange(48) < 3))


def test_written_nki_may_nest_deeper_than_python_allows_in_one_function():
    body = """
        t = nl.load(x)
        def descend(depth):
            for _ in nl.dynamic_range(2 if depth % 10 == 0 else 1):
                descend(depth + 1) if depth < 25 else nisa.tensor_scalar(t, t, nl.add, 1.0)
        descend(0)
        return stored(t)
        """
    for stage in ("nki", "isa"):
        np.testing.assert_array_equal(run(emit(kernel("x", body), stage, SHAPES), X)[0], X + 8)


def test_an_endless_loop_may_break_but_not_unroll():
    body = """t, seen = nl.load(x), []
for i in range(2**32):
  seen.append(nisa.tensor_scalar(t, t, nl.add, 1.0))
  if len(seen) == {}:
    break
return stored(t)"""
    np.testing.assert_array_equal(run(kernel("x", body.format(5)), X)[0], X + 5)
    assert "unrolls to more than" in refusal(kernel("x", body.format(-1)), X)
