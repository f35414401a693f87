// The spellings that BIR's JSON reader and writer share. docs/internals/bir.md has the format.
#pragma once

#include "bircodegen/bir/bir.h"
#include "support/isa_table.h"
#include "support/json.h"

enum { BIR_VENDOR_VERSION = 2, BIR_TONGA_VERSION = 1 };

extern const EnumNames ARCH_NAMES; // from FIRST_GENERATION on
extern const EnumNames ALLOCATION_KIND_NAMES, TERM_KIND_NAMES;
// The opcodes of the statements that are not instructions, by BirStmtKind.
extern const EnumNames CONTROL_NAMES;
// A BIR_LOOP with a bound that reads a register has its own names.
#define DYNAMIC_LOOP "DynamicForLoop"
#define DYNAMIC_LOOP_AXIS "DynamicForLoopAxis"
