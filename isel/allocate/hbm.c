// Addresses in HBM. Inputs, outputs and constants keep theirs; the rest share by liveness.
#include <inttypes.h>

#include "isel/allocate/allocate.h"
#include "isel/errors.h"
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
  int last_read = slot_for(sites, alias->input, 0).last;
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

static const char *describe_capacity(Context *context, const Target *target, int cores,
                                     int64_t capacity) {
  int64_t tenants = target_stack_cores(target, cores);
  const char *own = context_format(context, "one %s core has %" PRId64, target->name, capacity);
  return tenants <= 1 ? own
                      : context_format(context, "%s, since %" PRId64 " cores share %" PRId64, own,
                                       tenants, target->hbm_bytes);
}

static _Noreturn void refuse(Context *context, const Sites *sites, Slots *kept, Slots *shared,
                             int64_t capacity, const char *capacity_text) {
  int position = 0;
  int64_t needed = total_bytes(kept);
  const Location *where = NULL;
  if (shared->count) {
    int64_t peak = peak_bytes(context, shared, &position);
    pack_in_order(context, shared, FIT_LOWEST, INT64_MAX);
    needed += needed + peak > capacity ? peak : end_address(shared);
  }
  if (sites->instructions.count)
    where = sites->instructions.items[position]->stmt->location;
  FOR_EACH (slot, *shared)
    PUSH(context, *kept, *slot);
  fail(context, where, NCC_HBM_OVERFLOW,
       "the model needs %" PRId64 " bytes of HBM, and %s. Its largest "
       "tensors are %s. Shard it over more cores, or use a smaller batch or narrower types",
       needed, capacity_text, describe_largest(context, kept, position));
}

static void place(const Slots *slots, int64_t base) {
  FOR_EACH (slot, *slots)
    slot->tensor->placement = (Placement){MEMORY_HBM, 1, true, base + slot->address};
}

void allocate_hbm(Context *context, Function *function, const CompileOptions *options) {
  Sites sites = index_sites(context, function);
  Tensor **donors = choose_donors(context, function, &sites);
  Slots kept = {0}, shared = {0};
  int64_t base = 0, paired_bytes = 0;
  FOR_EACH (item, function->tensors) {
    Tensor *tensor = *item;
    bool is_external = tensor->kind == TENSOR_INPUT || tensor->kind == TENSOR_OUTPUT;
    if (tensor->placement.space != MEMORY_HBM || donors[tensor->id] ||
        !(is_external || sites.tensors[tensor->id].uses.count))
      continue;
    if (tensor->kind == TENSOR_INTERNAL && !tensor_is_shared(tensor)) {
      PUSH(context, shared, widen_to_nests(&sites, slot_for(&sites, tensor, padded_bytes(tensor))));
    } else {
      PUSH(context, kept, (Slot){tensor, 0, INT32_MAX, padded_bytes(tensor), base});
      base += padded_bytes(tensor);
      paired_bytes += tensor_is_shared(tensor) ? tensor_bytes(tensor) : 0;
    }
  }
  sort_slots(&shared);
  int64_t capacity = target_hbm_room(options->target, function->cores, paired_bytes);
  int64_t room = capacity - base;
  if (room < 0 || (shared.count && !pack_tightly(context, &shared, room)))
    refuse(context, &sites, &kept, &shared, capacity,
           describe_capacity(context, options->target, function->cores, capacity));
  place(&kept, 0);
  place(&shared, base);
  FOR_EACH (output, function->outputs) {
    if (donors[(*output)->id])
      (*output)->placement = donors[(*output)->id]->placement;
  }
}
