// Numbers each stream's signals, and spells waits for them.
//
// An engine counts its signals in one semaphore. A transfer's signal comes in parts, one from each
// DMA engine, which one counter could not tell from the next transfer's. So a queue has a ring of
// semaphores: signal n goes to number n mod RING, once signal n - RING is complete. Each DMA engine
// serves a queue in order, so a complete signal still implies all earlier ones.
#include "bircodegen/sync/sync.h"
#include "support/numeric.h"

enum { RING = 8 };
_Static_assert(FIRST_QUEUE_STREAM + DMA_QUEUE_COUNT * RING <= SEMAPHORE_COUNT,
               "too few semaphores");

static void count_block(Semaphores *semaphores, const Sites *sites, const Block *block,
                        SignalTally *tally);

static void count_control_flow(Semaphores *semaphores, const Sites *sites, const Site *site,
                               SignalTally *tally) {
  Stmt *stmt = site->stmt;
  semaphores->before[stmt->id] = context_copy(semaphores->context, tally, 1, sizeof *tally);
  SignalTally *blocks = semaphores->blocks[stmt->id] =
      NEW_ARRAY(semaphores->context, SignalTally, 2);
  // A barrier follows a dynamic loop, so its total is never needed.
  int64_t trips = stmt->kind == STMT_LOOP && !site->is_dynamic ? site->trips : 1;
  for (int i = 0; stmt_block(stmt, i); i++) {
    SignalTally after = *tally;
    count_block(semaphores, sites, stmt_block(stmt, i), &after);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
      blocks[i].signals[stream] = after.signals[stream] - tally->signals[stream];
      tally->signals[stream] += trips * blocks[i].signals[stream];
    }
  }
}

static void count_block(Semaphores *semaphores, const Sites *sites, const Block *block,
                        SignalTally *tally) {
  FOR_EACH (item, *block) {
    Stmt *stmt = *item;
    const Site *site = site_of(sites, stmt);
    if (stmt->kind == STMT_SCOPE) {
      count_block(semaphores, sites, &stmt->scope, tally);
    } else if (stmt->kind != STMT_INSTRUCTION) {
      count_control_flow(semaphores, sites, site, tally);
    } else if (stmt->instruction.opcode == OPCODE_ALL_ENGINE_BARRIER) {
      *tally = (SignalTally){0};
    } else if (semaphores->signals[site->first]) {
      semaphores->ranks[site->first] = tally->signals[stream_of(site)]++;
    }
  }
}

Semaphores semaphores_create(Context *context, const Function *function, const Sites *sites,
                             const Target *target) {
  return (Semaphores){context,
                      target,
                      NEW_ARRAY(context, bool, sites->instructions.count),
                      NEW_ARRAY(context, int64_t, sites->instructions.count),
                      NEW_ARRAY(context, SignalTally *, function->stmt_count),
                      NEW_ARRAY(context, SignalTally *, function->stmt_count)};
}

void count_signals(Context *scratch, const Semaphores *semaphores, const Sites *sites,
                   const Segment *segment, const Dependences *dependences) {
  Semaphores counting = *semaphores;
  counting.context = scratch;
  for (int at = segment->first; at < segment->end; at++) {
    // Every transfer signals, since a made-up signal can vouch only for those that do.
    const IsaInstruction *isa = &sites->instructions.items[at]->stmt->instruction;
    counting.signals[at] |= isa->engine == ENGINE_DMA && isa->out_count;
    FOR_EACH (dependence, dependences[at])
      counting.signals[dependence->producer->first] = true;
  }
  count_block(&counting, sites, &segment->body, &(SignalTally){0});
}

static int64_t signals_per_trip(const Semaphores *semaphores, const Site *loop, int stream) {
  return semaphores->blocks[loop->stmt->id]->signals[stream];
}

const AffineExpr *signal_at(const Semaphores *semaphores, const Site *site, int stream,
                            int64_t rank) {
  Context *context = semaphores->context;
  const AffineExpr *signal = affine_constant(context, rank);
  for (const Site *loop = site->loop; loop; loop = loop->loop)
    signal = affine_add_scaled(context, signal, loop_trip(context, loop),
                               signals_per_trip(semaphores, loop, stream));
  return signal;
}

// Adds the signals before an iteration that is counted through `loop` and all those around it.
static const AffineExpr *add_iterations(const Semaphores *semaphores, const AffineExpr *signal,
                                        const Site *loop, int stream, const AffineExpr *iteration) {
  Context *context = semaphores->context;
  int64_t inner_iterations = 1, inner_signals = 0;
  for (; loop; loop = loop->loop) {
    int64_t signals = signals_per_trip(semaphores, loop, stream);
    if (signals != inner_signals)
      signal =
          affine_add_scaled(context, signal, affine_floor_div(context, iteration, inner_iterations),
                            signals - inner_signals);
    int64_t trips = loop->is_dynamic ? 1 : loop->trips; // such a loop is outermost
    inner_iterations *= trips;
    inner_signals = signals * trips;
  }
  return signal;
}

Threshold threshold_for(const Semaphores *semaphores, const Dependence *dependence) {
  Context *context = semaphores->context;
  const Site *site = dependence->producer;
  int stream = stream_of(site);
  int64_t rank = semaphores->ranks[site->first];
  const AffineExpr *signal = affine_constant(context, 0), *guard = NULL;
  for (; site->depth > dependence->shared; site = site->loop) {
    int64_t signals = signals_per_trip(semaphores, site->loop, stream);
    if (dependence->trips && dependence->trips[site->loop->depth])
      signal = affine_add_scaled(context, signal, dependence->trips[site->loop->depth], signals);
    else
      rank += signals * (site->loop->trips - 1);
  }
  if (dependence->distance) {
    const AffineExpr *now = (dependence->same ? loop_trip : loop_iteration)(context, site->loop);
    guard = affine_offset(context, now, -dependence->distance);
    if (!dependence->same) {
      signal = add_iterations(semaphores, signal, site->loop, stream, guard);
      return (Threshold){stream, affine_offset(context, signal, rank),
                         affine_offset(context, guard, -dependence->idle)};
    }
    rank -= dependence->distance * signals_per_trip(semaphores, site->loop, stream);
  }
  return (Threshold){stream, affine_add(context, signal, signal_at(semaphores, site, stream, rank)),
                     guard};
}

// Whether it is plain, without arithmetic on them, that a >= b.
static bool is_at_least(const AffineExpr *a, const AffineExpr *b) {
  bool is_parallel = a->term_count == b->term_count && a->constant >= b->constant;
  for (int i = 0; is_parallel && i < a->term_count; i++)
    is_parallel = a->terms[i].coefficient == b->terms[i].coefficient &&
                  affine_terms_match(&a->terms[i], &b->terms[i]);
  return is_parallel || a->range.low >= b->range.high;
}

bool threshold_implies(const Threshold *a, const Threshold *b) {
  return a->stream == b->stream && is_at_least(a->signal, b->signal) &&
         (!a->guard || (b->guard && is_at_least(a->guard, b->guard)));
}

static const AffineExpr *semaphore_of(Context *context, int stream, const AffineExpr *signal) {
  if (stream < FIRST_QUEUE_STREAM)
    return affine_constant(context, stream);
  return affine_offset(context, affine_modulo(context, signal, RING),
                       FIRST_QUEUE_STREAM + (stream - FIRST_QUEUE_STREAM) * RING);
}

BirWait threshold_wait(const Semaphores *semaphores, const Threshold *threshold) {
  Context *context = semaphores->context;
  const AffineExpr *value = affine_offset(context, threshold->signal, 1);
  if (threshold->stream >= FIRST_QUEUE_STREAM)
    value = affine_scale(
        context, affine_floor_div(context, affine_offset(context, threshold->signal, RING), RING),
        semaphores->target->dma_engines);
  if (threshold->guard) {
    int64_t ceiling = min64(INT32_MAX, max64(1, value->range.high));
    value = affine_min(context, value,
                       affine_scale(context, affine_offset(context, threshold->guard, 1), ceiling));
  }
  return (BirWait){semaphore_of(context, threshold->stream, threshold->signal), value};
}

static void wait_for_signal(const Semaphores *semaphores, BirInstruction *instruction, int stream,
                            const AffineExpr *signal) {
  if (signal->range.high >= 0)
    PUSH(semaphores->context, instruction->waits,
         threshold_wait(semaphores, &(Threshold){stream, signal}));
}

void add_signal(const Semaphores *semaphores, BirInstruction *instruction, int stream,
                const AffineExpr *signal) {
  Context *context = semaphores->context;
  instruction->update =
      (BirUpdate){semaphore_of(context, stream, signal), affine_constant(context, 1)};
  if (stream >= FIRST_QUEUE_STREAM)
    wait_for_signal(semaphores, instruction, stream, affine_offset(context, signal, -RING));
}

BirInstruction *append_event(Context *context, BirBlock *block, const Location *location,
                             Engine engine) {
  BirStmt *event = NEW(context, BirStmt);
  *event = (BirStmt){BIR_INSTRUCTION, .location = location,
                     .instruction.isa = {OPCODE_EVENT_SEMAPHORE, engine}};
  PUSH(context, *block, event);
  return &event->instruction;
}

// The Sync engine stands in for a queue, which goes on meanwhile. It first waits for the signal
// before, so that a made-up signal implies the earlier ones as a real one does.
static void make_up_transfers(const Semaphores *semaphores, BirBlock *block,
                              const Location *location, int stream, const AffineExpr *first,
                              const AffineExpr *count) {
  Context *context = semaphores->context;
  for (int64_t i = 0; i < min64(RING, count->range.high); i++) {
    BirInstruction *event = append_event(context, block, location, ENGINE_SYNC);
    const AffineExpr *turns =
        affine_floor_div(context, affine_offset(context, count, RING - 1 - i), RING);
    event->update = (BirUpdate){semaphore_of(context, stream, affine_offset(context, first, i)),
                                affine_scale(context, turns, semaphores->target->dma_engines)};
    if (i == 0)
      wait_for_signal(semaphores, event, stream, affine_offset(context, first, -1));
  }
}

void make_up_signals(const Semaphores *semaphores, BirBlock *block, const Location *location,
                     int stream, const AffineExpr *first, const AffineExpr *count) {
  Context *context = semaphores->context;
  if (stream >= FIRST_QUEUE_STREAM)
    make_up_transfers(semaphores, block, location, stream, first, count);
  else
    append_event(context, block, location, (Engine)stream)->update =
        (BirUpdate){semaphore_of(context, stream, first), count};
}
