// What the factorisations and solvers share. Their matrices are [batch, row, column].
#pragma once

#include "penguin/decompose/indexing.h"

enum { MOST_PANEL_ROWS = 64 };
enum { BATCH, ROW, COLUMN };

static inline Tensor *conjugate(Builder *b, Tensor *x) {
  return x->dtype == DTYPE_C64 ? build_unary(b, SCALAR_CONJ, x) : x;
}

static inline Tensor *real_of(Builder *b, Tensor *x) {
  return x->dtype == DTYPE_C64 ? build_unary(b, SCALAR_REAL, x) : x;
}

// Compares each element's index along an axis with an int32 scalar.
static inline Tensor *index_is(Builder *b, Shape shape, int axis, ScalarOp relation,
                               Tensor *bound) {
  Tensor *index = build_iota(b, DTYPE_F32, shape, axis);
  return build_binary(b, relation, index, build_convert(b, bound, DTYPE_F32));
}

static inline Tensor *transpose_if(Builder *b, bool condition, Tensor *x) {
  return condition ? build_transpose(b, x, DIMS(BATCH, COLUMN, ROW)) : x;
}

static inline Tensor *as_matrices(Builder *b, const Stmt *stmt, Tensor *x) {
  require(b, stmt, dtype_is_float(x->dtype) || x->dtype == DTYPE_C64,
          "its operands must be matrices of floats or complex numbers");
  int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
  return build_reshape(b, build_widen(b, x),
                       DIMS(tensor_elements(x) / rows / columns, rows, columns));
}

// Compares each element's row with its column.
static inline Tensor *row_is(Builder *b, Shape shape, ScalarOp relation) {
  Tensor *row = build_iota(b, DTYPE_F32, shape, ROW);
  return build_binary(b, relation, row, build_iota(b, DTYPE_F32, shape, COLUMN));
}

static inline Tensor *fold_rows(Builder *b, ScalarOp op, Tensor *x) {
  return build_reshape(b, build_fold(b, op, x, DIMS(COLUMN)),
                       DIMS(x->shape.dims[BATCH], x->shape.dims[ROW], 1));
}

static inline Tensor *with_each(Builder *b, ScalarOp op, Tensor *x, Tensor *smaller) {
  return build_binary(b, op, x, build_fill(b, build_convert(b, smaller, x->dtype), x->shape));
}

static inline Tensor *or_zero(Builder *b, Tensor *condition, Tensor *x) {
  return build_select(b, condition, x, build_int(b, x->dtype, 0));
}

static inline Tensor *set_row(Builder *b, Tensor *x, Tensor *at, Tensor *row) {
  return build_select(b, index_is(b, x->shape, ROW, SCALAR_EQUAL, at), build_fill(b, row, x->shape),
                      x);
}

static inline Tensor *adjoint(Builder *b, Tensor *x) {
  return conjugate(b, transpose_if(b, true, x));
}

static inline Tensor *matrix_product(Builder *b, Tensor *x, Tensor *y) {
  return build_dot(b, x->dtype, x, y,
                   &(DotAxes){DIMS(BATCH), DIMS(COLUMN), DIMS(BATCH), DIMS(ROW)});
}

// With zeros, if the axis is shorter than that.
static inline Tensor *padded_to(Builder *b, Tensor *x, int axis, int64_t length) {
  int64_t missing = length - x->shape.dims[axis];
  return missing > 0 ? build_pad_axis(b, x, build_int(b, x->dtype, 0), axis, 0, missing) : x;
}

// Each matrix's rows in its own order, which holds an int32 for each.
static inline Tensor *take_rows(Builder *b, Tensor *x, Tensor *order) {
  int64_t rows = x->shape.dims[ROW], columns = x->shape.dims[COLUMN];
  Addressing at = {build_reshape(b, order, DIMS(x->shape.dims[BATCH], rows)), columns,
                   DIMS(rows * columns, 0), DIMS(columns), DIMS(1)};
  return build_indirect_load(b, x, &at);
}
