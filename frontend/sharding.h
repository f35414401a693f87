// A module's cores, and how values are divided among them.
//
// Every core runs the whole program. Outside manual regions it holds whole values, but an argument
// or a region's result stays in blocks until an op needs all of it.
#pragma once

#include "frontend/printer.h"

// Cores with one `copy` hold each block once between them.
struct Tiling {
  Shape counts;      // of blocks along each dimension
  int *block, *copy; // by core; blocks are numbered in row-major order
};

// Sets the printer's replicas, partitions and cores.
void count_cores(const Op *entry);

// From the text of an sdy.sharding, counting only the axes that `manual_axes` quotes.
const Tiling *tiling_from_sdy(const Op *op, const char *text, const char *manual_axes, int rank);
// From XLA's text, such as {devices=[2,1,2]<=[4] last_tile_dim_replicate}.
const Tiling *tiling_from_xla(const Op *op, const char *text, int rank);
// The number of partitions in an sdy.mesh.
int64_t mesh_size(const Op *op, MlirOperation mesh);

// Stands for the whole of which each core has a block. With no tiling, the value is an argument,
// and its first use decides how the host places it.
Value *value_in_blocks(const Op *op, Value *block, const Tiling *tiling);
// Gathers it if need be.
Value *whole_value(Op *op, Value *value);
// Whether the op only passes its operands on, so that they may stay in blocks.
bool keeps_blocks(const Op *op);
// Tells the host where each core's block of an input or output lies.
void place_on_host(const Op *entry, Value *block, const Tiling *tiling);

Value *emit_core_id(Op *op);
// `[[0, 1], [2, 3]]`
const char *groups_text(const Op *op, Integers cores, int size);
