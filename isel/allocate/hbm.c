// Addresses in HBM. Inputs, outputs and constants keep theirs; the rest share by liveness.
#include <inttypes.h>

#include "isel/allocate/allocate.h"
#include "isel/errors.h"
#include "penguin/cores/pair.h"
#include "support/numeric.h"

enum { HBM_ALIGNMENT = 256 };

static int64_t padded_bytes(const Tensor *tensor) {
  return round_up(max64(1, tensor_bytes(tensor)), HBM_ALIGNMENT);
}

// Whether the input is dead by the time the output is first written. If the two meet at a copy from
// one to the other, the copy is marked for removal.
static bool can_take_place(const Function *function, const Sites *sites, const TensorAlias *alias,
                           bool *is_removed) {
  const TensorUses *input = &sites->tensors[alias->input->id];
  const TensorUses *output = &sites->tensors[alias->output->id];
  if (tensor_bytes(alias->input) != tensor_bytes(alias->output) || !output->uses.count)
    return false;
  if (!input->uses.count)
    return true;
  Slot reads = slot_for(sites, alias->input, 0);
  // Within a nest, one core of a pair may store while the other still loads.
  int last_read = function_is_divided(function) ? widen_to_nests(sites, reads).last : reads.last;
  const Site *writer = output->uses.items[0].site;
  if (last_read < slot_for(sites, alias->output, 0).first)
    return true;
  if (whole_copy_source(function, writer) != alias->input || input->is_written)
    return false;
  // After the copy the two are equal until the output is next written.
  FOR_EACH (use, output->uses) {
    if (use->is_write && use->site != writer && site_within(use->site, NULL)->first <= last_read)
      return false;
  }
  const Site *outermost = site_within(writer, NULL);
  if (outermost != writer && (outermost != writer->parent || outermost->stmt->kind != STMT_SCOPE))
    return false;
  return is_removed[writer->stmt->id] = true;
}

// For each tensor, by id: the donated input whose place it takes, or NULL.
static Tensor **choose_donors(Context *context, Function *function, const Sites *sites) {
  Tensor **donors = NEW_ARRAY(context, Tensor *, function->tensors.count);
  bool *is_taken = NEW_ARRAY(context, bool, function->tensors.count);
  bool *is_removed = NEW_ARRAY(context, bool, function->stmt_count);
  FOR_EACH (alias, function->aliases) {
    if (!is_taken[alias->input->id] && !donors[alias->output->id] &&
        can_take_place(function, sites, alias, is_removed)) {
      donors[alias->output->id] = alias->input;
      is_taken[alias->input->id] = true;
    }
  }
  remove_statements(&function->body, is_removed);
  return donors;
}

typedef struct Hbm {
  Context *context;
  const Target *target;
  Sites sites;
  int cores;            // physical ones
  Slots kept;           // those that have their addresses throughout
  int64_t end;          // of what has been placed
  int64_t paired_bytes; // of that, what two cores have one copy of
} Hbm;

static const char *describe_capacity(const Hbm *hbm, int64_t capacity) {
  const Target *target = hbm->target;
  int64_t tenants = target_stack_cores(target, hbm->cores);
  const char *own =
      context_format(hbm->context, "one %s core has %" PRId64, target->name, capacity);
  return tenants <= 1 ? own
                      : context_format(hbm->context, "%s, since %" PRId64 " cores share %" PRId64,
                                       own, tenants, target->hbm_bytes);
}

static _Noreturn void refuse(Hbm *hbm, Slots *pool, int64_t capacity) {
  Context *context = hbm->context;
  int position = 0;
  int64_t needed = hbm->end;
  const Location *where = NULL;
  if (pool->count) {
    int64_t peak = peak_bytes(context, pool, &position);
    pack_in_order(context, pool, FIT_LOWEST, INT64_MAX);
    needed += needed + peak > capacity ? peak : end_address(pool);
  }
  if (hbm->sites.instructions.count)
    where = hbm->sites.instructions.items[position]->stmt->location;
  FOR_EACH (slot, *pool)
    PUSH(context, hbm->kept, *slot);
  fail(context, where, NCC_HBM_OVERFLOW,
       "the model needs %" PRId64 " bytes of HBM, and %s. Its largest "
       "tensors are %s. Shard it over more cores, or use a smaller batch or narrower types",
       needed, describe_capacity(hbm, capacity), describe_largest(context, &hbm->kept, position));
}

static void place(const Slots *slots, int64_t base) {
  FOR_EACH (slot, *slots)
    slot->tensor->placement = (Placement){MEMORY_HBM, 1, true, base + slot->address};
}

// A collective is in flight until its result is needed. Whatever took its operand's addresses
// meanwhile would wait for it.
static Slots outlast_collectives(const Hbm *hbm, const Slots *pool) {
  Slots longer = {0};
  bool is_longer = false;
  FOR_EACH (slot, *pool) {
    PUSH(hbm->context, longer, *slot);
    FOR_EACH (use, hbm->sites.tensors[slot->tensor->id].uses) {
      const IsaInstruction *isa = &use->site->stmt->instruction;
      if (use->is_write || isa->opcode != OPCODE_COLLECTIVE)
        continue;
      int needed = hbm->sites.instructions.count;
      FOR_EACH (later, hbm->sites.tensors[isa_output(isa, 0)->tensor].uses)
        if (later->site->first > use->site->first)
          needed = min64(needed, nest_at(&hbm->sites, later->site->first)->first);
      is_longer |= needed - 1 > slot->last;
      longer.items[longer.count - 1].last = max64(longer.items[longer.count - 1].last, needed - 1);
    }
  }
  return is_longer ? longer : (Slots){0};
}

// Gives tensors that take turns the addresses after all the others so far.
static void place_pool(Hbm *hbm, Slots *pool, bool is_paired) {
  sort_slots(pool);
  int64_t capacity = target_hbm_room(hbm->target, hbm->cores,
                                     is_paired ? hbm->target->hbm_bytes : hbm->paired_bytes);
  int64_t room = capacity - hbm->end;
  Slots roomier = outlast_collectives(hbm, pool);
  if (room >= 0 && roomier.count && pack_tightly(hbm->context, &roomier, room))
    pool = &roomier;
  else if (room < 0 || (pool->count && !pack_tightly(hbm->context, pool, room)))
    refuse(hbm, pool, capacity);
  place(pool, hbm->end);
  int64_t bytes = pool->count ? end_address(pool) : 0;
  hbm->end += bytes;
  hbm->paired_bytes += is_paired ? bytes : 0;
}

void allocate_hbm(Context *context, Function *function, const Sites *sites,
                  const CompileOptions *options) {
  bool is_paired = function_is_paired(function);
  bool shares_all = function_is_undivided(function);
  Hbm hbm = {context, options->target, *sites,
             function->cores * (is_paired ? LOGICAL_CORE_SIZE : 1)};
  Tensor **donors = choose_donors(context, function, &hbm.sites);
  Slots pools[2] = {0}; // a core's own, and a pair's
  FOR_EACH (item, function->tensors) {
    Tensor *tensor = *item;
    bool is_external = tensor->kind == TENSOR_INPUT || tensor->kind == TENSOR_OUTPUT;
    bool is_shared = shares_all || tensor_is_shared(tensor);
    if (tensor->placement.space != MEMORY_HBM || donors[tensor->id] ||
        !(is_external || hbm.sites.tensors[tensor->id].uses.count))
      continue;
    if (tensor->kind == TENSOR_INTERNAL && (is_paired || !is_shared)) {
      PUSH(context, pools[is_shared],
           widen_to_nests(&hbm.sites, slot_for(&hbm.sites, tensor, padded_bytes(tensor))));
    } else {
      PUSH(context, hbm.kept, (Slot){tensor, 0, INT32_MAX, padded_bytes(tensor), hbm.end});
      hbm.end += padded_bytes(tensor);
      hbm.paired_bytes += is_shared ? tensor_bytes(tensor) : 0;
    }
  }
  place(&hbm.kept, 0);
  if (is_paired)
    place_pool(&hbm, &pools[true], true);
  if (!shares_all)
    place_pool(&hbm, &pools[false], false);
  FOR_EACH (output, function->outputs) {
    if (donors[(*output)->id])
      (*output)->placement = donors[(*output)->id]->placement;
  }
}
