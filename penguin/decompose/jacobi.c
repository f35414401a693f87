// Eigenvalues of Hermitian matrices, and singular values, by Jacobi rotations of rows. Each round
// rotates half as many pairs as there are rows, in Brent and Luk's round-robin order.
//
// The same rotations act on the matrix X and on a basis W that starts as the identity. Singular
// values make X X^H diagonal (Hestenes), and eigenvalues X W^H, which is W A W^H.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/decompose/matrices.h"
#include "penguin/decompose/sort.h"

enum { MOST_SWEEPS = 30 };
// These three hold for a matrix whose largest element is about 1.
static const double SETTLED = 0x1p-20;      // a coupling this small, relatively, ends the sweeps
static const double NEGLIGIBLE = 0x1p-120;  // a smaller squared coupling is not rotated away
static const double NOISE_SQUARE = 0x1p-50; // a row with a smaller squared norm is rounding error

typedef struct Rows {
  Tensor *x, *basis; // the same, if no basis is needed
} Rows;

typedef struct Jacobi {
  Builder *b;
  Tensor *squared_norm; // of a Hermitian matrix; NULL for singular values
} Jacobi;

static Value squared_size(Builder *b, Tensor *z) {
  Value sum = square(((Value){b, real_of(b, z)}));
  return z->dtype == DTYPE_C64 ? add(sum, square(unary(SCALAR_IMAG, (Value){b, z}))) : sum;
}

static Tensor *inner(Builder *b, Tensor *x, Tensor *y) {
  return fold_rows(b, SCALAR_ADD, build_binary(b, SCALAR_MULTIPLY, x, conjugate(b, y)));
}

static Tensor *times_real(Builder *b, Tensor *z, Tensor *factor) {
  if (z->dtype != DTYPE_C64)
    return with_each(b, SCALAR_MULTIPLY, z, factor);
  return build_binary(b, SCALAR_COMPLEX, times_real(b, real_of(b, z), factor),
                      times_real(b, build_unary(b, SCALAR_IMAG, z), factor));
}

static Tensor *fold_matrices(Builder *b, ScalarOp op, Tensor *x) {
  return build_reshape(b, build_fold(b, op, x, DIMS(ROW, COLUMN)),
                       DIMS(x->shape.dims[BATCH], 1, 1));
}

static Value diagonal_of(const Jacobi *job, Rows rows) {
  Builder *b = job->b;
  return (Value){b, real_of(b, inner(b, rows.x, job->squared_norm ? rows.basis : rows.x))};
}

// Rounding leaves X W^H not quite Hermitian, and only its Hermitian part can be cleared.
static Tensor *coupling_of(const Jacobi *job, Rows top, Rows bottom) {
  Builder *b = job->b;
  if (!job->squared_norm)
    return inner(b, top.x, bottom.x);
  Tensor *sum =
      build_binary(b, SCALAR_ADD, inner(b, top.x, bottom.basis), inner(b, top.basis, bottom.x));
  return times_real(b, sum, build_float(b, DTYPE_F32, 0.5));
}

// One less the cosine is kept apart, as Rutishauser does, or small angles would lengthen the rows.
typedef struct Rotation {
  Tensor *sine, *versine;
  Tensor *is_needed; // a rank-0 float32: whether any coupling had not settled
} Rotation;

static Rotation find_rotation(const Jacobi *job, Rows top, Rows bottom) {
  Builder *b = job->b;
  Tensor *coupling = coupling_of(job, top, bottom);
  Value upper = diagonal_of(job, top), lower = diagonal_of(job, bottom);
  Value size = squared_size(b, coupling), gap = mul(sub(lower, upper), 0.5);
  Value radius = unary(SCALAR_SQRT, add(square(gap), size));
  Value slope = reciprocal(add(gap, where(less(gap, 0), negate(radius), radius)));
  slope = where(greater(size, NEGLIGIBLE), slope, 0); // the tangent, for a coupling of 1
  Value tangent_squared = mul(mul(size, slope), slope);
  Value secant = unary(SCALAR_SQRT, add(tangent_squared, 1));
  Value scale = job->squared_norm ? (Value){b, build_fill(b, job->squared_norm, coupling->shape)}
                                  : mul(add(upper, NOISE_SQUARE), add(lower, NOISE_SQUARE));
  Value is_large = greater(size, maximum(mul(scale, SETTLED * SETTLED), NEGLIGIBLE));
  return (Rotation){times_real(b, coupling, divide(slope, secant).tensor),
                    divide(tangent_squared, mul(secant, add(secant, 1))).tensor,
                    build_fold(b, SCALAR_MAXIMUM, indicator(is_large).tensor, dims_range(0, 3))};
}

static Tensor *rotated(Builder *b, Tensor *own, Tensor *other, Tensor *sine, Tensor *versine) {
  Tensor *change = build_binary(b, SCALAR_SUBTRACT, with_each(b, SCALAR_MULTIPLY, other, sine),
                                times_real(b, own, versine));
  return build_binary(b, SCALAR_ADD, own, change);
}

static Tensor *rows_of(Builder *b, Tensor *x, int64_t first, int64_t count) {
  return build_slice(b, x, ROW, first, count, 1);
}

static Tensor *half_of(Builder *b, Tensor *x, int which) {
  return rows_of(b, x, which * x->shape.dims[ROW] / 2, x->shape.dims[ROW] / 2);
}

// Rotates row i of each half with the other's. Then all rows but the first move on in a ring.
static Tensor *rotate_and_move(Builder *b, Tensor *x, Rotation by) {
  Tensor *old_top = half_of(b, x, 0), *old_bottom = half_of(b, x, 1);
  Tensor *minus_sine = times_real(b, by.sine, build_int(b, DTYPE_F32, -1));
  Tensor *top = rotated(b, old_top, old_bottom, minus_sine, by.versine);
  Tensor *bottom = rotated(b, old_bottom, old_top, conjugate(b, by.sine), by.versine);
  int64_t last = top->shape.dims[ROW] - 1;
  if (!last)
    return build_concatenate(b, TENSORS(top, bottom), ROW);
  return build_concatenate(b,
                           TENSORS(rows_of(b, top, 0, 1), rows_of(b, bottom, 0, 1),
                                   rows_of(b, top, 1, last - 1), rows_of(b, bottom, 1, last),
                                   rows_of(b, top, last, 1)),
                           ROW);
}

// The loops carry a flag, X, and perhaps the basis. Every pair meets once, and every row comes
// home.
static Tensors sweep(const Jacobi *job, Tensors state) {
  Builder *b = job->b;
  Tensors matrices = tensors_range(state, 1, state.count - 1);
  CountedLoop loop =
      build_loop_begin(b, first_of(matrices)->shape.dims[ROW] - 1,
                       join_tensors(b, TENSORS(build_int(b, DTYPE_F32, 0)), matrices));
  Tensor **now = loop.carried.items, *basis = now[matrices.count];
  Rotation by = find_rotation(job, (Rows){half_of(b, now[1], 0), half_of(b, basis, 0)},
                              (Rows){half_of(b, now[1], 1), half_of(b, basis, 1)});
  Tensors next = {0};
  PUSH(b->context, next, build_binary(b, SCALAR_MAXIMUM, now[0], by.is_needed));
  for (int i = 1; i < state.count; i++)
    PUSH(b->context, next, rotate_and_move(b, now[i], by));
  return build_loop_end(b, &loop, next);
}

// Ends the loop early, once the first value that it carries is zero.
static void also_while_flagged(Builder *b, const CountedLoop *loop) {
  Region *test = loop->stmt->op.regions.items[0];
  Builder inside = *b;
  inside.block = &test->body;
  Tensor *is_flagged = build_with_int(&inside, SCALAR_NOT_EQUAL, test->parameters.items[1], 0);
  test->results.items[0] = build_binary(&inside, SCALAR_AND, test->results.items[0], is_flagged);
}

// An odd number of rows gains one of zeros, which nothing rotates.
static Rows diagonalise(const Jacobi *job, Tensor *x, bool needs_basis) {
  Builder *b = job->b;
  int64_t count = x->shape.dims[ROW], even = count + count % 2;
  Tensor *identity = row_is(b, DIMS(x->shape.dims[BATCH], even, count), SCALAR_EQUAL);
  Tensor *initial[] = {build_int(b, DTYPE_F32, 1), padded_to(b, x, ROW, even),
                       build_convert(b, identity, x->dtype)};
  CountedLoop loop = build_loop_begin(b, MOST_SWEEPS, (Tensors){initial, 2 + needs_basis});
  also_while_flagged(b, &loop);
  Tensor **done = build_loop_end(b, &loop, sweep(job, loop.carried)).items;
  return (Rows){rows_of(b, done[1], 0, count), rows_of(b, done[1 + needs_basis], 0, count)};
}

// A power of two near each matrix's largest element, or NaN if any is not finite.
static Value scale_of(Builder *b, Tensor *a) {
  Value largest = {b, fold_matrices(b, SCALAR_MAXIMUM, build_unary(b, SCALAR_ABS, a))};
  Value bits = bits_of(minimum(maximum(largest, 0x1p-126), 0x1p126));
  Value power = bitcast(bit_and(bits, bits_like(bits, 0x7F800000)), DTYPE_F32);
  return where(is_finite(largest), power, NAN);
}

// For values [batch, count, 1].
static Tensor *order_of(Builder *b, Tensor *values, bool descends) {
  values = build_reshape(b, values, DIMS(values->shape.dims[BATCH], values->shape.dims[ROW]));
  return build_order(b, TENSORS(build_key(b, values, descends, false)));
}

// The results are the values, and then matrices; all are NaN where the scale is.
static bool finish(Builder *b, const Stmt *stmt, Tensor **results, Value scale, Tensors found) {
  for (int i = 0; i < found.count; i++) {
    Tensor *part = times_real(b, found.items[i], (i ? divide(scale, scale) : scale).tensor);
    found.items[i] = build_reshape(b, part, dst_of(stmt, i)->shape);
  }
  return set_results(b, stmt, results, found);
}

// The other triangle, and the diagonal's imaginary parts, may hold anything.
static Tensor *hermitian_from(Builder *b, Tensor *a, bool is_lower) {
  Tensor *half = or_zero(b, row_is(b, a->shape, is_lower ? SCALAR_GREATER : SCALAR_LESS), a);
  return build_select(b, row_is(b, a->shape, SCALAR_EQUAL),
                      build_convert(b, real_of(b, a), a->dtype),
                      build_binary(b, SCALAR_ADD, half, adjoint(b, half)));
}

bool decompose_eigh(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *a =
      hermitian_from(b, as_matrices(b, stmt, src_of(stmt, 0)), op_int(b->context, stmt, "lower"));
  Value scale = scale_of(b, a);
  a = times_real(b, a, reciprocal(scale).tensor);
  Jacobi job = {b, fold_matrices(b, SCALAR_ADD, squared_size(b, a).tensor)};
  Rows rows = diagonalise(&job, a, true);
  Tensor *values = diagonal_of(&job, rows).tensor, *order = order_of(b, values, false);
  return finish(b, stmt, results, scale,
                TENSORS(take_rows(b, values, order), adjoint(b, take_rows(b, rows.basis, order))));
}

// Orthonormal columns, the first of which point along x's orthogonal rows. Dividing by the norms
// would not do for rows that are zero, or nearly so.
static Tensor *complete_basis(Builder *b, Tensor *x, int64_t columns) {
  Tensor *a = adjoint(b, x);
  Stmt *qr = build_stmt(b, OP_QR, TENSORS(a), NO_KEYWORDS);
  Tensor *factored = build_result(b, qr, a->dtype, a->shape);
  Tensor *taus = build_result(b, qr, a->dtype, DIMS(x->shape.dims[BATCH], x->shape.dims[ROW]));
  factored = padded_to(b, factored, COLUMN, columns);
  Shape shape = factored->shape;
  Tensor *q =
      build_op(b, OP_HOUSEHOLDER_PRODUCT, a->dtype, shape, TENSORS(factored, taus), NO_KEYWORDS);
  Tensor *diagonal = or_zero(b, row_is(b, shape, SCALAR_EQUAL), real_of(b, factored));
  Value heads = {b, build_fold(b, SCALAR_ADD, diagonal, DIMS(ROW))};
  return times_real(b, q, build_spread(b, where(less(heads, 0), -1, 1).tensor, shape, DIMS(ROW)));
}

// A wide matrix is W^H S Q^H, and a tall one is its adjoint's adjoint.
bool decompose_svd(Builder *b, const Stmt *stmt, Tensor **results) {
  require(b, stmt, tensor_elements(src_of(stmt, 0)), "its matrices must not be empty");
  Tensor *a = as_matrices(b, stmt, src_of(stmt, 0));
  bool is_tall = a->shape.dims[ROW] > a->shape.dims[COLUMN], has_vectors = stmt->op.dsts.count > 1;
  Value scale = scale_of(b, a);
  a = times_real(b, is_tall ? adjoint(b, a) : a, reciprocal(scale).tensor);
  Jacobi job = {b};
  Rows rows = diagonalise(&job, a, has_vectors);
  Tensor *values = unary(SCALAR_SQRT, diagonal_of(&job, rows)).tensor;
  Tensor *order = order_of(b, values, true);
  values = take_rows(b, values, order);
  if (!has_vectors)
    return finish(b, stmt, results, scale, TENSORS(values));
  int64_t columns =
      tensor_elements(dst_of(stmt, is_tall ? 1 : 2)) / a->shape.dims[BATCH] / a->shape.dims[COLUMN];
  Tensor *w = take_rows(b, rows.basis, order);
  Tensor *q = complete_basis(b, take_rows(b, rows.x, order), columns);
  return finish(b, stmt, results, scale,
                is_tall ? TENSORS(values, q, w) : TENSORS(values, adjoint(b, w), adjoint(b, q)));
}
