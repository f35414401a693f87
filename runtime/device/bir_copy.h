// Moves a module out of the pool in which it was compiled.
#pragma once

#include "bircodegen/bir/bir.h"

// The copy points to nothing of the original's.
BirModule *bir_copy(Context *context, const BirModule *module);
