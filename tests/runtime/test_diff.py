import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, emit, module, round_bf16, tonga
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
    found, text = diff(LAYER, [x, w], "--vs", "--auto-cast", "matmult", status=3)
    assert found["parting"] == found["first_difference"]
    assert (kind(found["parting"]), found["parting"]["source"]) == ("dot", "net.py:2")
    error = np.abs(round_bf16(2 * x) @ round_bf16(w) - 2 * x @ w).max()
    assert found["parting"]["error"]["max_absolute_error"] == pytest.approx(error, rel=1e-3)
    assert re.search(r"First op where they part: dot\S* at net.py:2\n +2 \| z = y @ w", text)
    assert "B: --target trn1 -O2 --auto-cast matmult" in text

    found, _ = diff(LAYER, [x, w], "--vs", "--auto-cast", "matmult", "--rtol", "0.2")
    assert found["parting"] is None
    assert kind(found["first_difference"]) == "dot"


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
