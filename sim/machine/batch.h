// Consecutive jobs that a lane runs together. SBUF is larger than a processor's own caches, so jobs
// with long rows go band by band: a few partitions pass through them all before the next few start.
// Bands are as independent as lanes are, so jobs that need not wait for other lanes can join.
//
// Every lane unpacks all of a matmul's moving operand for a fraction of its rows. So as many
// matmuls as there are lanes run together if they share it.
#pragma once

#include "sim/machine/job.h"

enum { MOST_BATCH_JOBS = 128 };

typedef struct Batch {
  const Job *jobs[MOST_BATCH_JOBS];
  int count;
  bool is_in_bands; // otherwise it has one job, or such matmuls
  int64_t width;    // the sum of the jobs' widths
} Batch;

// False if the job must wait for another batch. One with a count of 0 takes any job.
bool batch_add(Batch *batch, const Job *job, int lanes);
// Whether it runs in parts that other threads can claim.
bool batch_has_parts(const Batch *batch);
void batch_run(Lane *lane, const Batch *batch);
