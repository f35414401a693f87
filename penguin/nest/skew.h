#pragma once

#include "penguin/passes.h"

// Leaves a gap after each row of the large intermediates whose rows would share HBM channels.
Pass skew_rows;
