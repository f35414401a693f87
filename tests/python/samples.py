"""Small models as text, which need no framework."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
KERNEL = ROOT / "examples" / "nki_linear_gelu.py"

MATMUL = """
func.func @main(%x: tensor<64x96xf32> loc("x"), %w: tensor<96x32xf32> loc("w")) -> tensor<64x32xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<64x96xf32>, tensor<96x32xf32>) -> tensor<64x32xf32>
  return %0 : tensor<64x32xf32>
}
"""

ENDLESS = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.while(%y = %x) : tensor<f32>
  cond {
    %more = stablehlo.compare GE, %y, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %y, %x : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %0 : tensor<f32>
}
"""


def doubling(tensor):
    return f"""func.func @main(%x: tensor<{tensor}>) -> tensor<{tensor}> {{
      %0 = stablehlo.add %x, %x : tensor<{tensor}>
      return %0 : tensor<{tensor}> }}"""


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


X, W = random(64, 96), random(96, 32, seed=1)
