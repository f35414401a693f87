// A program on its devices, which serves as both PJRT's executable and its loaded executable.
#pragma once

#include "runtime/device/executable.h"
#include "runtime/pjrt/package.h"
#include "runtime/pjrt/request.h"

// The inputs or the outputs as the caller sees them, with tokens, which the program leaves out.
// These are arrays with an item for each, in the form that PJRT asks for them.
typedef struct PjrtPorts {
  int count;
  int *index; // among the program's, or -1 for a token
  int *types;
  bool *is_donated;
  size_t *ranks;
  VECTOR(int64_t) sizes; // of one device's block of each, in a row
  const char **layouts, **memory_kinds;
  size_t *memory_kind_lengths;
  const char **shardings; // OpSharding messages; NULL on one device
  size_t *sharding_lengths;
} PjrtPorts;

typedef struct PjrtLoaded {
  Context *context;
  atomic_int holders;
  PjrtClient *client;
  CompileRequest request;
  ReadModel model;
  const char *name;
  const TongaOptions *options;
  TongaProgram *program;
  TongaExecutable *executable;
  PjrtPorts inputs, outputs;
  PjrtDevice **devices;
  PjrtPlace *places;
  PjrtNamedValue costs[3]; // the first has no name until they are asked for
} PjrtLoaded;

// For making, saving and destroying one.
extern const PjrtEntry LOADED_ENTRIES[];
