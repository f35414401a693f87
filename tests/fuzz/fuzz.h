// What the fuzz targets share. An input may be refused, but must not crash or hang.
#pragma once

#include "runtime/driver.h"

// Each target defines this, and may fail through the context.
void fuzz(Context *context, Bytes input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The path of a file that holds the bytes until the input is done.
const char *fuzz_file(Context *context, Bytes bytes);
// Compiles the model and simulates its start: with values if it is small, else for time alone.
void fuzz_model(Context *context, ModelKind kind, Bytes text, const char *target);
