// How a WHILE op counts.
#pragma once

#include "penguin/graph.h"

// Its trips, if its test only compares a counter with a constant; otherwise -1.
int64_t exact_trips(const TensorOp *loop);
// What each trip adds to a carried value; 0 if that is not a constant.
int64_t counter_step(const TensorOp *loop, int counter);

static inline bool passes_through(const TensorOp *loop, int variable) {
  const Region *body = loop->regions.items[1];
  return body->results.items[variable] == body->parameters.items[variable];
}
