// Finds the first source op where two configurations of a model part, and the first to produce a
// NaN or an infinity. See docs/diff.md.
#pragma once

#include "runtime/diff/probes.h"
#include "runtime/driver.h"
#include "runtime/report/compare.h"

enum { MOST_JUMPS = 8 };

// One execution of a probe.
typedef struct Sighting {
  const Probe *probe; // NULL if there was none
  int64_t execution;  // from 1
  int core;
} Sighting;

typedef struct Difference {
  Sighting at;
  Comparison comparison; // of the second configuration with the first
} Difference;

typedef struct Birth {
  Sighting at;
  HostArray type;
  int64_t count, first; // of such elements
} Birth;

// What one pair of probed runs showed.
typedef struct Findings {
  Difference first_difference, parting; // in any bit, and beyond the tolerance
  Difference jumps[MOST_JUMPS];         // from the parting on, where the error grew severalfold
  int jump_count;
  Sighting fork; // the last probe before the two took different paths
  Birth births[2][NON_FINITE_KINDS];
  bool changed_outputs[2]; // whether the probes did
} Findings;

typedef struct Diff {
  const Model *model;
  const char *reference; // what stands for the first configuration, if it is not a run of Tonga's
  const StoredArrays *arguments;
  int count; // of configurations
  const Options *options[2];
  Program programs[2]; // without probes
  int devices;
  Probes probes;

  const HostArray *inputs;
  Tolerance tolerance;
  NonFinite *input_census;
  HostArray *outputs[2];
  double time_ns[2];
  Comparison *comparisons; // of each output, if there are two configurations
  bool outputs_part;
  Findings findings;
  bool is_bisected; // probing every op hid the difference, so the parting was found with a few
} Diff;

// Takes a difference that is found after all those so far.
void note_difference(Findings *findings, Difference difference);

// Compiles both. `second` may be NULL, to look for NaNs and infinities alone.
Diff *diff_create(Context *context, const Model *model, const Options *first, const Options *second,
                  const StoredArrays *arguments);
void diff_run(Context *context, Diff *diff, const HostArray *inputs, Tolerance tolerance);

const char *diff_text(Context *context, const Diff *diff);
// The value lasts until the enclosing context_protect ends.
json_t *diff_json(Context *context, const Diff *diff);
