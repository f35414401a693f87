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

// From the text of an sdy.sharding, counting only the axes that `manual_axes` quotes.
const Tiling *tiling_from_sdy(const Op *op, const char *text, const char *manual_axes, int rank);
// From an mhlo.sharding such as {devices=[2,1,2]<=[4] last_tile_dim_replicate}.
const Tiling *tiling_from_xla(const Op *op, const char *text, int rank);
// The most devices that it, or a part of a tuple of them, tiles an array over.
int64_t xla_sharding_devices(const Op *op, const char *text);
// The tilings of a partitioned module's flat inputs or outputs, whose types `tuple` has.
const Tiling **boundary_tilings(const Op *entry, const char *attribute, const IrType *tuple);
// The number of partitions in an sdy.mesh.
int64_t mesh_size(const Op *op, const IrOp *mesh);
// Whether `axes` quotes each of the mesh's axes that is longer than 1.
bool mesh_is_among(const Op *op, const IrOp *mesh, const char *axes);
// The devices of a replica_group_mesh_axes, group by group. Sets `size` to a group's.
Integers mesh_groups(const Op *op, const char *text, int *size);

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
