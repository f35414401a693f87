// The states of recurrences: what one trip of a short loop leaves for the next.
#pragma once

#include "penguin/nest/uses.h"

// Whether the tensor is small, and a short loop both multiplies by it and replaces it with a copy.
// Each step then waits for the last one's result, which should stay on the chip.
bool is_recurrent_state(const Uses *uses, const Tensor *tensor, const Target *target);
// Whether nothing writes the tensor, and a short loop reads the same places of it on every trip.
bool is_read_at_each_step(const Uses *uses, const Tensor *tensor);
// An output has its place and layout in HBM. Where one is such a state, an intermediate takes over
// from it, and is copied to it at the end.
void detach_states(Context *context, Function *function, const Target *target);
