// The seam inside the simulator: timing decides when an instruction runs, and the machine, which
// owns the memories, gives it its effect.
#pragma once

#include "sim/sim.h"

// An operand with its expressions evaluated and its bounds checked. Counts are positive.
typedef struct BoundOperand {
  OperandKind kind;
  DType dtype;
  uint64_t immediate;
  int allocation;
  MemorySpace space;
  int partition;
  int64_t address; // bytes to the first element: in HBM, or within each partition
  int rank;
  int64_t steps[ISA_MAX_DIMS], counts[ISA_MAX_DIMS];
} BoundOperand;

// One execution of an instruction. One with an empty operand only waits and signals, and is
// never bound.
typedef struct BoundInstruction {
  const BirStmt *stmt;
  const BoundOperand *ins, *outs; // as many as the instruction has
  int64_t parameter; // its expression attribute: a matmul's accumulate or an index pattern's base
  int core;
} BoundInstruction;

// The memories and accumulators of one core.
typedef struct Machine Machine;

// Places the inputs and constants. Its memory and threads last until the enclosing
// context_protect ends.
Machine *machine_create(Context *context, const BirModule *module, const Target *target,
                        const SimOptions *options);
// The effect is that of running instructions one at a time in the order of these calls.
void machine_execute(Machine *machine, const BoundInstruction *instruction);
// Integer element 0 of an operand's partition `row`: for register loads and indirect addresses.
int64_t machine_read_integer(Machine *machine, const BoundOperand *operand, int row);
// Makes the second core of a pair use the first one's copy of each shared allocation.
void machine_share(Machine *machine, const Machine *first);
// Completes all work, which other cores may then see, and copies out `operand` unless it is NULL.
void machine_send(Machine *machine, const BoundOperand *operand, char *list);
// Gives an exchange its result, from what its sources sent. `rank` is this core's among them.
void machine_receive(Machine *machine, const BoundInstruction *instruction,
                     const char *const *lists, int count, int rank);
// Completes all work and fills the outputs.
void machine_finish(Machine *machine);
