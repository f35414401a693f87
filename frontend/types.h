// What the frontend is given, and what it gives.
#pragma once

#include "support/context.h"
#include "support/shape.h"

typedef struct FrontendOptions {
  bool demote_f64;
  const char *constant_prefix; // of the constants' file names; may be NULL
  bool has_mx;                 // the target does, so a scaled dot need not be decomposed
  const char *python; // whose jaxlib partitions a sharded model; NULL for the python3 on PATH
  bool has_e4m3fn;    // the target does
  // For a model with symbolic sizes, which are -1 in its inputs: replaces each one's shape with
  // that of the user's array, or sets its rank to -1. May be NULL.
  void (*find_shapes)(void *data, HostArray *inputs, int count);
  void *shapes_data;
} FrontendOptions;

typedef struct PenguinSource {
  const char *text;
  size_t length;
  // What the text passes to weight_load, each named as its .npy file. Data is NULL if elided.
  VECTOR(HostArray) constants;
  const char *differences; // what neuronx-cc would refuse or narrow, or NULL
} PenguinSource;
