#include "sim/checker/order.h"

#include <string.h>

#include "bircodegen/bir/limits.h"
#include "sim/errors.h"

enum { MAX_LANES = 64 }; // of one core

// A semaphore's signals fall into groups: each follows all those of earlier groups, so only the
// signals within one group race to reach a threshold.
typedef struct Signal {
  int lane;
  Epoch epoch;
  int64_t total; // of the increments up to and including this one
  bool starts_group;
} Signal;

typedef struct Semaphore {
  VECTOR(Signal) signals;
  VECTOR(Epoch) clocks; // a clock for each signal
  int group_start;      // of the last group
  uint64_t lanes;       // a bit for each that has signalled
  // By lane: the last instruction that a wait proved complete, and that wait.
  Epoch *proved;
  const BirStmt **proved_by;
} Semaphore;

struct Order {
  Context *context;
  int stream_count, lane_count;
  int64_t dma_engines;
  Epoch *clocks; // a clock for each stream
  Epoch *issued; // by lane
  Semaphore semaphores[SEMAPHORE_COUNT];
};

Order *order_create(Context *context, const Target *target, int stream_count, bool is_paired) {
  Order *order = NEW(context, Order);
  order->context = context;
  order->stream_count = stream_count;
  order->lane_count = (is_paired ? 4 : 2) * stream_count;
  order->dma_engines = target->dma_engines;
  order->clocks = NEW_ARRAY(context, Epoch, (size_t)stream_count * order->lane_count);
  order->issued = NEW_ARRAY(context, Epoch, order->lane_count);
  return order;
}

Stamp order_create_stamp(const Order *order) {
  return (Stamp){.clock = NEW_ARRAY(order->context, Epoch, order->lane_count)};
}

static Epoch *clock_of(const Order *order, int stream) {
  return &order->clocks[(size_t)stream * order->lane_count];
}

static size_t clock_bytes(const Order *order) { return order->lane_count * sizeof(Epoch); }

void order_issue(Order *order, int stream, bool is_transfer, Stamp *stamp) {
  Epoch *clock = clock_of(order, stream);
  stamp->lane = is_transfer ? order->stream_count + stream : stream;
  stamp->epoch = ++order->issued[stamp->lane];
  memcpy(stamp->clock, clock, clock_bytes(order));
  if (!is_transfer)
    clock[stream] = stamp->epoch;
}

static void learn(const Order *order, Semaphore *semaphore, int index, Epoch *clock,
                  const BirStmt *wait) {
  const Signal *signal = &semaphore->signals.items[index];
  const Epoch *before = &semaphore->clocks.items[(size_t)index * order->lane_count];
  if (clock[signal->lane] >= signal->epoch)
    return;
  for (int lane = 0; lane < order->lane_count; lane++)
    if (before[lane] > clock[lane])
      clock[lane] = before[lane];
  clock[signal->lane] = signal->epoch;
  if (signal->epoch > semaphore->proved[signal->lane]) {
    semaphore->proved[signal->lane] = signal->epoch;
    semaphore->proved_by[signal->lane] = wait;
  }
}

// The last signal of the group in which the total first reaches the value.
static int end_of_group_reaching(const Semaphore *semaphore, int64_t value) {
  const Signal *signals = semaphore->signals.items;
  int low = 0, high = semaphore->signals.count - 1;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (signals[middle].total < value)
      low = middle + 1;
    else
      high = middle;
  }
  if (low >= semaphore->group_start)
    return semaphore->signals.count - 1;
  while (!signals[low + 1].starts_group)
    low++;
  return low;
}

// A signal is proved if the threshold cannot be reached while it is unfinished. An unfinished
// instruction holds back the later ones of its lane, but an unfinished transfer may be late on
// just one DMA engine, and then only that engine's shares are missing.
void order_wait(Order *order, int stream, const BirStmt *stmt, int id, int64_t value) {
  if (value <= 0)
    return;
  Semaphore *semaphore = &order->semaphores[id];
  const Signal *signals = semaphore->signals.items;
  int last = end_of_group_reaching(semaphore, value);
  int64_t slack = signals[last].total - value, missing[MAX_LANES];
  memset(missing, 0, sizeof(int64_t) * 2 * order->stream_count);
  uint64_t open_lanes = semaphore->lanes;
  for (int i = last; open_lanes; i--) {
    int lane = signals[i].lane;
    int64_t increment = signals[i].total - (i ? signals[i - 1].total : 0);
    missing[lane] += lane < order->stream_count ? increment : increment / order->dma_engines;
    if (open_lanes >> lane & 1 && missing[lane] > slack) {
      open_lanes &= ~(UINT64_C(1) << lane);
      learn(order, semaphore, i, clock_of(order, stream), stmt);
    }
    if (signals[i].starts_group)
      break;
  }
}

// Whether the stamp follows the last signal of each lane among signals[0..end). The search stops
// at the start of a group, which follows everything before it.
static bool follows_signals(const Semaphore *semaphore, const Stamp *stamp, int end) {
  uint64_t open_lanes = semaphore->lanes;
  for (int i = end - 1; i >= 0 && open_lanes; i--) {
    const Signal *signal = &semaphore->signals.items[i];
    if (!stamp_follows(stamp, signal->lane, signal->epoch))
      return false;
    open_lanes &= ~(UINT64_C(1) << signal->lane);
    if (signal->starts_group)
      break;
  }
  return true;
}

static void join_groups(Semaphore *semaphore, const Stamp *stamp) {
  Signal *signals = semaphore->signals.items;
  while (!follows_signals(semaphore, stamp, semaphore->group_start)) {
    signals[semaphore->group_start].starts_group = false;
    while (!signals[semaphore->group_start].starts_group)
      semaphore->group_start--;
  }
}

static void check_earlier_waits(const Order *order, int id, const Stamp *stamp,
                                const BirStmt *stmt) {
  const Semaphore *semaphore = &order->semaphores[id];
  for (int lane = 0; lane < order->lane_count; lane++)
    if (!stamp_follows(stamp, lane, semaphore->proved[lane]))
      bir_fail(&(BirCheck){order->context, .stmt = stmt}, NCC_AMBIGUOUS_WAIT,
               "it may signal semaphore %d early enough to release %s before the work that this "
               "waits for is complete; give work in flight together a semaphore each",
               id, bir_describe(order->context, semaphore->proved_by[lane]));
}

void order_signal(Order *order, const Stamp *stamp, const BirStmt *stmt, int id,
                  int64_t increment) {
  Context *context = order->context;
  Semaphore *semaphore = &order->semaphores[id];
  if (increment == 0)
    return;
  if (!semaphore->proved) {
    semaphore->proved = NEW_ARRAY(context, Epoch, order->lane_count);
    semaphore->proved_by = NEW_ARRAY(context, const BirStmt *, order->lane_count);
  }
  check_earlier_waits(order, id, stamp, stmt);
  int count = semaphore->signals.count;
  bool starts_group = follows_signals(semaphore, stamp, count);
  if (starts_group)
    semaphore->group_start = count;
  else
    join_groups(semaphore, stamp);
  int64_t total = increment + (count ? semaphore->signals.items[count - 1].total : 0);
  PUSH(context, semaphore->signals, (Signal){stamp->lane, stamp->epoch, total, starts_group});
  for (int lane = 0; lane < order->lane_count; lane++)
    PUSH(context, semaphore->clocks, stamp->clock[lane]);
  semaphore->lanes |= UINT64_C(1) << stamp->lane;
}

void order_tell(const Order *order, int stream, Stamp *stamp) {
  memcpy(stamp->clock, clock_of(order, stream), clock_bytes(order));
}

static int mirrored_lane(const Order *order, int lane) {
  return (lane + order->lane_count / 2) % order->lane_count;
}

void order_hear(Order *order, int stream, const Stamp *told) {
  Epoch *clock = clock_of(order, stream);
  for (int lane = 0; order->lane_count > 2 * order->stream_count && lane < order->lane_count;
       lane++)
    if (told->clock[mirrored_lane(order, lane)] > clock[lane])
      clock[lane] = told->clock[mirrored_lane(order, lane)];
}

void order_mirror(const Order *order, const Stamp *stamp, Stamp *mirrored) {
  mirrored->lane = mirrored_lane(order, stamp->lane);
  mirrored->epoch = stamp->epoch;
  for (int lane = 0; lane < order->lane_count; lane++)
    mirrored->clock[mirrored_lane(order, lane)] = stamp->clock[lane];
}

void order_barrier(Order *order) {
  for (int lane = 2 * order->stream_count; lane < order->lane_count; lane++)
    for (int stream = 0; stream < order->stream_count; stream++)
      if (clock_of(order, stream)[lane] > order->issued[lane])
        order->issued[lane] = clock_of(order, stream)[lane];
  for (int stream = 0; stream < order->stream_count; stream++)
    memcpy(clock_of(order, stream), order->issued, clock_bytes(order));
  for (Semaphore *semaphore = order->semaphores; semaphore < order->semaphores + SEMAPHORE_COUNT;
       semaphore++) {
    semaphore->signals.count = semaphore->clocks.count = semaphore->group_start = 0;
    semaphore->lanes = 0;
  }
}
