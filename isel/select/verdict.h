// The instructions that turn the witnesses of spoilt transposes into one branch.
#pragma once

#include "penguin/graph.h"

typedef struct Verdict {
  Context *context;
  Function *function;
  Tensor *record;           // in HBM, the sum of each witness; NULL until there is one
  const Location *location; // of the latest
} Verdict;

// Clears the witnesses at the start of their scope, and records them at the end.
void verdict_hear(Verdict *verdict, Stmt *scope, const Tensors *witnesses);
// Appends the branch, and returns the block that runs if a witness is not zero.
Block *verdict_branch(const Verdict *verdict, Block *block);
