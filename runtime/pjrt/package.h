// The plugin's calls into tonga._pjrt, in the Python process that loaded it.
#pragma once

#include "runtime/files/file.h"
#include "runtime/tonga.h"

// A model as JAX's back ends get it, for so many partitions.
typedef struct ReadModel {
  Bytes text;      // StableHLO for one device
  Bytes interface; // JSON, which tonga._pjrt describes
} ReadModel;

ReadModel package_read(Context *context, Bytes bytecode, int partitions);
// Sends warnings, prints and callbacks to Python, and lets its signal handlers stop a long run.
void package_listen(TongaOptions *options);
