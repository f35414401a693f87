// How long an exchange takes once its cores have met: its bytes cross the DMA engines, HBM and the
// links as in a ring, and then a latency passes.
#include <math.h>

#include "sim/timing/exchange.h"

typedef struct Traffic {
  double moved; // through this core's DMA engines
  double link;  // this core's share of what enters its device
} Traffic;

static Traffic traffic_of(const Target *target, const Core *core, const IsaInstruction *isa) {
  const Mailbox *box = core->mailbox;
  if (isa->opcode == OPCODE_CORE_BARRIER)
    return (Traffic){0};
  double bytes = (double)exchanged_bytes(isa_operand(isa, 0)), members = box->sources.count;
  double near = 0; // the sources on its own device
  FOR_EACH (source, box->sources)
    near += *source / target->device_cores == core->id / target->device_cores;
  CollectiveKind kind = isa->attributes.collective.kind;
  if (isa_has_pairs(isa) || kind == COLLECTIVE_BROADCAST)
    return (Traffic){bytes, bytes * (members - near)};
  double part = kind == COLLECTIVE_ALL_GATHER ? bytes : bytes / members;
  double moved = part * (members - 1) * (kind == COLLECTIVE_ALL_REDUCE ? 2 : 1);
  if (kind == COLLECTIVE_ALL_TO_ALL)
    return (Traffic){moved, part * (members - near)};
  return (Traffic){moved, near < members ? moved / near : 0}; // a ring enters each device once
}

static double latency_ns(const Simulator *sim, const Core *core, const IsaInstruction *isa) {
  const Target *target = sim->target;
  const Mailbox *box = core->mailbox;
  bool is_alone = true, is_on_stack = true;
  FOR_EACH (source, box->sources) {
    is_alone &= *source == core->id;
    is_on_stack &= *source / target->hbm_stack_cores == core->id / target->hbm_stack_cores;
  }
  if (is_alone)
    return target->dma_latency_ns;
  if (is_on_stack &&
      (isa->opcode == OPCODE_CORE_BARRIER ||
       (isa_has_pairs(isa) &&
        sim->module->allocations.items[isa_operand(isa, 0)->tensor].space == MEMORY_SBUF)))
    return target->core_signal_ns;
  int members = isa_has_pairs(isa) ? 2 : isa->attributes.collective.groups.size;
  return target->collective_ns + target->collective_round_ns * ceil(log2(members));
}

// Queues for a resource, and gives the time at which it is done.
static double occupy(double *free_ns, double start_ns, double duration_ns) {
  if (duration_ns <= 0)
    return start_ns;
  return *free_ns = fmax(*free_ns, start_ns) + duration_ns;
}

void time_exchange(Simulator *sim, Stream *stream, Flight *flight) {
  const Target *target = sim->target;
  const IsaInstruction *isa = &flight->step->stmt->instruction.isa;
  Core *core = stream->core;
  Moment start = stream->time;
  Traffic traffic = traffic_of(target, core, isa);
  double engine_ns = dma_stream_ns(target, traffic.moved);
  double end_ns =
      fmax(occupy(core->hbm_free_ns, start.ns, hbm_stack_ns(target, &flight->cost)),
           occupy(core->link_free_ns, start.ns, traffic.link / target->link_bytes_per_ns));
  for (int engine = 0; engine < target->dma_engines; engine++)
    end_ns = fmax(end_ns, occupy(&core->dma_engine_free_ns[engine], start.ns, engine_ns));
  end_ns += latency_ns(sim, core, isa);

  sim->report.busy_ns[ENGINE_COLLECTIVE] += end_ns - start.ns;
  sim->report.exchanges++;
  sim->report.link_bytes += llround(traffic.link);
  report_slice(sim, stream, flight, start, end_ns, end_ns, 0);
  flight->complete_ns = end_ns + target->semaphore_ns;
  stream->time = (Moment){end_ns, flight->slice, CAUSE_ENGINE};
}
