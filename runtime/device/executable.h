// A program that is loaded on some of an instance's devices.
#pragma once

#include "runtime/custom_op.h"
#include "runtime/device/prepared.h"

struct TongaExecutable {
  Context *context;
  const TongaProgram *handle;
  const Program *program; // the handle's
  TongaInstance *instance;
  int device_count;
  Reservation *constants; // on each of its devices, in the program's order
  int64_t scratch_bytes;  // that each device needs during a run
  HostArrays inputs;      // one device's blocks, without data
  HostArrays outputs;     // likewise, and all of the module's
  int *donors;            // by output: the input whose place in HBM it can take, or -1
  const TongaArray *exported_inputs, *exported_outputs;
  const CustomOps *custom_ops; // NULL if no library was named
  PreparedCache *prepared;     // NULL if there is no load part
};
