// When an instruction starts and ends, given what else holds the engines, ports and HBM.
#include "sim/timing/exchange.h"
#include "sim/timing/state.h"
#include "support/numeric.h"

void report_slice(Simulator *sim, Stream *stream, Flight *flight, Moment start, double end_ns,
                  double done_ns, double table_load_ns) {
  SimReport *report = &sim->report;
  const IsaCost *cost = &flight->cost;
  flight->slice = sim->slices++;
  report->instructions++;
  report->time_ns = later(report->time_ns, done_ns);
  report->hbm_read_bytes += cost->hbm_read_bytes;
  report->hbm_write_bytes += cost->hbm_write_bytes;
  report->flops += cost->flops;
  SimCoreReport *core = &report->cores[stream->core->id];
  core->time_ns = later(core->time_ns, done_ns);
  core->hbm_read_bytes += cost->hbm_read_bytes;
  core->hbm_write_bytes += cost->hbm_write_bytes;
  const SimHooks *hooks = &sim->options->hooks;
  if (hooks->on_slice)
    hooks->on_slice(hooks->data, &(SimSlice){.stmt = flight->step->stmt,
                                             .core = stream->core->id,
                                             .engine = stream->engine,
                                             .queue = stream->queue,
                                             .issue_ns = flight->issue_ns - sim->origin_ns,
                                             .start_ns = start.ns - sim->origin_ns,
                                             .end_ns = end_ns - sim->origin_ns,
                                             .done_ns = done_ns - sim->origin_ns,
                                             .index = flight->slice,
                                             .blocker = start.slice,
                                             .cause = start.cause,
                                             .table_load_ns = table_load_ns,
                                             .hbm_read_bytes = cost->hbm_read_bytes,
                                             .hbm_write_bytes = cost->hbm_write_bytes,
                                             .flops = cost->flops,
                                             .repeats = sim->skipped_periods});
  enum { PROGRESS_INTERVAL = 1024 };
  if (hooks->on_progress && flight->slice % PROGRESS_INTERVAL == 0) {
    double expected = sim->program.expected_steps * report->simulated_cores;
    hooks->on_progress(hooks->data, (double)(report->instructions - 1) /
                                        later(expected, (double)report->instructions));
  }
}

void time_sequencer(Simulator *sim, Stream *stream, Flight *flight, double duration_ns) {
  Moment start = stream->time;
  stream->time.ns += duration_ns;
  flight->complete_ns = stream->time.ns + sim->target->semaphore_ns;
  flight->slice = start.slice;
  if (flight->step->stmt->instruction.isa.engine == ENGINE_ALL && stream->engine != ENGINE_SYNC)
    return;
  report_slice(sim, stream, flight, start, start.ns, stream->time.ns, 0);
  stream->time = (Moment){stream->time.ns, flight->slice, CAUSE_ENGINE};
}

// The bytes of its allocation that an operand spans in each partition.
static RecentWrite span_of(const AccessPattern *access, const AffineValues *values) {
  int64_t first = evaluate(access->offset, values), last = first;
  for (int d = 1; d < access->rank; d++) {
    int64_t reach = access->dims[d].step * (evaluate(access->dims[d].count, values) - 1);
    *(reach < 0 ? &first : &last) += reach;
  }
  int bytes = dtype_bytes(access->dtype);
  return (RecentWrite){access->tensor, first * bytes, (last + 1) * bytes - 1};
}

// An engine's pipeline does not forward results to the instructions behind.
static void await_own_results(const Stream *stream, const IsaInstruction *isa, Moment *start) {
  for (const RecentWrite *write = stream->recent_writes;
       write < stream->recent_writes + RECENT_WRITES; write++) {
    for (int i = 0; i < isa->in_count && write->readable.ns > start->ns; i++) {
      const IsaOperand *input = &isa->ins[i];
      if (input->kind != OPERAND_ACCESS || input->access.tensor != write->allocation)
        continue;
      RecentWrite read = span_of(&input->access, &stream->walker.values);
      if (read.first <= write->last && write->first <= read.last)
        delay_until(start, write->readable, CAUSE_PIPELINE);
    }
  }
}

static void remember_results(Stream *stream, const IsaInstruction *isa, Moment readable) {
  for (int i = 0; i < isa->out_count; i++) {
    if (isa->outs[i].kind != OPERAND_ACCESS)
      continue;
    stream->recent_writes[1] = stream->recent_writes[0];
    stream->recent_writes[0] = span_of(&isa->outs[i].access, &stream->walker.values);
    stream->recent_writes[0].readable = readable;
  }
}

static bool shares_psum_port(const Stream *stream, const Step *step) {
  return step->psum_operand && stream->engine != ENGINE_TENSOR;
}

bool shares_a_port(const Stream *stream, const Step *step) {
  return step->uses_shared_bus || shares_psum_port(stream, step);
}

// Vector and Scalar share one port, or with has_own_ports one for each bank.
static Moment *psum_port(const Simulator *sim, const Stream *stream, const AccessPattern *access) {
  if (!sim->target->has_own_ports)
    return &stream->core->psum_ports[0];
  int64_t address = sim->module->allocations.items[access->tensor].address +
                    evaluate(access->offset, &stream->walker.values) * dtype_bytes(access->dtype);
  return &stream->core
              ->psum_ports[floor_mod(address / sim->target->psum_bank_bytes, MAX_PSUM_BANKS)];
}

// Keeps every table that holds all functions since the last load, as a compiler would choose.
static double load_table(const Simulator *sim, Stream *stream, const IsaInstruction *isa) {
  if (isa->opcode != OPCODE_ACTIVATION)
    return 0;
  unsigned tables = activation_info(isa->attributes.activation.func)->tables;
  bool is_loaded = stream->activation_tables & tables;
  stream->activation_tables = is_loaded ? stream->activation_tables & tables : tables;
  return is_loaded ? 0 : sim->target->activation_table_ns;
}

// A leaky bucket. Work may run ahead of the limit by the credit, and a pause earns that back.
static void pay_for_power(const Target *target, double *paid_ns, double cost_ns, Moment *start) {
  delay_until(start, (Moment){*paid_ns - target->throttle_credit_ns, start->slice}, CAUSE_THROTTLE);
  *paid_ns = later(*paid_ns, start->ns) + cost_ns;
}

static void throttle(const Target *target, Core *core, double active_ns, Moment *start) {
  if (target->core_activity_limit < 1)
    pay_for_power(target, &core->core_paid_ns, active_ns / target->core_activity_limit, start);
  if (target->chip_activity_limit < 1)
    pay_for_power(target, core->chip_paid_ns,
                  core->chip_twins * active_ns /
                      (target->chip_activity_limit * (double)target->device_cores),
                  start);
}

// A reserve that work fills and idling drains. The engine falls to half its rate, and so waits as
// long as it works, from when the reserve is empty until it is full. Matmuls that overlap fill it
// only once.
static void warm_up(const Target *target, Stream *stream, double busy_ns, Moment *start) {
  Core *core = stream->core;
  double from_ns = later(stream->time.ns, stream->free.ns), full_ns = target->tensor_idle_ns;
  double reserve_ns = later(0, core->tensor_cools_ns - from_ns);
  core->is_tensor_warm &= reserve_ns > 0;
  if (!core->is_tensor_warm)
    delay_until(start, (Moment){start->ns + busy_ns, start->slice}, CAUSE_THROTTLE);
  double end_ns = later(from_ns, start->ns + busy_ns);
  reserve_ns += (end_ns - from_ns) * full_ns / target->tensor_warmup_ns;
  core->is_tensor_warm |= reserve_ns >= full_ns;
  core->tensor_cools_ns = end_ns + (reserve_ns < full_ns ? reserve_ns : full_ns);
}

static bool covers(ArrayRange range, int block) {
  int first = block * QUADRANT;
  return !range.size || (first >= range.position && first < range.position + range.size);
}

static bool uses_part_of_array(const IsaInstruction *isa) {
  const MatmulAttributes *matmul = &isa->attributes.matmul;
  return isa->engine == ENGINE_TENSOR && (matmul->rows.size || matmul->columns.size);
}

// Lists the blocks of the array that a matmul on a part of it holds, and returns their count.
static int list_blocks(Core *core, const MatmulAttributes *matmul, Moment **blocks) {
  int count = 0;
  for (int row = 0; row < ARRAY_SIDE; row++)
    for (int column = 0; column < ARRAY_SIDE; column++)
      if (covers(matmul->rows, row) && covers(matmul->columns, column))
        blocks[count++] = &core->array_blocks[row][column];
  return count;
}

// Slices never overlap, so that of a matmul beside others is the time that it adds to theirs.
static void time_matmul(Simulator *sim, Stream *stream, Flight *flight) {
  const IsaInstruction *isa = &flight->step->stmt->instruction.isa;
  Core *core = stream->core;
  Moment start = stream->time, *blocks[ARRAY_SIDE * ARRAY_SIDE];
  int count = uses_part_of_array(isa) ? list_blocks(core, &isa->attributes.matmul, blocks) : 0;
  start.ns += flight->cost.lead_ns;
  delay_until(&start, count ? core->whole_array : stream->free, CAUSE_ENGINE);
  for (int i = 0; i < count; i++)
    delay_until(&start, *blocks[i], CAUSE_ENGINE);
  if (sim->target->throttling)
    throttle(sim->target, core, flight->cost.active_ns, &start);
  double loaded_ns = start.ns;
  if (sim->target->throttling && sim->target->tensor_warmup_ns > 0)
    warm_up(sim->target, stream, flight->cost.busy_ns, &start);

  Moment shown = start;
  delay_until(&shown, stream->free, CAUSE_ENGINE);
  double end_ns = later(start.ns + flight->cost.busy_ns, shown.ns);
  sim->report.busy_ns[ENGINE_TENSOR] += count ? end_ns - shown.ns : flight->cost.busy_ns;
  report_slice(sim, stream, flight, shown, end_ns, end_ns + flight->step->pipeline_ns, 0);
  flight->complete_ns = end_ns + flight->step->pipeline_ns + sim->target->semaphore_ns;
  stream->free = (Moment){end_ns, flight->slice, CAUSE_ENGINE};
  for (int i = 0; i < count; i++)
    *blocks[i] = (Moment){start.ns + flight->cost.busy_ns, flight->slice};
  if (!count)
    core->whole_array = stream->free;
  // The next stationary tile loads while this matmul streams.
  stream->time = (Moment){loaded_ns, flight->slice, CAUSE_ENGINE};
}

void time_engine(Simulator *sim, Stream *stream, Flight *flight) {
  const Step *step = flight->step;
  const IsaInstruction *isa = &step->stmt->instruction.isa;
  if (stream->engine == ENGINE_TENSOR) {
    time_matmul(sim, stream, flight);
    return;
  }
  bool is_gpsimd = stream->engine == ENGINE_GPSIMD;
  Moment start = stream->time;
  delay_until(&start, stream->free, CAUSE_ENGINE);
  if (is_gpsimd)
    delay_until(&start, stream->core->gpsimd, CAUSE_PORT);
  else
    await_own_results(stream, isa, &start);
  Moment unshared = {0};
  Moment *bus = step->uses_shared_bus ? &stream->core->sbuf_port : &unshared;
  Moment *port =
      shares_psum_port(stream, step) ? psum_port(sim, stream, step->psum_operand) : &unshared;
  delay_until(&start, *bus, CAUSE_PORT);
  delay_until(&start, *port, CAUSE_PORT);

  double table_ns = load_table(sim, stream, isa);
  double end_ns = start.ns + table_ns + flight->cost.busy_ns;
  sim->report.busy_ns[stream->engine] += table_ns + flight->cost.busy_ns;
  report_slice(sim, stream, flight, start, end_ns, end_ns + step->pipeline_ns, table_ns);
  flight->complete_ns = end_ns + step->pipeline_ns + sim->target->semaphore_ns;
  *bus = *port = stream->time = stream->free = (Moment){end_ns, flight->slice, CAUSE_ENGINE};
  if (is_gpsimd)
    stream->core->gpsimd = stream->free;
  else
    remember_results(stream, isa, (Moment){flight->complete_ns, flight->slice});
}

// A core issues one transfer at a time, and GpSimd another if it does nothing else.
static void build_descriptors(Simulator *sim, Stream *stream, const Flight *flight) {
  Core *core = stream->core;
  if (isa_descriptors(&flight->step->stmt->instruction.isa) == DESCRIPTORS_GPSIMD) {
    delay_until(&stream->time, core->gpsimd, CAUSE_PORT);
    stream->time.ns += flight->cost.lead_ns;
    core->gpsimd = stream->time;
    sim->report.busy_ns[ENGINE_GPSIMD] += flight->cost.lead_ns;
    return;
  }
  delay_until(&stream->time, (Moment){core->dma_issue_free_ns, core->last_transfer},
              CAUSE_DMA_ISSUE);
  core->dma_issue_free_ns = stream->time.ns += flight->cost.lead_ns;
}

void time_transfer_issue(Simulator *sim, Stream *stream, Flight *flight) {
  build_descriptors(sim, stream, flight);
  flight->issue_ns = stream->time.ns;
  flight->ready = stream->time;
  flight->ready.ns += sim->target->dma_latency_ns;
  // The next transfer's blocker is this one, which has no slice until it starts. A register
  // instruction that comes first takes this one's own, or the critical path would end there.
  int64_t blocker = stream->time.slice >= 0 ? stream->time.slice : stream->core->last_transfer;
  stream->time = (Moment){stream->time.ns, blocker, CAUSE_DMA_ISSUE};
  if (flight->cost.tile)
    flight->first_partition = (int)evaluate(flight->cost.tile->partition, &stream->walker.values);
}

static int64_t shares_of_engine(const Simulator *sim, const Flight *flight, int engine) {
  const IsaCost *cost = &flight->cost;
  if (!cost->tile)
    return engine < cost->shares;
  const int *bounds = &sim->dma_engine_partitions[engine];
  return min64(bounds[1], flight->first_partition + cost->shares) -
         max64(bounds[0], flight->first_partition);
}

void time_transfer(Simulator *sim, Stream *stream, Flight *flight) {
  const Target *target = sim->target;
  const IsaCost *cost = &flight->cost;
  Core *core = stream->core;
  queue_due_pieces(sim, core);
  Moment start = flight->ready;
  if (start.cause == CAUSE_DMA_ISSUE)
    start.slice = core->last_transfer;
  delay_until(&start, stream->free, CAUSE_ENGINE);
  double first_ns = -1, end_ns = start.ns, total_ns = 0;
  for (int engine = 0; engine < target->dma_engines; engine++) {
    int64_t shares = shares_of_engine(sim, flight, engine);
    if (shares <= 0)
      continue;
    double begin_ns = later(start.ns, core->dma_engine_free_ns[engine]);
    first_ns = first_ns < 0 || begin_ns < first_ns ? begin_ns : first_ns;
    double busy_ns = transfer_engine_ns(cost, shares);
    core->dma_engine_free_ns[engine] = begin_ns + busy_ns;
    total_ns += busy_ns;
    end_ns = later(end_ns, core->dma_engine_free_ns[engine]);
  }
  if (cost->hbm_read_bytes || cost->hbm_write_bytes) {
    *core->hbm_free_ns = later(*core->hbm_free_ns, start.ns) + hbm_stack_ns(target, cost);
    end_ns = later(end_ns, *core->hbm_free_ns);
  }
  delay_until(&start, (Moment){first_ns, core->last_transfer}, CAUSE_PORT);
  sim->report.busy_ns[ENGINE_DMA] += total_ns / (double)target->dma_engines;
  report_slice(sim, stream, flight, start, end_ns, end_ns, 0);
  core->last_transfer = flight->slice;
  flight->complete_ns = end_ns + target->dma_signal_ns;
  stream->free = (Moment){end_ns + target->dma_queue_gap_ns, flight->slice};
}
