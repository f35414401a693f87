// Models with symbolic sizes, which jaxlib specialises for the shapes of the user's inputs.
#pragma once

#include "frontend/op.h"

// JSON with a shape for each of the entry's arguments; or NULL if there is nothing to specialise.
const char *symbolic_shapes(const Op *entry);
