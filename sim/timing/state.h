// The state of one simulation, shared by the files that schedule instructions.
//
// A stream is one engine or DMA queue. It issues instructions ahead of the clock for as long as it
// needs nothing from another stream. An issued instruction is a flight, which takes effect and
// signals its semaphore when the clock reaches its completion.
#pragma once

#include "sim/checker/checker.h"
#include "sim/machine.h"
#include "sim/timing/program.h"

// The depth of a DMA queue is assumed. An engine's ring is just deep enough never to delay it.
enum { MAX_FLIGHTS = 32, DMA_QUEUE_DEPTH = 16, RECENT_WRITES = 2, MAX_PSUM_BANKS = 64 };

// The Tensor array divides into blocks of a quadrant's rows and columns.
enum { ARRAY_SIDE = PARTITIONS / QUADRANT };

// A moment, and the slice that is the reason for it.
typedef struct Moment {
  double ns;
  int64_t slice;
  SimCause cause;
} Moment;

static inline void delay_until(Moment *moment, Moment other, SimCause cause) {
  if (other.ns > moment->ns)
    *moment = (Moment){other.ns, other.slice, cause};
}

typedef struct Flight {
  const Step *step;
  IsaCost cost;
  Moment ready; // for a DMA, when its first byte can move
  double issue_ns, complete_ns;
  int64_t slice;
  int first_partition;
  int semaphore; // -1 for none
  int64_t increment;
  bool has_effect;
  Machine *machine; // NULL unless its values are computed
  BoundInstruction bound;
  BoundOperand *operands;
  Stamp stamp;
} Flight;

typedef struct RecentWrite {
  int allocation;
  int64_t first, last; // bytes of the allocation
  Moment readable;
} RecentWrite;

typedef enum StreamState {
  STREAM_RUNNING, // or about to, through an event
  STREAM_WAITING, // for a semaphore
  STREAM_FULL,    // for a flight to complete
  STREAM_AT_BARRIER,
  STREAM_MEETING, // for another core
  STREAM_DONE
} StreamState;

typedef struct Core Core;
typedef struct Mailbox Mailbox;

typedef struct Stream {
  Core *core;
  int id;    // among all cores' streams
  int index; // within its core
  Engine engine;
  int queue;
  StreamState state;
  int waits_passed; // of the current instruction
  int awaited_semaphore;
  int64_t awaited_value;
  Moment time; // of its sequencer
  Moment free; // of its data path
  double last_complete_ns;
  unsigned activation_tables; // those that could be the one loaded
  RecentWrite recent_writes[RECENT_WRITES];
  // Flights from `oldest` to `started` have a completion time; those up to `issued` await one.
  unsigned oldest, started, issued;
  Walker walker;
  Flight flights[MAX_FLIGHTS];
} Stream;

struct Core {
  int id;
  Stream *streams;
  int64_t semaphores[SEMAPHORE_COUNT];
  uint32_t waiters[SEMAPHORE_COUNT]; // a bit for each stream
  int at_barrier;
  Moment sbuf_port, psum_ports[MAX_PSUM_BANKS];
  Moment whole_array, array_blocks[ARRAY_SIDE][ARRAY_SIDE]; // when their last matmuls end
  Moment gpsimd;                                            // which may also build descriptors
  double dma_issue_free_ns, dma_engine_free_ns[PARTITIONS];
  int64_t last_transfer;
  double *hbm_free_ns; // shared by the cores of a stack
  // When the matmuls so far would end at the limit on this core's power, and on its chip's.
  double core_paid_ns, *chip_paid_ns;
  double tensor_cools_ns; // when the Tensor engine's reserve is empty, if it does no more
  bool is_tensor_warm;
  double chip_twins; // the cores of its chip that it stands for
  Mailbox *mailbox;  // NULL if the program has no exchange
  Machine *machine;  // NULL if no values are computed
  Checker *checker;  // NULL unless asked for, like `order`
  Order *order;
};

// Simultaneous events happen in this order.
typedef enum EventKind { EVENT_COMPLETE, EVENT_START_TRANSFER, EVENT_RUN } EventKind;

typedef struct Event {
  double ns;
  uint32_t rank; // its kind, then its stream
} Event;

// Is told after each event that ends in a barrier's release.
typedef struct BarrierWatch {
  void (*notify)(void *data, const BirStmt *barrier);
  void *data;
  const BirStmt *released; // in the present event
} BarrierWatch;

typedef struct Simulator {
  Context *context;
  const BirModule *module;
  const BirModule *memories; // the module as the machines hold it; NULL if there are none
  const Target *target;
  const SimOptions *options;
  FlatProgram program;
  WalkRules rules;
  Core *cores;
  Stream *streams;
  Event *events; // a binary heap
  int event_count;
  double now;
  double origin_ns; // what the clock showed at the start
  BarrierWatch barrier_watch;
  int64_t slices;
  int64_t skipped_periods;                   // that the one now running stands for
  int dma_engine_partitions[PARTITIONS + 1]; // where each engine's share starts
  SimReport report;
} Simulator;

// The machine, if it is to compute this instruction's values.
static inline Machine *machine_for(const Simulator *sim, const Core *core, const BirStmt *stmt) {
  const Forecast *forecast = sim->rules.forecast;
  return !forecast || forecast->is_computed[stmt->id] ? core->machine : NULL;
}

void schedule_event(Simulator *sim, EventKind kind, const Stream *stream, double ns);
// Advances the clock to the next event, and gives its stream. NULL if there is none.
Stream *run_event(Simulator *sim);
// They are then still a heap.
void sort_events(Simulator *sim);

// Issues instructions until the stream has to wait.
void stream_run(Simulator *sim, Stream *stream);
// Gives the oldest flight its effect and wakes whoever waits for it.
void stream_complete(Simulator *sim, Stream *stream);
// Puts the first flight that has not started on the DMA engines.
void stream_start_transfer(Simulator *sim, Stream *stream);

// Whether the instruction competes with other streams, so that it must be issued at its own time.
bool shares_a_port(const Stream *stream, const Step *step);
// Each of these reserves what the flight uses, sets its times and moves the stream on.
void time_sequencer(Simulator *sim, Stream *stream, Flight *flight, double duration_ns);
void time_engine(Simulator *sim, Stream *stream, Flight *flight);
void time_transfer_issue(Simulator *sim, Stream *stream, Flight *flight);
void time_transfer(Simulator *sim, Stream *stream, Flight *flight);
void time_exchange(Simulator *sim, Stream *stream, Flight *flight);
void report_slice(Simulator *sim, Stream *stream, Flight *flight, Moment start, double end_ns,
                  double done_ns, double table_load_ns);

// Evaluates the flight's operands, for the machine and the checker.
void bind_flight(const Simulator *sim, const Stream *stream, Flight *flight);
// Checks the flight's hazards and runs it on the machine.
void apply_flight(const Core *core, const Flight *flight);
