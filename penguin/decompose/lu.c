// LU factorisation with row pivoting, in the form of LAPACK's getrf. A loop factors a panel of
// columns, transposed so that pivots are sought along rows; a solve and a product do the rest.
#include "penguin/decompose/matrices.h"

// Places are float32, and [batch, 1, 1] or of rank 0.
static Tensor *column_is(Builder *b, Shape shape, Tensor *place) {
  return with_each(b, SCALAR_EQUAL, build_iota(b, DTYPE_F32, shape, COLUMN), place);
}

static Tensor *column_at(Builder *b, Tensor *x, Tensor *place) {
  return fold_rows(b, SCALAR_ADD, or_zero(b, column_is(b, x->shape, place), x));
}

static Tensor *set_column(Builder *b, Tensor *x, Tensor *place, Tensor *column) {
  return build_select(b, column_is(b, x->shape, place), build_fill(b, column, x->shape), x);
}

static Tensor *swap_columns(Builder *b, Tensor *x, Tensor *one, Tensor *other) {
  return set_column(b, set_column(b, x, other, column_at(b, x, one)), one, column_at(b, x, other));
}

// LAPACK's measure: the sum of the parts' magnitudes. A NaN counts as zero.
static Tensor *pivot_sizes(Builder *b, Tensor *x) {
  Tensor *size = build_unary(b, SCALAR_ABS, real_of(b, x));
  if (x->dtype == DTYPE_C64)
    size = build_binary(b, SCALAR_ADD, size,
                        build_unary(b, SCALAR_ABS, build_unary(b, SCALAR_IMAG, x)));
  return or_zero(b, build_binary(b, SCALAR_EQUAL, size, size), size);
}

// The first of the largest, from `at` on, so never a place of the padding before a real one.
static Tensor *choose_pivot(Builder *b, Tensor *row, Tensor *at) {
  Tensor *sizes = build_select(b, index_is(b, row->shape, COLUMN, SCALAR_LESS, at),
                               build_int(b, DTYPE_F32, -1), pivot_sizes(b, row));
  Tensor *is_largest = with_each(b, SCALAR_EQUAL, sizes, fold_rows(b, SCALAR_MAXIMUM, sizes));
  return fold_rows(b, SCALAR_MINIMUM,
                   build_select(b, is_largest, build_iota(b, DTYPE_F32, row->shape, COLUMN),
                                build_int(b, DTYPE_F32, row->shape.dims[COLUMN])));
}

// Eliminates by the element of the panel's row `step` that is in column `at`, unless it is zero.
static Tensor *eliminate_by(Builder *b, Tensor *panel, Tensor *step, Tensor *at) {
  Shape shape = panel->shape;
  Tensor *heads = column_at(b, panel, at), *pivot = build_dynamic_slice(b, heads, ROW, step, 1);
  pivot = build_select(b, build_with_int(b, SCALAR_EQUAL, pivot, 0), build_int(b, pivot->dtype, 1),
                       pivot);
  Tensor *multipliers =
      with_each(b, SCALAR_DIVIDE, build_dynamic_slice(b, panel, ROW, step, 1), pivot);
  Tensor *reduced =
      build_binary(b, SCALAR_SUBTRACT, panel,
                   with_each(b, SCALAR_MULTIPLY, build_fill(b, multipliers, shape), heads));
  reduced = build_select(b, index_is(b, shape, ROW, SCALAR_GREATER, step), reduced,
                         set_row(b, panel, step, multipliers));
  return build_select(b, index_is(b, shape, COLUMN, SCALAR_GREATER, at), reduced, panel);
}

// Gives the factored panel, the order that its swaps leave the places in, and the pivots.
static Tensors factor_panel(Builder *b, Tensor *panel, Tensor *pivots, Tensor *first) {
  Tensor *order = build_iota(b, DTYPE_F32, dims_with(panel->shape, ROW, 1), COLUMN);
  CountedLoop loop = build_loop_begin(b, panel->shape.dims[ROW], TENSORS(panel, order, pivots));
  Tensor **now = loop.carried.items;
  Tensor *at = build_convert(b, build_binary(b, SCALAR_ADD, first, loop.index), DTYPE_F32);
  Tensor *chosen = choose_pivot(b, build_dynamic_slice(b, now[0], ROW, loop.index, 1), at);
  panel = eliminate_by(b, swap_columns(b, now[0], at, chosen), loop.index, at);
  order = swap_columns(b, now[1], at, chosen);
  return build_loop_end(b, &loop, TENSORS(panel, order, set_column(b, now[2], at, chosen)));
}

// The rows beside a factored panel of columns become rows of U, and leave those below them.
static Tensor *update_beside(Builder *b, Tensor *a, Tensor *panel, Tensor *first) {
  int64_t width = panel->shape.dims[COLUMN];
  Tensor *rows = build_dynamic_slice(b, a, ROW, first, width);
  Tensor *solved = build_op(b, OP_TRIANGULAR_SOLVE, a->dtype, rows->shape,
                            TENSORS(build_dynamic_slice(b, panel, ROW, first, width), rows),
                            KEYWORDS(keyword_int("left_side", true), keyword_int("lower", true),
                                     keyword_int("unit_diagonal", true),
                                     keyword_string("transpose_a", "NO_TRANSPOSE")));
  Tensor *reduced = build_binary(b, SCALAR_SUBTRACT, a, matrix_product(b, panel, solved));
  reduced = build_select(b, index_is(b, a->shape, ROW, SCALAR_LESS, first), a, reduced);
  return build_select(b, index_is(b, a->shape, COLUMN, SCALAR_LESS, first), a,
                      build_dynamic_update(b, reduced, ROW, first, solved));
}

// The start of each matrix's only row, as int32 in the result's shape.
static Tensor *as_indices(Builder *b, Tensor *places, const Tensor *result) {
  places = build_slice(b, places, COLUMN, 0, result->shape.dims[result->shape.rank - 1], 1);
  return build_convert(b, build_reshape(b, places, result->shape), DTYPE_I32);
}

static Tensor *identity_order(Builder *b, const Tensor *result) {
  return build_iota(b, DTYPE_I32, result->shape, result->shape.rank - 1);
}

bool decompose_lu(Builder *b, const Stmt *stmt, Tensor **results) {
  if (!tensor_elements(src_of(stmt, 0))) {
    results[2] = identity_order(b, dst_of(stmt, 2));
    return true;
  }
  Tensor *a = as_matrices(b, stmt, src_of(stmt, 0));
  int64_t batch = a->shape.dims[BATCH], rows = a->shape.dims[ROW], columns = a->shape.dims[COLUMN];
  int64_t count = min64(rows, columns), panels = ceil_div(count, MOST_PANEL_ROWS);
  int64_t width = ceil_div(count, panels);
  a = padded_to(b, padded_to(b, a, ROW, panels * width), COLUMN, panels * width);
  Tensor *order = build_iota(b, DTYPE_F32, dims_with(a->shape, COLUMN, 1), ROW);
  Tensor *pivots = build_splat(b, (Scalar){DTYPE_F32}, DIMS(batch, 1, count));

  CountedLoop loop = build_loop_begin(b, panels, TENSORS(a, order, pivots));
  a = loop.carried.items[0];
  Tensor *first = build_with_int(b, SCALAR_MULTIPLY, loop.index, width);
  Tensor *panel = transpose_if(b, true, build_dynamic_slice(b, a, COLUMN, first, width));
  Tensor **factored = factor_panel(b, panel, loop.carried.items[2], first).items;
  Tensor *swaps = build_convert(b, factored[1], DTYPE_I32);
  panel = transpose_if(b, true, factored[0]);
  if (a->shape.dims[COLUMN] > width)
    panel = build_dynamic_update(b, update_beside(b, take_rows(b, a, swaps), panel, first), COLUMN,
                                 first, panel);
  order = take_rows(b, loop.carried.items[1], swaps);
  Tensor **done = build_loop_end(b, &loop, TENSORS(panel, order, factored[2])).items;

  a = build_slice(b, build_slice(b, done[0], ROW, 0, rows, 1), COLUMN, 0, columns, 1);
  return set_results(b, stmt, results,
                     TENSORS(build_reshape(b, a, src_of(stmt, 0)->shape),
                             as_indices(b, done[2], dst_of(stmt, 1)),
                             as_indices(b, transpose_if(b, true, done[1]), dst_of(stmt, 2))));
}

bool decompose_pivot_order(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *pivots = src_of(stmt, 0), *result = dst_of(stmt, 0);
  int64_t count = pivots->shape.dims[pivots->shape.rank - 1];
  if (!count)
    return set_results(b, stmt, results, TENSORS(identity_order(b, result)));
  int64_t batch = tensor_elements(pivots) / count;
  pivots = build_convert(b, build_reshape(b, pivots, DIMS(batch, 1, count)), DTYPE_F32);
  Tensor *order = build_iota(b, DTYPE_F32, DIMS(batch, 1, tensor_elements(result) / batch), COLUMN);
  CountedLoop loop = build_loop_begin(b, count, TENSORS(order));
  order = swap_columns(b, loop.carried.items[0], loop.index, column_at(b, pivots, loop.index));
  order = build_loop_end(b, &loop, TENSORS(order)).items[0];
  return set_results(b, stmt, results, TENSORS(as_indices(b, order, result)));
}
