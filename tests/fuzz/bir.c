// BIR JSON, through the reader, the verifier and the simulator.
#include "tests/fuzz/fuzz.h"

void fuzz(Context *context, Bytes input) { fuzz_model(context, MODEL_BIR, input, NULL); }
