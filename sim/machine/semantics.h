// Each opcode's effect on some rows. support/isa.h says what the operands are.
#pragma once

#include "sim/machine/job.h"

// arithmetic.c
void run_activation(const Span *rows);
void run_exponential(const Span *rows);
void run_tensor_tensor(const Span *rows);
void run_tensor_scalar(const Span *rows);
void run_scalar_tensor_tensor(const Span *rows);
void run_reciprocal(const Span *rows);

// reductions.c
void run_tensor_reduce(const Span *rows);
void run_partition_reduce(const Span *rows);
void run_scan(const Span *rows);
void run_cumulative(const Span *rows);

// statistics.c
void run_bn_stats(const Span *rows);
void run_bn_aggregate(const Span *rows);
void run_max8(const Span *rows);
void run_find_index8(const Span *rows);
void run_match_replace8(const Span *rows);
void run_nonzero_with_count(const Span *rows);
void run_top_k(const Span *rows);
void run_sequence_bounds(const Span *rows);

// random.c
void seed_generators(Generator *generators, uint32_t seed);
void run_random(const Span *rows);
void run_dropout(const Span *rows);

// selection.c
void run_memset(const Span *rows);
void run_iota(const Span *rows);
void run_affine_select(const Span *rows);
void run_copy_predicated(const Span *rows);
void run_select_reduce(const Span *rows);
void run_range_select(const Span *rows);

// movement.c
void run_copy(const Span *rows);
void run_indirect_load(const Span *rows);
void run_indirect_save(const Span *rows);
void run_dma_compute(const Span *rows);
void run_gather(const Span *rows);
void run_local_gather(const Span *rows);
void run_stream_shuffle(const Span *rows);
void run_stream_transpose(const Span *rows);
void run_matmul_transpose(const Span *rows);

// matmul.c
void run_matmul(const Span *rows);
// Writes or adds a block of sums to PSUM, rounding once.
void write_products(const Span *span, float *sums);

// matmul_modes.c
void run_matmul_mode(const Span *rows);
void run_quantize_mx(const Span *rows);

// routines.c
void run_routine(const Span *rows);
// Runs a TensorTensor exactly if GpSimd's integer unit can; false if it cannot.
bool run_integer_tensor_tensor(const Span *rows);
