// How cores meet. Every exchange posts a message to the cores that need its operand, and then waits
// for a message from each core whose operand it needs. Messages between two cores keep their order,
// so the two need not be at the same instruction, only at like ones.
#pragma once

#include "sim/timing/state.h"

typedef struct Message {
  const BirStmt *stmt;
  int sender;
  Moment posted;
  int readers; // still to come
  bool has_data;
  bool is_folded; // its data has become the result of its all-reduce
  char *data;     // NULL in an estimate
  int64_t capacity;
  Stamp stamp; // what the sender knew to be complete, if hazards are checked
} Message;

typedef VECTOR(Message *) Messages;

// The part of a collective's bytes that is still to queue for the DMA engines and HBM.
typedef struct Trickle {
  int pieces;
  double due_ns, interval_ns; // of the next piece, and between pieces
  double engine_ns, hbm_ns;   // that each takes
  double stack_free_ns; // on a stack's first core: when its collectives' bytes will have moved
} Trickle;

// A core has one for the collectives' stream, and one for the barriers that the Sync engine runs.
enum { MAILBOX_COUNT = 2 };

struct Mailbox {
  Context *context;
  Messages *unread; // by sender
  Messages spare;   // this core's own, read by all
  // Of the core's current exchange.
  bool has_posted;
  VECTOR(int) sources, targets;
  VECTOR(int) awaited; // the sources that are simulated; the rest come when their twins do
  int rank;            // in its group
  Messages received;
  int64_t sent_bytes;
  Trickle trickle;
};

// The core's first exchange creates them.
Mailbox *mailbox_of(Simulator *sim, Core *core, Engine engine);
// Queues the pieces of the collectives on the core's stack that are due by now. Whatever uses its
// DMA engines or HBM does so first.
void queue_due_pieces(Simulator *sim, Core *core);

// Its counts are constants.
static inline int64_t exchanged_bytes(const AccessPattern *access) {
  int64_t bytes = dtype_bytes(access->dtype);
  for (int d = 0; d < access->rank; d++)
    bytes *= access->dims[d].count->constant > 0 ? access->dims[d].count->constant : 0;
  return bytes;
}

// Posts, if it has not yet, and tells whether all has arrived. If not, an event resumes the stream.
bool exchange_meet(Simulator *sim, Stream *stream, const Step *step);
// Writes the result, and ends the exchange.
void exchange_complete(Core *core, const Flight *flight);
// For when no event is left: fails if a core still waits for another, or a message is unread.
void exchange_check_stalled(const Simulator *sim);
void exchange_check_unread(const Simulator *sim);
