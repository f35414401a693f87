// Makes memory that a program has not written read as NaN, at no cost for what it never touches.
#pragma once

#include "sim/machine.h"
#include "sim/machine/crew.h"
#include "sim/machine/memory.h"

typedef struct Unwritten Unwritten;

typedef enum UseKind {
  USE_READ,      // after which unwritten_repay is due
  USE_UPDATE,    // a read and a write, or a write that may leave some elements as they were
  USE_WRITE,     // whose earlier values are not seen
  USE_OVERWRITE, // likewise, and it is certain to write every element
} UseKind;

Unwritten *unwritten_create(Context *context, const Memory *memory, Crew *crew, bool is_zero);
// Call one of these before each access.
void unwritten_touch(Unwritten *self, const BoundOperand *operand, UseKind use);
void unwritten_touch_whole(Unwritten *self, int allocation);
// Finishes the pending jobs, and puts back what a read of unwritten elements displaced.
void unwritten_repay(Unwritten *self);
// Whether no access to an allocation in HBM needs those calls any more.
bool unwritten_is_settled(const Unwritten *self, int allocation);
