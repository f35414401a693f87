// A custom operator. From the top of the checkout:
//
//   cc -shared -fPIC examples/custom_op/leaky_relu.c -o leaky_relu.so
//   build/tonga run examples/custom_op/model.mlir --random 0 --custom-op leaky_relu.so
#include <stdint.h>

// The operands, then the results, then the scalar attributes in the order of their names.
void leaky_relu(const float *x, float *y, int64_t count, float slope) {
  for (int64_t i = 0; i < count; i++)
    y[i] = x[i] < 0 ? slope * x[i] : x[i];
}
