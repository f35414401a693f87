#include "sim/timing/snapshot.h"

#include <string.h>

#include "sim/timing/exchange.h"

typedef struct Camera {
  Snapshot *snapshot;
  Simulator *sim;
} Camera;

static void note(const Camera *camera, uint64_t word) {
  PUSH(camera->sim->context, camera->snapshot->shape, word);
}

static void note_duration(const Camera *camera, double ns) {
  uint64_t bits = 0;
  memcpy(&bits, &ns, sizeof bits);
  note(camera, bits);
}

// Nothing starts in the past, so all past times are alike. Returns whether it is still to come.
static bool note_time(const Camera *camera, double *ns) {
  bool is_to_come = *ns >= camera->sim->now;
  note_duration(camera, is_to_come ? *ns - camera->sim->now : -1);
  if (is_to_come)
    PUSH(camera->sim->context, camera->snapshot->times, (Amount){ns, *ns});
  return is_to_come;
}

static void note_counter(const Camera *camera, int64_t *place, int64_t *slope) {
  PUSH(camera->sim->context, camera->snapshot->counters, (Counter){place, slope, *place});
}

static void note_flight(const Camera *camera, Flight *flight, bool has_started) {
  note(camera, (uintptr_t)flight->step);
  note(camera, flight->semaphore);
  note(camera, flight->semaphore >= 0 ? flight->increment : 0);
  const IsaCost *cost = &flight->cost;
  bool awaits_engines = !has_started && flight->step->is_transfer && !cost->is_empty;
  note(camera, awaits_engines);
  note_time(camera, awaits_engines ? &flight->ready.ns : &flight->complete_ns);
  if (!awaits_engines)
    return;
  note_duration(camera, cost->busy_ns);
  note_duration(camera, cost->channel_ns);
  note(camera, cost->shares);
  note(camera, cost->tile ? flight->first_partition : 0);
  note(camera, cost->hbm_read_bytes);
  note(camera, cost->hbm_write_bytes);
}

static void note_walker(const Camera *camera, Walker *walker, Drift *drift) {
  note(camera, (uintptr_t)walker->at);
  note(camera, walker->unknown_registers);
  for (int reg = 0; reg < REGISTER_COUNT; reg++)
    note_counter(camera, &walker->registers[reg], &drift->registers[reg]);
  FOR_EACH_OPEN_LOOP(loop, walker) {
    note_counter(camera, &walker->counters[loop->counter], &drift->counters[loop->counter]);
    if (loop->kind == CODE_LOOP_ENTER) {
      int id = loop->stmt->loop.axis->id;
      note_counter(camera, &walker->axes[id], &drift->axes[id]);
    }
  }
}

static void note_stream(const Camera *camera, Stream *stream, Drift *drift) {
  note(camera, stream->state);
  note(camera, stream->waits_passed);
  note(camera, stream->activation_tables);
  if (stream->state == STREAM_WAITING) {
    note(camera, stream->awaited_semaphore);
    note_counter(camera, &stream->awaited_value, &drift->awaited_value);
  }
  note_time(camera, &stream->time.ns);
  note_time(camera, &stream->free.ns);
  note_time(camera, &stream->last_complete_ns);
  for (RecentWrite *write = stream->recent_writes; write < stream->recent_writes + RECENT_WRITES;
       write++) {
    if (!note_time(camera, &write->readable.ns))
      continue;
    note(camera, write->allocation);
    note(camera, write->first);
    note(camera, write->last);
  }
  unsigned started = stream->started - stream->oldest, issued = stream->issued - stream->oldest;
  note(camera, started);
  note(camera, issued);
  for (unsigned i = 0; i < issued; i++)
    note_flight(camera, &stream->flights[(stream->oldest + i) % MAX_FLIGHTS], i < started);
  note_walker(camera, &stream->walker, drift);
}

static void note_messages(const Camera *camera, const Messages *messages) {
  note(camera, messages->count);
  FOR_EACH (message, *messages) {
    note(camera, (uintptr_t)(*message)->stmt);
    note_time(camera, &(*message)->posted.ns);
  }
}

static void note_mailbox(const Camera *camera, Mailbox *box) {
  note(camera, box->has_posted);
  note_messages(camera, &box->received);
  for (int sender = 0; sender < camera->sim->report.simulated_cores; sender++)
    note_messages(camera, &box->unread[sender]);
  Trickle *trickle = &box->trickle;
  note(camera, trickle->pieces);
  note_time(camera, &trickle->stack_free_ns);
  if (!trickle->pieces)
    return;
  note_time(camera, &trickle->due_ns);
  const double spans[] = {trickle->interval_ns, trickle->engine_ns, trickle->hbm_ns};
  for (int i = 0; i < COUNT_OF(spans); i++)
    note_duration(camera, spans[i]);
}

static void note_resources(const Camera *camera, Core *core) {
  double *single[] = {&core->sbuf_port.ns,      &core->whole_array.ns, &core->gpsimd.ns,
                      &core->dma_issue_free_ns, core->hbm_free_ns,     &core->core_paid_ns,
                      core->chip_paid_ns,       &core->tensor_cools_ns};
  for (int i = 0; i < COUNT_OF(single); i++)
    note_time(camera, single[i]);
  note(camera, core->is_tensor_warm);
  for (int bank = 0; bank < MAX_PSUM_BANKS; bank++)
    note_time(camera, &core->psum_ports[bank].ns);
  for (int block = 0; block < ARRAY_SIDE * ARRAY_SIDE; block++)
    note_time(camera, &core->array_blocks[block / ARRAY_SIDE][block % ARRAY_SIDE].ns);
  for (int engine = 0; engine < camera->sim->target->dma_engines; engine++)
    note_time(camera, &core->dma_engine_free_ns[engine]);
}

static void note_core(const Camera *camera, Core *core, Drift *drifts) {
  Simulator *sim = camera->sim;
  queue_due_pieces(sim, core); // so that none is left in the past
  note_resources(camera, core);
  for (int id = 0; id < SEMAPHORE_COUNT; id++)
    note_counter(camera, &core->semaphores[id], &drifts[core->streams->id].semaphores[id]);
  for (int i = 0; i < sim->program.streams.count; i++)
    note_stream(camera, &core->streams[i], &drifts[core->streams[i].id]);
  for (int i = 0; core->mailbox && i < MAILBOX_COUNT; i++)
    note_mailbox(camera, &core->mailbox[i]);
  SimCoreReport *report = &sim->report.cores[core->id];
  note_time(camera, &report->time_ns);
  note_counter(camera, &report->hbm_read_bytes, NULL);
  note_counter(camera, &report->hbm_write_bytes, NULL);
}

static void note_report(const Camera *camera, SimReport *report) {
  int64_t *totals[] = SIM_REPORT_TOTALS(report);
  for (int i = 0; i < COUNT_OF(totals); i++)
    note_counter(camera, totals[i], NULL);
  note_time(camera, &report->time_ns);
  for (double *busy = report->busy_ns; busy < report->busy_ns + ENGINE_COUNT; busy++)
    PUSH(camera->sim->context, camera->snapshot->busy_times, (Amount){busy, *busy});
}

void snapshot_take(Snapshot *snapshot, Simulator *sim, Drift *drifts) {
  Camera camera = {snapshot, sim};
  snapshot->now = sim->now;
  snapshot->shape.count = snapshot->counters.count = 0;
  snapshot->times.count = snapshot->busy_times.count = 0;
  sort_events(sim);
  note(&camera, sim->event_count);
  for (Event *event = sim->events; event < sim->events + sim->event_count; event++) {
    note(&camera, event->rank);
    note_time(&camera, &event->ns);
  }
  for (int id = 0; id < sim->report.simulated_cores; id++)
    note_core(&camera, &sim->cores[id], drifts);
  note_report(&camera, &sim->report);
}

bool snapshots_match(const Snapshot *a, const Snapshot *b) {
  return a->shape.count == b->shape.count &&
         !memcmp(a->shape.items, b->shape.items, a->shape.count * sizeof *a->shape.items);
}
