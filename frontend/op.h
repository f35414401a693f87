// All that an op's printer works with. A printer checks its op, infers the results from the
// operands and emits statements.
#pragma once

#include "frontend/errors.h"
#include "frontend/ir.h"
#include "frontend/pointer_map.h"
#include "frontend/source_ops.h"
#include "frontend/writer.h"
#include "support/dims.h"
#include "support/target.h"

// An export for several platforms takes a platform's index, and branches on it.
typedef struct Platform {
  int index;
  int count;     // as the branches so far imply
  int64_t rules; // the sum of the lowering rules' positions; a default rule comes last
  Text choices;  // what lax.platform_dependent made of the index, each time
} Platform;

typedef struct Printer {
  Context *context;
  const FrontendOptions *options;
  IrModule module;
  ScriptWriter writer;
  Platform platform;
  PointerMap bindings;  // by IrValue; each inlining of a function binds its values anew
  PointerMap constants; // by IrAttribute
  int op_count;
  int composite; // the variable of the enclosing composite's DebugLocation, or 0
  int replicas, partitions, cores;
  int stacked; // the length of a leading axis that the host's arrays have, unless it is 1
  VECTOR(const char *) refused; // these two are for differences.h
  bool has_long_integers;
} Printer;

struct Op {
  Printer *printer;
  Context *context;
  const IrOp *ir;
  const SourceOp *kind;
  const char *name; // in messages
  Location location;
  int hlo_id;
  const IrAttribute *attributes, *fields; // dictionaries, searched in this order
  HloValues operands, results;
  TensorTypes declared;
  HloValues after; // control dependencies: these are written before the op starts
  int statements;  // emitted so far
  bool returns;
};

// Checks (checks.c).

// The message follows the op's name.
_Noreturn void refuse(const Op *op, const char *code, const char *format, ...) PRINTF_LIKE(3);
#define REQUIRE(op, condition, ...) ((condition) ? (void)0 : refuse(op, NCC_ILL_TYPED, __VA_ARGS__))

// The tensors of a type, with f64 demoted or refused.
TensorTypes type_leaves(const Op *op, const IrType *type);
TensorTypes types_of(const Op *op, HloValues values);
// The type of the op's only result.
const TensorType *declared_type(const Op *op);
const char *type_text(const Op *op, TensorType type);
// Fails unless the first operand has a type of the set, and there are `count` operands.
void require_operands(const Op *op, int count, int accepts);
// `what` names the thing checked, such as "the padding value".
void require_type(const Op *op, const char *what, const HloValue *value, DType dtype,
                  const Shape *shape);
void require_types(const Op *op, const char *what, TensorTypes actual, TensorTypes expected);
void require_size(const Op *op, const Shape *shape);
void dims_append(const Op *op, Shape *dims, int64_t dim);
Shape integers_as_dims(const Op *op, Integers integers);
Shape dims_extend(const Op *op, Shape first, Shape second);
// The dimensions below `rank` that are not in the set.
Shape dims_outside(uint32_t set, int rank);
// Adds `dims` to a set of dimensions, failing if one is not below `rank` or is there already.
uint32_t dims_claim(const Op *op, const char *what, const Shape *dims, int rank, uint32_t set);
static inline bool dims_contain(uint32_t set, int dim) { return set >> dim & 1U; }
// The extent of `size` elements that stand `dilation` apart.
int64_t dilated_extent(const Op *op, int64_t size, int64_t dilation);

// Attributes (attributes.c). Each reads every spelling that StableHLO and MHLO have had.

// Of kind IR_ABSENT if it is.
const IrAttribute *attr_find(const Op *op, const char *name);
// Makes the fields of a struct attribute readable as the op's own.
void attr_open(Op *op, const char *name);
void attr_open_backend_config(Op *op);
// The op, but with the fields of a dictionary or a struct as its only attributes.
Op *attr_view(const Op *op, const IrAttribute *attribute);
// Whether it is present, and not false.
bool attr_flag(const Op *op, const char *name);
int64_t attr_int(const Op *op, const char *name);
int64_t attr_int_or(const Op *op, const char *name, int64_t absent);
double attr_float(const Op *op, const char *name);
// NULL if absent.
const char *attr_string(const Op *op, const char *name);
// One of `choices`, which spaces separate. It is required if `absent` is NULL.
const char *attr_enum(const Op *op, const char *name, const char *choices, const char *absent);
// A dimension below `rank`; one that is negative counts from the end.
int checked_axis(const Op *op, const char *what, int64_t axis, int rank);
int attr_axis(const Op *op, const char *name, int rank);
// Refuses a number too large for any size or index.
void integers_append(const Op *op, const char *name, Integers *integers, int64_t value);
// Nested lists are flattened, and an absent one is empty.
Integers attr_integers(const Op *op, const char *name);
Shape attr_dims(const Op *op, const char *name);
// `count` positive integers, which are all 1 if absent.
Shape attr_factors(const Op *op, const char *name, int count);
// Copies the neuron.* attributes to the tensor.
void attr_mark_tensor(const Op *op, HloValue *value);

// Constants (constants.c).

HloValue *constant_read(const Op *op, const IrAttribute *attribute);
HloValue *constant_splat(const Op *op, Scalar element, const Shape *shape);
HloValue *constant_zero(const Op *op, DType dtype); // a scalar
static inline HloValue *constant_integer(const Op *op, int64_t value) {
  return constant_splat(op, scalar_from_int(DTYPE_I32, value), &(Shape){0});
}
static inline HloValue *constant_zeros(const Op *op, TensorType type) {
  return constant_splat(op, (Scalar){type.dtype}, &type.shape);
}
// An integer or float attribute.
Scalar constant_scalar(const Op *op, const IrAttribute *attribute);
// The elements of an integer operand that has to be a constant.
Integers constant_integers(const Op *op, const char *what, const HloValue *value);

// Statements (emit.c). `keywords` is a format for the op's own Python keywords.

HloValues emit_results(Op *op, const char *xla_op, HloValues sources, TensorTypes types,
                       const char *keywords, ...) PRINTF_LIKE(5);
HloValue *emit_tensor(Op *op, const char *xla_op, HloValues sources, DType dtype,
                      const Shape *shape, const char *keywords, ...) PRINTF_LIKE(6);
// A class of the Intrinsics module, over the op's operands.
HloValues emit_intrinsic(Op *op, const char *name, TensorTypes types, const char *keywords);
// An OffloadedMemCpy.
HloValue *emit_memcpy(Op *op, HloValue *source, DType dtype, const Shape *shape);
HloValue *emit_transpose(Op *op, HloValue *source, const Shape *permutation);
const char *emit_debug_location(const Op *op);
// Makes `value` the op's next result.
void yield_value(Op *op, HloValue *value);
// The usual printer's last step: emit_tensor over all of the op's operands gives its result.
#define YIELD_TENSOR(op, xla_op, ...)                                                              \
  yield_value(op, emit_tensor(op, xla_op, (op)->operands, __VA_ARGS__))

static inline HloValue *operand(const Op *op, int index) { return op->operands.items[index]; }
static inline const char *list_of(const Op *op, const Shape *dims) {
  return python_list(op->context, dims);
}
