// The part of tile_nests that spares a pad from writing its inside twice.
#pragma once

#include "penguin/passes.h"

Pass fill_only_borders;
