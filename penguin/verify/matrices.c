// The rules of solvers and factorisations.
#include "penguin/verify/check.h"
#include "support/numeric.h"

void check_solver(const OpCheck *check) {
  const Tensor *a = check->srcs[0], *b = check->srcs[check->src_count - 1];
  int rank = a->shape.rank;
  require_that(check, rank >= 2 && b->shape.rank == rank, "batches of matrices, of one rank");
  Shape square = b->shape;
  bool is_left = a == b || op_int(check->context, check->stmt, "left_side");
  square.dims[rank - 1] = square.dims[rank - 2] = b->shape.dims[is_left ? rank - 2 : rank - 1];
  require_tensor(check, a, b->dtype, &square, "a first source");
  require_tensor(check, check->dsts[0], a->dtype, &b->shape, "a result");
}

void check_reflections(const OpCheck *check) {
  const Tensor *a = check->srcs[0];
  bool is_product = check->src_count == 2;
  const Tensor *taus = is_product ? check->srcs[1] : check->dsts[1];
  int rank = a->shape.rank;
  require_that(check, rank >= 2 && taus->shape.rank == rank - 1, "matrices, and a vector for each");
  int64_t rows = a->shape.dims[rank - 2], columns = a->shape.dims[rank - 1];
  Shape vectors = a->shape;
  vectors.rank--;
  vectors.dims[rank - 2] = is_product ? taus->shape.dims[rank - 2] : min64(rows, columns);
  require_tensor(check, taus, a->dtype, &vectors, "taus");
  require_that(check, !is_product || (vectors.dims[rank - 2] <= columns && columns <= rows),
               "no more taus than columns, and no more columns than rows");
  require_tensor(check, check->dsts[0], a->dtype, &a->shape, "a result");
}

typedef struct Matrices {
  Shape batch;
  int64_t rows, columns, least;
} Matrices;

static Matrices source_matrices(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  require_that(check, shape.rank >= 2, "matrices");
  int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
  shape.rank -= 2;
  return (Matrices){shape, rows, columns, min64(rows, columns)};
}

// The result has the shape `each` for each matrix.
static void require_each(const OpCheck *check, int result, DType dtype, Shape batch, Shape each) {
  for (int i = 0; i < each.rank; i++)
    batch.dims[batch.rank++] = each.dims[i];
  require_tensor(check, check->dsts[result], dtype, &batch, "a result");
}

static void require_values(const OpCheck *check, const Matrices *a) {
  DType dtype = check->srcs[0]->dtype;
  require_each(check, 0, dtype == DTYPE_C64 ? DTYPE_F32 : dtype, a->batch, (Shape){1, {a->least}});
}

void check_lu(const OpCheck *check) {
  Matrices a = source_matrices(check);
  require_each(check, 0, check->srcs[0]->dtype, a.batch, (Shape){2, {a.rows, a.columns}});
  require_each(check, 1, DTYPE_I32, a.batch, (Shape){1, {a.least}});
  require_each(check, 2, DTYPE_I32, a.batch, (Shape){1, {a.rows}});
}

void check_pivot_order(const OpCheck *check) {
  Shape shape = check->dsts[0]->shape;
  require_that(check, shape.rank && check->dsts[0]->dtype == DTYPE_I32, "vectors of int32");
  int last = shape.rank - 1;
  shape.dims[last] = min64(shape.dims[last], check->srcs[0]->shape.dims[last]);
  require_tensor(check, check->srcs[0], DTYPE_I32, &shape, "pivots");
}

void check_eigh(const OpCheck *check) {
  Matrices a = source_matrices(check);
  require_that(check, a.rows == a.columns, "square matrices");
  require_values(check, &a);
  require_each(check, 1, check->srcs[0]->dtype, a.batch, (Shape){2, {a.rows, a.rows}});
}

void check_svd(const OpCheck *check) {
  Matrices a = source_matrices(check);
  require_values(check, &a);
  if (check->dst_count == 1)
    return;
  require_that(check, check->dst_count == 3, "one result, or three");
  DType dtype = check->srcs[0]->dtype;
  int rank = check->srcs[0]->shape.rank;
  bool is_thin = check->dsts[1]->shape.dims[rank - 1] == check->dsts[2]->shape.dims[rank - 2];
  require_each(check, 1, dtype, a.batch, (Shape){2, {a.rows, is_thin ? a.least : a.rows}});
  require_each(check, 2, dtype, a.batch, (Shape){2, {is_thin ? a.least : a.columns, a.columns}});
}
