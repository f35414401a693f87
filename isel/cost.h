// Rough times of ISA-level instructions, for the passes that choose between schedules.
#pragma once

#include "penguin/graph.h"

typedef struct InstructionCost {
  double busy_ns;  // on its engine, or on the DMA engines; counts are taken at their largest
  double delay_ns; // from then until another instruction can use its results
  bool uses_psum;
} InstructionCost;

InstructionCost instruction_cost(const Function *function, const IsaInstruction *isa,
                                 const Target *target);
