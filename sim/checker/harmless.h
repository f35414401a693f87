// Hazards that kernels' authors leave on purpose, and that values can prove harmless: reads of
// padding that reaches no output, and two cores that write the same bytes.
#pragma once

#include "sim/checker/shadow.h"
#include "sim/machine.h"

// What one run has let pass, over all its cores. A message is NULL if there was none of that kind.
struct Excuses {
  Diagnostic read, rewrite; // the first of each
  bool fills;               // whether each byte that is read unwritten is first set to `fill`
  unsigned char fill;
};

typedef struct Rewritten {
  int allocation;
  int64_t address, bytes;
  const char *before;
} Rewritten;

// One core's part in it.
typedef struct Excuser {
  Context *context;
  Excuses *excuses;
  Machine *own, *sibling;        // the latter is the other core of a pair, or NULL
  VECTOR(Rewritten) unconfirmed; // of the instruction that is about to run
  Diagnostic race;               // to report if it changes them
} Excuser;

// These take one run of the bytes of an access, whose record the shadow has already.
void excuser_fill(const Excuser *self, const Shadow *shadow, const Record *read, ByteRange run);
void excuser_watch(Excuser *self, const Shadow *shadow, const Record *write, ByteRange run);
// Call once the instruction has run.
void excuser_confirm(Excuser *self);
