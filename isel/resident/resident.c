// Keeps the results of one nest in SBUF for the next.
//
// An intermediate tensor stays if it can be folded into partitions, and if every nest that it
// outlives still has room for its own tiles and their spare buffers. Any other is spilled: it stays
// in HBM. Resident tensors take the lowest addresses, and each nest's tiles go above them.
#include "isel/resident/resident.h"

#include "isel/allocate/allocate.h"
#include "isel/isel.h"
#include "support/numeric.h"

enum { SMALL_SHARE = 128, RESTING_INSTRUCTIONS = 64 };

typedef struct Keeper {
  Context *context;
  Function *function;
  const Target *target;
  Sites sites;
  int64_t *room;    // by instruction position: the bytes that its nest can spare
  Slots residents;  // those that are still live
  bool *is_removed; // by Stmt.id
} Keeper;

// What a nest needs with a second buffer for each tile that is filled more than once.
static int64_t comfortable_bytes(const Keeper *keeper, Slots *group) {
  pack_in_order(keeper->context, group, FIT_LOWEST, INT64_MAX);
  int64_t least = end_address(group);
  FOR_EACH (slot, *group) {
    const TensorUses *uses = &keeper->sites.tensors[slot->tensor->id];
    if (nest_iterations(uses->loop) > 1 && changes_hands(uses))
      *slot = (Slot){slot->tensor, min64(slot->first, uses->loop->first),
                     max64(slot->last, uses->loop->end - 1), 2 * slot->bytes};
  }
  int position;
  return max64(least, peak_bytes(keeper->context, group, &position));
}

static void measure_room(Keeper *keeper) {
  const Sites *sites = &keeper->sites;
  int64_t usable = keeper->target->sbuf_partition_bytes / 16 * 15;
  for (int at = 0; at < sites->instructions.count; at++)
    keeper->room[at] = usable;
  SlotGroups groups =
      group_tiles(keeper->context, keeper->function, sites, MEMORY_SBUF, keeper->target);
  FOR_EACH (group, groups) {
    Slot range = range_of_nests(sites, group);
    int64_t room = usable - comfortable_bytes(keeper, group);
    for (int at = range.first; at <= range.last; at++)
      keeper->room[at] = room;
  }
}

static bool may_leave_hbm(const Keeper *keeper, const Tensor *tensor) {
  const TensorUses *uses = &keeper->sites.tensors[tensor->id];
  if (tensor->kind != TENSOR_INTERNAL || tensor->placement.space != MEMORY_HBM ||
      !uses->is_written || is_ordered(keeper->function, tensor))
    return false;
  const Attribute *non_local = attribute_find(&tensor->attributes, "non_local");
  // Inside one nest it would be taken for a scratch tile.
  for (const Site *site = uses->home; site; site = site->parent)
    if (site->stmt->kind == STMT_SCOPE || !site->holds_scopes)
      return false;
  return !non_local || (non_local->kind == ATTRIBUTE_INT && !non_local->integer);
}

// Gives the slot the lowest address that is free of other residents, and returns whether it fits.
static bool find_address(Keeper *keeper, Slot *slot) {
  Slots *residents = &keeper->residents;
  int kept = 0;
  FOR_EACH (other, *residents) {
    if (other->last >= slot->first)
      residents->items[kept++] = *other;
  }
  residents->count = kept;
  for (int i = 0; i < residents->count; i++) {
    const Slot *other = &residents->items[i];
    if (other->address < slot->address + slot->bytes &&
        slot->address < other->address + other->bytes) {
      slot->address = other->address + other->bytes;
      i = -1;
    }
  }
  for (int at = slot->first; at <= slot->last; at++)
    if (slot->address + slot->bytes > keeper->room[at])
      return false;
  return true;
}

static void try_to_keep(Keeper *keeper, Slot slot) {
  Context *context = keeper->context;
  Tensor *tensor = slot.tensor, folded = *tensor;
  Folding folding = unfolded(tensor);
  TensorUses rest = keeper->sites.tensors[tensor->id], *uses = &rest;
  int fills = count_fills(&keeper->sites, tensor);
  fills = fills < uses->uses.count ? fills : 0;
  uses->uses.items += fills;
  uses->uses.count -= fills;
  if (!choose_folding(context, keeper->function, tensor, uses, &folding))
    return;
  folded.shape = folded_shape(tensor, folding);
  if (fills && folded.shape.dims[1] > UINT16_MAX) // more than one instruction takes
    return;
  folded.placement = (Placement){MEMORY_SBUF, 1, true};
  slot.bytes = buffer_bytes(&folded, keeper->target);
  if (!find_address(keeper, &slot))
    return;
  // Reusing an address at once would keep the next tensor's loads from starting early.
  slot.last +=
      slot.bytes <= keeper->target->sbuf_partition_bytes / SMALL_SHARE ? RESTING_INSTRUCTIONS : 0;
  PUSH(context, keeper->residents, slot);
  folded.placement.address = slot.address;
  *tensor = folded;
  fill_on_chip(context, &keeper->sites, tensor, fills, keeper->is_removed);
  FOR_EACH (use, uses->uses)
    fold_pattern(context, use->pattern, folding);
  FOR_EACH (use, uses->uses)
    keeper->is_removed[use->site->stmt->id] |=
        bypass_transfer(context, keeper->function, &keeper->sites, use);
}

void keep_in_sbuf(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2 || is_kernel(function))
    return;
  Keeper keeper = {context, function, options->target, index_sites(context, function),
                   .is_removed = NEW_ARRAY(context, bool, function->stmt_count)};
  keeper.room = NEW_ARRAY(context, int64_t, keeper.sites.instructions.count);
  measure_room(&keeper);
  Slots candidates = {0};
  FOR_EACH (tensor, function->tensors) {
    if (may_leave_hbm(&keeper, *tensor))
      PUSH(context, candidates, widen_to_nests(&keeper.sites, slot_for(&keeper.sites, *tensor, 0)));
  }
  sort_slots(&candidates);
  FOR_EACH (slot, candidates)
    try_to_keep(&keeper, *slot);
  remove_statements(&function->body, keeper.is_removed);
}
