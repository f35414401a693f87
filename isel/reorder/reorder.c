// reorder_kernels: moves a hand-written kernel's instructions into their engines' idle time.
//
// AWS's compiler schedules a kernel's instructions too, and kernels are written to rely on it. Here
// each instruction in turn takes the first gap on its engine after its operands are ready, by the
// cost model. So none delays one that the author wrote before it. The order of their starts is the
// new program order.
#include <stdlib.h>

#include "isel/allocate/pack.h"
#include "isel/cost.h"
#include "isel/isel.h"
#include "isel/reorder/calendar.h"
#include "isel/reorder/granules.h"
#include "support/numeric.h"

// When a part of a memory, or an engine's accumulator and generator, can next be read or written.
typedef struct Readiness {
  double readable, writable;
} Readiness;

typedef struct Scheduled {
  Stmt *stmt;
  double start_ns;
  int position;
} Scheduled;

typedef struct Scheduler {
  Context *context;
  const Function *function;
  const Target *target;
  Readiness *memories[MEMORY_COUNT]; // by granule
  Borders borders[MEMORY_COUNT];
  Readiness states[ENGINE_COUNT];
  Calendar engines[ENGINE_COUNT];
  double floor_ns, end_ns; // nothing starts before the one, and all is done by the other
  double *done_ns;         // by Stmt.id
  Block *producers;        // likewise: those that it was asked to wait for
} Scheduler;

static int64_t placed_bytes(const Tensor *tensor, const Target *target) {
  if (tensor->placement.space == MEMORY_HBM)
    return tensor_bytes(tensor);
  return buffer_bytes(tensor, target) * max64(1, tensor->placement.buffers);
}

// The bytes of its tensor that an operand may touch on any trip, in any partition.
static Interval reach_of(const Scheduler *self, const IsaInstruction *isa,
                         const AccessPattern *pattern) {
  const Tensor *tensor = self->function->tensors.items[pattern->tensor];
  Interval whole = {0, max64(1, placed_bytes(tensor, self->target)) - 1};
  if (pattern->buffer || isa->opcode == OPCODE_INDIRECT_LOAD || isa->opcode == OPCODE_INDIRECT_SAVE)
    return whole;
  double low = pattern->offset ? (double)pattern->offset->range.low : 0;
  double high = pattern->offset ? (double)pattern->offset->range.high : 0;
  for (int d = tensor->placement.space != MEMORY_HBM; d < pattern->rank; d++) {
    double steps = (double)max64(0, pattern->dims[d].count->range.high - 1);
    *(pattern->dims[d].step < 0 ? &low : &high) += (double)pattern->dims[d].step * steps;
  }
  low *= dtype_bytes(pattern->dtype);
  high = (high + 1) * dtype_bytes(pattern->dtype) - 1;
  return low >= 0 && high <= (double)whole.high ? (Interval){(int64_t)low, (int64_t)high} : whole;
}

static Interval addresses_of(const Scheduler *self, const IsaInstruction *isa,
                             const AccessPattern *pattern) {
  int64_t address = self->function->tensors.items[pattern->tensor]->placement.address;
  Interval bytes = reach_of(self, isa, pattern);
  return (Interval){address + bytes.low, address + bytes.high};
}

static void track_memories(Scheduler *self, const Sites *sites) {
  FOR_EACH (site, sites->instructions) {
    const IsaInstruction *isa = &(*site)->stmt->instruction;
    FOR_EACH_ACCESS (pattern, i, isa)
      borders_add(self->context, &self->borders[pattern_space(self->function, pattern)],
                  addresses_of(self, isa, pattern));
  }
  for (MemorySpace space = MEMORY_HBM; space < MEMORY_COUNT; space++) {
    borders_settle(&self->borders[space]);
    self->memories[space] = NEW_ARRAY(self->context, Readiness, self->borders[space].count + 1);
  }
}

typedef struct Granules {
  Readiness *first, *last;
  bool is_write;
} Granules;

// Returns how many there are: the operands, and perhaps the engine's own state.
static int find_granules(Scheduler *self, const IsaInstruction *isa, Granules *all) {
  int count = 0;
  FOR_EACH_ACCESS (pattern, i, isa) {
    MemorySpace space = pattern_space(self->function, pattern);
    Interval bytes = addresses_of(self, isa, pattern);
    Readiness *memory = self->memories[space];
    all[count++] =
        (Granules){memory + granule_at(&self->borders[space], bytes.low),
                   memory + granule_at(&self->borders[space], bytes.high), i >= isa->in_count};
  }
  Readiness *state = &self->states[isa->engine];
  if (isa_accumulator(isa) != ACCUMULATOR_IDLE || has_hidden_state(isa))
    all[count++] = (Granules){state, state, true};
  return count;
}

// Matmuls on parts of the array are written to run side by side.
static double share_of_engine(const IsaInstruction *isa) {
  const MatmulAttributes *matmul = &isa->attributes.matmul;
  double share = 1;
  if (isa->engine == ENGINE_TENSOR && matmul->rows.size)
    share *= (double)matmul->rows.size / PARTITIONS;
  if (isa->engine == ENGINE_TENSOR && matmul->columns.size)
    share *= (double)matmul->columns.size / PARTITIONS;
  return share;
}

// Returns the start.
static double place_instruction(Scheduler *self, const Stmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction;
  Granules all[ISA_MAX_INS + ISA_MAX_OUTS + 1];
  int count = find_granules(self, isa, all);
  double ready_ns = self->floor_ns;
  FOR_EACH (producer, self->producers[stmt->id])
    ready_ns = later(ready_ns, self->done_ns[(*producer)->id]);
  for (const Granules *some = all; some < all + count; some++)
    for (const Readiness *granule = some->first; granule <= some->last; granule++)
      ready_ns = later(ready_ns, some->is_write ? granule->writable : granule->readable);

  InstructionCost cost = instruction_cost(self->function, isa, self->target);
  cost.busy_ns *= share_of_engine(isa);
  double start_ns = calendar_book(&self->engines[isa->engine], ready_ns, cost.busy_ns);
  double end_ns = start_ns + cost.busy_ns, done_ns = end_ns + cost.delay_ns;
  for (const Granules *some = all; some < all + count; some++)
    for (Readiness *granule = some->first; granule <= some->last; granule++) {
      granule->writable = later(granule->writable, end_ns);
      granule->readable = some->is_write ? later(granule->readable, done_ns) : granule->readable;
    }
  self->done_ns[stmt->id] = done_ns;
  self->end_ns = later(self->end_ns, done_ns);
  return start_ns;
}

// Nothing passes a loop or a branch either.
static bool can_move(const Scheduler *self, const Stmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction;
  return stmt->kind == STMT_INSTRUCTION && !stmt->keeps_place && isa->out_count &&
         isa->engine != ENGINE_COLLECTIVE && isa->engine != ENGINE_ALL &&
         isa->opcode != OPCODE_CUSTOM_OP && !isa_registers(isa) &&
         is_hand_written(self->function, isa);
}

static int compare_starts(const void *first, const void *second) {
  const Scheduled *a = first, *b = second;
  return a->start_ns != b->start_ns ? (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns)
                                    : a->position - b->position;
}

static void reorder_run(Scheduler *self, Stmt **run, int count) {
  Scheduled *placed = NEW_ARRAY(self->context, Scheduled, count);
  self->floor_ns = self->end_ns;
  for (int i = 0; i < count; i++)
    placed[i] = (Scheduled){run[i], place_instruction(self, run[i]), i};
  qsort(placed, count, sizeof *placed, compare_starts);
  for (int i = 0; i < count; i++)
    run[i] = placed[i].stmt;
}

static void reorder_block(Scheduler *self, const Block *block) {
  for (int first = 0, end = 0; first < block->count; first = ++end) {
    while (end < block->count && can_move(self, block->items[end]))
      end++;
    if (end - first > 1)
      reorder_run(self, block->items + first, end - first);
    for (int i = 0; end < block->count && stmt_block(block->items[end], i); i++)
      reorder_block(self, stmt_block(block->items[end], i));
  }
}

void reorder_kernels(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2 ||
      !(is_kernel(function) || attribute_find(&function->attributes, "calls_kernels")))
    return;
  Scheduler *self = NEW(context, Scheduler);
  *self = (Scheduler){context, function, options->target,
                      .done_ns = NEW_ARRAY(context, double, function->stmt_count),
                      .producers = NEW_ARRAY(context, Block, function->stmt_count)};
  Sites sites = index_sites(context, function);
  track_memories(self, &sites);
  FOR_EACH (edge, function->dep_edges)
    if (edge->kind == EDGE_ORDERED)
      PUSH(context, self->producers[edge->dst->id], edge->src);
  reorder_block(self, &function->body);
}
