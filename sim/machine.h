// The seam inside the simulator: timing decides when an instruction runs, and the machine, which
// owns the memories, gives it its effect.
#pragma once

#include "sim/operand.h"
#include "sim/sim.h"

// The memories and accumulators of one core.
typedef struct Machine Machine;

// Places the inputs and constants. Its memory and threads last until the enclosing
// context_protect ends. `first` is core 0's machine, whose threads the others use; or NULL.
Machine *machine_create(Context *context, const BirModule *module, const Target *target,
                        const SimOptions *options, int core, const Machine *first);
// The effect is that of running instructions one at a time in the order of these calls.
void machine_execute(Machine *machine, const BoundInstruction *instruction);
// Integer element 0 of an operand's partition `row`: for register loads and indirect addresses.
int64_t machine_read_integer(Machine *machine, const BoundOperand *operand, int row);
// Completes all work, and gives those bytes of one partition to read or change.
char *machine_bytes(Machine *machine, int allocation, int partition, ByteRange range);
// Makes the second core of a pair use the first one's copy of each shared allocation.
void machine_share(Machine *machine, const Machine *first);
// Completes all work, which other cores may then see, and copies out `operand` unless it is NULL.
void machine_send(Machine *machine, const BoundOperand *operand, char *list);
// Computes what an all-reduce gives every member. The result may take the place of a list.
void machine_fold(const Machine *machine, const IsaInstruction *isa, const char *const *lists,
                  int count, char *result, int64_t bytes);
// Gives an exchange its result, from what its sources sent, or from an all-reduce's folded list.
// `rank` is this core's among them.
void machine_receive(Machine *machine, const BoundInstruction *instruction,
                     const char *const *lists, int count, int rank);
// Completes all work and fills the outputs.
void machine_finish(Machine *machine);
