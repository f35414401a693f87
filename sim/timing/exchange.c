#include "sim/timing/exchange.h"

#include <inttypes.h>
#include <string.h>

#include "bircodegen/bir/errors.h"
#include "sim/errors.h"

static const IsaInstruction *isa_in(const BirStmt *stmt) { return &stmt->instruction.isa; }

static int mailbox_index(Engine engine) { return engine != ENGINE_COLLECTIVE; }

Mailbox *mailbox_of(Simulator *sim, Core *core, Engine engine) {
  if (!core->mailbox) {
    core->mailbox = NEW_ARRAY(sim->context, Mailbox, MAILBOX_COUNT);
    for (int i = 0; i < MAILBOX_COUNT; i++)
      core->mailbox[i] =
          (Mailbox){sim->context, NEW_ARRAY(sim->context, Messages, sim->module->cores)};
  }
  return &core->mailbox[mailbox_index(engine)];
}

static void route_pairs(Context *context, Mailbox *box, const IsaInstruction *isa, int core) {
  const CoreGroups *pairs = &isa->attributes.collective.groups;
  for (int i = 0; i < 2 * pairs->count; i += 2) {
    if (pairs->cores[i] == core && isa->opcode != OPCODE_RECEIVE)
      PUSH(context, box->targets, pairs->cores[i + 1]);
    if (pairs->cores[i + 1] == core && isa->opcode != OPCODE_SEND)
      PUSH(context, box->sources, pairs->cores[i]);
  }
}

static void route_group(const BirCheck *check, Mailbox *box, int core) {
  const IsaInstruction *isa = isa_in(check->stmt);
  const CoreGroups *groups = &isa->attributes.collective.groups;
  bool broadcasts =
      isa->opcode == OPCODE_COLLECTIVE && isa->attributes.collective.kind == COLLECTIVE_BROADCAST;
  int at = 0, end = groups->count * groups->size;
  while (at < end && groups->cores[at] != core)
    at++;
  if (at == end && !broadcasts)
    bir_fail(check, NCC_MISMATCHED_COLLECTIVE, "core %d runs it, but is in none of its groups",
             core);
  box->rank = at % groups->size;
  for (int i = 0; at < end && i < groups->size; i++) {
    int member = groups->cores[at - box->rank + i];
    if (member >= 0 && (!broadcasts || i == 0))
      PUSH(check->context, box->sources, member);
    if (member >= 0 && (!broadcasts || box->rank == 0))
      PUSH(check->context, box->targets, member);
  }
}

// The operand whose size both sides know: src, or dst for a receive. NULL for a barrier.
static const AccessPattern *payload_of(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_CORE_BARRIER ? NULL : isa_operand(isa, 0);
}

static int64_t payload_bytes(const IsaInstruction *isa) {
  return payload_of(isa) ? exchanged_bytes(payload_of(isa)) : 0;
}

static Message *create_message(Simulator *sim, Stream *stream, const Step *step) {
  Core *core = stream->core;
  Mailbox *box = mailbox_of(sim, core, stream->engine);
  Message *message = box->spare.count ? box->spare.items[--box->spare.count] : NULL;
  if (!message) {
    message = NEW(sim->context, Message);
    message->stamp = core->order ? order_create_stamp(core->order) : (Stamp){0};
  }
  message->stmt = step->stmt;
  message->sender = core->id;
  message->posted = stream->time;
  message->readers = box->targets.count;
  if (core->order)
    order_tell(core->order, stream->index, &message->stamp);
  message->is_folded = false;
  message->has_data = machine_for(sim, core, step->stmt);
  if (!message->has_data) {
    if (core->machine)
      machine_send(core->machine, NULL, NULL);
    return message;
  }
  if (message->capacity < box->sent_bytes) {
    message->capacity = box->sent_bytes;
    message->data = context_alloc(sim->context, message->capacity, 1);
  }
  BoundOperand operands[2];
  Flight flight = {step, .operands = operands};
  bind_flight(sim, stream, &flight);
  machine_send(core->machine, box->sent_bytes ? flight.bound.ins : NULL, message->data);
  return message;
}

// A twin can stand for a core only in a group where all do the same.
static void keep_simulated(Simulator *sim, Stream *stream, const Step *step) {
  Mailbox *box = mailbox_of(sim, stream->core, stream->engine);
  int simulated = sim->report.simulated_cores, targets = 0;
  box->awaited.count = 0;
  FOR_EACH (source, box->sources)
    if (*source < simulated)
      PUSH(sim->context, box->awaited, *source);
  FOR_EACH (target, box->targets)
    if (*target < simulated)
      box->targets.items[targets++] = *target;
  bool leaves_stack = box->awaited.count < box->sources.count || targets < box->targets.count;
  if (leaves_stack &&
      (isa_has_pairs(isa_in(step->stmt)) || box->sources.count != box->targets.count ||
       machine_for(sim, stream->core, step->stmt)))
    fail(
        sim->context, step->stmt->location, NCC_MISMATCHED_COLLECTIVE,
        "--alike-cores takes no permute, send or broadcast between stacks, and no collective whose "
        "result decides a loop or a branch; leave it out");
  box->targets.count = targets;
}

static void post(Simulator *sim, Stream *stream, const Step *step) {
  const IsaInstruction *isa = isa_in(step->stmt);
  int id = stream->core->id;
  Mailbox *box = mailbox_of(sim, stream->core, stream->engine);
  box->has_posted = true;
  box->sources.count = box->targets.count = box->received.count = box->rank = 0;
  if (isa_has_pairs(isa))
    route_pairs(sim->context, box, isa, id);
  else
    route_group(&stream->walker.check, box, id);
  keep_simulated(sim, stream, step);
  box->sent_bytes = box->targets.count ? payload_bytes(isa) : 0;
  if (box->sent_bytes && step->unproved_operands.count)
    bir_check_placement(&stream->walker.check, payload_of(isa));
  Message *message = box->targets.count ? create_message(sim, stream, step) : NULL;
  FOR_EACH (target, box->targets) {
    Core *other = &sim->cores[*target];
    Mailbox *theirs = mailbox_of(sim, other, stream->engine);
    PUSH(sim->context, theirs->unread[id], message);
    Stream *waiter = &other->streams[stream->index];
    if (waiter->state == STREAM_MEETING && theirs->awaited.items[theirs->received.count] == id) {
      waiter->state = STREAM_RUNNING;
      schedule_event(sim, EVENT_RUN, waiter, sim->now);
    }
  }
}

// Sends wait for the receive of their channel, and all else shares one sequence.
static bool is_addressed_to(const IsaInstruction *sent, const IsaInstruction *own) {
  if (own->opcode != OPCODE_RECEIVE)
    return sent->opcode != OPCODE_SEND;
  return sent->opcode == OPCODE_SEND &&
         sent->attributes.collective.channel == own->attributes.collective.channel;
}

static bool have_same_groups(const CoreGroups *a, const CoreGroups *b) {
  return a->count == b->count && a->size == b->size &&
         !memcmp(a->cores, b->cores, sizeof(int) * a->count * a->size);
}

static bool are_alike(const IsaInstruction *sent, const IsaInstruction *own) {
  const CollectiveAttributes *a = &sent->attributes.collective, *b = &own->attributes.collective;
  if (sent == own)
    return true;
  if (payload_bytes(sent) != payload_bytes(own) ||
      (payload_bytes(own) && payload_of(sent)->dtype != payload_of(own)->dtype))
    return false;
  return own->opcode == OPCODE_RECEIVE ||
         (sent->opcode == own->opcode && a->kind == b->kind && a->op == b->op &&
          a->per_partition == b->per_partition &&
          (isa_has_pairs(own) || have_same_groups(&a->groups, &b->groups)));
}

// All members of an all-reduce get the same sums, so the first to finish leaves them in the first
// message. Returns how many of the parts are still to be read.
static int fold_once(const Machine *machine, const Mailbox *box, const IsaInstruction *isa,
                     const char *const *parts) {
  if (isa->opcode != OPCODE_COLLECTIVE || isa->attributes.collective.kind != COLLECTIVE_ALL_REDUCE)
    return box->received.count;
  Message *first = box->received.items[0];
  if (!first->is_folded)
    machine_fold(machine, isa, parts, box->received.count, first->data, payload_bytes(isa));
  first->is_folded = true;
  return 1;
}

// Such as "I-7 (AllReduce of 512 bytes of float32, model.mlir:12)".
static const char *describe(Context *context, const BirStmt *stmt) {
  const IsaInstruction *isa = isa_in(stmt);
  Text text = text_create(context);
  text_printf(&text, "I-%d (%s", stmt->id, isa_title(isa));
  if (payload_of(isa))
    text_printf(&text, " of %" PRId64 " bytes of %s", payload_bytes(isa),
                dtype_name(payload_of(isa)->dtype));
  if (stmt->location && stmt->location->line)
    text_printf(&text, ", line %d", stmt->location->line);
  text_puts(&text, ")");
  return text.data;
}

static Message *take(Messages *unread, const IsaInstruction *own) {
  for (int i = 0; i < unread->count; i++) {
    Message *message = unread->items[i];
    if (!is_addressed_to(isa_in(message->stmt), own))
      continue;
    memmove((void *)&unread->items[i], (void *)&unread->items[i + 1],
            (--unread->count - i) * sizeof(Message *));
    return message;
  }
  return NULL;
}

bool exchange_meet(Simulator *sim, Stream *stream, const Step *step) {
  Core *core = stream->core;
  Mailbox *box = mailbox_of(sim, core, stream->engine);
  if (!box->has_posted)
    post(sim, stream, step);
  while (box->received.count < box->awaited.count) {
    int source = box->awaited.items[box->received.count];
    Message *message = take(&box->unread[source], isa_in(step->stmt));
    if (!message) {
      stream->state = STREAM_MEETING;
      return false;
    }
    if (!are_alike(isa_in(message->stmt), isa_in(step->stmt)))
      fail(sim->context, step->stmt->location, NCC_MISMATCHED_COLLECTIVE,
           "core %d is at %s, but core %d is at %s; the cores of a group must run the same "
           "collectives, over the same groups, in the same order",
           core->id, describe(sim->context, step->stmt), source,
           describe(sim->context, message->stmt));
    PUSH(sim->context, box->received, message);
    delay_until(&stream->time, message->posted, CAUSE_CORE);
    if (core->order && source == (core->id ^ 1))
      order_hear(core->order, stream->index, &message->stamp);
  }
  box->has_posted = false;
  return true;
}

void exchange_complete(Core *core, const Flight *flight) {
  const IsaInstruction *isa = isa_in(flight->step->stmt);
  int index = mailbox_index(isa->engine);
  Mailbox *box = &core->mailbox[index];
  if (flight->has_effect && payload_of(isa) && core->checker)
    checker_access(core->checker, &flight->stamp, &flight->bound, NULL);
  if (flight->has_effect && payload_of(isa) && flight->machine && isa->out_count) {
    const char *parts[MAX_CORES];
    bool has_data = true;
    for (int i = 0; i < box->received.count; i++) {
      parts[i] = box->received.items[i]->data;
      has_data &= box->received.items[i]->has_data;
    }
    if (has_data)
      machine_receive(core->machine, &flight->bound, parts,
                      fold_once(core->machine, box, isa, parts), box->rank);
  }
  FOR_EACH (message, box->received)
    if (--(*message)->readers == 0)
      PUSH(box->context, core[(*message)->sender - core->id].mailbox[index].spare, *message);
}

static const Stream *meeting_stream(const Simulator *sim, const Core *core) {
  for (int i = 0; i < sim->program.streams.count; i++)
    if (core->streams[i].state == STREAM_MEETING)
      return &core->streams[i];
  return NULL;
}

void exchange_check_stalled(const Simulator *sim) {
  Context *context = sim->context;
  for (const Core *core = sim->cores; core < sim->cores + sim->report.simulated_cores; core++) {
    const Stream *stream = meeting_stream(sim, core);
    if (!stream)
      continue;
    const BirStmt *stmt = stream->walker.check.stmt;
    const Mailbox *box = &core->mailbox[mailbox_index(stream->engine)];
    int source = box->awaited.items[box->received.count];
    const Stream *other = meeting_stream(sim, &sim->cores[source]);
    fail(context, stmt->location, NCC_MISMATCHED_COLLECTIVE,
         "core %d waits at %s for core %d, which %s; the cores of a group must run the same "
         "collectives in the same order, and each receive needs an earlier send%s",
         core->id, describe(context, stmt), source,
         other ? context_format(context, "waits at %s", describe(context, other->walker.check.stmt))
               : "never gets there",
         sim->report.assumptions.count ? " (this estimate guessed at branches; give it --inputs)"
                                       : "");
  }
}

void exchange_check_unread(const Simulator *sim) {
  int cores = sim->report.simulated_cores;
  // An estimate may have skipped the branch that reads it.
  for (int id = 0; id < cores && !sim->report.assumptions.count; id++)
    for (int i = 0; sim->cores[id].mailbox && i < MAILBOX_COUNT * cores; i++)
      FOR_EACH (message, sim->cores[id].mailbox[i / cores].unread[i % cores])
        fail(sim->context, (*message)->stmt->location, NCC_MISMATCHED_COLLECTIVE,
             "core %d runs %s, but core %d ends without taking its part; give each send a receive",
             (*message)->sender, describe(sim->context, (*message)->stmt), id);
}
