#pragma once

#include "penguin/nest.h"

// Makes the places where an exponential's score is rounded explicit, so that every nest that
// computes it gets the same bits, whatever its schedule. Otherwise a score could pass the maximum
// that another nest has found. A product that is widened at once is not rounded at all.
void nest_pin_roundings(Context *context, LoopNest *nest);
