// What the factorisations and solvers share. Their matrices are [batch, row, column].
#pragma once

#include "penguin/decompose/structural.h"

enum { MOST_PANEL_ROWS = 64 };
enum { BATCH, ROW, COLUMN };

static inline Tensor *conjugate(Builder *b, Tensor *x) {
  return x->dtype == DTYPE_C64 ? build_unary(b, SCALAR_CONJ, x) : x;
}

static inline Tensor *real_part(Builder *b, Tensor *x) {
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
