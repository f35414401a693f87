// Cholesky factors and triangular solves. Both are one blocked elimination: a loop solves a panel
// row by row, and a matrix product takes the panel out of the rows below it.
#include "penguin/decompose/matrices.h"

#include <math.h>

// Row i of the multipliers says how much of solved row i leaves
// each later row. A factorisation has none: its solved rows are their own.
typedef struct Elimination {
  Tensor *multipliers;
  bool unit_diagonal;
  int64_t order; // rows from here on are padding
} Elimination;

// Solves one row, which is row `at` of the whole matrix.
static Tensor *solve_row(Builder *b, const Elimination *task, Tensor *row, Tensor *multipliers,
                         Tensor *at) {
  if (task->unit_diagonal)
    return row;
  Tensor *pivot = build_dynamic_slice(b, multipliers ? multipliers : row, COLUMN, at, 1);
  Tensor *is_inside = build_with_int(b, SCALAR_LESS, at, task->order);
  pivot = build_select(b, is_inside, pivot, build_int(b, pivot->dtype, 1));
  if (multipliers)
    return build_binary(b, SCALAR_DIVIDE, row, build_fill(b, pivot, row->shape));
  pivot = build_convert(b, build_unary(b, SCALAR_SQRT, real_of(b, pivot)), row->dtype);
  pivot = build_fill(b, pivot, row->shape);
  Tensor *beyond =
      build_select(b, index_is(b, row->shape, COLUMN, SCALAR_GREATER, at),
                   build_binary(b, SCALAR_DIVIDE, row, pivot), build_int(b, row->dtype, 0));
  return build_select(b, index_is(b, row->shape, COLUMN, SCALAR_EQUAL, at), pivot, beyond);
}

// Subtracts from the rows of x that come after `last`.
static Tensor *subtract_below(Builder *b, Tensor *x, Tensor *last, Tensor *amount) {
  Tensor *is_below = index_is(b, x->shape, ROW, SCALAR_GREATER, last);
  return build_select(b, is_below, build_binary(b, SCALAR_SUBTRACT, x, amount), x);
}

static Tensor *solve_panel(Builder *b, const Elimination *task, Tensor *panel, Tensor *multipliers,
                           Tensor *first_row) {
  Shape shape = panel->shape;
  CountedLoop loop = build_loop_begin(b, shape.dims[ROW], TENSORS(panel));
  panel = loop.carried.items[0];
  Tensor *at = build_binary(b, SCALAR_ADD, first_row, loop.index);
  Tensor *factors = multipliers ? build_dynamic_slice(b, multipliers, ROW, loop.index, 1) : NULL;
  Tensor *solved =
      solve_row(b, task, build_dynamic_slice(b, panel, ROW, loop.index, 1), factors, at);
  factors = build_dynamic_slice(b, factors ? factors : conjugate(b, solved), COLUMN, first_row,
                                shape.dims[ROW]);
  factors = build_fill(b, build_transpose(b, factors, DIMS(BATCH, COLUMN, ROW)), shape);
  solved = build_fill(b, solved, shape);
  panel = subtract_below(b, panel, loop.index, build_binary(b, SCALAR_MULTIPLY, factors, solved));
  panel = build_select(b, index_is(b, shape, ROW, SCALAR_EQUAL, loop.index), solved, panel);
  return build_loop_end(b, &loop, TENSORS(panel)).items[0];
}

static Tensor *eliminate(Builder *b, Elimination task, Tensor *x) {
  int64_t columns = x->shape.dims[COLUMN], panels = ceil_div(task.order, MOST_PANEL_ROWS);
  int64_t height = ceil_div(task.order, panels), extra = panels * height - task.order;
  Tensor *zero = build_int(b, x->dtype, 0);
  Shape none = DIMS(0, 0, 0), square = DIMS(0, extra, extra);
  x = build_pad(b, x, zero, none, task.multipliers ? DIMS(0, extra, 0) : square, none);
  if (task.multipliers)
    task.multipliers = build_pad(b, task.multipliers, zero, none, square, none);

  CountedLoop loop = build_loop_begin(b, panels, TENSORS(x));
  x = loop.carried.items[0];
  Tensor *first_row = build_with_int(b, SCALAR_MULTIPLY, loop.index, height);
  Tensor *factors =
      task.multipliers ? build_dynamic_slice(b, task.multipliers, ROW, first_row, height) : NULL;
  Tensor *panel =
      solve_panel(b, &task, build_dynamic_slice(b, x, ROW, first_row, height), factors, first_row);
  if (panels > 1) {
    DotAxes axes = {DIMS(BATCH), DIMS(ROW), DIMS(BATCH), DIMS(ROW)};
    Tensor *amount = build_dot(b, x->dtype, factors ? factors : conjugate(b, panel), panel, &axes);
    x = subtract_below(b, x, first_row, amount);
  }
  x = build_dynamic_update(b, x, ROW, first_row, panel);
  x = build_loop_end(b, &loop, TENSORS(x)).items[0];
  return build_slice(b, build_slice(b, x, ROW, 0, task.order, 1), COLUMN, 0, columns, 1);
}

// The other triangle may hold anything, and a NaN there would spread in a transpose.
static Tensor *triangle(Builder *b, Tensor *x, bool is_lower) {
  Tensor *inside = row_is(b, x->shape, is_lower ? SCALAR_GREATER_EQUAL : SCALAR_LESS_EQUAL);
  return build_select(b, inside, x, build_int(b, x->dtype, 0));
}

// As in XLA, the factor of a matrix that is not positive definite is all NaN.
static Tensor *poison_failures(Builder *b, Tensor *factor) {
  Shape shape = factor->shape, matrix = DIMS(ROW, COLUMN);
  Tensor *is_positive = build_with_int(b, SCALAR_GREATER, real_of(b, factor), 0);
  Tensor *is_fine = build_binary(b, SCALAR_OR, row_is(b, shape, SCALAR_NOT_EQUAL), is_positive);
  is_fine = build_spread(b, build_fold(b, SCALAR_AND, is_fine, matrix), shape, matrix);
  return build_select(b, is_fine, factor, build_float(b, factor->dtype, NAN));
}

bool decompose_cholesky(Builder *b, const Stmt *stmt, Tensor **results) {
  bool is_lower = op_int(b->context, stmt, "lower");
  Tensor *a = as_matrices(b, stmt, src_of(stmt, 0));
  a = transpose_if(b, is_lower, triangle(b, a, is_lower));
  Tensor *factor = eliminate(b, (Elimination){.order = a->shape.dims[ROW]}, a);
  factor = poison_failures(b, transpose_if(b, is_lower, factor));
  return set_results(b, stmt, results, TENSORS(build_reshape(b, factor, src_of(stmt, 0)->shape)));
}

// Every form becomes L x = b: a right side by transposing, and an upper triangle by reversing.
bool decompose_triangular_solve(Builder *b, const Stmt *stmt, Tensor **results) {
  enum { NO_TRANSPOSE, TRANSPOSE, ADJOINT };
  static const char *const FORMS[] = {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT", NULL};
  int form = op_choice(b, stmt, "transpose_a", FORMS);
  bool is_right = !op_int(b->context, stmt, "left_side"),
       is_lower = op_int(b->context, stmt, "lower");
  bool is_transposed = (form != NO_TRANSPOSE) != is_right, runs_upward = is_lower == is_transposed;
  Tensor *a = as_matrices(b, stmt, src_of(stmt, 0));
  Tensor *x = transpose_if(b, is_right, as_matrices(b, stmt, src_of(stmt, 1)));
  int64_t order = x->shape.dims[ROW];

  a = triangle(b, form == ADJOINT ? conjugate(b, a) : a, is_lower);
  a = transpose_if(b, !is_transposed, a);
  a = build_reverse(b, a, runs_upward ? DIMS(ROW, COLUMN) : NO_DIMS);
  Shape flipped = runs_upward ? DIMS(ROW) : NO_DIMS;
  Elimination task = {a, op_int(b->context, stmt, "unit_diagonal"), order};
  x = build_reverse(b, eliminate(b, task, build_reverse(b, x, flipped)), flipped);
  x = build_reshape(b, transpose_if(b, is_right, x), src_of(stmt, 1)->shape);
  return set_results(b, stmt, results, TENSORS(x));
}
