"""Models on the two physical cores of a logical core. Every run has the hazard checker on."""

import json

import numpy as np
import pytest
import reference_ops as ops
import test_in_place
from harness import emit, estimate, refusal, run, run_with_report, save_model, tonga
from program import Program, assert_matches, stored_array
from random_programs import EAGER_PAIR, generate
from test_collectives import collective, ids, program, reducer, whole_floats
from test_in_place import MATMUL, small

EAGER, TRN2 = ["--target", EAGER_PAIR], ["--target", "trn2"]
SAME_LAUNCH = ["--target", '{"base": "trn2", "pair_launch_ns": 0}']


def inputs_of(p):
    return [stored_array(x) for x in p.inputs]


def traffic_by_core(report):
    return [core["hbm_read_bytes"] + core["hbm_write_bytes"] for core in report["per_core"]]


def check_divided(p, outputs, flags=EAGER):
    result = run_with_report(p.text(outputs), *inputs_of(p), flags=flags)
    assert_matches(result.outputs, outputs)
    first, second = traffic_by_core(result.report)
    assert second > 0.6 * first
    return result.report


def odd_matmul(p):
    return [
        ops.dot(p, p.input("f32", small(257, 65)), p.input("f32", small(65, 301)), MATMUL, "f32")
    ]


def positions(p):
    x = p.input("i32", small(512, 6))
    return [p.binary("add", x, p.iota("i32", x.shape, axis)) for axis in (0, 1)]


def one_sum(p):
    x = p.input("f32", small(512, 200))
    return ops.reduce(p, [x], [p.constant("f32", 0)], [0, 1], lambda a, b: [p.binary("add", a, b)])


def deep_matmul(p):
    x, y = p.input("bf16", small(4096, 3)), p.input("bf16", small(4096, 3))
    return [ops.dot(p, x, y, ops.DotAxes([], [], [0], [0]), "f32")]


def turned(p):
    x = p.input("f32", small(256, 256))
    for _ in range(3):
        x = test_in_place.clip(p, ops.dot(p, x, x, MATMUL, "f32"))
    return [x]


def copied(p):
    return [p.input("f32", small(1001))]


def reversed_rows(p):
    return [ops.reverse(p, p.input("f32", small(300, 100)), [0, 1])]


@pytest.mark.parametrize(
    "case", [odd_matmul, positions, one_sum, deep_matmul, turned, copied, reversed_rows]
)
def test_both_cores_share_the_work(case):
    p = Program()
    check_divided(p, case(p))


@pytest.mark.parametrize("case", test_in_place.CASES)
def test_loops_and_updates_in_place(case):
    p = Program()
    p.check(case(p), EAGER)


def test_an_update_in_place_reads_none_of_the_other_core_s_elements():
    """The large tensor makes the program worth dividing."""
    row, large, index = "tensor<5x6xf32>", "tensor<2048x1024xf32>", "tensor<i32>"
    model = f"""func.func @main(%x: {row} {{tf.aliasing_output = 0 : i32}}, %y: {row})
        -> ({row}, {large}) {{
      %large = stablehlo.iota dim = 0 : {large}
      %zero = stablehlo.constant dense<0> : {index}
      %r:2 = stablehlo.while(%i = %zero, %v = %x) : {index}, {row} cond {{
        %n = stablehlo.constant dense<5> : {index}
        %c = stablehlo.compare LT, %i, %n : ({index}, {index}) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : {index}
        %j = stablehlo.add %i, %one : {index}
        %turned = stablehlo.reverse %y, dims = [0] : {row}
        %w = stablehlo.add %v, %turned : {row}
        stablehlo.return %j, %w : {index}, {row}
      }}
      return %r#1, %large : {row}, {large}
    }}"""
    x, y = (small(5, 6).astype(np.float32) for _ in range(2))
    np.testing.assert_array_equal(run(model, x, y, flags=["-O0", *TRN2])[0], x + 5 * y[::-1])


@pytest.mark.parametrize("level", ["-O1", "-O2"])
def test_the_cores_meet_within_a_slow_path(level):
    """An infinite update makes a scatter sum its rows again, in several nests."""
    p, rows = Program(), small(33, 508).astype(float)
    rows[5, 7] = np.inf
    operands = [p.input("f32", small(8, 33)), p.input("i32", small(508) + 3), p.input("f32", rows)]
    indexing = ops.Indexing([0], [0], [], [], [0], 1)
    results = ops.scatter(p, operands, indexing, [1, 33], lambda a, b: [p.binary("add", a, b)])
    p.check(results, [level, *EAGER])


@pytest.mark.parametrize("seed", range(100, 124))
def test_random_programs(seed):
    p, outputs = generate(seed)
    p.check(outputs, [f"-O{seed % 4}", *EAGER])


@pytest.mark.parametrize("width", [6, 7])
@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"])
def test_collectives_join_devices(op, width):
    x, y = whole_floats(3, 3, width), whole_floats(3, 128, 128)
    attributes, region, expected = {
        "all_reduce": ("", reducer("add", "f32"), np.stack([x.sum(0)] * 3)),
        "all_gather": (", all_gather_dim = 0", "", np.stack([x.reshape(9, width)] * 3)),
        "reduce_scatter": (", scatter_dimension = 0", reducer("add", "f32"), x.sum(0)[:, None]),
        "all_to_all": (
            ", split_dimension = 0, concat_dimension = 0, split_count = 3",
            "",
            x.swapaxes(0, 1),
        ),
    }[op]
    model = collective(op, ids([[0, 1, 2]]) + attributes, x, expected, region, replicas=3)
    # Work beside the collective, so that the second cores do not idle.
    result, big = f"tensor<{expected.shape[1]}x{width}xf32>", "tensor<128x128xf32>"
    model = model.replace(f") -> {result} {{\n", f", %w: {big}) -> ({result}, {big}) {{\n")
    model = model.replace(
        f"return %y : {result}",
        f"%z = stablehlo.negate %y : {result}\n%v = stablehlo.negate %w : {big}\nreturn %z, %v : {result}, {big}",
    )
    ran = run_with_report(model, x, y, flags=EAGER)
    assert ran.report["cores"] == 6 and all(traffic_by_core(ran.report))
    np.testing.assert_array_equal(ran.outputs[0], -expected)


@pytest.mark.parametrize("flags", [EAGER, TRN2])
def test_an_id_is_the_devices(flags):
    rows = "tensor<512xui32>"
    body = f"""%r = stablehlo.replica_id : tensor<ui32>
    %b = stablehlo.broadcast_in_dim %r, dims = [] : (tensor<ui32>) -> {rows}
    %y = stablehlo.add %x, %b : {rows}"""
    x = np.zeros((3, 512), np.uint32)
    (y,) = run(program(body, rows, rows, replicas=3), x, flags=flags)
    np.testing.assert_array_equal(y, x + np.arange(3)[:, None])


def test_a_print_happens_once():
    p = Program()
    (x,) = turned(p)
    p.lines.append(
        f'stablehlo.custom_call @AwsNeuronDevicePrint({x.name}) {{backend_config = "turned", has_side_effect = true}} : ({x.type}) -> ()'
    )
    assert run_with_report(p.text([x]), *inputs_of(p), flags=EAGER).stdout.count("turned") == 1


def test_the_checker_misses_no_barrier():
    p = Program()
    saved = emit(p.text(turned(p)), "bir", EAGER)
    pairs = '"replica_groups": [[0, 1]]'
    assert pairs in json.dumps(json.loads(saved))
    alone = json.dumps(json.loads(saved)).replace(pairs, '"replica_groups": [[0], [1]]')
    assert "two cores share" in refusal(alone, *inputs_of(p))


def layers(p, count, rows=2048, width=2048):
    x, w = (p.input("bf16", np.zeros(shape)) for shape in ((rows, width), (width, width)))
    for _ in range(count):
        x = p.op("dot", [x, w], x.array)
    return p.text([x])


def test_twice_the_cores_nearly_halve_the_time():
    model = layers(Program(), 3)
    one, two = (estimate(model, [*SAME_LAUNCH, *lnc]) for lnc in (["--lnc", "1"], []))
    assert (one["cores"], two["cores"]) == (1, 2)
    assert one["time_ns"] > 1.84 * two["time_ns"]
    assert two["flops"] == pytest.approx(one["flops"], rel=0.05)


@pytest.mark.parametrize(("stack_rate", "limit"), [(200, 200), (10_000, 2 * 16 * 23)])
def test_the_cores_have_their_own_dma_engines_and_one_stack(stack_rate, limit):
    rows = "tensor<8192x8192xf32>"
    model = program(f"%y = stablehlo.negate %x : {rows}", rows, rows, replicas=1)
    target = json.dumps({"base": "trn2", "hbm_stack_bytes_per_ns": stack_rate})
    report = estimate(model, ["--target", target])
    assert 0.8 * limit < 2 * 4 * 8192**2 / report["time_ns"] <= limit


def test_a_tiny_program_leaves_the_second_core_idle():
    one, two = (estimate(layers(Program(), 2, 8, 16), [*SAME_LAUNCH, "--lnc", n]) for n in "12")
    assert traffic_by_core(two)[1] == 0
    assert two["time_ns"] < one["time_ns"] + 1000


def test_shared_tensors_take_turns_in_hbm():
    room = json.dumps({"base": "trn2", "hbm_bytes": 6 * 2048 * 2048 * 2})
    p = Program()
    x = p.input("bf16", np.zeros((2048, 2048)))
    for _ in range(12):
        x = p.op("dot", [x, x], x.array)
    assert estimate(p.text([x]), ["--target", room, "--check-hazards"])["cores"] == 2


@pytest.mark.parametrize("stage", ["penguin", "graph", "isa", "bir"])
@pytest.mark.parametrize("lnc", [1, 2])
def test_a_saved_file_keeps_its_count(stage, lnc):
    p = Program()
    outputs = turned(p) + positions(p)
    saved = emit(p.text(outputs), stage, [*EAGER, "--lnc", str(lnc)])
    result = run_with_report(saved, *inputs_of(p))
    assert result.report["cores"] == lnc
    assert_matches(result.outputs, outputs)


def test_counts_that_cannot_be(tmp_path):
    model = layers(Program(), 1, 8, 16)
    saved = emit(model, "bir", TRN2)
    for text, flags, words in [
        (model, ["--lnc", "2"], "trn1 cannot have 2 cores"),
        (model, [*TRN2, "--lnc", "3"], "cannot have 3 cores"),
        (saved, ["--lnc", "1"], "compiled with --lnc 2"),
    ]:
        assert words in tonga("estimate", save_model(tmp_path, text), *flags, status=2).stderr
    many = program("%y = stablehlo.negate %x : tensor<f32>", "tensor<f32>", "tensor<f32>", 1024)
    assert "--lnc 1" in tonga("estimate", save_model(tmp_path, many), *TRN2, status=1).stderr
