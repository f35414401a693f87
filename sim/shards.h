// The host's side of a sharded program: it gives each core its block of each input, and puts the
// outputs together. None of this takes simulated time.
#pragma once

#include "sim/sim.h"

// The options of one core, whose arrays are its own blocks.
const SimOptions *shards_place(Context *context, const BirModule *module, const SimOptions *options,
                               int core);
// Where several cores hold one block, the last to be collected gives it.
void shards_collect(const BirModule *module, const SimOptions *options, const SimOptions *own,
                    int core);
