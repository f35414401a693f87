// The state of fit_buffers.
#pragma once

#include "isel/pipeline/pipeline.h"

// How long a tile is taken to hold its addresses.
typedef enum Tenure {
  TENURE_NEST, // so that it need share with no other tile in its nest
  TENURE_LOOP, // so that it need share with no other tile in its loop
  TENURE_LIVE,
  TENURE_COUNT
} Tenure;

// An outermost loop that is not long, and the tiles that may rotate in it.
typedef struct Root {
  const Site *loop;
  VECTOR(Slot *) tiles;
  VECTOR(Slot *) psum; // all the tiles of PSUM that are live in it
  VECTOR(const Site *) staged_loops;
} Root;

typedef struct Planner {
  const Pipeliner *pipeliner;
  const Sites *sites;
  Root **roots; // by instruction position
  // The bytes held at each position. With TENURE_NEST, only at the first of each nest.
  int64_t *pressure[MEMORY_COUNT][TENURE_COUNT];
  const int64_t *floors[MEMORY_COUNT];
} Planner;

// Giving up a tile's spare buffer, or the stage that starts at a statement of a loop.
typedef struct Sacrifice {
  Slot *slot;
  const Site *loop;
  int statement;
} Sacrifice;

// A count of -1 makes the sacrifice, and 1 takes it back. Others move a tile by as many spares.
void plan_change(const Planner *planner, const Root *root, Sacrifice sacrifice, int count);
int most_useful_spares(const Pipeliner *pipeliner, const Tensor *tile);

// Settles the buffers of a root's tiles in PSUM, and gives up the stages that are not worth theirs.
void plan_psum(const Planner *planner, const Root *root);
