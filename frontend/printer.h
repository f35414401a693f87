// The walk over a model's ops, and all that an op's printer works with.
//
// A printer checks its op, infers the results from the operands and emits statements. The walk
// then compares those results with the types that the model declares.
#pragma once

#include "frontend/errors.h"
#include "frontend/module.h"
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
  const SourceModule *module;
  Writer writer;
  Platform platform;
  PointerMap bindings;  // by MLIR value; each inlining of a function binds its values anew
  PointerMap types;     // the leaves of each MLIR type
  PointerMap constants; // by MLIR attribute
  int op_count;
  int composite; // the variable of the enclosing composite's DebugLocation, or 0
  int replicas, partitions, cores;
  int stacked; // the length of a leading axis that the host's arrays have, unless it is 1
  bool warned_of_sharding;
} Printer;

struct Op {
  Printer *printer;
  Context *context;
  MlirOperation mlir;
  const SourceOp *kind;
  const char *name; // in messages
  Location location;
  int hlo_id;
  MlirAttribute fields; // a dictionary that is searched for attributes after the op's own
  Values operands, results;
  TensorTypes declared;
  Values after;   // control dependencies: these are written before the op starts
  int statements; // emitted so far
};

typedef VECTOR(int64_t) Integers;

// The walk (printer.c).

Printer printer_create(const SourceModule *module, const FrontendOptions *options, int platform);
// NULL if there is no such op.
const SourceOp *source_op_of(MlirOperation op);
// Fills op->operands and op->after, as op->kind requires.
void printer_gather_operands(Op *op);
// Replaces, in place, each value that cores hold in blocks by all of it.
void printer_make_whole(Op *op, Values values);
// Prints a block's ops in the current scope, and gives what it returns.
Values printer_inline(Op *op, MlirBlock block, Values arguments);
// The body of the function that an attribute names.
MlirBlock printer_callee(const Op *op, MlirAttribute symbol);
// The op's region `index`, of exactly `count`.
MlirBlock printer_region(const Op *op, int index, int count);

// Prints a block as a Region, and gives its variable. It must take `arguments` and give `results`.
int printer_nest(Op *op, MlirBlock block, TensorTypes arguments, TensorTypes results);
void printer_warn_of_sharding(const Op *op);

// Checks (checks.c).

// The message follows the op's name.
_Noreturn void refuse(const Op *op, const char *code, const char *format, ...) PRINTF_LIKE(3);
#define REQUIRE(op, condition, ...) ((condition) ? (void)0 : refuse(op, NCC_ILL_TYPED, __VA_ARGS__))

// The tensors of a type, with f64 demoted or refused.
TensorTypes type_leaves(const Op *op, MlirType type);
TensorTypes block_argument_types(const Op *op, MlirBlock block);
TensorTypes types_of(const Op *op, Values values);
// The type of the op's only result.
const TensorType *declared_type(const Op *op);
const char *type_text(const Op *op, TensorType type);
int type_set_of(DType dtype);
// Fails unless the first operand has a type of the set, and there are `count` operands.
void require_operands(const Op *op, int count, int accepts);
// `what` names the thing checked, such as "the padding value".
void require_type(const Op *op, const char *what, const Value *value, DType dtype,
                  const Shape *shape);
void require_types(const Op *op, const char *what, TensorTypes actual, TensorTypes expected);
void require_size(const Op *op, const Shape *shape);
void dims_append(const Op *op, Shape *dims, int64_t dim);
// The dimensions below `rank` that are not in the set.
Shape dims_outside(uint32_t set, int rank);
// Adds `dims` to a set of dimensions, failing if one is not below `rank` or is there already.
uint32_t dims_claim(const Op *op, const char *what, const Shape *dims, int rank, uint32_t set);
static inline bool dims_contain(uint32_t set, int dim) { return set >> dim & 1U; }
// The extent of `size` elements that stand `dilation` apart.
int64_t dilated_extent(const Op *op, int64_t size, int64_t dilation);

// Attributes (attributes.c). Each reads every spelling that StableHLO and MHLO have had.

// Null if absent.
MlirAttribute attr_find(const Op *op, const char *name);
// Makes the fields of a struct attribute readable as the op's own.
void attr_open(Op *op, const char *name);
void attr_open_value(Op *op, const char *name, MlirAttribute attribute);
void attr_open_backend_config(Op *op);
int64_t attr_int(const Op *op, const char *name);
int64_t attr_int_or(const Op *op, const char *name, int64_t absent);
double attr_float(const Op *op, const char *name);
// NULL if absent.
const char *attr_string(const Op *op, const char *name);
// One of `choices`, which spaces separate. It is required if `absent` is NULL.
const char *attr_enum(const Op *op, const char *name, const char *choices, const char *absent);
// A dimension below `rank`; one that is negative counts from the end.
int attr_axis(const Op *op, const char *what, int64_t axis, int rank);
// Refuses a number too large for any size or index.
void integers_append(const Op *op, const char *name, Integers *integers, int64_t value);
// Nested lists are flattened, and an absent one is empty.
Integers attr_integers(const Op *op, const char *name);
Shape attr_dims(const Op *op, const char *name);
// `count` positive integers, which are all 1 if absent.
Shape attr_factors(const Op *op, const char *name, int count);
// The text between the brackets of a dialect's attribute; NULL if it is not one.
const char *attr_dialect_text(const Op *op, MlirAttribute attribute);
// Copies the neuron.* entries of a dictionary, or with a null one of the op, to the tensor.
void attr_mark_tensor(const Op *op, MlirAttribute dictionary, Value *value);

// Constants (constants.c).

Value *constant_read(const Op *op, MlirAttribute attribute);
Value *constant_splat(const Op *op, Scalar element, const Shape *shape);
// An integer or float attribute.
Scalar constant_scalar(const Op *op, MlirAttribute attribute);
// The elements of an integer operand that has to be a constant.
Integers constant_integers(const Op *op, const char *what, const Value *value);
Shape integers_as_dims(const Op *op, const char *what, Integers integers);

// Statements (emit.c). `keywords` is a format for the op's own Python keywords.

Values emit_results(Op *op, const char *xla_op, Values sources, TensorTypes types,
                    const char *keywords, ...) PRINTF_LIKE(5);
Value *emit_tensor(Op *op, const char *xla_op, Values sources, DType dtype, const Shape *shape,
                   const char *keywords, ...) PRINTF_LIKE(6);
// A class of the Intrinsics module, over the op's operands.
Values emit_intrinsic(Op *op, const char *name, TensorTypes types, const char *keywords);
// An OffloadedMemCpy.
Value *emit_memcpy(Op *op, Value *source, DType dtype, const Shape *shape);
const char *emit_debug_location(const Op *op);
// Makes `value` the op's next result.
void yield_value(Op *op, Value *value);

static inline Value *operand(const Op *op, int index) { return op->operands.items[index]; }
static inline const char *list_of(const Op *op, const Shape *dims) {
  return python_list(op->context, dims);
}
