// What IRWriter's files share.
#pragma once

#include "penguin/python/literal.h"
#include "penguin/python/python.h"
#include "penguin/python/spelling.h"

typedef struct Writer {
  Context *context;
  const Function *function;
  Text *out;
  Text preamble;                      // the locations and axes of the current top-level statement
  VECTOR(const Location *) locations; // the variable of locations.items[i] is d<i>
  bool *uses_tensor, *uses_axis;      // by id
  bool *is_edge_end;                  // by statement id
  int depth;
} Writer;

// Starts a line at the current depth.
void write_line(Writer *writer);
void write_tensor(Writer *writer, const Tensor *tensor);
void write_callable(Writer *writer, ScalarOp op);
// ", dl=d<i>", or nothing for NULL.
void write_location(Writer *writer, const Location *location);
// "<keyword>=[...]", with a statement on each line.
void write_block(Writer *writer, const char *keyword, const Block *block);
// The constructor of any statement but a tensor op, up to its last keyword.
void write_lowered_stmt(Writer *writer, const Stmt *stmt);
