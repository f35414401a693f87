func.func @main(%x: tensor<2048x256xbf16>, %w: tensor<256x512xbf16>) -> tensor<2048x512xbf16> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<2048x256xbf16>, tensor<256x512xbf16>) -> tensor<2048x512xbf16>
  return %y : tensor<2048x512xbf16>
}
