// Each opcode's effect on some rows. support/isa.def says what the operands are.
#pragma once

#include "sim/machine/job.h"

#define INSTRUCTION(opcode, name, class_name, engines, meaning, ...) __VA_ARGS__
#define RUNS(function, ...) void function(const Span *rows);
#include "support/isa.def"

void run_matmul_transpose(const Span *rows);
// Runs a TensorTensor exactly if GpSimd's integer unit can; false if it cannot.
bool run_integer_tensor_tensor(const Span *rows);
// Writes or adds a block of sums to PSUM, rounding once.
void write_products(const Span *span, float *sums);
void seed_generators(Xorwow *generators, uint32_t seed);
