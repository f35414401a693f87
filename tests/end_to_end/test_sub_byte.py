"""Integers of 2 and 4 bits, and fp4."""

import itertools

import numpy as np
import pytest
from harness import bf16, emit, estimate, module, refusal, run, typed
from test_instruction_choice import every_level, matmul

FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def values_of(element):
    """In the order of their codes."""
    if element == "f4E2M1FN":
        return FP4
    count = 2 ** int(element[-1])
    codes = np.arange(count, dtype=np.uint8)
    return codes if "u" in element else np.int8(codes - count * (codes >= count // 2))


def chain(source, *steps):
    """A model of one input, whose result is that of each (op, type) in turn."""
    lines, name, last = [], "%arg0", source
    for i, (op, result) in enumerate(steps):
        lines.append(f"%{i} = stablehlo.{op} {name} : ({last}) -> {result}")
        name, last = f"%{i}", result
    return module("\n".join(lines), [source], {name: last})


@pytest.mark.parametrize("element", ["i4", "ui4", "i2", "ui2"])
def test_arithmetic_wraps_at_the_types_own_width(element):
    values, bits = values_of(element), int(element[-1])
    count = len(values)
    pairs = list(itertools.product(range(count), repeat=2))
    signed = values_of(element.removeprefix("u")).tolist()
    number = values.tolist()
    ops = {  # on codes
        "add": lambda a, b: a + b,
        "multiply": lambda a, b: a * b,
        "maximum": lambda a, b: max(number[a], number[b]),
        "divide": lambda a, b: int(number[a] / number[b]) if b else -1,
        "shift_left": lambda a, b: a << b,
        "shift_right_logical": lambda a, b: a >> b,
        "shift_right_arithmetic": lambda a, b: signed[a] >> b,
        "not": lambda a, _: ~a,
        "popcnt": lambda a, _: a.bit_count(),
        "count_leading_zeros": lambda a, _: bits - a.bit_length(),
    }
    vector, unary = typed([len(pairs)], element), ("not", "popcnt", "count_leading_zeros")
    body = [f"%{op} = stablehlo.{op} %arg0{', %arg1' * (op not in unary)} : {vector}" for op in ops]
    model = module("\n".join(body), [vector] * 2, {f"%{op}": vector for op in ops})
    for got, (op, rule) in zip(run(model, *values[np.transpose(pairs)]), ops.items(), strict=True):
        np.testing.assert_array_equal(got, [values[rule(*pair) % count] for pair in pairs], op)


def test_floats_saturate_and_integers_wrap():
    def narrowed(x, element):
        return run(chain(typed([5], element), ("convert", typed([5], "i4"))), x)[0].tolist()

    assert narrowed(np.float32([np.nan, 99, -1e9, -7.9, 7.9]), "f32") == [0, 7, -8, -7, 7]
    assert narrowed(np.int32([8, 16, -9, 1000, -1]), "i32") == [-8, 0, 7, -8, -1]


def test_fp4_rounds_ties_to_even():
    ties = (FP4[:7] + FP4[1:8]) / 2
    x = np.float32([*ties, *np.nextafter(ties, 9), *-np.nextafter(ties, 0), np.inf, -7, np.nan])
    wanted = np.float32([0, 1, 1, 2, 2, 4, 4, *FP4[1:8], *FP4[8:15], 6, -6, -0.0])
    (got,) = run(chain(typed(x.shape), ("convert", typed(x.shape, "f4E2M1FN"))), x)
    np.testing.assert_array_equal(got.view("u4"), wanted.view("u4"))


@pytest.mark.parametrize("element", ["i4", "ui2", "f4E2M1FN"])
def test_bitcasts_put_the_first_element_in_the_lowest_bits(element):
    words, values = np.uint16([0x3210, 0x7654, 0xBA98, 0xFEDC, 0x81]), values_of(element)
    bits = len(values).bit_length() - 1
    wanted = values[words[:, None] >> np.arange(0, 16, bits) & len(values) - 1]
    wide, narrow = typed([5], "ui16"), typed(wanted.shape, element)
    assert run(chain(wide, ("bitcast_convert", narrow)), words)[0].tobytes() == wanted.tobytes()
    assert (run(chain(narrow, ("bitcast_convert", wide)), wanted)[0] == words).all()


def test_constants_loops_and_saved_stages_keep_rows_of_odd_length():
    rows = typed([2, 3], "i4")
    body = f"""%c = stablehlo.constant dense<[[1, -2, 3], [-8, 7, 0]]> : {rows}
    %first = stablehlo.constant dense<-3> : tensor<i4>
    %r:2 = stablehlo.while(%i = %first, %x = %arg0) : tensor<i4>, {rows} cond {{
      %go = stablehlo.compare LT, %i, %arg1 : (tensor<i4>, tensor<i4>) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %one = stablehlo.constant dense<1> : tensor<i4>
      %next = stablehlo.add %i, %one : tensor<i4>
      %sum = stablehlo.add %x, %c : {rows}
      stablehlo.return %next, %sum : tensor<i4>, {rows}
    }}"""
    model = module(body, [rows, "tensor<i4>"], {"%r#0": "tensor<i4>", "%r#1": rows})
    x = np.int8([[0, 1, 2], [3, 4, 5]])
    for form in model, emit(model, "bir"):
        last, total = run(form, x, np.int8(0))
        assert (last, total.tolist()) == (0, [[3, -5, -5], [-5, -7, 5]])
    assert "is not a int4" in refusal(model, x + 3, np.int8(0))


def test_weights_are_read_packed():
    def bytes_read(element):
        x, w, wide = typed([8, 512], "bf16"), typed([512, 512], element), typed([512, 512], "bf16")
        body = f"""%w = stablehlo.convert %arg1 : ({w}) -> {wide}
        %y = stablehlo.dot %arg0, %w : ({x}, {wide}) -> {x}"""
        return estimate(module(body, [x, w], {"%y": x}))["hbm_read_bytes"]

    assert bytes_read("i4") < 0.6 * bytes_read("i8")


@every_level
@pytest.mark.parametrize(("element", "columns"), [("i4", 2200), ("ui2", 1052), ("f4E2M1FN", 518)])
def test_wide_weights_are_unpacked_as_they_are_used(element, columns, flags):
    random = np.random.default_rng(0)
    x, weights = random.integers(-3, 4, (3, 300)), random.choice(values_of(element), (300, columns))
    model = matmul(3, 300, columns, ("bf16", element), "f32", "bf16")
    np.testing.assert_array_equal(run(model, bf16(x), weights, flags=flags)[0], x @ weights)


def test_four_bit_weights_take_little_longer_than_bytes():
    nibbles, whole = (
        estimate(matmul(4, 4096, 4096, ("bf16", element), "f32", "bf16"))["time_ns"]
        for element in ("i4", "i8")
    )
    assert nibbles < 1.5 * whole
