// Recognises the constants that are index arithmetic: np.arange(n), and np.tril(np.ones(...)).
#include <string.h>

#include "penguin/simplify/rewriter.h"

enum { LEAST_SIDE = 128 }; // a smaller mask hides no whole tile

// Element (row, column) is `inside` where column - row is from `first` to `last`, else `outside`.
typedef struct Band {
  int64_t first, last;
  Scalar inside, outside;
} Band;

static Scalar on_diagonal(const Tensor *matrix, int64_t columns, int64_t diagonal) {
  int64_t index = diagonal < 0 ? -diagonal * columns : diagonal;
  return scalar_load(matrix->dtype,
                     (const char *)matrix->data + index * dtype_bytes(matrix->dtype));
}

static bool find_band(const Tensor *matrix, int64_t rows, int64_t columns, Band *band) {
  size_t bytes = dtype_bytes(matrix->dtype), row_bytes = columns * bytes;
  const char *data = matrix->data;
  for (int64_t row = 1; row < rows; row++, data += row_bytes)
    if (memcmp(data, data + row_bytes + bytes, row_bytes - bytes) != 0)
      return false;
  *band = (Band){columns, columns, .outside = on_diagonal(matrix, columns, columns - 1)};
  for (int64_t diagonal = columns - 1; diagonal > -rows; diagonal--) {
    Scalar value = on_diagonal(matrix, columns, diagonal);
    if (value.bits == band->outside.bits)
      continue;
    if (band->first == columns)
      *band = (Band){diagonal + 1, diagonal, value, band->outside};
    if (band->first != diagonal + 1 || value.bits != band->inside.bits)
      return false;
    band->first = diagonal;
  }
  return band->first != columns;
}

static Tensor *build_band(Builder *b, const Tensor *matrix) {
  Shape shape = matrix->shape;
  if (shape.rank < 2 || dtype_bytes(matrix->dtype) > 4 || dtype_is_fp8(matrix->dtype))
    return NULL;
  int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
  Band band;
  if (rows < LEAST_SIDE || columns < LEAST_SIDE || rows * columns != tensor_elements(matrix) ||
      !find_band(matrix, rows, columns, &band))
    return NULL;
  Tensor *diagonal =
      build_binary(b, SCALAR_SUBTRACT, build_iota(b, DTYPE_I32, shape, shape.rank - 1),
                   build_iota(b, DTYPE_I32, shape, shape.rank - 2));
  Tensor *is_inside = build_with_int(b, SCALAR_LESS_EQUAL, diagonal, band.last);
  if (band.first > 1 - rows)
    is_inside = build_binary(b, SCALAR_AND, is_inside,
                             build_with_int(b, SCALAR_GREATER_EQUAL, diagonal, band.first));
  return build_select(b, is_inside, build_splat(b, band.inside, shape),
                      build_splat(b, band.outside, shape));
}

static Tensor *build_range(Builder *b, const Tensor *vector) {
  int64_t count = tensor_elements(vector);
  int axis = dims_find(vector->shape, count);
  if (vector->dtype != DTYPE_I32 || count < LEAST_SIDE || axis < 0)
    return NULL;
  const int32_t *values = vector->data;
  for (int64_t i = 1; i < count; i++)
    if (values[i] != values[0] + i)
      return NULL;
  return build_with_int(b, SCALAR_ADD, build_iota(b, DTYPE_I32, vector->shape, axis), values[0]);
}

Tensor *match_index_constant(Rewriter *r, const Stmt *stmt) {
  if (stmt->op.kind != OP_ELEMENTWISE && stmt->op.kind != OP_BROADCAST &&
      stmt->op.kind != OP_SLICE && stmt->op.kind != OP_COPY)
    return NULL;
  for (int i = 0; i < stmt->op.srcs.count; i++) {
    const Tensor *source = stmt->op.srcs.items[i];
    if (source->kind != TENSOR_CONSTANT || !source->data || source->attributes.count)
      continue;
    Tensor *computed = build_range(r->b, source);
    computed = computed ? computed : build_band(r->b, source);
    if (computed)
      return rebuild_with_source(r, stmt, i, computed);
  }
  return NULL;
}
