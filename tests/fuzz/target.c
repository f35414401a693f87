// Target files, and a model that uses every engine compiled for whatever chip they describe.
#include "tests/fuzz/fuzz.h"

static const char MODEL[] =
    "func.func @main(%a: tensor<130x40xf32>, %b: tensor<40x600xf32>) -> tensor<130xf32> {\n"
    "  %0 = stablehlo.dot %a, %b : (tensor<130x40xf32>, tensor<40x600xf32>) -> "
    "tensor<130x600xf32>\n"
    "  %1 = stablehlo.tanh %0 : tensor<130x600xf32>\n"
    "  %z = stablehlo.constant dense<0.0> : tensor<f32>\n"
    "  %2 = stablehlo.reduce(%1 init: %z) applies stablehlo.maximum across dimensions = [1]\n"
    "    : (tensor<130x600xf32>, tensor<f32>) -> tensor<130xf32>\n"
    "  return %2 : tensor<130xf32>\n"
    "}\n";

void fuzz(Context *context, Bytes input) {
  fuzz_model(context, MODEL_MLIR, (Bytes){MODEL, sizeof MODEL - 1}, fuzz_file(context, input));
}
