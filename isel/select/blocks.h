// Transfers that transpose at one Vector cycle an element, where DMA cannot transpose by itself.
#pragma once

#include "isel/select/emitter.h"

// Whether the schedule asks for that, and this load or store and the frame suit it.
bool can_turn_in_blocks(const Emitter *e, const Node *node, const Layout *layout);
// Moves the frame between a tile on the chip and a view of HBM, in either direction.
void turn_in_blocks(Emitter *e, const Layout *layout, const Tile *from, const Tile *to);
