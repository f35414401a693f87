// StableHLO text, through the syntax rewrite, the checks, the compiler and the simulator.
#include "tests/fuzz/fuzz.h"

void fuzz(Context *context, Bytes input) { fuzz_model(context, MODEL_MLIR, input, NULL); }
