// Runs two probed programs in step, so that their values meet and none has to be kept.
#pragma once

#include "runtime/device/host.h"

// A probe's value in the simulated HBM, valid during the call that it is passed to.
typedef struct Reading {
  int probe; // negative if that program has ended
  const HostArray *array;
  int core; // a logical one
} Reading;

// Receives the next reading of one core in each program. It must not fail.
typedef void ReadingVisitor(void *data, const Reading readings[2]);

// `count` is 1 or 2. Every callback runs on the calling thread.
void run_in_lockstep(Context *context, const ProgramRun *runs, int count, ReadingVisitor *visit,
                     void *data);
