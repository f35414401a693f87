// price_nest: a schedule's time, from the instructions that it really selects.
#include <math.h>
#include <stdlib.h>

#include "isel/isel.h"
#include "isel/select/emitter.h"
#include "support/cost.h"
#include "support/numeric.h"

// What the allocator may lose to alignment and gaps.
static const double USABLE_SBUF_SHARE = 0.94;
// The shares of the other engines' work that show through the busiest one's.
static const double STEADY_EXPOSURE = 0.08, START_EXPOSURE = 0.7, PSUM_EXPOSURE = 0.4;

static const double TURN_EXPOSURE = 0.5;
static const double RARE_FILLS = 32; // a tile filled this many times less often is left out

typedef struct Life {
  int first, last; // instruction positions; 0 until it is met
  int loop_start;  // of the outermost finished loop that holds its first use
  int64_t bytes;
  MemorySpace space;
  Engine writer;
  double fills;      // how often it is filled anew
  bool wants_second; // to overlap its transfer with the work on the last one
  bool is_transposed, is_operand;
  double turned_elements;        // that the Vector engine transposes into it
  const struct Life *transposed; // the tile in PSUM that it is filled from, bank by bank
} Life;

typedef struct Lives {
  const Function *function;
  Life *of;
  int position;
  bool counts_hand_overs; // between the Vector and Scalar engines, as worth a second buffer
  double trips[NEST_MAX_AXES * 4]; // by loop depth
} Lives;

static void touch(Lives *lives, const AccessPattern *pattern, const IsaInstruction *isa,
                  int depth) {
  Life *life = &lives->of[pattern->tensor];
  if (!life->first) {
    const Tensor *tensor = lives->function->tensors.items[pattern->tensor];
    *life =
        (Life){lives->position, .space = tensor->placement.space, .fills = lives->trips[depth],
               .bytes = tensor->shape.dims[1] * dtype_bytes(tensor->dtype), .writer = isa->engine};
  } else if (life->loop_start) {
    life->first = life->loop_start;
  }
  life->last = lives->position;
  life->wants_second |= isa->engine == ENGINE_DMA || isa->engine == ENGINE_TENSOR ||
                        (lives->counts_hand_overs && isa->engine != life->writer);
}

static void note_transposes(Lives *lives, const IsaInstruction *isa, double trips) {
  const AccessPattern *in = isa_input(isa, 0), *out = isa_output(isa, 0);
  if (isa->opcode == OPCODE_MATMUL) {
    lives->of[out->tensor].is_transposed = isa->attributes.matmul.is_transpose;
    for (int i = 0; i < 2 && isa_input(isa, i); i++)
      lives->of[isa_input(isa, i)->tensor].is_operand = true;
  } else if (isa->opcode == OPCODE_STREAM_TRANSPOSE) {
    lives->of[out->tensor].turned_elements += trips * (double)largest_row(out);
  } else if (in && out && lives->of[in->tensor].is_transposed) {
    lives->of[out->tensor].transposed = &lives->of[in->tensor];
  }
}

// The Tensor engine transposes faster than the others copy out of PSUM. So in a run of transposes
// it waits for them, once it has filled the first bank. It also waits for much of the Vector
// engine's transposing, whose loads queue behind those of the tiles before.
static double transpose_stall_ns(const Lives *lives, const Target *target) {
  double ns = 0, element_ns = 1 / target->vector_ghz - 1 / target->tensor_ghz;
  for (const Life *life = lives->of; life < lives->of + lives->function->tensors.count; life++) {
    const Life *bank = life->transposed;
    if (bank && bank->fills > life->fills)
      ns += (bank->fills - life->fills) * (double)bank->bytes / 4 * element_ns;
    if (life->is_operand)
      ns += TURN_EXPOSURE * life->turned_elements / target->vector_ghz;
  }
  return ns;
}

static void leave_loop(Lives *lives, int start, int depth) {
  for (Life *life = lives->of; life < lives->of + lives->function->tensors.count; life++) {
    if (life->first >= start)
      life->loop_start = start;
    else if (life->last >= start)
      life->last = lives->position;
    if (life->first < start && life->last >= start)
      life->fills = fmin(life->fills, lives->trips[depth]);
  }
}

static void trace_block(Lives *lives, const Block *block, int depth) {
  FOR_EACH (entry, *block) {
    const Stmt *stmt = *entry;
    int start = ++lives->position;
    if (stmt->kind == STMT_LOOP) {
      int inner = depth + 1 < COUNT_OF(lives->trips) ? depth + 1 : depth;
      lives->trips[inner] = lives->trips[depth] * (double)stmt->loop.axis->ub->range.high;
      trace_block(lives, &stmt->loop.body, inner);
      leave_loop(lives, start, depth);
      continue;
    }
    if (stmt->kind == STMT_BRANCH) {
      trace_block(lives, &stmt->branch.on_true, depth);
      trace_block(lives, &stmt->branch.on_false, depth);
      continue;
    }
    const IsaInstruction *isa = &stmt->instruction;
    FOR_EACH_ACCESS (pattern, i, isa) {
      touch(lives, pattern, isa, depth);
      if (lives->of[pattern->tensor].loop_start)
        lives->of[pattern->tensor].fills =
            fmin(lives->of[pattern->tensor].fills, lives->trips[depth]);
    }
    note_transposes(lives, isa, lives->trips[depth]);
  }
}

static int64_t peak_bytes(Context *context, const Lives *lives, MemorySpace space, int64_t unit) {
  int64_t *change = NEW_ARRAY(context, int64_t, lives->position + 2), live = 0, peak = 0;
  for (const Life *life = lives->of; life < lives->of + lives->function->tensors.count; life++) {
    if (life->first && life->space == space) {
      change[life->first] += round_up(life->bytes, unit);
      change[life->last + 1] -= round_up(life->bytes, unit);
    }
  }
  for (int position = 0; position <= lives->position; position++)
    peak = max64(peak, live += change[position]);
  return peak;
}

static int by_size(const void *a, const void *b) {
  int64_t left = ((const Life *)a)->bytes, right = ((const Life *)b)->bytes;
  return (left > right) - (left < right);
}

// Gives second buffers to the smallest tiles first. Each fill of one that gets none is waited for.
static double unbuffered_ns(Lives *lives, const Target *target, int64_t spare) {
  int count = lives->function->tensors.count;
  double ns = 0;
  qsort(lives->of, count, sizeof(Life), by_size);
  for (const Life *life = lives->of; life < lives->of + count; life++) {
    if (life->space != MEMORY_SBUF || !life->wants_second || life->fills <= 1)
      continue;
    spare -=
        life->bytes + (lives->counts_hand_overs ? life->bytes / 2 : 0); // stages lengthen lives
    if (spare < 0)
      ns += (life->fills - 1) *
            (dma_delay_ns(target) + dma_stream_ns(target, (double)life->bytes * PARTITIONS));
  }
  return ns;
}

// What lets matmuls overlap the copies of their results. When the stages of a row are pipelined,
// all of their tiles are live together.
static int64_t psum_wanted(const Lives *lives, const Target *target, int64_t peak,
                           bool is_pipelined) {
  int64_t wanted = 0;
  double most_fills = 1;
  for (const Life *life = lives->of; life < lives->of + lives->function->tensors.count; life++)
    most_fills = life->space == MEMORY_PSUM ? fmax(most_fills, life->fills) : most_fills;
  for (const Life *life = lives->of; life < lives->of + lives->function->tensors.count; life++)
    if (life->space == MEMORY_PSUM && life->fills * RARE_FILLS >= most_fills)
      wanted +=
          round_up(life->bytes, target->psum_bank_bytes) * (life->fills * 2 >= most_fills ? 2 : 1);
  return is_pipelined ? max64(wanted, 2 * peak) : 2 * peak;
}

static double overlapped_ns(const Usage *usage, const Target *target) {
  int busiest = 0;
  for (int engine = 0; engine < ENGINE_COUNT; engine++)
    busiest = usage->busy_ns[engine] > usage->busy_ns[busiest] ? engine : busiest;
  double ns = fmax(usage->busy_ns[busiest], usage->psum_port_ns) + dma_delay_ns(target);
  for (int engine = 0; engine < ENGINE_COUNT; engine++) {
    // Rows pass to and fro between engines, so each run of their loop fills and drains a pipeline.
    bool takes_turns = usage->row_trips && engine != ENGINE_DMA;
    double start_ns =
        takes_turns ? usage->busy_ns[engine] / (double)usage->row_trips : usage->first_ns[engine];
    if (engine != busiest)
      ns +=
          STEADY_EXPOSURE * usage->busy_ns[engine] + (takes_turns ? 1 : START_EXPOSURE) * start_ns;
  }
  return ns;
}

double price_scope(Context *context, const Function *function, const Usage *usage,
                   const Target *target, int64_t reserved) {
  if (usage->is_illegal)
    return INFINITY;
  Lives lives = {function, NEW_ARRAY(context, Life, function->tensors.count), .trips = {1}};
  lives.counts_hand_overs =
      usage->is_elementwise ||
      (usage->busy_ns[ENGINE_VECTOR] > usage->busy_ns[ENGINE_DMA] && !usage->has_contraction);
  trace_block(&lives, &function->body.items[0]->scope, 0);
  int64_t psum = peak_bytes(context, &lives, MEMORY_PSUM, target->psum_bank_bytes);
  int64_t spare = (int64_t)(USABLE_SBUF_SHARE * (double)target_sbuf_room(target)) -
                  peak_bytes(context, &lives, MEMORY_SBUF, 64) - reserved;
  if (spare < 0 || psum > target_capacity(target, MEMORY_PSUM))
    return INFINITY;
  spare -= usage->pipelined_bytes;
  Usage stalled = *usage;
  if (!usage->row_trips && !usage->is_elementwise)
    stalled.busy_ns[ENGINE_TENSOR] += transpose_stall_ns(&lives, target);
  double ns = unbuffered_ns(&lives, target, spare) + usage->spills * 2 * dma_delay_ns(target);
  if (spare < 0) // the engines take turns
    ns += fmin(usage->busy_ns[ENGINE_VECTOR], usage->busy_ns[ENGINE_SCALAR]);
  if (psum_wanted(&lives, target, psum, usage->row_trips > 0) >
      target_capacity(target, MEMORY_PSUM))
    ns += PSUM_EXPOSURE * fmin(usage->busy_ns[ENGINE_TENSOR],
                               usage->busy_ns[ENGINE_VECTOR] + usage->busy_ns[ENGINE_SCALAR]);
  return ns + overlapped_ns(&stalled, target);
}

NestPrice price_nest(Context *context, const LoopNest *nest, const CompileOptions *options) {
  Function *function = nest_isolate(context, nest);
  Usage usage = select_nest(context, function, function->body.items[0], options);
  NestPrice price = {price_scope(context, function, &usage, options->target, 0)};
  for (int engine = 0; engine < ENGINE_COUNT; engine++)
    price.work_ns = fmax(price.work_ns, usage.busy_ns[engine]);
  return price;
}
