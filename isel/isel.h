// The passes from tiled loop nests to allocated instructions, in their order.
#pragma once

#include "penguin/passes.h"

// Reschedules the nests that disagree on how a small tensor lies across the partitions.
Pass align_nests;
// The first step of selection: compiles identical layers once, and leaves calls in their places.
Pass outline_repeats;
// Leaves LEVEL_ISA.
Pass select_instructions;
// Selects one nest's instructions only to add up their costs.
NestCost price_nest;
// Chains pairs of instructions into one, and hoists small invariant ones out of loops.
Pass peephole_optimizations;
// Removes copies of whole HBM tensors whose source and destination can be one tensor.
Pass coalesce_copies;
// Moves intermediate tensors from HBM to fixed addresses in SBUF, where there is room.
Pass keep_in_sbuf;
// Overlaps iterations: applies the statements' stages and rotates the buffers of scratch tiles.
Pass pipeline_loops;
// Replaces the calls that outline_repeats has left.
Pass inline_repeats;
// Gives every tensor its address in SBUF, PSUM or HBM, and every DMA its queue.
// Leaves LEVEL_ALLOCATED.
Pass allocate_memory;
// Moves the instructions of hand-written kernels into the time that their engines would idle.
Pass reorder_kernels;
// Makes a logical core's program that of its two physical ones, with barriers between them.
Pass join_cores;

// The name of a custom operator that stands for an NKI kernel, until the driver inlines it.
#define KERNEL_CALL_PREFIX "TongaKernel."
bool calls_kernel(const Stmt *stmt);
