// The cost model's view of an instruction that runs again and again, for choosing schedules.
#pragma once

#include "penguin/graph.h"
#include "support/cost.h"

typedef struct InstructionCost {
  double busy_ns;  // on its engine, or on the DMA engines; counts are taken at their largest
  double delay_ns; // from then until another instruction can use its results
  bool uses_psum;
} InstructionCost;

InstructionCost instruction_cost(const Function *function, const IsaInstruction *isa,
                                 const Target *target);
