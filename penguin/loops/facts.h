// What is known of a function of core ops before it runs: which loops count, which integers follow
// their counters, and which parts of tensors those address.
#pragma once

#include "penguin/graph.h"

typedef struct LoopTensor {
  const AffineExpr *value; // of its one element, over the axes of the counted loops around it
  const Stmt *producer;
  const Block *block; // of its producer, or the body whose parameter it is
  int uses;
} LoopTensor;

typedef struct LoopFacts {
  Context *context;
  Function *function;
  int tensor_count;
  LoopTensor *tensors;     // by id
  const AffineAxis **axes; // by the id of a WHILE: its trips from 0, or NULL if it does not count
} LoopFacts;

LoopFacts find_loop_facts(Context *context, Function *function);
// All zeros for a tensor that is newer than the facts.
LoopTensor loop_tensor(const LoopFacts *facts, const Tensor *tensor);
// NULL unless it is one integer or bool that constants and counters decide.
const AffineExpr *known_value(const LoopFacts *facts, const Tensor *tensor);

// A run of a tensor's elements that starts at index * stride.
typedef struct Slab {
  Tensor *whole; // NULL if there is no such run
  Tensor *index; // NULL stands for 1
  int64_t stride, elements;
} Slab;

// What a slice or an indirect load reads, or an indirect store writes.
Slab slab_of(const LoopFacts *facts, const Stmt *stmt);
bool slabs_start_alike(const LoopFacts *facts, const Slab *a, const Slab *b);
// The store with which a counted loop writes another slab of a variable on each trip, and in the
// end all of it, reading none. NULL if it does not.
const Stmt *filling_store(const LoopFacts *facts, const Stmt *loop, int variable);
