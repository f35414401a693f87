// From addresses to semaphores.
//
// Each engine and each DMA queue is a stream that finishes its instructions in program order. So of
// all the executions in one stream that an instruction depends on, it waits only for the last.
#pragma once

#include "bircodegen/bir/bir.h"
#include "penguin/sites.h"

enum { FIRST_QUEUE_STREAM = ENGINE_DMA, STREAM_COUNT = FIRST_QUEUE_STREAM + DMA_QUEUE_COUNT };

// -1 for an instruction that every stream runs.
static inline int stream_of(const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  if (isa->engine == ENGINE_DMA)
    return FIRST_QUEUE_STREAM + isa->queue;
  return isa->engine == ENGINE_ALL ? -1 : (int)isa->engine;
}

// Surrounds the control flow that reads registers with barriers, and ends its blocks with one. No
// dependence then crosses a barrier, and all counting restarts there.
void insert_barriers(Context *context, Function *function);

// One execution of `producer`, named relative to the execution that waits for it. Of the loops
// around the producer, by depth:
//   [0, same)      are on the waiter's own trip;
//   [same, shared) are `distance` iterations behind, counted through all of them together, and
//                  there is nothing to wait for until they have made that many and `idle` more;
//   the rest       are on the trip that `trips` gives, or else their last.
typedef struct Dependence {
  const Site *producer;
  int same, shared;
  int64_t distance;
  const AffineExpr **trips; // by depth; it or any entry may be NULL
  int64_t idle;             // the first iterations, which a guard keeps the producer out of
} Dependence;

// The first iteration on which there is something to wait for.
static inline int64_t first_wait(const Dependence *dependence) {
  return dependence->distance + dependence->idle;
}

typedef VECTOR(Dependence) Dependences;

// Statements of a function's body, up to a barrier or the end. Segments can be worked on at once.
typedef struct Segment {
  Block body;
  int first, end; // their instructions
} Segment;

typedef struct DependenceTable DependenceTable;

// Leaves in Function.dep_edges only the orderings that the graph came with.
DependenceTable *dependence_table_create(Context *context, Function *function, const Sites *sites,
                                         const Target *target);
// Appends each dependence of the segment to `edges`. Returns for each of its instructions, by
// position, those that no other implies. They lie in `scratch`, but their expressions in `context`.
const Dependences *find_dependences(Context *context, Context *scratch,
                                    const DependenceTable *table, const Segment *segment,
                                    DependencyEdges *edges);

// For each stream, the position up to which its instructions are known to have finished: on the
// current trips of the loops that they share with the knower, and on the last trips of the others.
typedef struct Clock {
  int finished[STREAM_COUNT];
} Clock;

// Adds what waiting for a dependence tells the waiter. `clocks` has what each instruction knows
// when it starts. For a dependence on an earlier iteration, the knowledge is about that iteration.
void learn(Clock *clock, const Dependence *dependence, const Site *waiter, const Clock *clocks);
void drop_implied(Dependences *dependences, const Site *waiter, const Clock *clocks);

// How many signals each stream has given when the statements reach some point. Skipped statements
// count too, since their signals are made up.
typedef struct SignalTally {
  int64_t signals[STREAM_COUNT];
} SignalTally;

typedef struct Semaphores {
  Context *context;
  const Target *target;
  bool *signals;        // by instruction position: whether it gives a signal
  int64_t *ranks;       // likewise: its stream's signals before it, on the first trip of each loop
  SignalTally **before; // by Stmt.id of a loop or branch: likewise for all streams
  SignalTally **blocks; // likewise: the signals of one trip, or of each side
} Semaphores;

Semaphores semaphores_create(Context *context, const Function *function, const Sites *sites,
                             const Target *target);
// Fills in a segment's entries, which last as long as `scratch`.
void count_signals(Context *scratch, const Semaphores *semaphores, const Sites *sites,
                   const Segment *segment, const Dependences *dependences);

// A wait for a stream's signal, numbered from 0.
typedef struct Threshold {
  int stream;
  const AffineExpr *signal;
  const AffineExpr *guard; // unless NULL, there is no wait where this is negative
} Threshold;

Threshold threshold_for(const Semaphores *semaphores, const Dependence *dependence);
bool threshold_implies(const Threshold *a, const Threshold *b);
BirWait threshold_wait(const Semaphores *semaphores, const Threshold *threshold);

// The number of the signal that has `rank` on the first trips of the loops around `site`.
const AffineExpr *signal_at(const Semaphores *semaphores, const Site *site, int stream,
                            int64_t rank);
// Makes an instruction give that signal.
void add_signal(const Semaphores *semaphores, BirInstruction *instruction, int stream,
                const AffineExpr *signal);
// Appends events that give `count` signals from `first` on, for instructions that did not run.
void make_up_signals(const Semaphores *semaphores, BirBlock *block, const Location *location,
                     int stream, const AffineExpr *first, const AffineExpr *count);
// Appends an instruction that only waits and signals.
BirInstruction *append_event(Context *context, BirBlock *block, const Location *location,
                             Engine engine);
