// The place of collectives among the nests of a block.
#pragma once

#include "penguin/nest/effects.h"
#include "penguin/passes.h"

// Whether all cores meet at the same statements, so that they would also agree on another order.
bool cores_keep_in_step(const Block *block);
// Reorders the list so that nests run while collectives are in flight.
void hide_collectives(Context *context, Effects *list, int count, bool are_in_step,
                      const CompileOptions *options);
