"""--weights: the load part gives the same values, and never a slower call."""

import json

import numpy as np
import pytest
import reference_ops as ops
from harness import emit, estimate, run_with_report, save_model, tonga
from program import Program, assert_matches, stored_array
from test_in_place import count, take

RNG = np.random.default_rng(0)
BY_ROWS = ops.DotAxes([], [], [1], [1])  # as PyTorch keeps a linear layer's weight


def small(*shape):
    return RNG.integers(-2, 3, shape)


def linear(p, x, w):
    return ops.dot(p, x, p.convert(w, "bf16"), BY_ROWS, "f32")


def layer(rows=96, width=640):
    """Four weights that are cast, joined, turned and multiplied, then one activation."""
    p = Program()
    halves = [p.input("f32", small(width // 2, width)) for _ in range(2)]
    gain, factor = p.input("f32", small(width)), p.input("f32", small(width))
    y = linear(p, p.input("bf16", small(rows, width)), ops.concatenate(p, halves, 0))
    scale = ops.broadcast(p, p.binary("multiply", gain, factor), y.shape, [1])
    return p, [p.binary("multiply", y, scale)]


def checked(p, outputs, model, flags=()):
    result = run_with_report(model, *map(stored_array, p.inputs), flags=flags)
    assert_matches(result.outputs, outputs)
    return result.report


@pytest.mark.parametrize("flags", [["-O0"], ["-O1"], ["-O2"], ["-O3"], ["--target", "trn2"]])
def test_the_load_part_keeps_the_values(flags):
    p, outputs = layer()
    assert checked(p, outputs, p.text(outputs), ["--weights", "0:4", *flags])["load_time_ns"] > 0


@pytest.mark.parametrize("weights", ["0:1", "1:3,4:", ":", "2:2"])
def test_any_inputs_may_be_weights(weights):
    p, outputs = layer()
    checked(p, outputs, p.text(outputs), ["--weights", weights])


def test_the_call_reads_only_what_was_prepared():
    p, outputs = layer(128, 2048)
    plain, prepared = (estimate(p.text(outputs), f) for f in ([], ["--weights", "0:4"]))
    assert plain["load_time_ns"] == 0
    assert prepared["hbm_read_bytes"] < 1.25 * 2 * 2048 * 2048
    assert prepared["time_ns"] < 0.6 * plain["time_ns"]


@pytest.mark.parametrize("width", [1024, 4096])
def test_narrow_weights_are_not_widened(width):
    p = Program()
    w = p.input("i8", small(width, width))
    y = ops.dot(
        p,
        p.input("bf16", small(1, width)),
        p.convert(w, "bf16"),
        ops.DotAxes([], [], [1], [0]),
        "f32",
    )
    plain, prepared = (estimate(p.text([y]), f) for f in ([], ["--weights", "0:1"]))
    assert prepared["time_ns"] <= plain["time_ns"]
    assert prepared["hbm_read_bytes"] < 1.1 * width * width


def test_layers_that_share_a_weight_share_its_copy():
    p = Program()
    w, x, y = (p.input("bf16", small(rows, 1024)) for rows in (1024, 64, 64))
    model = p.text([linear(p, x, w), linear(p, y, w)])
    _, load = json.loads(emit(model, "bir", ["--weights", "0:1"]))["functions"]
    assert len(load["outputs"]) == 1


@pytest.mark.parametrize(("rows", "first", "step"), [(8, 0, 1), (700, 2, -1)])
def test_a_scan_prepares_its_stacked_weights(rows, first, step):
    p = Program()
    stack, x = p.input("f32", small(3, 512, 512)), p.input("bf16", small(rows, 512))

    def scaled(i, y):
        return p.binary("multiply", y, ops.broadcast(p, p.convert(i, "f32"), y.shape, []))

    def block(i, total):
        return [p.binary("add", total, scaled(i, linear(p, x, take(p, stack, i))))]

    outputs = count(p, 3, [p.input("f32", small(rows, 512))], block, first, step)
    plain = estimate(p.text(outputs))
    prepared = checked(p, outputs, p.text(outputs), ["--weights", "0:1"])
    assert plain["hbm_read_bytes"] - prepared["hbm_read_bytes"] >= 3 * 512 * 512 * 2


def test_a_donated_input_is_no_weight():
    p = Program()
    w = p.input("f32", small(256, 256))
    p.donations[w] = 0
    outputs = [p.binary("add", w, w), linear(p, p.input("bf16", small(64, 256)), w)]
    assert checked(p, outputs, p.text(outputs), ["--weights", "0:1"])["load_time_ns"] == 0


def test_a_model_that_only_just_fits_still_does():
    p = Program()
    w = p.input("f32", small(1024, 1024))
    outputs = [ops.dot(p, p.input("f32", small(8, 1024)), w, BY_ROWS, "f32")]
    target = json.dumps({"base": "trn1", "hbm_bytes": 6 << 20})
    checked(p, outputs, p.text(outputs), ["--weights", "0:1", "--target", target])


def test_a_weight_may_decide_a_loop():
    p = Program()
    limits, x = p.input("i32", [2, 3]), p.input("f32", small(8, 8))
    zero, one = p.constant("i32", 0), p.constant("i32", 1)
    (limit,) = ops.reduce(p, [limits], [zero], [0], lambda a, b: [p.binary("add", a, b)])
    outputs = ops.repeat(
        p,
        [zero, x],
        lambda i, _: [p.compare("LT", i, limit)],
        lambda i, y: [p.binary("add", i, one), p.binary("add", y, x)],
    )
    assert checked(p, outputs, p.text(outputs), ["--weights", "0:1"])["load_time_ns"] > 0
    assert not estimate(p.text(outputs), ["--weights", "0:1", "--random", "1"])["assumptions"]


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa", "nki", "bir"])
def test_each_stage_keeps_its_load_part(stage):
    p, outputs = layer()
    model, flags = p.text(outputs), ["--weights", "0:4"]
    direct, saved = estimate(model, flags), checked(p, outputs, emit(model, stage, flags))
    assert saved["load_time_ns"] > 0
    for key in () if stage == "nki" else ("time_ns", "load_time_ns"):
        assert saved[key] == direct[key]


@pytest.mark.parametrize("weights", ["3", "2:1", "0:6", "-1:2", "0:1,", "a:b", "0: 1", ""])
def test_bad_ranges_are_refused(weights, tmp_path):
    p, outputs = layer(2, 8)
    model = save_model(tmp_path, p.text(outputs))
    assert "--weights" in tonga("estimate", model, f"--weights={weights}", status=2).stderr
