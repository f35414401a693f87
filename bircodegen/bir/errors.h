// Error codes of BIR.
#pragma once

// The module's allocations, inputs or outputs are inconsistent.
#define NCC_BIR_MODULE "NCC_EBVF001"
// An allocation does not fit its memory.
#define NCC_BIR_CAPACITY "NCC_EBVF002"
// An instruction has the wrong engine, operands or attributes.
#define NCC_BIR_FORM "NCC_EBVF003"
// An operand is in a memory that the instruction cannot reach.
#define NCC_BIR_MEMORY "NCC_EBVF004"
// An operand has a type that the instruction lacks.
#define NCC_BIR_TYPE "NCC_EBVF005"
// A size, step or position is beyond the hardware's limit.
#define NCC_BIR_LIMIT "NCC_EBVF006"
// The operands' shapes disagree.
#define NCC_BIR_SHAPE "NCC_EBVF007"
// An operand reaches outside its allocation.
#define NCC_BIR_OUT_OF_RANGE "NCC_EBVF008"
// A saved program relies on something that the chosen target does otherwise.
#define NCC_BIR_WRONG_TARGET "NCC_EBVF009"
// A file is not JSON, or not BIR of a version that this release reads.
#define NCC_BIR_JSON "NCC_EBVF020"
// An exchange's groups of cores are malformed, or do not fit its operands.
#define NCC_BIR_GROUPS "NCC_PYP011"
