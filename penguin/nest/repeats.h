// Finds the stretches of a nest-level body that are alike but for their tensors, as layers are.
#pragma once

#include "penguin/passes.h"

typedef struct RepeatTensor {
  Tensor *tensor;
  bool is_local; // nothing outside the stretch has it
  bool is_read, is_written;
} RepeatTensor;

// Stretches of one form list their tensors and locations alike.
struct Repeat {
  Block body;                   // within the function's own
  VECTOR(RepeatTensor) tensors; // each once
  VECTOR(const Location *) locations;
  Repeat *first; // of its form
  // In the first of a form that comes again: its instructions, whose first tensors stand for those
  // above, and whose locations are among `stand_ins`.
  bool comes_again;
  Function *compiled;
  Location *stand_ins;
};

typedef VECTOR(Repeat *) Repeats;

// In program order. Each loses next to no time by being compiled apart from its surroundings.
Repeats find_repeats(Context *context, const Function *function, const CompileOptions *options);
