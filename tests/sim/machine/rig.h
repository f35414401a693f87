// Builds straight-line BIR, and runs it on every SIMD path and on several thread counts.
#pragma once

#include <criterion/criterion.h>
#include <math.h>

#include "sim/sim.h"

typedef struct Rig {
  Context *context;
  const Target *target;
  BirModule module;
  VECTOR(HostArray) inputs, outputs;
  int64_t used[MEMORY_COUNT];
  uint64_t random;
  SimHooks hooks;
} Rig;

// Criterion gives each test its own process, and so its own rig.
extern Rig rig;
void rig_start(const char *target);
void rig_stop(void);

IsaOperand rig_tile(MemorySpace space, DType dtype, int rows, int count);
static inline IsaOperand sbuf(DType dtype, int rows, int count) {
  return rig_tile(MEMORY_SBUF, dtype, rows, count);
}
// A [rows, count] input in HBM, from stored bits.
IsaOperand rig_input(DType dtype, int rows, int count, const void *elements);
// A tile in SBUF that holds the bits, or the values.
IsaOperand load_bits(DType dtype, int rows, int count, const void *elements);
IsaOperand load(DType dtype, int rows, int count, const double *values);
IsaOperand real(double value);
IsaOperand integer(DType dtype, int64_t value);
// Another pattern over the same tensor: an offset, then a step and a count for each dimension.
#define VIEW(operand, ...)                                                                         \
  rig_view(operand, (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))
IsaOperand rig_view(IsaOperand operand, const int64_t *numbers, int count);

typedef struct Operands {
  IsaOperand items[4];
} Operands;
#define OF(...) ((Operands){{__VA_ARGS__}})
#define WITH(...) ((IsaAttributes){__VA_ARGS__})
#define PLAIN ((IsaAttributes){0})
// Returns the first output.
IsaOperand emit(Opcode opcode, Engine engine, IsaAttributes attributes, Operands ins,
                Operands outs);

// The operand's elements in row-major order, once the rig has run.
HostArray save(IsaOperand operand);
// Asserts that every run passes the hazard checker and gives the same bits.
void rig_run(void);
// The code of the error that a run ends in.
const char *rig_failure(void);

Scalar element(HostArray array, int64_t index);
double value_at(HostArray array, int64_t index);
// Values are compared exactly, signs of zeros included, and any NaN equals any other.
void expect_values(HostArray array, const double *expected, int64_t count);
#define EXPECT(array, ...)                                                                         \
  expect_values(array, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})))
#define ROW(dtype, ...) load(dtype, 1, COUNT_OF(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

uint32_t random_word(void);
// Values of the type, with either sign and exponents spread over [-spread, spread].
double *random_values(DType dtype, int64_t count, int spread);
double *zeros(int64_t count);
double rounded(DType dtype, double value);
