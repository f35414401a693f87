// What the fuzz targets share. An input may be refused, but must not crash or hang.
#pragma once

#include "runtime/driver.h"

// Each target defines this, and may fail through the context.
void fuzz(Context *context, Bytes input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The path of a file that holds the bytes until the input is done.
const char *fuzz_file(Context *context, Bytes bytes);
// Whether the option's value has Tonga open a file or run a program.
bool fuzz_names_file(const char *name, const char *value);
// Sets the option of each `--name=value` that ends a line of the text, unless it names a file.
void fuzz_settings(Context *context, Bytes text, Options *options);
// Aborts if the error is one that no input should cause. Destroys it, and says if there was none.
bool fuzz_succeeds(TongaError *error);
// Compiles the model and simulates its start: with values if it is small, else for time alone.
void fuzz_model(Context *context, ModelKind kind, Bytes text, const char *target);
