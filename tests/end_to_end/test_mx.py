"""QuantizeMX and block-scaled dots, bit for bit."""

import numpy as np
import pytest
from harness import bf16, emit, estimate, module, refusal, round_bf16, run, typed
from low_precision import (
    MX_NAMES,
    call,
    divided,
    model_of_call,
    pack,
    quantize,
    random_codes,
    scaled_dot,
    unpack,
)
from numpy.testing import assert_array_equal
from test_fp8 import FORMATS

TRN3 = ["--target", "trn3"]
E4, E5, SCALE = "f8E4M3FN", "f8E5M2", "f8E8M0FNU"
DOT = "__op$block_scaled_dot"


def spread_values(shape, seed=0):
    rng = np.random.default_rng(seed)
    return round_bf16(rng.standard_normal(shape) * np.exp2(rng.integers(-6, 6, shape)))


def quantized_types(shape, dim, data):
    return [
        typed(divided(shape, dim, 4 if data == "ui32" else 1), data),
        typed(divided(shape, dim, 32), "ui8"),
    ]


def dot_config(contracted, batch=((), ()), **more):
    sides = list(zip(("lhs", "rhs"), contracted, batch, strict=True))
    config = {f"{side}_contracting_dimensions": [dim] for side, dim, _ in sides}
    config |= {f"{side}_batch_dimensions": list(dims) for side, _, dims in sides}
    return {"scaled_dot_backend_config": config | more}


@pytest.mark.parametrize(
    ("shape", "dim", "element", "data"),
    [
        ((32,), 0, E4, "ui32"),
        ((640, 70), 0, E5, "ui32"),
        ((130, 512), -1, E4, "ui32"),
        ((3, 100, 5), 1, E4, E4),
        ((2, 3, 36), 2, E5, E5),
        ((128, 2100), 0, E4, E4),
        ((2100, 644), 1, E5, "ui32"),
        ((2101, 384), 1, E5, "ui32"),
    ],
)
def test_quantize(shape, dim, element, data):
    x = spread_values(shape)
    if x.ndim > 1:
        np.moveaxis(x, dim, -1)[0] = 0
        np.moveaxis(x, dim, -1)[1] *= 2.0**-126
        x = round_bf16(x)
    config = {"dtype": MX_NAMES[element], "dim": dim}
    results = quantized_types(shape, dim, data)
    model = model_of_call("QuantizeMX", [typed(shape, "bf16")], results, config)
    values, scales = run(model, bf16(x), flags=TRN3)
    if data == "ui32":
        values = FORMATS[element].values()[unpack(values, dim)]
    expected = quantize(x, dim, element)
    assert_array_equal(values, expected[0])
    assert_array_equal(scales, expected[1])


@pytest.mark.parametrize("dim", [0, 1])
def test_two_cores_each_quantize_half(dim):
    shape, config = (4096, 4096), {"dtype": MX_NAMES[E4], "dim": dim}
    results = quantized_types(shape, dim, "ui32")
    model = model_of_call("QuantizeMX", [typed(shape, "bf16")], results, config)
    one, two = (estimate(model, [*TRN3, "--lnc", count]) for count in "12")
    assert two["hbm_read_bytes"] < 1.1 * one["hbm_read_bytes"]
    assert one["time_ns"] > 1.5 * two["time_ns"]


@pytest.mark.parametrize(
    ("batch", "m", "n", "k", "contracted", "elements", "is_packed"),
    [
        ((), 1, 1, 32, (1, 1), (E4, E4), True),
        ((), 130, 131, 640, (0, 0), (E5, E5), True),
        ((), 7, 33, 100, (1, 0), (E4, E5), False),
        ((3,), 16, 10, 1024, (2, 1), (E4, E4), True),
        ((2, 2), 5, 6, 70, (2, 3), (E5, E4), False),
    ],
)
def test_scaled_dot(batch, m, n, k, contracted, elements, is_packed):
    rng = np.random.default_rng(1)
    codes = [random_codes(rng, (*batch, f, k), e) for f, e in zip((m, n), elements, strict=True)]
    scales = [rng.integers(120, 130, divided(x.shape, -1, 32), np.uint8) for x in codes]
    data = [pack(x, -1) if is_packed else x.view("V1") for x in codes]
    inputs = [np.moveaxis(x, -1, d) for x, d in zip(data + scales, contracted * 2, strict=True)]
    types = [*(("ui32",) * 2 if is_packed else elements), "ui8", "ui8"]
    config = dot_config(contracted, [range(len(batch))] * 2, element_dtype=MX_NAMES[elements[0]])
    arguments = [typed(x.shape, type_) for x, type_ in zip(inputs, types, strict=True)]
    model = model_of_call(DOT, arguments, [typed((*batch, m, n), "f32")], config)
    values = [FORMATS[e].values()[x] for x, e in zip(codes, elements, strict=True)]
    assert_array_equal(run(model, *inputs, flags=TRN3)[0], scaled_dot(*values, *scales))


@pytest.mark.parametrize(("small", "total"), [(1, 1), (2, 0)])
def test_the_third_block_is_added_before_the_second(small, total):
    """2^30 and -2^30 cancel. The 1 survives only if it is added after both."""
    lhs, scales = np.zeros((1, 512), "f4"), np.full((1, 16), 127, np.uint8)
    lhs[0, 0], lhs[0, 32 * small], lhs[0, 32 * (3 - small)] = 1, 1, -1
    lhs_scales = scales.copy()
    lhs_scales[0, [0, 3 - small]] += 30
    codes = np.where(lhs == 0, 0, np.where(lhs > 0, 0x38, 0xB8)).astype(np.uint8)
    types = [typed((1, 512), E4)] * 2 + [typed((1, 16), "ui8")] * 2
    model = model_of_call(DOT, types, [typed((1, 1))], dot_config((1, 1)))
    inputs = codes.view("V1"), np.full_like(codes, 0x38).view("V1"), lhs_scales, scales
    assert run(model, *inputs, flags=TRN3)[0] == total


def linear_layer(m, n, k):
    """With tuple results, each side in a type of its own, and an epilogue."""
    lines, operands = [], [{}, {}]
    for i, (shape, dim, element) in enumerate([((m, k), 1, E4), ((k, n), 0, E5)]):
        types = [typed(divided(shape, dim, 4), "ui32"), typed(divided(shape, dim, 32), SCALE)]
        pair, config = f"tuple<{', '.join(types)}>", {"dtype": MX_NAMES[element], "dim": dim}
        source = {f"%arg{i}": typed(shape, "bf16")}
        lines.append(f"%q{i} = {call('QuantizeMX', source, [pair], config)}")
        for j, type_ in enumerate(types):
            lines.append(f"%p{i}{j} = stablehlo.get_tuple_element %q{i}[{j}] : ({pair}) -> {type_}")
            operands[j][f"%p{i}{j}"] = type_
    result = typed((m, n), "bf16")
    lines.append(f"%y = {call(DOT, operands[0] | operands[1], [result], dot_config((1, 0)))}")
    lines.append(f"%z = stablehlo.abs %y : {result}")
    return module("\n".join(lines), [typed((m, k), "bf16"), typed((k, n), "bf16")], {"%z": result})


@pytest.mark.parametrize("stage", ["-O0", "-O3", "penguin", "graph", "isa", "bir", "nki"])
def test_quantized_layer_at_every_level_and_from_every_stage(stage):
    x, w = spread_values((48, 768), 2), spread_values((768, 36), 3)
    (lhs, lhs_scales), (rhs, rhs_scales) = quantize(x, 1, E4), quantize(w.T, 1, E5)
    model, is_level = linear_layer(48, 36, 768), stage.startswith("-O")
    model = model if is_level else emit(model, stage, TRN3)
    (y,) = run(model, bf16(x), bf16(w), flags=[*TRN3, stage] if is_level else [])
    assert_array_equal(y, abs(round_bf16(scaled_dot(lhs, rhs, lhs_scales, rhs_scales))))


def test_constant_operands():
    data, scales, result = typed((4, 64), E4), typed((4, 2), "ui8"), typed((4, 4), "f32")
    operands = {"%arg0": data, "%w": data, "%s": scales, "%t": scales}
    body = f"""%w = stablehlo.constant dense<1.5> : {data}
        %s = stablehlo.constant dense<128> : {scales}
        %t = stablehlo.constant dense<129> : {scales}
        %y = {call(DOT, operands, [result])}"""
    (y,) = run(module(body, [data], {"%y": result}), np.ones((4, 64), "f4"), flags=TRN3)
    assert_array_equal(y, np.full((4, 4), 64 * 1.5 * 2 * 4))


@pytest.mark.parametrize(
    ("target", "blocks", "is_mx"), [("trn3", 2, True), ("trn3", 4, False), ("trn2", 2, False)]
)
def test_composite_keeps_its_body_unless_it_is_mx(target, blocks, is_mx):
    types = [typed((8, 64), E5), typed((64, 6), E5)]
    types += [typed((8, blocks), SCALE), typed((blocks, 6), SCALE)]
    result = typed((8, 6), "f32")
    body = f"""%y = stablehlo.composite "xla.scaled_dot" %arg0, %arg1, %arg2, %arg3 {{
        composite_attributes = {{dimension_numbers = [[[1], [0]], [[], []]]}},
        decomposition = @body}} : ({", ".join(types)}) -> {result}"""
    callee = f"""func.func private @body({", ".join(f"%a{i}: {t}" for i, t in enumerate(types))})
        -> {result} {{ %c = stablehlo.constant dense<-1.0> : {result} return %c : {result} }} }}"""
    model = module(body, types, {"%y": result}).rstrip("}\n") + "\n}\n" + callee
    inputs = [np.full(shape, 2, "f4") for shape in [(8, 64), (64, 6), (8, blocks), (blocks, 6)]]
    (y,) = run(model, *inputs, flags=["--target", target])
    assert_array_equal(y, np.full((8, 6), 64 * 16 if is_mx else -1))


def test_large_scaled_dot_runs_at_three_times_the_bf16_peak():
    size = 4096
    types = [typed((size // 4, size), "ui32")] * 2 + [typed((size // 32, size), "ui8")] * 2
    config = dot_config((0, 0), element_dtype=MX_NAMES[E4])
    model = model_of_call(DOT, types, [typed((size, size), "bf16")], config)
    assert 3 < size**3 / 128**2 / estimate(model, [*TRN3, "--lnc", "1"])["cycles"] <= 4


X, WORDS, SCALES = typed((64, 8), "bf16"), typed((16, 8), "ui32"), typed((2, 8), "ui8")
QUANTIZE = {"arguments": [X], "results": [WORDS, SCALES], "config": {"dtype": MX_NAMES[E4]}}
SCALED = {
    "arguments": [WORDS, WORDS, SCALES, SCALES],
    "results": [typed((8, 8), "f32")],
    "config": dot_config((0, 0), element_dtype=MX_NAMES[E4]),
}


@pytest.mark.parametrize(
    ("code", "change"),
    [
        (36, {"config": None}),
        (36, {"config": "{dtype"}),
        (37, {"arguments": [X, X]}),
        (38, {"config": QUANTIZE["config"] | {"dim": 2}}),
        (39, {"config": QUANTIZE["config"] | {"block_size": 16}}),
        (40, {"config": QUANTIZE["config"] | {"scale_method": "MAX"}}),
        (41, {"arguments": [typed((64, 8), "f32")]}),
        (42, {"config": {}}),
        (42, {"results": [typed((64, 8), "ui32"), SCALES]}),
        (42, {"results": [WORDS, typed((2, 8), "f32")]}),
        (57, {"results": [WORDS]}),
        (58, {"arguments": [typed((62, 8), "bf16")]}),
    ],
)
def test_malformed_quantize(code, change):
    model = model_of_call("QuantizeMX", **(QUANTIZE | change))
    assert f"NCC_EVRF0{code}" in refusal(model, flags=TRN3)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        (43, {"arguments": [WORDS, WORDS]}),
        (44, {"arguments": [X, WORDS, SCALES, SCALES]}),
        (45, {"results": [typed((8, 8), "f16")]}),
        (46, {"arguments": [typed((16,), "ui32"), WORDS, SCALES, SCALES]}),
        (47, {"arguments": [WORDS, typed((16,), "ui32"), SCALES, SCALES]}),
        (48, {"config": dot_config((0, 0), ([1], []), element_dtype=MX_NAMES[E4])}),
        (49, {"config": "[1"}),
        (49, {"config": dot_config((0, 0))}),
        (50, {"arguments": [WORDS, typed((12, 8), "ui32"), SCALES, SCALES]}),
        (53, {"config": dot_config((0, 0), ([0], [0]), element_dtype=MX_NAMES[E4])}),
        (54, {"config": dot_config((0, 0), ([2], [2]))}),
        (55, {"config": dot_config((0, -1))}),
    ],
)
def test_malformed_scaled_dot(code, change):
    assert f"NCC_EVRF0{code}" in refusal(model_of_call(DOT, **(SCALED | change)), flags=TRN3)


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_older_chips_refuse_by_name(target):
    for name, parts in [("QuantizeMX", QUANTIZE), (DOT, SCALED)]:
        message = refusal(model_of_call(name, **parts), flags=["--target", target])
        assert f"{target} has no MX" in message
