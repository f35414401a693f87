"""Regions that the decomposers recognise, and near misses that must keep their own meaning."""

import numpy as np
import pytest
import reference_ops as ops
from elementwise import assert_same
from harness import emit, run
from program import FP8, Program

VALUES = [-np.inf, -3e38, -1, -1e-45, 1e-45, 1, 2, 3e38, np.inf]


def draw(shape, values=VALUES):
    return np.random.default_rng(0).choice(values, shape)


def test_combiners_that_only_resemble_a_fold():
    p = Program()
    x, start = p.input("i32", draw((4, 9), range(-9, 9))), p.constant("i32", 0)
    bodies = [
        lambda a, b: [p.binary("maximum", b, a)],
        lambda a, b: [p.binary("maximum", a, a)],
        lambda a, b: [p.binary("maximum", b, b)],
        lambda a, b: [p.binary("maximum", p.binary("maximum", a, b), p.constant("i32", 7))],
        lambda a, b: [[p.binary("add", a, b), b][1]],
    ]
    p.check([ops.reduce(p, [x], [start], [1], body)[0] for body in bodies])


def test_an_initial_value_that_is_another_folds_identity():
    p = Program()
    x = p.input("f32", draw((3, 40), [-3, -1, -2]))
    window = ops.Window([1, 40], [1, 1], [0, 39], [0, 0], [1, 1], [1, 1])
    results = []
    for op, other in ("maximum", "add"), ("minimum", "maximum"):
        start = p.identity(other, "f32")
        body = lambda a, b, op=op: [p.binary(op, a, b)]  # noqa: E731
        results += ops.reduce(p, [x], [start], [1], body)
        results += ops.reduce_window(p, [x], [start], window, body)
    p.check(results)


def choose_pair(p, better, tie):
    def body(x, i, y, j):
        is_tie = p.binary("and", p.compare("EQ", x, y), p.compare(tie, i, j))
        wins = p.binary("or", p.compare(better, x, y), p.compare("NE", x, x))
        wins = p.binary("or", wins, is_tie)
        return [p.select(wins, x, y), p.select(wins, i, j)]

    return body


@pytest.mark.parametrize("better, op", [("GT", "maximum"), ("LT", "minimum")])
def test_near_misses_of_argmax(better, op):
    p = Program()
    zeros = draw((6, 7), [0.0, -0.0])
    x = p.input("f32", np.concatenate([draw((6, 7)), zeros, draw((6, 7), [np.nan, 1, 1, 2])]))
    operands = [x, p.iota("i32", x.shape, 1)]
    initial = [p.identity(op, "f32"), p.constant("i32", 0)]
    results = []
    for tie in "LT", "GT":
        results += ops.reduce(p, operands, initial, [1], choose_pair(p, better, tie))
    for got, want in zip(run(p.text(results), x.array), results, strict=True):
        assert_same(got, want.array)


def test_near_misses_of_a_sort_by_keys():
    p = Program()
    x, y = p.input("f32", draw((2, 21))), p.input("f32", draw((2, 21), [1, 2, 3]))

    def chain(first, tie, second):
        return [
            p.binary("or", p.compare(*first), p.binary("and", p.compare(*tie), p.compare(*second)))
        ]

    def size(a):
        return p.op("abs", [a], abs(a.array))

    comparators = [
        lambda a, b, c, d: [p.compare("LT", b, a)],
        lambda a, b, c, d: [p.compare("GT", d, c)],
        lambda a, b, c, d: [p.compare("LT", size(a), size(b))],
        lambda a, b, c, d: chain(("LT", c, d), ("EQ", c, d), ("GT", a, b)),
        lambda a, b, c, d: chain(("LT", c, d), ("LE", c, d), ("GT", a, b)),
        lambda a, b, c, d: chain(("LT", c, d), ("EQ", a, b), ("LT", c, d)),
        lambda a, b, c, d: chain(("LT", c, d), ("NE", c, c), ("GT", a, b)),
    ]
    p.check([z for comparator in comparators for z in ops.sort(p, [x, y], 1, comparator)])


def test_the_total_order_of_fp8_has_both_nans():
    p = Program()
    codes = p.input("ui8", [0x7E, 0x00, 0xFE, 0x80, 0x3C, 0xFC])
    x = p.op("bitcast_convert", [codes], [np.nan, 0.0, -np.nan, -0.0, 1, -np.inf], element=FP8)
    operands = [x, p.iota("i32", x.shape, 0)]
    places = ops.sort(p, operands, 0, lambda a, b, *_: [p.compare("LT", a, b, total=True)])[1]
    assert places.array.tolist() == [2, 5, 3, 1, 4, 0]
    p.check([places])


def test_scatters_that_only_resemble_a_replacement():
    p = Program()
    x, updates = p.input("i32", np.arange(5)), p.input("i32", [10, 20, 30, 40])
    places, indexing = p.input("i32", [1, 3, 1, 1]), ops.Indexing([], [0], [], [], [0], 1)
    bodies = [
        lambda old, new: [new],
        lambda old, new: [old],
        lambda old, new: [p.binary("add", new, new)],
        lambda old, new: [p.binary("subtract", new, old)],
    ]
    p.check([ops.scatter(p, [x, places, updates], indexing, [1], body)[0] for body in bodies])


@pytest.mark.parametrize("step, is_counted", [(10, True), (100, False)])
def test_a_counter_that_wraps_has_no_known_trips(step, is_counted):
    p = Program()
    results = ops.repeat(
        p,
        [p.constant("i8", 0)],
        lambda i: [p.compare("LT", i, p.constant("i8", 120))],
        lambda i: [p.binary("add", i, p.constant("i8", step))],
    )
    assert ("While" not in emit(p.text(results), "graph")) == is_counted
    p.check(results)
