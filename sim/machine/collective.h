// The values of exchanges between cores.
#pragma once

#include "sim/machine/prepare.h"

// Copies an operand's elements, in the order of its pattern, to a dense list.
void collective_pack(const Memory *memory, const BoundOperand *operand, char *list);
// Computes what an all-reduce gives every member. The result may take the place of a list.
// `scratch` is one row, on a lane that is not in use.
void collective_fold(const Span *scratch, const IsaInstruction *isa, const char *const *lists,
                     int count, char *result, int64_t bytes);
// Writes an exchange's result, from the lists of its sources. `rank` is the core's among them.
// An all-reduce has one list, which is already folded.
void collective_unpack(const Span *scratch, const Memory *memory,
                       const BoundInstruction *instruction, const char *const *lists, int count,
                       int rank);
