// What the plugin reads of XLA's CompileOptionsProto.
#pragma once

#include "runtime/files/file.h"
#include "runtime/pjrt/client.h"

typedef struct CompileRequest {
  Bytes proto, assignment; // the whole message, and its DeviceAssignmentProto, which may be empty
  int replicas, partitions;
  int *devices;          // for each replica in turn, those of its partitions
  PjrtSettings settings; // JAX's `compiler_options`, other than XLA's own
} CompileRequest;

// Keeps a copy of the message.
CompileRequest request_read(Context *context, const PjrtClient *client, Bytes proto);
