// The ops that a model may hold: one row gives an op's syntax, its types and its printer.
#pragma once

#include "support/context.h"
#include "support/scalar_op.h"

typedef struct Op Op;

enum {
  VARIADIC = -1,  // any number of tensors
  STRUCTURED = -2 // any number of tensors, tuples and tokens
};

typedef struct SourceOp {
  const char *name;
  const char *format;  // NULL if the op has only the generic form
  void (*print)(Op *); // NULL if it is not an op of a function's body
  int operands;
  int accepts;       // the first operand's element types; 0 for any
  ScalarOp function; // for a printer that applies one
} SourceOp;

// NULL if there is no such op.
const SourceOp *source_op_find(const char *name);
// Whether the op only passes its operands on, so that they may stay in blocks: see sharding.h.
bool source_op_keeps_blocks(const SourceOp *kind);
_Noreturn void source_op_refuse(Context *context, const Location *where, const char *name);
