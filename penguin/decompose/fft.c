// Fourier transforms as matrix products: Cooley-Tukey with a radix that fills the Tensor engine,
// and Bluestein's convolution for lengths without such a factor.
#include "penguin/decompose/structural.h"

#include <math.h>

enum { LONGEST_DIRECT = 512 }; // up to here, one matrix costs less than a split's transposes

// exp(sign * 2 pi i * turns / period). Whole turns go exactly, before anything is rounded.
static Tensor *unit_roots(Builder *b, Tensor *turns, int64_t period, int sign) {
  turns = build_with_int(b, SCALAR_ADD, turns, period / 2);
  turns = build_with_int(b, SCALAR_REMAINDER, turns, period);
  turns = build_convert(b, build_with_int(b, SCALAR_SUBTRACT, turns, period / 2), DTYPE_F32);
  Tensor *angle = build_with_float(b, SCALAR_MULTIPLY, turns, sign * 2 * M_PI / (double)period);
  Tensor *cosine = build_unary(b, SCALAR_COS, angle);
  return build_binary(b, SCALAR_COMPLEX, cosine, build_unary(b, SCALAR_SIN, angle));
}

static Tensor *twiddles(Builder *b, Shape shape, int64_t period, int sign) {
  Tensor *row = build_iota(b, DTYPE_I32, shape, 0), *column = build_iota(b, DTYPE_I32, shape, 1);
  return unit_roots(b, build_binary(b, SCALAR_MULTIPLY, row, column), period, sign);
}

// Transforms axis 1, which becomes the last.
static Tensor *transform_directly(Builder *b, Tensor *x, int sign) {
  int64_t length = x->shape.dims[1];
  Tensor *matrix = twiddles(b, DIMS(length, length), length, sign);
  return build_dot(b, DTYPE_C64, x, matrix,
                   &(DotAxes){.lhs_contract = DIMS(1), .rhs_contract = DIMS(0)});
}

// Multiplies each row by the same factors.
static Tensor *scale_rows(Builder *b, Tensor *x, Tensor *factors) {
  return build_binary(b, SCALAR_MULTIPLY, x, build_spread(b, factors, x->shape, DIMS(0)));
}

static Tensor *transform_rows(Builder *b, Tensor *x, int sign);

static Tensor *transform_by_chirp(Builder *b, Tensor *x, int sign) {
  int64_t length = x->shape.dims[1], padded = 1;
  while (padded < 2 * length - 1)
    padded *= 2;
  Tensor *zero = build_int(b, DTYPE_C64, 0);
  Tensor *k = build_convert(b, build_iota(b, DTYPE_I32, DIMS(length), 0), DTYPE_I64);
  Tensor *chirp = unit_roots(b, build_binary(b, SCALAR_MULTIPLY, k, k), 2 * length, sign);

  Tensor *taps = build_unary(b, SCALAR_CONJ, chirp);
  Tensor *mirrored = build_reverse(b, build_slice(b, taps, 0, 1, length - 1, 1), DIMS(0));
  mirrored = build_pad_axis(b, mirrored, zero, 0, padded - 2 * length + 1, 0);
  taps = build_reshape(b, build_concatenate(b, TENSORS(taps, mirrored), 0), DIMS(1, padded));
  Tensor *response = build_reshape(b, transform_rows(b, taps, -1), DIMS(padded));
  response = build_with_float(b, SCALAR_MULTIPLY, response, 1 / (double)padded);

  x = build_pad_axis(b, scale_rows(b, x, chirp), zero, 1, 0, padded - length);
  x = transform_rows(b, scale_rows(b, transform_rows(b, x, -1), response), 1);
  return scale_rows(b, build_slice(b, x, 1, 0, length, 1), chirp);
}

// The unnormalised transform of each row of a matrix.
static Tensor *transform_rows(Builder *b, Tensor *x, int sign) {
  int64_t rows = x->shape.dims[0], length = x->shape.dims[1], radix = PARTITIONS;
  if (length == 1)
    return x;
  if (length <= LONGEST_DIRECT)
    return transform_directly(b, x, sign);
  require_int32(b, 2 * length);
  while (length % radix)
    radix--;
  if (radix == 1)
    return transform_by_chirp(b, x, sign);
  int64_t rest = length / radix;
  x = transform_directly(b, build_reshape(b, x, DIMS(rows, radix, rest)), sign);
  x = build_transpose(b, scale_rows(b, x, twiddles(b, DIMS(rest, radix), length, sign)),
                      DIMS(0, 2, 1));
  x = transform_rows(b, build_reshape(b, x, DIMS(rows * radix, rest)), sign);
  x = build_transpose(b, build_reshape(b, x, DIMS(rows, radix, rest)), DIMS(0, 2, 1));
  return build_reshape(b, x, DIMS(rows, length));
}

static Tensor *transform_axis(Builder *b, Tensor *x, int axis, int sign) {
  int64_t length = x->shape.dims[axis];
  Shape order = dims_join(b, dims_others(x->shape.rank, DIMS(axis)), DIMS(axis));
  Tensor *moved = build_transpose(b, x, order);
  Tensor *rows = build_reshape(b, moved, DIMS(tensor_elements(x) / length, length));
  rows = build_reshape(b, transform_rows(b, rows, sign), moved->shape);
  return build_transpose(b, rows, dims_inverse(order));
}

// The whole spectrum of a real signal, from its first half along the last axis.
static Tensor *complete_spectrum(Builder *b, Tensor *half, int64_t length) {
  int last = half->shape.rank - 1;
  if (length <= 2)
    return half;
  Tensor *mirrored =
      build_reverse(b, build_slice(b, half, last, 1, (length - 1) / 2, 1), DIMS(last));
  return build_concatenate(b, TENSORS(half, build_unary(b, SCALAR_CONJ, mirrored)), last);
}

bool decompose_fft(Builder *b, const Stmt *stmt, Tensor **results) {
  enum { FFT, RFFT, IFFT, IRFFT };
  static const char *const TYPES[] = {"FFT", "RFFT", "IFFT", "IRFFT", NULL};
  int type = op_choice(b, stmt, "fft_type", TYPES), sign = type < IFFT ? -1 : 1;
  Shape lengths = op_ints(b->context, stmt, "fft_length");
  Tensor *x = build_convert(b, src_of(stmt, 0), DTYPE_C64);
  int last = x->shape.rank - 1, first = x->shape.rank - lengths.rank;
  int64_t length = lengths.dims[lengths.rank - 1];

  if (type != IRFFT)
    x = transform_axis(b, x, last, sign);
  if (type == RFFT)
    x = build_slice(b, x, last, 0, length / 2 + 1, 1);
  for (int axis = first; axis < last; axis++)
    x = transform_axis(b, x, axis, sign);
  if (type == IRFFT)
    x = build_unary(b, SCALAR_REAL, transform_axis(b, complete_spectrum(b, x, length), last, sign));
  if (sign > 0)
    x = build_with_float(b, SCALAR_MULTIPLY, x, 1 / (double)dims_product(lengths));
  return set_results(b, stmt, results, TENSORS(x));
}
