// QR factorisation by Householder reflections, and their product, in the form of LAPACK's geqrf and
// orgqr. Matrices are transposed, so that a reflection I - tau v v^H acts along rows. A loop works
// through a panel of rows, and two matrix products apply all its reflections to the others.
#include "penguin/decompose/matrices.h"

// A panel's reflections: row i of `vectors` is a v, and `taus` is [batch, row, 1].
typedef struct Reflections {
  Tensor *vectors, *taus;
} Reflections;

// Applies I - conj(tau) v v^H to every row.
static Tensor *reflect(Builder *b, Tensor *x, Tensor *v, Tensor *tau) {
  Tensor *along = fold_rows(b, SCALAR_ADD, with_each(b, SCALAR_MULTIPLY, x, conjugate(b, v)));
  along = with_each(b, SCALAR_MULTIPLY, along, conjugate(b, tau));
  return build_binary(b, SCALAR_SUBTRACT, x,
                      with_each(b, SCALAR_MULTIPLY, build_fill(b, along, x->shape), v));
}

// The factored rows hold each v after the diagonal, where it is 1.
static Tensor *vectors_in(Builder *b, Tensor *rows, Tensor *first_row) {
  Tensor *lead = build_binary(b, SCALAR_SUBTRACT, build_iota(b, DTYPE_F32, rows->shape, COLUMN),
                              build_iota(b, DTYPE_F32, rows->shape, ROW));
  Tensor *first = build_convert(b, first_row, DTYPE_F32);
  return build_select(b, build_binary(b, SCALAR_EQUAL, lead, first), build_int(b, rows->dtype, 1),
                      or_zero(b, build_binary(b, SCALAR_GREATER, lead, first), rows));
}

// Scaled, so that no square overflows. NaN if all are zero.
static Tensor *row_norm(Builder *b, Tensor *sizes) {
  Tensor *largest = fold_rows(b, SCALAR_MAXIMUM, sizes);
  Tensor *scaled = with_each(b, SCALAR_DIVIDE, sizes, largest);
  Tensor *sum = fold_rows(b, SCALAR_ADD, build_binary(b, SCALAR_MULTIPLY, scaled, scaled));
  return build_binary(b, SCALAR_MULTIPLY, largest, build_unary(b, SCALAR_SQRT, sum));
}

// Factors row `at` of the whole matrix. Where nothing is left to clear, tau is 0.
static Tensor *factor_row(Builder *b, Tensor *row, Tensor *at, Tensor **tau) {
  Shape shape = row->shape;
  Tensor *is_head = index_is(b, shape, COLUMN, SCALAR_EQUAL, at);
  Tensor *is_tail = index_is(b, shape, COLUMN, SCALAR_GREATER, at);
  Tensor *head = fold_rows(b, SCALAR_ADD, or_zero(b, is_head, row));
  Tensor *sizes = build_unary(b, SCALAR_ABS, row);
  Tensor *norm = row_norm(b, or_zero(b, build_binary(b, SCALAR_OR, is_head, is_tail), sizes));
  Tensor *to_clear = fold_rows(b, SCALAR_MAXIMUM, or_zero(b, is_tail, sizes));
  if (row->dtype == DTYPE_C64)
    to_clear = build_binary(b, SCALAR_MAXIMUM, to_clear,
                            build_unary(b, SCALAR_ABS, build_unary(b, SCALAR_IMAG, head)));
  Tensor *reflects = build_with_int(b, SCALAR_NOT_EQUAL, to_clear, 0);
  Tensor *is_negative = build_with_int(b, SCALAR_LESS, real_of(b, head), 0);
  Tensor *image = build_convert(
      b, build_select(b, is_negative, norm, build_with_int(b, SCALAR_MULTIPLY, norm, -1)),
      row->dtype);
  *tau =
      or_zero(b, reflects,
              build_binary(b, SCALAR_DIVIDE, build_binary(b, SCALAR_SUBTRACT, image, head), image));
  Tensor *tail = with_each(b, SCALAR_DIVIDE, row, build_binary(b, SCALAR_SUBTRACT, head, image));
  Tensor *factored =
      build_select(b, is_head, build_fill(b, image, shape), build_select(b, is_tail, tail, row));
  return build_select(b, build_fill(b, reflects, shape), factored, row);
}

// Gives the factored panel and its taus.
static Tensors factor_panel(Builder *b, Tensor *panel, Tensor *first_row) {
  Shape shape = panel->shape;
  Tensor *taus =
      build_fill(b, build_int(b, panel->dtype, 0), DIMS(shape.dims[BATCH], shape.dims[ROW], 1));
  CountedLoop loop = build_loop_begin(b, shape.dims[ROW], TENSORS(panel, taus));
  panel = loop.carried.items[0];
  Tensor *at = build_binary(b, SCALAR_ADD, first_row, loop.index), *tau = NULL;
  Tensor *row = factor_row(b, build_dynamic_slice(b, panel, ROW, loop.index, 1), at, &tau);
  panel = build_select(b, index_is(b, shape, ROW, SCALAR_GREATER, loop.index),
                       reflect(b, panel, vectors_in(b, row, at), tau), panel);
  return build_loop_end(b, &loop,
                        TENSORS(set_row(b, panel, loop.index, row),
                                set_row(b, loop.carried.items[1], loop.index, tau)));
}

// The rows u for which the reflections' adjoints, first to last, are together I - sum u v^H.
static Tensor *accumulate(Builder *b, Reflections panel) {
  Shape shape = panel.vectors->shape;
  Tensor *none = build_fill(b, build_int(b, panel.vectors->dtype, 0), shape);
  CountedLoop loop = build_loop_begin(b, shape.dims[ROW], TENSORS(none));
  Tensor *v = build_dynamic_slice(b, panel.vectors, ROW, loop.index, 1);
  Tensor *tau = build_dynamic_slice(b, panel.taus, ROW, loop.index, 1);
  Tensor *sum = set_row(b, reflect(b, loop.carried.items[0], v, tau), loop.index,
                        with_each(b, SCALAR_MULTIPLY, v, conjugate(b, tau)));
  return build_loop_end(b, &loop, TENSORS(sum)).items[0];
}

// Applies I - sum u v^H to every row.
static Tensor *reflect_by_block(Builder *b, Tensor *x, Tensor *u, Tensor *v) {
  DotAxes by_columns = {DIMS(BATCH), DIMS(COLUMN), DIMS(BATCH), DIMS(COLUMN)};
  Tensor *along = build_dot(b, x->dtype, x, conjugate(b, v), &by_columns);
  return build_binary(b, SCALAR_SUBTRACT, x, matrix_product(b, along, u));
}

static Tensor *as_source(Builder *b, const Stmt *stmt, Tensor *transposed) {
  const Shape *shape = &src_of(stmt, 0)->shape;
  transposed = build_slice(b, transposed, ROW, 0, shape->dims[shape->rank - 1], 1);
  return build_reshape(b, transpose_if(b, true, transposed), *shape);
}

bool decompose_qr(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = transpose_if(b, true, as_matrices(b, stmt, src_of(stmt, 0)));
  int64_t count = min64(x->shape.dims[ROW], x->shape.dims[COLUMN]);
  int64_t panels = ceil_div(count, MOST_PANEL_ROWS), height = ceil_div(count, panels);
  x = padded_to(b, x, ROW, panels * height);
  Tensor *taus =
      build_fill(b, build_int(b, x->dtype, 0), DIMS(x->shape.dims[BATCH], panels * height, 1));

  CountedLoop loop = build_loop_begin(b, panels, TENSORS(x, taus));
  x = loop.carried.items[0];
  Tensor *first_row = build_with_int(b, SCALAR_MULTIPLY, loop.index, height);
  Tensors panel = factor_panel(b, build_dynamic_slice(b, x, ROW, first_row, height), first_row);
  if (x->shape.dims[ROW] > height) {
    Reflections found = {vectors_in(b, panel.items[0], first_row), panel.items[1]};
    x = build_select(b, index_is(b, x->shape, ROW, SCALAR_GREATER, first_row),
                     reflect_by_block(b, x, accumulate(b, found), found.vectors), x);
  }
  Tensors done = build_loop_end(
      b, &loop,
      TENSORS(build_dynamic_update(b, x, ROW, first_row, panel.items[0]),
              build_dynamic_update(b, loop.carried.items[1], ROW, first_row, panel.items[1])));
  taus = build_reshape(b, build_slice(b, done.items[1], ROW, 0, count, 1), dst_of(stmt, 1)->shape);
  return set_results(b, stmt, results, TENSORS(as_source(b, stmt, done.items[0]), taus));
}

// The reflections act on the identity, last first. Those of padding have a tau of 0.
bool decompose_householder_product(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *rows = transpose_if(b, true, as_matrices(b, stmt, src_of(stmt, 0)));
  Tensor *x = build_convert(b, row_is(b, rows->shape, SCALAR_EQUAL), rows->dtype);
  int64_t batch = x->shape.dims[BATCH], count = tensor_elements(src_of(stmt, 1)) / batch;
  if (!count)
    return set_results(b, stmt, results, TENSORS(as_source(b, stmt, x)));
  int64_t panels = ceil_div(count, MOST_PANEL_ROWS), height = ceil_div(count, panels);
  rows = padded_to(b, build_slice(b, rows, ROW, 0, count, 1), ROW, panels * height);
  Tensor *taus = build_reshape(b, build_widen(b, src_of(stmt, 1)), DIMS(batch, count, 1));
  taus = padded_to(b, taus, ROW, panels * height);

  CountedLoop loop = build_loop_begin(b, panels, TENSORS(x));
  Tensor *first_row =
      build_with_int(b, SCALAR_ADD, build_with_int(b, SCALAR_MULTIPLY, loop.index, -height),
                     (panels - 1) * height);
  Reflections panel = {
      vectors_in(b, build_dynamic_slice(b, rows, ROW, first_row, height), first_row),
      build_dynamic_slice(b, taus, ROW, first_row, height)};
  x = reflect_by_block(b, loop.carried.items[0], panel.vectors, accumulate(b, panel));
  x = build_loop_end(b, &loop, TENSORS(x)).items[0];
  return set_results(b, stmt, results, TENSORS(as_source(b, stmt, x)));
}
