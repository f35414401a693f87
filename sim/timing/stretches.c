#include "sim/timing/stretches.h"

#include <math.h>
#include <string.h>

#include "support/form.h"
#include "support/isa_table.h"

enum {
  LEAST_BARRIERS = 8,
  LEAST_STEPS = 1000, // a shorter stretch runs faster than its state is compared
  MOST_COURSES = 256, // each holds a copy of the core
};

// Far enough above a power of two that the credit of power does not reach below it.
static const double LATE_START_NS = 0x1.1p33;

// The statements after one barrier of the module's body, up to and with the next.
typedef struct Stretch {
  const BirStmt *barrier; // that ends it
  BirBlock statements;
  int form;        // -1 unless its course is decided by that and the state
  bool comes_back; // a later one has its form
} Stretch;

// How one stretch went.
typedef struct Course {
  const Stretch *stretch;
  Snapshot before, after;
  Core core; // these three as they were after it
  Stream *streams;
  Event *events;
} Course;

typedef struct Stretches {
  Simulator *sim;
  Drift *drifts;
  VECTOR(Stretch) all;
  int current;
  Snapshot present;
  VECTOR(uint64_t) key;
  Interner starts;          // forms, each with a state
  VECTOR(Course *) courses; // by start; NULL if it was not kept
  int kept;
  Course *running;
} Stretches;

static bool is_barrier(const BirStmt *stmt) {
  return stmt->kind == BIR_INSTRUCTION && stmt->instruction.isa.opcode == OPCODE_ALL_ENGINE_BARRIER;
}

static bool works_alone(const Simulator *sim) {
  FOR_EACH (stream, sim->program.streams)
    if (stream->engine == ENGINE_COLLECTIVE)
      return false;
  return sim->module->cores == 1;
}

void start_clock(Simulator *sim) {
  int barriers = 0;
  FOR_EACH (stmt, sim->module->body)
    barriers += is_barrier(*stmt);
  if (barriers < LEAST_BARRIERS || !works_alone(sim))
    return;
  sim->origin_ns = LATE_START_NS;
  sim->report.time_ns += sim->origin_ns;
  for (int i = 0; i < sim->program.streams.count; i++)
    sim->streams[i].time.ns += sim->origin_ns;
  for (int i = 0; i < sim->event_count; i++)
    sim->events[i].ns += sim->origin_ns;
}

void stop_clock(Simulator *sim) {
  sim->report.time_ns -= sim->origin_ns;
  sim->report.cores->time_ns -= sim->origin_ns;
}

static void describe_instruction(Form *form, const BirInstruction *instruction) {
  form_add_instruction(form, &instruction->isa);
  form_add(form, instruction->waits.count);
  FOR_EACH (wait, instruction->waits) {
    form_add_expr(form, wait->semaphore);
    form_add_expr(form, wait->value);
  }
  form_add_expr(form, instruction->update.semaphore);
  form_add_expr(form, instruction->update.value);
}

static bool is_only_timed(const Forecast *forecast, const BirStmt *stmt) {
  return !opcode_is_exchange(stmt->instruction.isa.opcode) &&
         !(forecast && forecast->memories && forecast->is_computed[stmt->id]);
}

// Returns false if the block leaves values or messages behind, or has a decision of which an
// estimate keeps count.
static bool describe_block(Form *form, const Forecast *forecast, const BirBlock *block) {
  form_add(form, block->count);
  FOR_EACH (item, *block) {
    const BirStmt *stmt = *item;
    bool is_rare = stmt->kind == BIR_BRANCH && stmt->branch.is_rare;
    if (is_rare && !forecast)
      return false;
    form_add(form, is_rare ? -1 : (int)stmt->kind);
    if (stmt->kind == BIR_INSTRUCTION && !is_only_timed(forecast, stmt))
      return false;
    if (stmt->kind == BIR_INSTRUCTION)
      describe_instruction(form, &stmt->instruction);
    else if (stmt->kind == BIR_WHILE || (!is_rare && bir_deciding_registers(stmt)))
      return false;
    else if (stmt->kind == BIR_LOOP)
      form_add_axis(form, stmt->loop.axis);
    else if (!is_rare)
      form_add_predicate(form, stmt->branch.condition);
    for (int i = is_rare; bir_block(stmt, i); i++)
      if (!describe_block(form, forecast, bir_block(stmt, i)))
        return false;
  }
  return true;
}

// Of all addresses only PSUM's matter, for its banks.
static int find_form(Form *form, const Simulator *sim, const BirBlock *statements) {
  if (block_steps(statements) < LEAST_STEPS)
    return -1;
  bool is_plain = describe_block(form, sim->rules.forecast, statements);
  FOR_EACH (index, form->tensors.met) {
    const BirAllocation *allocation = &sim->module->allocations.items[*index];
    form_add(form, allocation->space);
    form_add(form, allocation->bytes);
    form_add(form, allocation->partitions);
    form_add(form, allocation->space == MEMORY_PSUM ? allocation->address : 0);
  }
  int number = form_finish(form);
  return is_plain ? number : -1;
}

// Returns whether any comes back.
static bool find_stretches(Stretches *self) {
  Context *context = self->sim->context;
  const BirModule *module = self->sim->module;
  Form form = form_create(context, module->axis_count, module->allocations.count);
  BirStmt **start = module->body.items;
  FOR_EACH (stmt, module->body) {
    if (!is_barrier(*stmt))
      continue;
    BirBlock statements = {start, (int)(stmt + 1 - start)};
    int number = self->all.count ? find_form(&form, self->sim, &statements) : -1;
    PUSH(context, self->all, (Stretch){*stmt, statements, number});
    start = stmt + 1;
  }
  bool *is_later = NEW_ARRAY(context, bool, form.known.count), has_any = false;
  for (Stretch *stretch = self->all.items + self->all.count - 1; stretch > self->all.items;
       stretch--) {
    if (stretch->form < 0)
      continue;
    has_any |= stretch->comes_back = is_later[stretch->form];
    is_later[stretch->form] = true;
  }
  return has_any;
}

// As if every stream stood at the start of its code, so that two barriers compare equal.
static void take_snapshot(const Stretches *self, Snapshot *snapshot) {
  Simulator *sim = self->sim;
  const Code *places[MAX_STREAMS] = {0};
  for (int i = 0; i < sim->program.streams.count; i++) {
    places[i] = sim->streams[i].walker.at;
    sim->streams[i].walker.at = sim->streams[i].walker.code;
  }
  snapshot_take(snapshot, sim, self->drifts);
  for (int i = 0; i < sim->program.streams.count; i++)
    sim->streams[i].walker.at = places[i];
}

// The number of a form together with the present state and the clock's precision.
static int identify_start(Stretches *self, int form) {
  Context *context = self->sim->context;
  take_snapshot(self, &self->present);
  self->key.count = 0;
  PUSH(context, self->key, form);
  PUSH(context, self->key, ilogb(self->sim->now));
  FOR_EACH (word, self->present.shape)
    PUSH(context, self->key, *word);
  FOR_EACH (counter, self->present.counters)
    if (counter->slope) // the others are the report's totals
      PUSH(context, self->key, counter->value);
  return intern(context, &self->starts, self->key.items, self->key.count * sizeof(uint64_t));
}

static Course *begin_course(Stretches *self, const Stretch *stretch) {
  if (!stretch->comes_back || self->kept == MOST_COURSES)
    return NULL;
  self->kept++;
  Course *course = self->running = NEW(self->sim->context, Course);
  *course = (Course){stretch, self->present};
  self->present = (Snapshot){0};
  return course;
}

static void end_course(Stretches *self, Course *course) {
  Simulator *sim = self->sim;
  take_snapshot(self, &course->after);
  course->core = *sim->cores;
  course->streams =
      context_copy(sim->context, sim->streams, sim->program.streams.count, sizeof(Stream));
  course->events = context_copy(sim->context, sim->events, sim->event_count, sizeof(Event));
}

// It keeps its place in the chain of slices, and goes on after the stretch.
static void restore_stream(Stream *stream, const Stream *recorded, const BirStmt *barrier) {
  Walker walker = stream->walker;
  Moment time = stream->time;
  *stream = *recorded;
  stream->time = time;
  stream->walker.drift = walker.drift;
  stream->walker.trips = walker.trips;
  for (stream->walker.at = walker.at; stream->walker.at++->stmt != barrier;)
    continue;
}

static void add_totals(Simulator *sim, const Snapshot *before, const Snapshot *after) {
  int64_t instructions = sim->report.instructions;
  for (int i = 0; i < after->counters.count; i++) {
    const Counter *counter = &after->counters.items[i];
    if (!counter->slope)
      *counter->place += counter->value - before->counters.items[i].value;
  }
  for (int i = 0; i < after->busy_times.count; i++) {
    const Amount *busy = &after->busy_times.items[i];
    *busy->place += busy->value - before->busy_times.items[i].value;
  }
  sim->rules.skipped_work += sim->report.instructions - instructions;
}

// Returns false if the stretch would reach the clock's next power of two.
static bool repeat_course(const Stretches *self, const Course *course, const Stretch *stretch) {
  Simulator *sim = self->sim;
  double shift = sim->now - course->before.now;
  FOR_EACH (time, course->after.times)
    if (ilogb(time->value + shift) != ilogb(sim->now))
      return false;
  int64_t last_transfer = sim->cores->last_transfer;
  *sim->cores = course->core;
  sim->cores->last_transfer = last_transfer;
  for (int i = 0; i < sim->program.streams.count; i++)
    restore_stream(&sim->streams[i], &course->streams[i], stretch->barrier);
  memcpy(sim->events, course->events, sim->event_count * sizeof(Event));
  FOR_EACH (time, course->after.times)
    *time->place = time->value + shift;
  sim->now = course->after.now + shift;
  add_totals(sim, &course->before, &course->after);
  const SimHooks *hooks = &sim->options->hooks;
  if (hooks->on_slice)
    hooks->on_repeat(hooks->data, &stretch->statements, &course->stretch->statements,
                     course->after.now - course->before.now);
  return true;
}

// Returns whether the stretch could be skipped.
static bool meet_stretch(Stretches *self, const Stretch *stretch) {
  if (stretch->form < 0)
    return false;
  int start = identify_start(self, stretch->form);
  if (start < self->courses.count)
    return self->courses.items[start] && repeat_course(self, self->courses.items[start], stretch);
  PUSH(self->sim->context, self->courses, begin_course(self, stretch));
  return false;
}

static void on_barrier(void *data, const BirStmt *barrier) {
  Stretches *self = data;
  Simulator *sim = self->sim;
  if (self->current == self->all.count || barrier != self->all.items[self->current].barrier)
    return;
  sim->now = sim->events->ns; // when all streams go on
  if (self->running)
    end_course(self, self->running);
  self->running = NULL;
  while (++self->current < self->all.count && meet_stretch(self, &self->all.items[self->current]))
    continue;
}

void skip_stretches(Simulator *sim, Drift *drifts) {
  const SimHooks *hooks = &sim->options->hooks;
  if (!sim->origin_ns || (hooks->on_slice && !hooks->on_repeat))
    return;
  Stretches *self = NEW(sim->context, Stretches);
  *self = (Stretches){sim, drifts};
  if (find_stretches(self))
    sim->barrier_watch = (BarrierWatch){on_barrier, self};
}
