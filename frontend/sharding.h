// A module's cores, and how values are divided among them.
//
// Every core runs the whole program. Outside manual regions it holds whole values, but an argument
// or a region's result stays in blocks until an op needs all of it.
#pragma once

#include "frontend/op.h"

// Cores with one `copy` hold each block once between them.
struct Tiling {
  Shape counts;      // of blocks along each dimension
  int *block, *copy; // by core; blocks are numbered in row-major order
};

void warn_of_sharding(const Op *op);

// From the text of an sdy.sharding, counting only the axes that `manual_axes` quotes.
const Tiling *tiling_from_sdy(const Op *op, const char *text, const char *manual_axes, int rank);
// Of the op's operand, from an mhlo.sharding such as {devices=[2,1,2]<=[4]
// last_tile_dim_replicate}.
const Tiling *tiling_from_xla(const Op *op, const IrOp *sharded);
// The number of partitions in an sdy.mesh.
int64_t mesh_size(const Op *op, const IrOp *mesh);

// Stands for the whole of which each core has a block. With no tiling, the value is an argument,
// and its first use decides how the host places it.
HloValue *value_in_blocks(const Op *op, HloValue *block, const Tiling *tiling);
// Gathers it if need be.
HloValue *whole_value(Op *op, HloValue *value);
// The same for each, in place.
void make_whole(Op *op, HloValues values);
// This core's block of it.
HloValue *block_of(Op *op, HloValue *value, const Tiling *tiling);
// Tells the host where each core's block of an input or output lies.
void place_on_host(const Op *entry, HloValue *block, const Tiling *tiling);

HloValue *emit_core_id(Op *op);
// `[[0, 1], [2, 3]]`
const char *groups_text(const Op *op, Integers cores, int size);
