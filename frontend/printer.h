// The walk over a model's ops. It hands each to its printer, and then compares the results that
// the printer inferred with the types that the model declares.
#pragma once

#include "frontend/op.h"

// Fills op->operands and op->after, as op->kind requires.
void printer_gather_operands(Op *op);
// Prints a body's ops in the current scope, and gives what it returns.
HloValues printer_inline(Op *op, const IrRegion *body, HloValues arguments);
// Prints a body as a Region, and gives its variable. It must take `arguments` and give `results`.
int printer_nest(Op *op, const IrRegion *body, TensorTypes arguments, TensorTypes results);
// The same for a body that a printer makes itself: statements in between go into the Region.
typedef struct OpenRegion {
  int variable, outer_scope;
  HloValues arguments;
} OpenRegion;
OpenRegion printer_open_region(const Op *op, TensorTypes arguments);
int printer_close_region(const Op *op, const OpenRegion *region, HloValues results);
// The body of the function that an attribute names.
const IrRegion *printer_callee(const Op *op, const IrAttribute *symbol);
// The op's region `index`, of exactly `count`.
const IrRegion *printer_region(const Op *op, int index, int count);
// Refuses recursion, and calls that would inline to more than the limit.
void printer_check_calls(const Op *entry);
