import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, bf16, emit, module, round_bf16, run, run_with_report, tonga
from models import CONTROL_FLOW, LOG_SUM, SUBTRACT, TRANSFORMER

ROW, SQUARE = "tensor<4xf32>", "tensor<32x32xf32>"
HALF = ("--vs", "--auto-cast", "all", "--auto-cast-type", "fp16")

LAYER = module(
    f"""%0 = stablehlo.add %arg0, %arg0 : {SQUARE} loc("net.py":1:1)
        %1 = stablehlo.dot %0, %arg1 : ({SQUARE}, {SQUARE}) -> {SQUARE} loc("net.py":2:1)
        %2 = stablehlo.tanh %1 : {SQUARE} loc("net.py":3:1)""",
    [SQUARE, SQUARE],
    {"%2": SQUARE},
)

# Multiplies x by a factor until its first element reaches a bound.
GROWTH = f"""\
func.func @main(%x: {ROW}, %factor: {ROW}, %bound: tensor<1xf32>) -> {ROW} {{
  %0 = stablehlo.while(%v = %x) : {ROW}
  cond {{
    %head = stablehlo.slice %v [0:1] : ({ROW}) -> tensor<1xf32>
    %less = stablehlo.compare LT, %head, %bound : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
    %more = stablehlo.reshape %less : (tensor<1xi1>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %next = stablehlo.multiply %v, %factor : {ROW}
    stablehlo.return %next : {ROW}
  }}
  return %0 : {ROW}
}}
"""


def diff(model, inputs, *flags, status=0):
    """Return the JSON and the text."""
    Path("model.mlir").write_text(model)
    np.savez("inputs.npz", *(np.asarray(x, getattr(x, "dtype", np.float32)) for x in inputs))
    words = ("model.mlir", "--inputs", "inputs.npz", "--json", "d.json", "--check-hazards")
    text = tonga("diff", *words, "--verify-each", *flags, status=status).stdout
    return json.loads(Path("d.json").read_text()), text


def kind(finding):
    return finding["op"].split(".")[0]


def test_a_cast_parts_at_the_matmul_by_its_rounding_error():
    Path("net.py").write_text("y = x + x\nz = y @ w\nreturn tanh(z)\n")
    x, w = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    found, text = diff(LAYER, [x, w], "--vs", "--auto-cast", "matmult", "--rtol", "1e-4", status=3)
    assert found["parting"] == found["first_difference"]
    assert (kind(found["parting"]), found["parting"]["source"]) == ("dot", "net.py:2")
    error = np.abs(round_bf16(2 * x) @ round_bf16(w) - 2 * x @ w).max()
    assert found["parting"]["error"]["max_absolute_error"] == pytest.approx(error, rel=1e-3)
    assert re.search(r"First op where they part: dot\S* at net.py:2\n +2 \| z = y @ w", text)
    assert "B: --target trn1 -O2 --auto-cast matmult" in text

    found, _ = diff(LAYER, [x, w], "--vs", "--auto-cast", "matmult", "--rtol", "0.2")
    assert found["parting"] is None
    assert kind(found["first_difference"]) == "dot"


def test_a_cast_is_not_blamed_for_its_rounding_but_a_cancellation_after_it_is():
    body = f"""%0 = stablehlo.dot %arg0, %arg1 : ({SQUARE}, {SQUARE}) -> {SQUARE}
               %1 = stablehlo.subtract %0, %arg2 : {SQUARE}"""
    model = module(body, [SQUARE] * 3, {"%1": SQUARE})
    x, w, noise = np.random.default_rng(0).standard_normal((3, 32, 32), np.float32)
    found, text = diff(model, [x, w, noise], "--vs", "--auto-cast", "matmult")
    assert (kind(found["first_difference"]), found["parting"]) == ("dot", None)
    assert "matches (rtol 0.03" in text
    assert "ULP" not in text
    found, _ = diff(model, [x, w, x @ w + noise / 100], "--vs", "--auto-cast", "matmult", status=3)
    assert kind(found["parting"]) == "subtract"


def test_logits_are_judged_by_their_spread_and_not_their_offset():
    """Both runs give about -100, where bfloat16 steps by 0.5, but one has lost the third input."""
    row = "tensor<64xbf16>"
    body = f"""%0 = stablehlo.add %arg1, %arg2 : {row}
               %1 = stablehlo.subtract %0, %arg1 : {row}
               %2 = stablehlo.add %arg0, %1 : {row}"""
    model = module(body, [row] * 3, {"%2": row})
    logits = bf16(np.random.default_rng(0).normal(-100, 4, 64))
    for lost, status in (0.25, 0), (2.75, 3):
        inputs = [logits, bf16(np.full(64, 4096.0)), bf16(np.full(64, lost))]
        found, text = diff(model, inputs, "-O0", "--vs", "--promote-f32", status=status)
        assert found["outputs"][0]["max_absolute_error"] == pytest.approx(lost, abs=0.26)
        assert re.search(r"around -(99|100)", text)
    assert kind(found["parting"]) == "subtract"


def test_the_float32_twin_rounds_only_at_the_end():
    row, bits = "tensor<8xbf16>", "tensor<8xui16>"
    body = f"""%zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %trips = stablehlo.constant dense<64> : tensor<i32>
      %step = stablehlo.constant dense<[1.0, 0.5, 1.0, 0.5, 1.0, 0.5, 1.0, 0.5]> : {row}
      %0:2 = stablehlo.while(%i = %zero, %sum = %arg0) : tensor<i32>, {row}
      cond {{
        %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %one : tensor<i32>
        %more = stablehlo.add %sum, %step : {row}
        stablehlo.return %next, %more : tensor<i32>, {row}
      }}
      %1 = stablehlo.bitcast_convert %0#1 : ({row}) -> {bits}"""
    model, start = module(body, [row], {"%0#1": row, "%1": bits}), bf16(np.full(8, 1024.0))
    assert (run(model, start)[0] == 1024).all()
    total, pattern = run(model, start, flags=["--promote-f32"])
    assert total.tolist() == [1088, 1056] * 4
    assert (pattern == bf16(total).view(np.uint16)).all()


@pytest.mark.parametrize("name", ["dot", "dot.1", "net.py:2", "head", "block.head", "h*d,tanh"])
def test_named_ops_stay_float32(name):
    model = LAYER.replace('loc("net.py":2:1)', 'loc("jit(f)/block/head/dot"("net.py":2:1))')
    x, w = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    flags = ["--auto-cast", "matmult", "--keep-f32", name]
    for form in model, emit(model, "penguin", flags):
        kept = run_with_report(form, x, w, flags=flags if form is model else ())
        np.testing.assert_allclose(kept.outputs[0], np.tanh(2 * x @ w), atol=1e-4)
        assert not kept.stderr


def test_a_name_that_matches_nothing_keeps_nothing_and_says_so():
    x, w = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    cast = run_with_report(LAYER, x, w, flags=["--auto-cast", "matmult", "--keep-f32", "do,t.py:2"])
    wanted = np.tanh(round_bf16(2 * x) @ round_bf16(w))
    np.testing.assert_allclose(cast.outputs[0], wanted, atol=1e-4)
    assert cast.stderr.count("NCC_WARG002") == 2


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_ops_are_compared_on_every_core(target):
    inputs = [[[1, 1, 1, 1], [1, 1, 1e6, 1]]]
    found, text = diff(LOG_SUM, inputs, *HALF, "--target", target, status=3)
    assert (kind(found["parting"]), found["parting"]["core"]) == ("log", 1)
    assert found["control_flow_differs_after"] is None
    assert "on core 1" in text


def test_the_second_configuration_inherits_from_the_first():
    inputs = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
    found, text = diff(LAYER, inputs, "--auto-cast", "matmult", "--vs", "--target", "inf2")
    assert "B: --target inf2 -O2 --auto-cast matmult" in text
    assert found["first_difference"] is None
    assert found["probes"] == 3


def test_a_loop_parts_and_overflows_on_a_late_trip():
    found, text = diff(GROWTH, [[1, 1, 1, 1], [2, 2, 2, 16], [100]], *HALF, status=3)
    first, second = found["configurations"]
    assert (kind(found["parting"]), found["parting"]["execution"]) == ("multiply", 4)
    assert first["first_infinity"] is None
    birth = second["first_infinity"]
    assert (birth["execution"], birth["count"], birth["first_index"]) == (4, 1, 3)
    assert found["control_flow_differs_after"] is None
    assert "on execution 4" in text


@pytest.mark.parametrize("flags", [HALF, (*HALF[1:], "--vs", "--auto-cast", "none")])
def test_comparing_stops_where_the_trips_differ(flags):
    found, _ = diff(GROWTH, [[1, 1, 1, 1], [2, 2, 2, 2], [8.001]], *flags, status=3)
    assert (kind(found["parting"]), found["parting"]["execution"]) == ("compare", 4)
    assert found["control_flow_differs_after"] == {
        key: value for key, value in found["parting"].items() if key != "error"
    }


def test_a_nan_is_blamed_on_the_op_that_makes_it():
    body = f"""%mask = stablehlo.constant dense<[0.0, 0xFF800000, 0.0, 0.0]> : {ROW}
               %0 = stablehlo.add %arg0, %mask : {ROW}
               %1 = stablehlo.abs %0 : {ROW}
               %2 = stablehlo.reverse %arg1, dims = [0] : {ROW}
               %3 = stablehlo.negate %2 : {ROW}
               %4 = stablehlo.exponential %arg0 : {ROW}
               %5 = stablehlo.subtract %4, %4 : {ROW}"""
    model = module(body, [ROW, ROW], {"%1": ROW, "%3": ROW, "%5": ROW})
    found, text = diff(model, [[1, 2, 100, 200], [0, np.nan, 0, 0]])
    (only,) = found["configurations"]
    assert kind(only["first_infinity"]) == "exponential"
    assert kind(only["first_nan"]) == "subtract"
    assert (only["first_nan"]["count"], only["first_nan"]["first_index"]) == (2, 2)
    assert "input1 already holds NaN, first at [1]" in text


def test_a_nan_is_found_on_any_core():
    found, _ = diff(LOG_SUM, [[[1, 2, 3, 4], [1, -2, 3, 4]]], "--vs", "--target", "trn2")
    assert found["parting"] is found["control_flow_differs_after"] is None
    for side in found["configurations"]:
        assert (kind(side["first_nan"]), side["first_nan"]["core"]) == ("log", 1)


def test_branches_and_written_infinities_raise_no_alarm():
    found, _ = diff(CONTROL_FLOW, [[1, 2, 3, 4], np.int32(3)], "-O0", "--vs", "-O2")
    assert found["first_difference"] is None
    assert not any(side["first_infinity"] or side["first_nan"] for side in found["configurations"])


def test_a_probe_keeps_its_shape_when_copies_are_dropped():
    values, indices = "tensor<5xf32>", "tensor<5xi32>"
    body = f"%0, %1 = chlo.top_k(%arg0, k = 5) : {values} -> ({values}, {indices})"
    model = module(body, [values], {"%0": values, "%1": indices})
    found, _ = diff(model, [[3, 1, 4, 1, 5]], "-O0", "--vs", "-O2")
    assert found["control_flow_differs_after"] is None


def test_a_difference_that_probes_hide_is_found_by_bisection():
    files = (TRANSFORMER / "model.mlir", "--inputs", TRANSFORMER / "inputs.npz", "--json", "-")
    found = json.loads(tonga("diff", *files, "--rtol", "0", "-O0", "--vs", "-O2", status=3).stdout)
    assert found["bisected"]
    assert found["configurations"][1]["probes_changed_outputs"]
    assert found["parting"]["source"] in ("generate.py:20", "generate.py:21")  # in the attention


def test_models_without_source_ops_compare_their_outputs():
    Path("model.json").write_text(emit(SUBTRACT, "bir"))
    shapes = ("bf16[128,512]", "bf16[128,512]", "f32[1,512]")
    kernel = (ROOT / "examples" / "nki_linear_gelu.py", "--shapes", *shapes)
    for model in ("model.json",), kernel:
        text = tonga("diff", *model, "--random", "0", "--vs", "--target", "inf2").stdout
        assert "matches exactly" in text
        assert "no source ops" in text


@pytest.mark.parametrize("flags", [("--trip-limit", "5", "--vs"), ("--vs", "--trip-limit", "5")])
def test_a_failure_in_either_run_is_reported(flags):
    Path("model.mlir").write_text(CONTROL_FLOW)
    np.savez("inputs.npz", np.zeros(4, np.float32), np.int32(9))
    words = ("diff", "model.mlir", "--inputs", "inputs.npz", "--json", "d.json")
    assert "--trip-limit" in tonga(*words, *flags, status=1).stderr
    assert not Path("d.json").exists()


@pytest.mark.parametrize("flags", ["--vs --vs", "--vs=1", "--vs --target trn9", "--trace t.json"])
def test_bad_usage(flags):
    tonga("diff", "model.mlir", "--random", "0", *flags.split(), status=2)
