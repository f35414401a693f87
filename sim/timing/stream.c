// The life of an instruction on its stream: waits, issue, start and completion.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "bircodegen/bir/errors.h"
#include "sim/timing/exchange.h"

static Flight *flight_at(Stream *stream, unsigned position) {
  return &stream->flights[position % MAX_FLIGHTS];
}

static int semaphore_of(const Stream *stream, const AffineExpr *expr) {
  int64_t semaphore = evaluate(expr, &stream->walker.values);
  if (semaphore < 0 || semaphore >= SEMAPHORE_COUNT)
    bir_fail(&stream->walker.check, NCC_BIR_LIMIT,
             "it uses semaphore %" PRId64 ", and a core has %d", semaphore, SEMAPHORE_COUNT);
  return (int)semaphore;
}

static bool pass_waits(Stream *stream, const BirStmt *stmt) {
  Core *core = stream->core;
  for (; stream->waits_passed < stmt->instruction.waits.count; stream->waits_passed++) {
    const BirWait *wait = &stmt->instruction.waits.items[stream->waits_passed];
    int semaphore = semaphore_of(stream, wait->semaphore);
    int64_t value = evaluate(wait->value, &stream->walker.values);
    if (stream->walker.drift)
      drift_wait(stream->walker.drift, wait, core->semaphores);
    if (core->semaphores[semaphore] < value) {
      core->waiters[semaphore] |= 1U << stream->index;
      stream->awaited_semaphore = semaphore;
      stream->awaited_value = value;
      stream->state = STREAM_WAITING;
      return false;
    }
    if (core->checker)
      order_wait(core->order, stream->index, stmt, semaphore, value);
  }
  return true;
}

static bool is_moving_data(const Flight *flight) {
  return flight->step->is_transfer && !flight->cost.is_empty;
}

// A stream completes in order.
static void mark_started(Simulator *sim, Stream *stream, Flight *flight) {
  if (flight->complete_ns < stream->last_complete_ns)
    flight->complete_ns = stream->last_complete_ns;
  stream->last_complete_ns = flight->complete_ns;
  if (stream->started++ == stream->oldest)
    schedule_event(sim, EVENT_COMPLETE, stream, flight->complete_ns);
}

static void start_flights(Simulator *sim, Stream *stream) {
  while (stream->started != stream->issued) {
    Flight *flight = flight_at(stream, stream->started);
    if (is_moving_data(flight)) {
      schedule_event(sim, EVENT_START_TRANSFER, stream,
                     flight->ready.ns > stream->free.ns ? flight->ready.ns : stream->free.ns);
      return;
    }
    mark_started(sim, stream, flight);
  }
}

void stream_start_transfer(Simulator *sim, Stream *stream) {
  Flight *flight = flight_at(stream, stream->started);
  time_transfer(sim, stream, flight);
  // A store reads as early as it can and a load writes as late, so that a missing wait shows.
  if (flight->has_effect && flight->cost.hbm_write_bytes) {
    apply_flight(stream->core, flight);
    flight->has_effect = false;
  }
  mark_started(sim, stream, flight);
  start_flights(sim, stream);
}

static void set_register(Walker *walker, int reg, int64_t value, int64_t slope, bool is_unknown) {
  if (walker->drift) {
    horizon_keep_within(walker->drift->horizon, value, slope, INT32_MAX);
    walker->drift->registers[reg] = slope;
  }
  walker->registers[reg] = (int32_t)(uint32_t)value;
  walker->unknown_registers &= ~(UINT64_C(1) << reg);
  walker->unknown_registers |= (uint64_t)is_unknown << reg;
}

// Registers change at issue, since the sequencer's next instruction may use them.
static double run_on_sequencer(Simulator *sim, Stream *stream, Flight *flight) {
  const IsaInstruction *isa = &flight->step->stmt->instruction.isa;
  const RegisterAttributes *attributes = &isa->attributes.reg;
  Walker *walker = &stream->walker;
  if (isa->opcode == OPCODE_REGISTER_ALU)
    set_register(walker, attributes->reg, evaluate(attributes->value, &walker->values),
                 walker->drift ? drift_slope(walker->drift, attributes->value) : 0,
                 flight->step->registers & walker->unknown_registers);
  if (isa->opcode == OPCODE_CORE_ID)
    set_register(walker, attributes->reg, stream->core->id, 0, false);
  if (isa->opcode != OPCODE_REGISTER_LOAD || flight->cost.is_empty)
    return sim->target->sequencer_ns;
  Machine *machine = flight->has_effect ? flight->machine : NULL;
  if (stream->core->checker && flight->has_effect)
    checker_access(stream->core->checker, &flight->stamp, &flight->bound, NULL);
  set_register(walker, attributes->reg,
               machine ? machine_read_integer(machine, flight->bound.ins, 0) : 0, 0, !machine);
  flight->has_effect = false;
  return sim->target->register_load_ns;
}

static void prepare_signal(const Simulator *sim, const Stream *stream, Flight *flight) {
  const BirUpdate *update = &flight->step->stmt->instruction.update;
  flight->semaphore = -1;
  if (!update->semaphore)
    return;
  flight->semaphore = semaphore_of(stream, update->semaphore);
  flight->increment = evaluate(update->value, &stream->walker.values);
  if (flight->increment < 0 || flight->increment > INT32_MAX)
    bir_fail(&stream->walker.check, NCC_BIR_LIMIT,
             "it adds %" PRId64 " to a semaphore, which only counts up, in 32 bits",
             flight->increment);
  if (flight->step->is_transfer)
    flight->increment *= sim->target->dma_engines;
}

static void prepare_effect(const Simulator *sim, Stream *stream, Step *step, Flight *flight) {
  const IsaInstruction *isa = &step->stmt->instruction.isa;
  Core *core = stream->core;
  bool is_call = isa->opcode == OPCODE_CUSTOM_OP; // which is made even if it passes no elements
  bool has_addresses =
      (is_call || !flight->cost.is_empty) && !(step->registers & stream->walker.unknown_registers);
  if (has_addresses && step->unproved_operands.count)
    step_check_placement(step, &stream->walker.check);
  flight->machine = machine_for(sim, core, step->stmt);
  flight->has_effect =
      (flight->machine || core->checker) && has_addresses &&
      (isa->in_count || isa->out_count || is_call || isa->opcode == OPCODE_DEVICE_PRINT);
  if (flight->has_effect)
    bind_flight(sim, stream, flight);
  if (!core->checker)
    return;
  if (step->registers & stream->walker.unknown_registers)
    checker_give_up(core->checker, isa);
  order_issue(core->order, stream->index, step->is_transfer, &flight->stamp);
  if (flight->semaphore >= 0)
    order_signal(core->order, &flight->stamp, step->stmt, flight->semaphore, flight->increment);
}

static Flight *prepare_flight(Simulator *sim, Stream *stream, Step *step) {
  Flight *flight = flight_at(stream, stream->issued);
  flight->step = step;
  flight->cost = *step_cost(step, &stream->walker.check);
  flight->issue_ns = stream->time.ns;
  prepare_signal(sim, stream, flight);
  prepare_effect(sim, stream, step, flight);
  Drift *drift = stream->walker.drift;
  if (drift)
    drift_instruction(drift, step, &stream->walker.check);
  if (drift && flight->machine) // its values may differ in each period
    drift->horizon->periods = 0;
  stream->waits_passed = 0;
  stream->walker.at++;
  return flight;
}

static void issue(Simulator *sim, Stream *stream, Step *step) {
  Flight *flight = prepare_flight(sim, stream, step);
  if (step->is_exchange)
    time_exchange(sim, stream, flight);
  else if (step->is_sequencer_only || flight->cost.is_empty)
    time_sequencer(sim, stream, flight, run_on_sequencer(sim, stream, flight));
  else if (step->is_transfer)
    time_transfer_issue(sim, stream, flight);
  else
    time_engine(sim, stream, flight);
  if (stream->issued++ == stream->started)
    start_flights(sim, stream);
}

static void release_barrier(Simulator *sim, Core *core, Step *step) {
  int count = sim->program.streams.count;
  Moment release = {0, -1, CAUSE_LAUNCH};
  for (Stream *stream = core->streams; stream < core->streams + count; stream++)
    delay_until(&release, stream->time, CAUSE_BARRIER);
  release.ns += sim->target->semaphore_ns;
  if (sim->origin_ns) // sums round alike only after shifts by an even number of last bits
    release.ns += fmod(release.ns, ldexp(2 * DBL_EPSILON, ilogb(release.ns)));
  sim->barrier_watch.released = step->stmt;
  memset(core->semaphores, 0, sizeof core->semaphores);
  if (core->streams->walker.drift)
    memset(core->streams->walker.drift->semaphores, 0, sizeof core->semaphores);
  core->at_barrier = 0;
  if (core->checker)
    order_barrier(core->order);
  for (Stream *stream = core->streams; stream < core->streams + count; stream++) {
    stream->time = release;
    time_sequencer(sim, stream, prepare_flight(sim, stream, step), sim->target->sequencer_ns);
    stream->state = STREAM_RUNNING;
    schedule_event(sim, EVENT_RUN, stream, stream->time.ns);
  }
}

static unsigned most_flights_before(const Stream *stream, const Step *step) {
  Opcode opcode = step->stmt->instruction.isa.opcode;
  bool is_queue = stream->engine == ENGINE_DMA;
  if (opcode == OPCODE_ALL_ENGINE_BARRIER || step->is_exchange ||
      (opcode == OPCODE_REGISTER_LOAD && !is_queue))
    return 0;
  return (is_queue ? DMA_QUEUE_DEPTH : MAX_FLIGHTS) - 1;
}

static bool needs_the_clock(const Stream *stream, const Step *step) {
  if (step->is_sequencer_only)
    return step->stmt->instruction.isa.opcode == OPCODE_REGISTER_LOAD;
  return step->is_transfer || step->is_exchange || shares_a_port(stream, step);
}

void stream_run(Simulator *sim, Stream *stream) {
  stream->state = STREAM_RUNNING;
  for (Step *step; (step = walker_find_step(&stream->walker, &sim->rules));) {
    if (!pass_waits(stream, step->stmt))
      return;
    if (stream->issued - stream->oldest > most_flights_before(stream, step)) {
      stream->state = STREAM_FULL;
      return;
    }
    if (step->stmt->instruction.isa.opcode == OPCODE_ALL_ENGINE_BARRIER) {
      stream->state = STREAM_AT_BARRIER;
      if (++stream->core->at_barrier == sim->program.streams.count)
        release_barrier(sim, stream->core, step);
      return;
    }
    if (stream->time.ns > sim->now && needs_the_clock(stream, step)) {
      schedule_event(sim, EVENT_RUN, stream, stream->time.ns);
      return;
    }
    if (step->is_exchange && !exchange_meet(sim, stream, step))
      return;
    issue(sim, stream, step);
  }
  stream->state = STREAM_DONE;
}

static void signal_semaphore(Simulator *sim, Core *core, int semaphore, int64_t increment,
                             Moment moment) {
  core->semaphores[semaphore] += increment;
  for (uint32_t waiters = core->waiters[semaphore]; waiters; waiters &= waiters - 1) {
    Stream *waiter = &core->streams[__builtin_ctz(waiters)];
    const Drift *drift = waiter->walker.drift;
    if (drift && drift->horizon->periods)
      horizon_keep_sign(drift->horizon, core->semaphores[semaphore] - waiter->awaited_value,
                        drift->semaphores[semaphore] - drift->awaited_value);
    if (waiter->awaited_value > core->semaphores[semaphore])
      continue;
    core->waiters[semaphore] &= ~(1U << waiter->index);
    delay_until(&waiter->time, moment, CAUSE_SEMAPHORE);
    stream_run(sim, waiter);
  }
}

void stream_complete(Simulator *sim, Stream *stream) {
  const Flight *flight = flight_at(stream, stream->oldest++);
  Moment moment = {sim->now, flight->slice};
  if (flight->step->is_exchange)
    exchange_complete(stream->core, flight);
  else if (flight->has_effect)
    apply_flight(stream->core, flight);
  if (stream->oldest != stream->started)
    schedule_event(sim, EVENT_COMPLETE, stream, flight_at(stream, stream->oldest)->complete_ns);
  bool was_full = stream->state == STREAM_FULL;
  if (flight->semaphore >= 0)
    signal_semaphore(sim, stream->core, flight->semaphore, flight->increment, moment);
  if (was_full) {
    delay_until(&stream->time, moment, CAUSE_ENGINE);
    stream_run(sim, stream);
  }
}
