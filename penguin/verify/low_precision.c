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

// `values` is the source's shape as the results have it.
static void require_quantized(const OpCheck *check, Shape values, int axis, int64_t multiple) {
  DType source = check->srcs[0]->dtype, element = keyword_element(check, "mx_dtype");
  const Tensor *data = check->dsts[0];
  require_that(check, source == DTYPE_BF16 || source == DTYPE_F16, "bfloat16 or float16");
  require_that(check, values.dims[axis] % multiple == 0,
               context_format(check->context, "a multiple of %d values", (int)multiple));
  Shape shape = divided(values, axis, data->dtype == element ? 1 : MX_PACKING);
  bool names_element = data->dtype == element || data->dtype == dtype_packed(element);
  require_tensor(check, data, names_element ? data->dtype : DTYPE_U32, &shape, "data");
  require_scales(check, check->dsts[1], values, axis);
}

void check_quantize_mx(const OpCheck *check) {
  const Shape *shape = &check->srcs[0]->shape;
  require_that(check,
               op_int(check->context, check->stmt, "block_size") == MX_BLOCK &&
                   !strcmp(op_string(check->context, check->stmt, "scale_method"), "EMAX"),
               "block_size=32 and scale_method='EMAX'");
  require_quantized(check, *shape, keyword_axis(check, "dim", shape->rank), MX_PACKING);
}

void check_quantize_columns(const OpCheck *check) {
  const Shape *shape = &check->srcs[0]->shape;
  require_that(check, shape->rank == 2 && check->dsts[0]->dtype == DTYPE_U32,
               "a matrix, and uint32 data");
  int dim = keyword_axis(check, "dim", 2);
  require_quantized(check, (Shape){2, {shape->dims[dim], shape->dims[1 - dim]}}, 0, MX_QUADRANT);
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
static int64_t require_sparse(const OpCheck *check, int64_t groups) {
  DType dtype = check->srcs[0]->dtype;
  require_that(check,
               dtype_is_float(dtype) && dtype_bytes(dtype) <= 2 &&
                   dtype_is_float(check->dsts[0]->dtype),
               "floats of up to 16 bits, and a float result");
  Shape kept = {2, {groups * SPARSE_KEPT, check->srcs[1]->shape.dims[1]}};
  require_tensor(check, check->srcs[1], dtype, &kept, "weights");
  require_tensor(check, check->srcs[2], DTYPE_U8, &kept, "indices");
  return kept.dims[1];
}

void check_sparse_dot(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  int last = shape.rank - 1;
  require_that(check, last >= 0 && shape.dims[last] % SPARSE_GROUP == 0, "a multiple of 4 terms");
  shape.dims[last] = require_sparse(check, shape.dims[last] / SPARSE_GROUP);
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &shape, "a result");
}

void check_matmul_sparse(const OpCheck *check) {
  const Shape *x = &check->srcs[0]->shape;
  int place = keyword_axis(check, "place_dim", x->rank);
  require_that(check, x->rank == 3 && place > 0 && x->dims[place] == SPARSE_GROUP,
               "groups of 4 along the second or third of three axes");
  Shape shape = {2, {x->dims[3 - place], require_sparse(check, x->dims[0])}};
  require_tensor(check, check->dsts[0], DTYPE_F32, &shape, "a result");
}
