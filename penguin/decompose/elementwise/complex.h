// complex64 as pairs of float32 values.
#pragma once

#include "penguin/decompose/elementwise/formula.h"

typedef struct Complex {
  Value re, im;
} Complex;

// A function with a complex result; `re` has no tensor if there is no such. Unary ones ignore w.
Complex complex_function(ScalarOp op, Complex z, Complex w);
Value complex_abs(Complex z);
// Orders by the real parts, then by the imaginary ones.
Value complex_compare(ScalarOp op, Complex z, Complex w);
Complex complex_where(Value condition, Complex on_true, Complex on_false);
