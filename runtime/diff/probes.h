// Probes: device prints of the source ops' results, added to a model before it is compiled.
#pragma once

#include "penguin/passes.h"

typedef VECTOR(int) ProbeIndices;

// A value that can be observed. Ops that only move data have none: they cannot change a number, and
// storing them, broadcasts above all, would cost the most.
typedef struct Probe {
  const Location *location;
  bool is_relayed; // it only enters or leaves a loop or branch
  bool is_in_loop;
  DType coarsest; // the float type that the op computes in, if any
  int last_use;   // the index of the last probe that is computed from it
  // What the op reads, through any moves:
  ProbeIndices operands, inputs;
  bool reads_written_infinity; // a constant, such as a mask's
} Probe;

typedef VECTOR(Probe) Probes;

// Which probes to add: all, none, or else those whose values are alive just after that one.
enum { ALL_PROBES = -1, NO_PROBES = -2 };

// Lists a function's probes in program order, and adds the prints of those that `selection` names.
// A function past the tensor level has none.
Probes add_probes(Context *context, Function *function, const CompileOptions *options,
                  int selection);
// The probe that a print with this prefix shows; negative for a print of the model's own.
int probe_index(const char *prefix);
