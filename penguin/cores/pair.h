// A model on logical cores of two physical ones, which both run the one program.
//
// A nest whose accesses have a `core_stride` is half of the work, and each core does its own half.
// Any other nest runs on both, unless it stores to a shared tensor: then the first runs it alone.
// Until join_cores, Function.cores and the collectives' groups count logical cores.
#pragma once

#include "penguin/graph.h"

#define PAIRED "paired"           // a function's attribute
#define UNDIVIDED "undivided"     // likewise: nothing was worth halving, so the second core idles
#define WITHIN_PAIR "within_pair" // of a core_id op, which then gives 0 or 1

// Starts the name of a custom operator that stands for an NKI kernel on both cores.
#define PAIR_KERNEL_PREFIX "TongaKernel.pair."

static inline bool function_is_paired(const Function *function) {
  return attribute_find(&function->attributes, PAIRED);
}
static inline bool function_is_undivided(const Function *function) {
  return attribute_find(&function->attributes, UNDIVIDED);
}
static inline bool function_is_divided(const Function *function) {
  return function_is_paired(function) && !function_is_undivided(function);
}
static inline void set_flag(Context *context, Attributes *attributes, const char *name) {
  if (!attribute_find(attributes, name))
    PUSH(context, *attributes, (Attribute){name, ATTRIBUTE_INT, .integer = 1});
}

// Whether each core can do half of an op: of every part of a collective, or of the columns that it
// quantizes. They do so whenever its results are shared.
bool has_even_halves(Context *context, const Stmt *op);
// Of an op or an instruction. Such a kernel divides its own work, and has its own barriers.
bool calls_pair_kernel(const Stmt *stmt);
// Whether an op must happen just once for the pair, whatever its tensors are.
bool happens_once(const Stmt *op);
