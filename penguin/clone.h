#pragma once

#include "penguin/graph.h"

// Passes may change the copy, and the lists within it, without touching the original.
Attributes attributes_clone(Context *context, const Attributes *original);
