// 2 * leaky_relu(x), where leaky_relu.c defines the custom call.
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = stablehlo.custom_call @leaky_relu(%x) {
    api_version = 4 : i32,
    backend_config = {count = 15 : i64, slope = 0.125 : f32}
  } : (tensor<3x5xf32>) -> tensor<3x5xf32>
  %1 = stablehlo.add %0, %0 : tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}
