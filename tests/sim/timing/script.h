// Writes small BIR modules by hand, and verifies and simulates them.
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "sim/sim.h"

typedef struct Script {
  Context *context;
  Target target;
  BirModule module;
  BirBlock *block; // where statements go
  int64_t used[MEMORY_COUNT];
  SimOptions options;
  HostArray inputs[4], outputs[4];
  SimReport report;
  VECTOR(SimSlice) slices;
} Script;

// It lasts until the test ends.
Script *script(const char *target);

// Allocations follow one another. An input holds 0, 1, 2, ...
int tile(Script *s, MemorySpace space, DType dtype, int64_t elements);
int input(Script *s, DType dtype, int64_t elements);
int output(Script *s, DType dtype, int64_t elements);

const AffineExpr *number(Script *s, int64_t value);
// Rows of consecutive elements: partitions on the chip, and consecutive rows in HBM.
IsaOperand rows(Script *s, int allocation, int64_t count, int64_t elements);
// The same, over a new allocation.
IsaOperand fresh(Script *s, MemorySpace space, DType dtype, int64_t count, int64_t elements);
IsaOperand shifted(Script *s, IsaOperand operand, int64_t partition, int64_t offset);
IsaOperand strided(IsaOperand operand, int64_t step);
IsaOperand immediate(float value);

// The operands end at one whose kind is -1. An `out` of kind OPERAND_NONE is left out.
BirInstruction *emit_list(Script *s, Opcode opcode, Engine engine, IsaOperand out,
                          const IsaOperand *ins);
#define EMIT(s, opcode, engine, out, ...)                                                          \
  emit_list(s, OPCODE_##opcode, ENGINE_##engine, out,                                              \
            (IsaOperand[]){__VA_ARGS__, {(OperandKind)-1}})
#define NOTHING ((IsaOperand){OPERAND_NONE})
BirInstruction *bare(Script *s, Opcode opcode, Engine engine);
BirInstruction *dma(Script *s, int queue, IsaOperand to, IsaOperand from);
BirInstruction *fill(Script *s, Engine engine, IsaOperand to, float value);
BirInstruction *waits(Script *s, BirInstruction *instruction, int semaphore, int64_t value);
BirInstruction *signals(Script *s, BirInstruction *instruction, int semaphore);

// Each makes its body the current block.
const AffineExpr *begin_loop(Script *s, const AffineExpr *trips);
BirWhile *begin_while(Script *s, const AffineExpr *nonnegative);

// These return the error's code, or "ok".
const char *estimate(Script *s);
const char *run(Script *s);
const char *check(Script *s); // runs with the hazard checker

#define EXPECT_NEAR(actual, expected)                                                              \
  do {                                                                                             \
    double got = (actual), wanted = (expected);                                                    \
    cr_expect_float_eq(got, wanted, 1e-6, "%s is %.9g, not %.9g", #actual, got, wanted);           \
  } while (0)
#define EXPECT_MESSAGE(s, part)                                                                    \
  cr_expect(strstr(context_error((s)->context)->message, part), "%s",                              \
            context_error((s)->context)->message)
#define EXPECT_CODE(s, attempt, code)                                                              \
  do {                                                                                             \
    const char *outcome = attempt(s);                                                              \
    cr_assert_str_eq(outcome, code, "%s: %s", outcome,                                             \
                     strcmp(outcome, "ok") ? context_error((s)->context)->message : "");           \
  } while (0)
