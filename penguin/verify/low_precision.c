// The rules of the MX and sparse ops.
#include <string.h>

#include "penguin/verify/check.h"
#include "support/dims.h"
#include "support/numeric.h"
#include "support/packing.h"

static DType keyword_element(const OpCheck *check, const char *name) {
  DType element = dtype_find(SPELLING_PENGUIN, op_string(check->context, check->stmt, name));
  require_that(check, dtype_packed(element) != DTYPE_NONE,
               context_format(check->context, "%s to be float8_e4m3fn or float8_e5m2", name));
  return element;
}

static Shape divided(Shape shape, int axis, int64_t divisor) {
  return dims_with(shape, axis, ceil_div(shape.dims[axis], divisor));
}

static void require_scales(const OpCheck *check, const Tensor *scales, Shape values, int axis) {
  Shape shape = divided(values, axis, MX_BLOCK);
  DType dtype = scales->dtype == DTYPE_F8E8M0FNU ? DTYPE_F8E8M0FNU : DTYPE_U8;
  require_tensor(check, scales, dtype, &shape, "scales");
}

static void require_quantized(const OpCheck *check, int axis, int64_t multiple) {
  const Tensor *x = check->srcs[0], *data = check->dsts[0];
  DType element = keyword_element(check, "mx_dtype");
  require_that(check, x->dtype == DTYPE_BF16 || x->dtype == DTYPE_F16, "bfloat16 or float16");
  require_that(check, x->shape.dims[axis] % multiple == 0,
               context_format(check->context, "a multiple of %d values", (int)multiple));
  Shape shape = divided(x->shape, axis, data->dtype == element ? 1 : MX_PACKING);
  bool names_element = data->dtype == element || data->dtype == dtype_packed(element);
  require_tensor(check, data, names_element ? data->dtype : DTYPE_U32, &shape, "data");
  require_scales(check, check->dsts[1], x->shape, axis);
}

void check_quantize_mx(const OpCheck *check) {
  require_that(check,
               op_int(check->context, check->stmt, "block_size") == MX_BLOCK &&
                   !strcmp(op_string(check->context, check->stmt, "scale_method"), "EMAX"),
               "block_size=32 and scale_method='EMAX'");
  require_quantized(check, keyword_axis(check, "dim", check->srcs[0]->shape.rank), MX_PACKING);
}

void check_quantize_columns(const OpCheck *check) {
  require_that(check, check->srcs[0]->shape.rank == 2 && check->dsts[0]->dtype == DTYPE_U32,
               "a matrix, and uint32 data");
  require_quantized(check, 0, MX_QUADRANT);
}

// One side of a scaled dot, with its shape counted in values.
static Tensor unpacked_side(const OpCheck *check, int side, const char *contracted) {
  Tensor data = *check->srcs[side];
  unsigned seen = 0;
  Shape axes = keyword_axes(check, contracted, data.shape.rank, &seen);
  require_that(check, axes.rank == 1, "one contracted axis on each side");
  if (data.dtype == DTYPE_U32)
    keyword_element(check, "element_dtype");
  if (data.dtype == DTYPE_U32 || data.dtype == DTYPE_F8E4M3FN_X4 || data.dtype == DTYPE_F8E5M2_X4)
    data.shape.dims[axes.dims[0]] *= MX_PACKING;
  else
    require_that(check, dtype_packed(data.dtype) != DTYPE_NONE, "float8_e4m3fn or float8_e5m2");
  require_scales(check, check->srcs[2 + side], data.shape, (int)axes.dims[0]);
  return data;
}

void check_scaled_dot(const OpCheck *check) {
  Tensor lhs = unpacked_side(check, 0, "lhs_contract_dims");
  Tensor rhs = unpacked_side(check, 1, "rhs_contract_dims");
  require_that(check, dtype_is_float(check->dsts[0]->dtype), "a float result");
  OpCheck dense = *check;
  dense.srcs = (Tensor *[]){&lhs, &rhs, check->srcs[2], check->srcs[3]};
  check_dot(&dense);
}

void check_matmul_mx(const OpCheck *check) {
  const Shape *result = &check->dsts[0]->shape;
  int64_t words = check->srcs[0]->shape.dims[0];
  require_that(check, result->rank == 3 && check->dsts[0]->dtype == DTYPE_F32,
               "a float32 result of rank 3");
  require_that(check, words > 0 && words * MX_PACKING % MX_QUADRANT == 0, "a multiple of 32 words");
  for (int side = 0; side < 2; side++) {
    Shape shape = {3, {words, result->dims[0], result->dims[1 + side]}};
    keyword_element(check, side ? "rhs_dtype" : "lhs_dtype");
    require_tensor(check, check->srcs[side], DTYPE_U32, &shape, "data");
    require_scales(check, check->srcs[2 + side], dims_with(shape, 0, words * MX_PACKING), 0);
  }
}

// Returns how many columns the weights have.
static int64_t require_sparse(const OpCheck *check, int axis) {
  const Tensor *x = check->srcs[0];
  require_that(check, axis >= 0 && x->shape.dims[axis] % SPARSE_GROUP == 0,
               "a multiple of 4 terms");
  require_that(check,
               dtype_is_float(x->dtype) && dtype_bytes(x->dtype) <= 2 &&
                   dtype_is_float(check->dsts[0]->dtype),
               "floats of up to 16 bits, and a float result");
  Shape kept = {2,
                {x->shape.dims[axis] / SPARSE_GROUP * SPARSE_KEPT, check->srcs[1]->shape.dims[1]}};
  require_tensor(check, check->srcs[1], x->dtype, &kept, "weights");
  require_tensor(check, check->srcs[2], DTYPE_U8, &kept, "indices");
  return kept.dims[1];
}

void check_sparse_dot(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  int64_t columns = require_sparse(check, shape.rank - 1);
  shape.dims[shape.rank - 1] = columns;
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &shape, "a result");
}

void check_matmul_sparse(const OpCheck *check) {
  require_that(check, check->srcs[0]->shape.rank == 2, "a matrix");
  Shape shape = {2, {check->srcs[0]->shape.dims[1], require_sparse(check, 0)}};
  require_tensor(check, check->dsts[0], DTYPE_F32, &shape, "a result");
}
