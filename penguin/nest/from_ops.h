// The loop nests of the core tensor ops.
#pragma once

#include "penguin/nest.h"

// A concatenation of up to this many narrow parts becomes selects on the part's number.
enum { MOST_INTERLEAVED = 8 };

typedef struct NestWriter {
  Context *context;
  Function *function;
  Block *block;
  const Location *location;
} NestWriter;

// Appends the nests of an op that has no regions; false if it is not that kind of op.
bool write_op_nests(NestWriter *writer, const Stmt *stmt);
void write_copy_nest(NestWriter *writer, Tensor *from, Tensor *to);
// Gives a tensor of one integer or bool a value that follows the counted loops around.
void write_counter_nest(NestWriter *writer, const AffineExpr *value, Tensor *to);
// Returns a bool that tells whether an int32 scalar is from `first` to `last`.
Tensor *write_test_nest(NestWriter *writer, Tensor *scalar, int first, int last);
