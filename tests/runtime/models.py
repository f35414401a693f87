"""Small models for the tests of the command line."""

import numpy as np
from harness import ROOT, module, tensor_type

TRANSFORMER = ROOT / "examples" / "transformer"

X = np.arange(12, dtype=np.float32).reshape(3, 4)
Y = np.float32(0.5) * X * X

SUBTRACT = """\
func.func @main(%x: tensor<3x4xf32> loc("x"), %y: tensor<3x4xf32> loc("y")) -> tensor<3x4xf32> {
  %0 = stablehlo.subtract %x, %y : tensor<3x4xf32> loc("difference"("net.py":2:3))
  return %0 : tensor<3x4xf32>
}
"""

# Adds a constant table to x, n times, and takes one of two branches.
CONTROL_FLOW = """\
func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<4xf32> {
  %table = stablehlo.constant dense<[1.5, -2.0, 0x7F800000, 4.0]> : tensor<4xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare NE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %more = stablehlo.add %sum, %table : tensor<4xf32>
    stablehlo.return %next, %more : tensor<i32>, tensor<4xf32>
  }
  %1 = "stablehlo.case"(%n) ({
    stablehlo.return %x : tensor<4xf32>
  }, {
    %negated = stablehlo.negate %0#1 : tensor<4xf32>
    stablehlo.return %negated : tensor<4xf32>
  }) : (tensor<i32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
"""


def identity(array, element=None):
    type_ = tensor_type(array, element)
    return module("", [type_], {"%arg0": type_})


# Two cores sum the logarithms of their rows.
LOG_SUM = """\
module attributes {mhlo.num_replicas = 2 : i32} {
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.log %x : tensor<4xf32>
  %1 = "stablehlo.all_reduce"(%0) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
}
"""
