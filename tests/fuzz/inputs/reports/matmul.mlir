// --target=trn2
// --lnc=1
// --weights=1:2
// --trace-window=0:100
// --O=2
// A small model
module @jit_f {
  func.func public @main(%arg0: tensor<4x8xf32> loc("x"), %arg1: tensor<8x4xf32> loc("w")) -> (tensor<4x4xf32>) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32> loc(#loc1)
    %c = stablehlo.constant dense<1.500000e+00> : tensor<4x4xf32> // the bias
    %1 = stablehlo.add %0, %c : tensor<4x4xf32>
    return %1 : tensor<4x4xf32>
  }
}
#loc1 = loc("café/f.py":3:4)
