// Stochastic rounding. The chip's generator is not public. Here each draw is a hash of the seed,
// the instruction, how often it has run and the element, so it depends on neither timing nor
// threads, and cores that compute the same values round them alike.
#pragma once

#include "sim/machine/kernels.h"

// Never 0, which in a Job stands for rounding to nearest.
uint64_t rounding_key(uint64_t seed, uint64_t statement, uint64_t repeat);
// Whether storing a float32 as this type rounds its significand.
bool is_narrow_float(DType dtype);

// Where a block's draws come from: its instruction's key, and its first row and element there.
typedef struct Draws {
  uint64_t key;
  int64_t row, first;
} Draws;

// Moves each value of a block to one of its two neighbours in `dtype`, the nearer more likely.
void round_stochastically(Draws draws, BlockShape shape, DType dtype, const float *block,
                          float *rounded);
