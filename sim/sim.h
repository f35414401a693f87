// Runs BIR on modelled engines, for its timing and, if asked, its values.
#pragma once

#include "bircodegen/bir/bir.h"

// What an instruction last waited for before it could start.
typedef enum SimCause {
  CAUSE_LAUNCH,    // nothing but the program's start
  CAUSE_ENGINE,    // the previous instruction of its engine or queue
  CAUSE_SEMAPHORE, // the instruction whose signal completed a wait
  CAUSE_PIPELINE,  // the result of its engine's previous instruction
  CAUSE_PORT,      // another's use of an SBUF or PSUM port, or of the DMA engines
  CAUSE_DMA_ISSUE, // the descriptor generator, busy with an earlier transfer
  CAUSE_THROTTLE,  // the limit on its core's or its chip's power
  CAUSE_BARRIER,
  CAUSE_CORE, // another core, which came later to an exchange
} SimCause;

// One executed instruction. Slices are numbered from 0 as they are reported, and a slice's blocker
// is always an earlier one, so following blockers from the latest end_ns gives the critical path.
typedef struct SimSlice {
  const BirStmt *stmt;
  int core;
  Engine engine; // never ENGINE_ALL: such an instruction is reported once, on ENGINE_SYNC
  int queue;
  double issue_ns;         // when its waits were over and, for a DMA, its descriptors built
  double start_ns, end_ns; // while it holds its engine or queue; these never overlap on one track
  double done_ns;          // when its results are complete
  int64_t index, blocker;  // -1 for no blocker
  SimCause cause;
  double table_load_ns; // the first part of the slice, if an activation had to load its table
  int64_t hbm_read_bytes, hbm_write_bytes;
  int64_t flops;   // of a matmul; a transpose has none
  int64_t repeats; // how many more like it were skipped
} SimSlice;

// Callbacks run on the calling thread and may fail through the context. Any may be NULL.
typedef struct SimHooks {
  void *data;
  void (*on_slice)(void *data, const SimSlice *slice);
  // If there is on_slice, an estimate skips only with this. The period that begins at `from_ns` is
  // left out `periods` times, and the slices of the next one stand for those too.
  void (*on_skip)(void *data, double from_ns, double period_ns, int64_t periods);
  // Likewise for statements that are left out, since they take the same `ns` and the same course as
  // earlier ones of their form. Those lie between barriers, and run once.
  void (*on_repeat)(void *data, const BirBlock *skipped, const BirBlock *earlier, double ns);
  void (*on_progress)(void *data, double fraction);
  void (*on_print)(void *data, int core, const char *prefix, const HostArray *arrays, int count);
  void (*call_custom_op)(void *data, const BirStmt *stmt, const HostArray *ins, HostArray *outs);
} SimHooks;

typedef struct TripCount {
  const char *loop;
  int64_t trips;
} TripCount;

typedef struct Excuses Excuses;

typedef struct SimOptions {
  // For each core in turn, its block of each input and output of the module. The caller owns
  // their data. Without `compute_values` no tensor memory is needed, and there need be no arrays.
  bool compute_values;
  const HostArray *inputs;
  HostArray *outputs;
  bool check_hazards;
  bool zeroes_unwritten; // which otherwise reads as NaN
  Excuses *excuses;      // simulate_kernel's own
  bool rounds_stochastically;
  uint64_t rounding_seed;
  bool has_alike_cores;      // so an estimate simulates one HBM stack's, which stand for all
  int threads;               // 0 for one per processor
  int64_t trip_limit;        // of one while loop; 0 for the default
  int64_t instruction_limit; // on one core; 0 for the default
  VECTOR(TripCount) trips;   // for an estimate
  SimHooks hooks;
} SimOptions;

typedef struct SimCoreReport {
  double time_ns;
  int64_t hbm_read_bytes, hbm_write_bytes;
} SimCoreReport;

// Counts are totals over the cores, and busy times their means.
typedef struct SimReport {
  double time_ns; // the launch included
  double launch_ns;
  int64_t cycles; // of the Tensor clock
  int64_t instructions;
  double busy_ns[ENGINE_COUNT]; // for DMA, the mean over its engines
  int64_t hbm_read_bytes, hbm_write_bytes, sbuf_peak_bytes;
  int64_t flops;                    // of the matmuls
  VECTOR(const char *) assumptions; // about control flow that depends on data
  int64_t exchanges, link_bytes;
  SimCoreReport *cores;
  int simulated_cores; // the first ones; slices come from these alone
} SimReport;

#define SIM_REPORT_TOTALS(report)                                                                  \
  {                                                                                                \
    &(report)->instructions, &(report)->hbm_read_bytes, &(report)->hbm_write_bytes,                \
        &(report)->flops, &(report)->exchanges, &(report)->link_bytes                              \
  }

// Whether cores 2k and 2k + 1 share memory, and so are one logical core.
bool cores_are_paired(const BirModule *module);
// Start-up and tear-down, which a simulation puts before the first instruction.
double module_launch_ns(const BirModule *module, const Target *target);

// Without `compute_values` this is quick and rough, for comparing schedules: a register loaded from
// memory reads 0, and a loop on one makes the trips that the compiler counted, or else one.
SimReport simulate(Context *context, const BirModule *module, const Target *target,
                   const SimOptions *options);
// The time alone. Computes just the values that decide loops and branches, as far as the constants
// and the inputs that have data give them. Otherwise a branch takes its slowest side and a loop its
// bound. Refuses a loop that has neither a count nor a bound.
SimReport simulate_estimate(Context *context, const BirModule *module, const Target *target,
                            const SimOptions *options);
// `simulate`, but hazards that the values prove harmless are only warnings.
SimReport simulate_kernel(Context *context, const BirModule *module, const Target *target,
                          const SimOptions *options);
