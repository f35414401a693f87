// What the frontend is given, and what it gives.
#pragma once

#include "support/context.h"
#include "support/shape.h"

typedef struct FrontendOptions {
  bool demote_f64;
  const char *constant_prefix; // of the constants' file names; may be NULL
  bool has_mx;                 // the target does, so a scaled dot need not be decomposed
  const char *python; // whose jaxlib partitions a sharded model; NULL for the python3 on PATH
} FrontendOptions;

typedef struct PenguinSource {
  const char *text;
  size_t length;
  // What the text passes to weight_load, each named as its .npy file. Data is NULL if elided.
  VECTOR(HostArray) constants;
} PenguinSource;
