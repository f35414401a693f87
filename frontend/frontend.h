// StableHLO or MHLO text to Penguin Python.
#pragma once

#include "frontend/types.h"

// `path` is only for diagnostics.
PenguinSource frontend_print(Context *context, const char *path, const char *text, size_t length,
                             const FrontendOptions *options);
