// The elementwise ops of scalar_ops.def.
#pragma once

#include "support/isa.h"

typedef enum ScalarOp {
#define CORE_OP(name, ...) SCALAR_##name,
#define FORMULA_OP CORE_OP
#include "support/scalar_ops.def"
  SCALAR_OP_COUNT
} ScalarOp;

// Sets of element types.
enum {
  ON_BOOL = 1,
  ON_INTEGER = 2,
  ON_FLOAT = 4,
  ON_COMPLEX = 8,
  ON_BITS = ON_BOOL | ON_INTEGER,
  ON_INEXACT = ON_FLOAT | ON_COMPLEX,
  ON_NUMBER = ON_INTEGER | ON_INEXACT,
  ON_ANY = ON_BOOL | ON_NUMBER
};

// A trait that is zero is absent.
typedef struct ScalarOpInfo {
  const char *source, *callable;
  int operands, types;
  bool is_core, compares, is_guard;
  bool folds; // it is associative and commutative, and reductions take it
  enum { GIVES_OPERAND, GIVES_BOOL, GIVES_REAL, GIVES_COMPLEX, GIVES_INT32 } gives;
  // A formula that rounds at most once need not widen 16-bit floats.
  enum { READS_FLOAT32, READS_16_BITS, READS_ANY_TYPE } reads;
  ScalarOp for_bool, for_integer; // the op that takes its place on those types
  AluOp alu;
  Routine routine;
  ActivationFunction activation;
} ScalarOpInfo;

const ScalarOpInfo *scalar_op_info(ScalarOp op);
int type_set_of(DType dtype);
// The op itself, unless another takes its place on that type.
ScalarOp scalar_op_for(ScalarOp op, DType dtype);
// The result's type, for any op but the two casts.
DType scalar_op_result(ScalarOp op, DType operand);
static inline bool scalar_op_compares(ScalarOp op) { return scalar_op_info(op)->compares; }
static inline bool scalar_op_folds(ScalarOp op) { return scalar_op_info(op)->folds; }
// The real value that changes no other in a fold.
Scalar fold_identity(ScalarOp op, DType dtype);
