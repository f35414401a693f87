// The rules of StableHLO's verifier that no printer needs for its own work.
#pragma once

#include "frontend/op.h"

// For an op that its printer has accepted. Other dialects' ops pass.
void verify_stablehlo(const Op *op);
