// Which nests read and write each tensor.
#pragma once

#include "penguin/nest.h"
#include "support/target.h"

// A loop around nests, by their positions.
typedef struct NestLoop {
  const struct NestLoop *outer;
  int first, last;
  int64_t trips; // 0 if they are not known
} NestLoop;

typedef struct NestSite {
  Stmt *stmt;
  const Block *block;
  int position; // in program order, over all blocks
  bool is_removed;
  Tensors read;         // those that uses_add_reads has listed it with
  const NestLoop *loop; // the innermost
} NestSite;

typedef VECTOR(NestSite *) NestSites;

typedef struct NestUses {
  NestSites readers, writers; // each once; removed ones stay listed
  bool is_pinned;             // something other than a nest needs it in memory as it is
  int awaited;                // the last collective that its value needs, counted from 1
} NestUses;

typedef struct Uses {
  NestSites sites; // of the nests
  NestUses *tensors;
  int collectives;
} Uses;

Uses uses_find(Context *context, Function *function);
static inline NestUses *uses_of(const Uses *uses, const Tensor *tensor) {
  return &uses->tensors[tensor->id];
}
// Lists the site with the tensors that a nest accesses: its own, or one that it has absorbed.
void uses_add_reads(Context *context, const Uses *uses, NestSite *site, const LoopNest *nest);
void sites_add(Context *context, NestSites *sites, NestSite *site);
// Whether one that is not removed has a position from `first` to `last`.
bool sites_any_between(const NestSites *sites, int first, int last);
// The last position that may run after `earlier` and before some run of `later` ends.
int last_position_between(const NestSite *earlier, const NestSite *later);
// Takes the removed sites out of the function.
void uses_sweep(const Uses *uses, Function *function);

// Whether an intermediate is small enough that it will probably stay in SBUF.
static inline bool is_likely_resident(const Tensor *tensor, const Target *target) {
  return tensor_bytes(tensor) <= target->sbuf_partition_bytes * PARTITIONS / 4;
}
