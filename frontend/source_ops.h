// The ops that a model may hold: one row gives an op's syntax, its types and its printer.
#pragma once

#include "support/context.h"

typedef struct Op Op;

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

enum {
  VARIADIC = -1,  // any number of tensors
  STRUCTURED = -2 // any number of tensors, tuples and tokens
};

typedef struct SourceOp {
  const char *name;
  const char *format;  // NULL if the op has only the generic form
  void (*print)(Op *); // NULL if it is not an op of a function's body
  int operands;
  int accepts; // the first operand's element types; 0 for any
  const char *callable, *on_bool, *on_integer;
  bool is_associative; // and commutative, so that it can stand for a reduction's body
} SourceOp;

// NULL if there is no such op.
const SourceOp *source_op_find(const char *name);
// Whether the op only passes its operands on, so that they may stay in blocks: see sharding.h.
bool source_op_keeps_blocks(const SourceOp *kind);
_Noreturn void source_op_refuse(Context *context, const Location *where, const char *name);
