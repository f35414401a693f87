"""Estimates of loops and branches that depend on data, against runs of the same programs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import tonga

BIG = "tensor<256x256xf32>"
X = np.full((256, 256), 0.001, np.float32)


def loop(condition):
    """Squares x while the condition holds of the counter %i and the input %n."""
    return f"""
func.func @main(%x: {BIG}, %n: tensor<i32>) -> {BIG} {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %limit = stablehlo.constant dense<20> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, {BIG}
  cond {{
    %wanted = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %allowed = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %both = stablehlo.and %wanted, %allowed : tensor<i1>
    stablehlo.return {condition} : tensor<i1>
  }} do {{
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.dot_general %y, %y, contracting_dims = [1] x [0] : ({BIG}, {BIG}) -> {BIG}
    stablehlo.return %next, %z : tensor<i32>, {BIG}
  }}
  return %0#1 : {BIG}
}}"""


def switch(*operations):
    sides = ", ".join(
        f"{{\n %r = stablehlo.{op} : {BIG}\n stablehlo.return %r : {BIG}\n}}" for op in operations
    )
    return f"""
func.func @main(%x: {BIG}, %n: tensor<i32>) -> {BIG} {{
  %0 = "stablehlo.case"(%n) ({sides}) : (tensor<i32>) -> {BIG}
  return %0 : {BIG}
}}"""


def report(command, *flags, n=None):
    if n is not None:
        np.savez("inputs.npz", X, np.int32(n))
        flags += ("--inputs", "inputs.npz")
    tonga(command, "model.mlir", *flags, "--json", "report.json")
    return json.loads(Path("report.json").read_text())


def test_a_loop_without_a_bound_is_refused_with_its_name_and_cost():
    Path("model.mlir").write_text(loop("%wanted"))
    message = tonga("estimate", "model.mlir", status=1).stderr
    name, cost = re.search(r"NCC_ESIM004.* of (\S+) \((\S+) us a trip\)", message).groups()
    short, long = report("run", n=10), report("run", n=30)
    assert float(cost) * 1e3 == pytest.approx((long["time_ns"] - short["time_ns"]) / 20, rel=0.02)
    assert report("estimate", "--trips", f"{name}=30")["time_ns"] == long["time_ns"]
    assert name in tonga("estimate", "model.mlir", "--trips", "other=3", status=2).stderr
    for bad in (name, f"{name}=-1", f"{name}=many"):
        tonga("estimate", "model.mlir", "--trips", bad, status=2)


@pytest.mark.parametrize("n", [0, 7])
@pytest.mark.parametrize("flags", [(), ("--check-hazards",)])
def test_a_loop_follows_the_inputs(n, flags):
    Path("model.mlir").write_text(loop("%wanted"))
    estimate = report("estimate", *flags, n=n)
    assert (estimate["time_ns"], estimate["assumptions"]) == (report("run", n=n)["time_ns"], [])


def test_a_loop_with_a_bound_is_taken_to_reach_it():
    Path("model.mlir").write_text(loop("%both"))
    estimate = report("estimate")
    assert estimate["time_ns"] == report("run", n=99)["time_ns"]
    assert "20 trips, its upper bound" in estimate["assumptions"][0]


def test_a_counted_loop_assumes_nothing():
    Path("model.mlir").write_text(loop("%allowed"))
    estimate = report("estimate")
    assert (estimate["time_ns"], estimate["assumptions"]) == (report("run", n=0)["time_ns"], [])


@pytest.mark.parametrize("slowest", range(3))
def test_a_branch_follows_the_inputs_or_takes_its_slowest_side(slowest):
    operations = ["negate %x", "abs %x"]
    operations.insert(slowest, "remainder %x, %x")
    Path("model.mlir").write_text(switch(*operations))
    times = [report("run", n=n)["time_ns"] for n in range(3)]
    assert [report("estimate", n=n)["time_ns"] for n in range(3)] == times
    estimate = report("estimate")
    assert estimate["time_ns"] == times[slowest] == max(times)
    assert "slowest branch" in estimate["assumptions"][0]
