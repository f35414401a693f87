// Splits each op on complex64 into ops on its real and imaginary parts.
//
// Every op takes its operands apart and joins its results, through a COPY to or from pairs of
// float32. simplify_ops cancels a join against the next split, so that data is interleaved only at
// the function's inputs and outputs and around custom operators.
#include "penguin/decompose/elementwise/complex.h"
#include "penguin/decompose/decompose.h"
#include "penguin/errors.h"

static bool is_complex(const Tensor *tensor) { return tensor->dtype == DTYPE_C64; }

// Part 0 is the real one.
static Tensor *part_of(Builder *b, Tensor *z, int part) {
  if (z->kind == TENSOR_SPLAT)
    return build_splat(b, (Scalar){DTYPE_F32, (uint32_t)(z->value.bits >> 32 * part)}, z->shape);
  Tensor *pairs = build_copy(b, z, DTYPE_F32, DIMS(tensor_elements(z), 2));
  return build_reshape(b, build_slice(b, pairs, 1, part, 1, 1), z->shape);
}

static Complex split(Builder *b, Tensor *z) {
  if (!is_complex(z))
    return (Complex){convert((Value){b, z}, DTYPE_F32), {b, build_float(b, DTYPE_F32, 0)}};
  return (Complex){{b, part_of(b, z, 0)}, {b, part_of(b, z, 1)}};
}

static Tensor *join(Builder *b, Tensor *re, Tensor *im, Shape shape) {
  Shape column = DIMS(shape_elements(&shape), 1);
  re = build_reshape(b, build_fill(b, re, shape), column);
  im = build_reshape(b, build_fill(b, im, shape), column);
  return build_copy(b, build_concatenate(b, TENSORS(re, im), 1), DTYPE_C64, shape);
}

// An elementwise op whose result is real; no tensor if there is none such.
static Value real_function(ScalarOp op, Complex z, Complex w, DType dtype) {
  if (scalar_op_compares(op))
    return complex_compare(op, z, w);
  switch (op) {
  case SCALAR_REAL: return z.re;
  case SCALAR_IMAG: return z.im;
  case SCALAR_ABS: return complex_abs(z);
  case SCALAR_IS_FINITE: return bit_and(is_finite(z.re), is_finite(z.im));
  case SCALAR_CONVERT: return convert(z.re, dtype);
  default: return (Value){0};
  }
}

static Tensor *split_elementwise(Builder *b, const Stmt *stmt) {
  ScalarOp op = op_callable(b->context, stmt, "op");
  const Tensors *srcs = &stmt->op.srcs;
  const Tensor *dst = stmt->op.dsts.items[0];
  if (op == SCALAR_BITCAST)
    return build_copy(b, srcs->items[0], dst->dtype, srcs->items[0]->shape);
  Complex z = split(b, srcs->items[op == SCALAR_SELECT]);
  Complex w = srcs->count > 1 ? split(b, srcs->items[srcs->count - 1]) : z;
  Complex result = z;
  if (!is_complex(dst))
    result.re = real_function(op, z, w, dst->dtype);
  else if (op == SCALAR_SELECT)
    result = complex_where((Value){b, srcs->items[0]}, z, w);
  else
    result = complex_function(op, z, w);
  if (!result.re.tensor)
    fail(b->context, stmt->location, NCC_BAD_OPERANDS,
         "%s is not defined for complex64; apply it to the real and imaginary parts",
         scalar_op_info(op)->callable);
  return is_complex(dst) ? join(b, result.re.tensor, result.im.tensor, dst->shape)
                         : result.re.tensor;
}

// An op that moves data does so for each part alike.
static Tensor *move_part(Builder *b, const Stmt *stmt, int part) {
  if (stmt->op.kind == OP_IOTA && part == 1)
    return build_float(b, DTYPE_F32, 0);
  Tensors srcs = {0};
  FOR_EACH (src, stmt->op.srcs)
    PUSH(b->context, srcs, is_complex(*src) ? part_of(b, *src, part) : *src);
  return build_op(b, stmt->op.kind, DTYPE_F32, stmt->op.dsts.items[0]->shape, srcs,
                  stmt->op.attributes);
}

// The list with two parts in the place of each complex tensor.
static Tensors split_list(Builder *b, const Tensors *tensors) {
  Tensors parts = {0};
  FOR_EACH (tensor, *tensors) {
    PUSH(b->context, parts, is_complex(*tensor) ? part_of(b, *tensor, 0) : *tensor);
    if (is_complex(*tensor))
      PUSH(b->context, parts, part_of(b, *tensor, 1));
  }
  return parts;
}

// Appends to `parts` the two new tensors that are to define a complex one, and joins them.
static Tensor *define_by_parts(Builder *b, Tensors *parts, const Tensor *whole) {
  Tensor *re = tensor_create(b->context, b->function, NULL, DTYPE_F32, &whole->shape);
  Tensor *im = tensor_create(b->context, b->function, NULL, DTYPE_F32, &whole->shape);
  PUSH(b->context, *parts, re);
  PUSH(b->context, *parts, im);
  return join(b, re, im, whole->shape);
}

static Region *split_region(const Builder *outer, const Region *old) {
  Region *region = NEW(outer->context, Region);
  Builder b = *outer;
  b.block = &region->body;
  FOR_EACH (parameter, old->parameters) {
    if (is_complex(*parameter))
      build_assign(&b, *parameter, define_by_parts(&b, &region->parameters, *parameter));
    else
      PUSH(b.context, region->parameters, *parameter);
  }
  FOR_EACH (stmt, old->body)
    PUSH(b.context, region->body, *stmt);
  region->results = split_list(&b, &old->results);
  return region;
}

static void split_control_flow(Builder *b, const Stmt *old, Tensor **results) {
  Stmt *stmt = build_stmt(b, old->op.kind, split_list(b, &old->op.srcs), old->op.attributes);
  FOR_EACH (region, old->op.regions)
    PUSH(b->context, stmt->op.regions, split_region(b, *region));
  FOR_EACH (dst, old->op.dsts)
    *results++ = is_complex(*dst) ? define_by_parts(b, &stmt->op.dsts, *dst)
                                  : build_result(b, stmt, (*dst)->dtype, (*dst)->shape);
}

bool decompose_complex(Builder *b, const Stmt *stmt, Tensor **results) {
  switch (stmt->op.kind) {
  case OP_COPY:
  case OP_EXCHANGE:
  case OP_CUSTOM_OP:
  case OP_DEVICE_PRINT: return false;
  case OP_WHILE:
  case OP_CASE: split_control_flow(b, stmt, results); return true;
  case OP_ELEMENTWISE: results[0] = split_elementwise(b, stmt); return true;
  default: {
    Tensor *re = move_part(b, stmt, 0), *im = move_part(b, stmt, 1);
    results[0] = join(b, re, im, stmt->op.dsts.items[0]->shape);
    return true;
  }
  }
}
