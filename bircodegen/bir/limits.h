// The limits of an instruction that depend on the values of its expressions.
//
// The verifier checks them over the expressions' ranges, where an answer may stay open. The
// simulator settles each open one as the instruction runs.
#pragma once

#include "bircodegen/bir/bir.h"
#include "support/isa_table.h"

typedef struct BirCheck {
  Context *context;
  const BirModule *module;
  const Target *target;
  const BirStmt *stmt;
  const AffineValues *values; // NULL to check over ranges
} BirCheck;

static inline MemorySpace space_of(const BirCheck *check, const AccessPattern *access) {
  return check->module->allocations.items[access->tensor].space;
}

// Whether an operand has no elements for any value, so that the instruction only waits and signals.
bool bir_is_empty(const BirCheck *check);

// Each fails if a limit is broken for every value, and returns whether it holds for every value.

// Counts against the hardware's sizes and against each other.
bool bir_check_sizes(const BirCheck *check);
// An operand against its allocation, the partition rules and the PSUM banks.
bool bir_check_placement(const BirCheck *check, const AccessPattern *access);

// Such as "I-12 (Matmult on Tensor)".
const char *bir_describe(Context *context, const BirStmt *stmt);
// The name of the slot that holds one of the instruction's operands.
const char *bir_operand_name(const IsaInstruction *isa, const AccessPattern *access);
// Fails with a message that starts by describing the statement.
_Noreturn void bir_fail(const BirCheck *check, const char *code, const char *format, ...)
    PRINTF_LIKE(3);

// The rules that no expression affects: engine, operands, memories, types and attributes.
void bir_check_form(const BirCheck *check);
// Those of them that concern an instruction's exchange with other cores.
void bir_check_exchange(const BirCheck *check);
// How the module's allocations are divided or shared among its cores.
void bir_check_sharing(const BirCheck *check);
