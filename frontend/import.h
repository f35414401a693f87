// Models that are not MLIR text, converted by jaxlib in the user's own Python.
#pragma once

#include "support/context.h"

typedef struct ImportedModel {
  const char *text;
  size_t length;
} ImportedModel;

// Gives StableHLO text for frontend_print. MLIR text comes back as it is; MLIR bytecode, a
// jax.export artifact, an HLO protobuf, HLO text and torch_xla's saved folder (for which `bytes` is
// NULL) are converted by `python`, or if that is NULL by the python3 on PATH.
ImportedModel frontend_import(Context *context, const char *path, const char *bytes, size_t length,
                              const char *python);
// Gives the text that each partition of a model with sharding annotations runs, likewise.
ImportedModel frontend_partition(Context *context, const char *path, const char *text,
                                 size_t length, int partitions, const char *python);
// Gives the text of a model with symbolic sizes for these shapes, a JSON list of lists, likewise.
ImportedModel frontend_specialise(Context *context, const char *path, const char *text,
                                  size_t length, const char *shapes, const char *python);
