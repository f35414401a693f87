// The host's end of a running program's prints, callbacks, infeed and outfeed.
#pragma once

#include "bircodegen/bir/bir.h"
#include "runtime/arrays.h"
#include "runtime/files/tensor_file.h"
#include "runtime/options.h"

typedef struct HostLink {
  Context *context;
  const Options *options;
  StoredArrays infeed;
  int taken; // of those
  HostArrays outfeed;
  bool was_called;
} HostLink;

// Whether a custom operator is one of these, and so needs no library.
bool is_host_call(const BirStmt *stmt);
void host_link_call(HostLink *link, const BirStmt *stmt, const HostArray *ins,
                    const HostArray *outs);
// Sends them as a message of the kind "print".
void print_arrays(Context *context, const Options *options, const char *prefix,
                  const HostArray *arrays, int count);
