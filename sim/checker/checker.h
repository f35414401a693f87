// Proves that semaphores order every pair of conflicting accesses on one core, under any timing,
// and that nothing unwritten is read.
#pragma once

#include "sim/checker/order.h"
#include "sim/machine.h"

typedef struct Checker Checker;

// Without values, what depends on data is not followed: indirect rows and unwritten HBM.
Checker *checker_create(Context *context, const BirModule *module, const Target *target,
                        bool has_values);
// Makes the second core of a pair check shared allocations against the first one's accesses too.
void checker_share(Checker *checker, const Checker *first, const Order *order);
// For an instruction whose addresses an estimate does not know: its outputs are no longer checked.
void checker_give_up(Checker *checker, const IsaInstruction *isa);
// Lets pass what may prove harmless, and notes it in `excuses`. Call before checker_share.
void checker_excuse(Checker *checker, Excuses *excuses, Machine *machine);
// Call once the machine has the instruction of the latest checker_access.
void checker_confirm(Checker *checker);
// Call in an order that the semaphores allow. `indices` are an indirect DMA's, or NULL.
void checker_access(Checker *checker, const Stamp *stamp, const BoundInstruction *instruction,
                    const int64_t *indices);
// Checks that the outputs are wholly written.
void checker_finish(Checker *checker);
