// NKI kernels, through the tracer, the graph's constructors, the back end and the simulator.
#include "tests/fuzz/fuzz.h"

void fuzz(Context *context, Bytes input) { fuzz_model(context, MODEL_NKI, input, NULL); }
