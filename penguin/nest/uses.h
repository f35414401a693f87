// Which nests read and write each tensor.
#pragma once

#include "penguin/nest.h"

typedef struct Site {
  Stmt *stmt;
  const Block *block;
  int position; // in program order, over all blocks
  bool is_removed;
  Tensors read; // those that uses_add_reads has listed it with
} Site;

typedef VECTOR(Site *) Sites;

typedef struct TensorUses {
  Sites readers, writers; // each once; removed ones stay listed
  bool is_pinned;         // something other than a nest needs it in memory as it is
  int awaited;            // the last collective that its value needs, counted from 1
} TensorUses;

typedef struct Uses {
  Sites sites; // of the nests
  TensorUses *tensors;
  int collectives;
} Uses;

Uses uses_find(Context *context, Function *function);
static inline TensorUses *uses_of(const Uses *uses, const Tensor *tensor) {
  return &uses->tensors[tensor->id];
}
// Lists the site with the tensors that a nest accesses: its own, or one that it has absorbed.
void uses_add_reads(Context *context, const Uses *uses, Site *site, const LoopNest *nest);
void sites_add(Context *context, Sites *sites, Site *site);
// Takes the removed sites out of the function.
void uses_sweep(const Uses *uses, Function *function);
