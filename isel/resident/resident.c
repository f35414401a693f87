// Keeps the results of one nest in SBUF for the next.
//
// An intermediate tensor stays if it can be folded into partitions, and if every nest that it
// outlives still has room for its own tiles and their spare buffers. Any other is spilled: it stays
// in HBM. Resident tensors take the lowest addresses, and each nest's tiles go above them.
#include "isel/resident/resident.h"

#include <math.h>
#include <stdlib.h>

#include "isel/allocate/allocate.h"
#include "isel/isel.h"
#include "support/numeric.h"

enum { SMALL_SHARE = 128, RESTING_INSTRUCTIONS = 64 };

// What SBUF holds during a nest, or during a run of nests that share tiles.
typedef struct Lodging {
  Slots tiles;
  int64_t room;              // the bytes that those can spare
  Slots residents, arrivals; // the latter are those that start here
  int end;                   // the position after it
} Lodging;

typedef struct Keeper {
  Context *context;
  Function *function;
  const Target *target;
  Sites sites;
  Lodging **lodgings; // by instruction position
  bool *is_bypassed;  // by Tensor.id
  bool *is_removed;   // by Stmt.id
  Slots *neighbours;  // find_address's own
} Keeper;

static Lodging *first_lodging(const Keeper *keeper, const Slot *slot) {
  return keeper->lodgings[slot->first];
}

static Lodging *next_lodging(const Keeper *keeper, const Slot *slot, const Lodging *lodging) {
  return lodging->end <= slot->last ? keeper->lodgings[lodging->end] : NULL;
}

// Weights that stream in a short loop must start loading during the one before, as those of a gated
// MLP's two matmuls do, so they cannot share its addresses.
static const Site *loop_to_outlast(const Keeper *keeper, const TensorUses *uses) {
  enum { FEW_TRIPS = 8 };
  const Site *loop = uses->loop;
  return loop->loop && loop->trips <= FEW_TRIPS && is_prefetched(&keeper->sites, uses) ? loop->loop
                                                                                       : loop;
}

// What is left beside the tiles, with a second buffer for each that is filled more than once.
static int64_t measure_room(const Keeper *keeper, const Slots *all) {
  int64_t usable = target_sbuf_room(keeper->target) / 16 * 15;
  Slots tiles = {0};
  FOR_EACH (slot, *all) {
    if (!keeper->is_bypassed[slot->tensor->id])
      PUSH(keeper->context, tiles, *slot);
  }
  if (!tiles.count)
    return usable;
  pack_in_order(keeper->context, &tiles, FIT_LOWEST, INT64_MAX);
  int64_t least = end_address(&tiles);
  FOR_EACH (slot, tiles) {
    const TensorUses *uses = &keeper->sites.tensors[slot->tensor->id];
    if (nest_iterations(uses->loop) <= 1 || !changes_hands(uses))
      continue;
    const Site *loop = loop_to_outlast(keeper, uses);
    *slot = (Slot){slot->tensor, min64(slot->first, loop->first), max64(slot->last, loop->end - 1),
                   2 * slot->bytes};
  }
  int position;
  return usable - max64(least, peak_bytes(keeper->context, &tiles, &position));
}

static int64_t room_beside(const Keeper *keeper, const Slots *all) {
  PoolMark mark = context_mark(keeper->context);
  int64_t room = measure_room(keeper, all);
  context_rewind(keeper->context, mark);
  return room;
}

static void add_lodging(const Keeper *keeper, Slots tiles, int first, int end) {
  Lodging *lodging = NEW(keeper->context, Lodging);
  *lodging = (Lodging){tiles, room_beside(keeper, &tiles), .end = end};
  for (int at = first; at < end; at++)
    keeper->lodgings[at] = lodging;
}

static void find_lodgings(const Keeper *keeper) {
  const Sites *sites = &keeper->sites;
  SlotGroups groups =
      group_tiles(keeper->context, keeper->function, sites, MEMORY_SBUF, keeper->target);
  FOR_EACH (group, groups) {
    Slot range = range_of_nests(sites, group);
    add_lodging(keeper, *group, range.first, range.last + 1);
  }
  for (int at = 0; at < sites->instructions.count; at++)
    if (!keeper->lodgings[at])
      add_lodging(keeper, (Slots){0}, at, at + 1);
  FOR_EACH (site, sites->instructions)
    if (calls_kernel((*site)->stmt) || (*site)->stmt->stands_for) // it may use all of SBUF
      keeper->lodgings[(*site)->first]->room = 0;
}

static bool may_leave_hbm(const Keeper *keeper, const Tensor *tensor) {
  const TensorUses *uses = &keeper->sites.tensors[tensor->id];
  if (tensor->kind != TENSOR_INTERNAL || tensor->placement.space != MEMORY_HBM ||
      !uses->is_written || tensor_is_shared(tensor) || is_ordered(keeper->function, tensor))
    return false;
  const Attribute *non_local = attribute_find(&tensor->attributes, "non_local");
  // Inside one nest it would be taken for a scratch tile.
  for (const Site *site = uses->home; site; site = site->parent)
    if (site->stmt->kind == STMT_SCOPE || !site->holds_scopes)
      return false;
  return !non_local || (non_local->kind == ATTRIBUTE_INT && !non_local->integer);
}

static int by_address(const void *left, const void *right) {
  const Slot *a = left, *b = right;
  return (a->address > b->address) - (a->address < b->address);
}

// The lowest address that is free of other residents.
static int64_t find_address(const Keeper *keeper, const Slot *slot) {
  Slots *others = keeper->neighbours;
  others->count = 0;
  const Lodging *first = first_lodging(keeper, slot);
  for (const Lodging *lodging = first; lodging; lodging = next_lodging(keeper, slot, lodging))
    FOR_EACH (other, *(lodging == first ? &lodging->residents : &lodging->arrivals))
      PUSH(keeper->context, *others, *other);
  if (others->count)
    qsort(others->items, others->count, sizeof(Slot), by_address);
  int64_t address = 0;
  FOR_EACH (other, *others)
    if (other->address < address + slot->bytes)
      address = max64(address, other->address + other->bytes);
  return address;
}

// Marks or unmarks the tiles that would become parts of the tensor.
static void mark_carriers(const Keeper *keeper, const TensorUses *uses, Folding folding,
                          bool is_bypassed) {
  FOR_EACH (use, uses->uses) {
    AccessPattern folded = *use->pattern;
    fold_pattern(keeper->context, &folded, folding);
    if (!can_bypass(keeper->context, keeper->function, &keeper->sites, use, &folded))
      continue;
    Lodging *lodging = keeper->lodgings[use->site->first];
    keeper->is_bypassed[far_side(use)->tensor] = is_bypassed;
    lodging->room = room_beside(keeper, &lodging->tiles);
  }
}

static bool has_room(const Keeper *keeper, const Slot *slot) {
  for (Lodging *lodging = first_lodging(keeper, slot); lodging;
       lodging = next_lodging(keeper, slot, lodging)) {
    if (slot->address + slot->bytes > lodging->room)
      return false;
  }
  return true;
}

static bool is_small(const Keeper *keeper, const Slot *slot) {
  return slot->bytes <= keeper->target->sbuf_partition_bytes / SMALL_SHARE;
}

typedef struct Applicant {
  Slot slot;
  TensorUses uses; // after the fills
  int fills;
  Folding folding;
  double merit;
} Applicant;

static Tensor folded_tensor(const Applicant *applicant) {
  Tensor folded = *applicant->slot.tensor;
  folded.shape = folded_shape(&folded, applicant->folding);
  folded.placement = (Placement){MEMORY_SBUF, 1, true, applicant->slot.address};
  return folded;
}

// Returns false if the tensor cannot be folded. Small ones go first, to the bottom, where a long
// life hinders nothing; then those that save most, with some regard for how many nests they
// outlive.
static bool apply(const Keeper *keeper, Tensor *tensor, Applicant *applicant) {
  const Sites *sites = &keeper->sites;
  *applicant =
      (Applicant){widen_to_nests(sites, slot_for(sites, tensor, 0)), sites->tensors[tensor->id],
                  count_fills(sites, tensor), unfolded(tensor)};
  applicant->fills %= applicant->uses.uses.count;
  applicant->uses.uses.items += applicant->fills;
  applicant->uses.uses.count -= applicant->fills;
  if (!choose_folding(keeper->context, keeper->function, tensor, &applicant->uses,
                      &applicant->folding))
    return false;
  Tensor folded = folded_tensor(applicant);
  applicant->slot.bytes = buffer_bytes(&folded, keeper->target);
  int nests = 0;
  for (Lodging *lodging = first_lodging(keeper, &applicant->slot); lodging;
       lodging = next_lodging(keeper, &applicant->slot, lodging))
    nests++;
  applicant->merit =
      is_small(keeper, &applicant->slot)
          ? INFINITY
          : (double)tensor_bytes(tensor) * applicant->uses.uses.count / sqrt(sqrt(nests));
  if (is_in_rare_branch(applicant->uses.home))
    applicant->merit = 0;
  return !applicant->fills || folded.shape.dims[1] <= UINT16_MAX; // all that one memset takes
}

static int by_merit(const void *left, const void *right) {
  const Applicant *a = left, *b = right;
  if (a->merit != b->merit)
    return a->merit < b->merit ? 1 : -1;
  return a->slot.first != b->slot.first ? a->slot.first - b->slot.first
                                        : a->slot.tensor->id - b->slot.tensor->id;
}

static void try_to_keep(const Keeper *keeper, Applicant *applicant) {
  Context *context = keeper->context;
  Slot *slot = &applicant->slot, resting = *slot;
  // Reusing an address at once would keep the next tensor's loads from starting early.
  if (is_small(keeper, slot))
    resting.last = min64(slot->last + RESTING_INSTRUCTIONS, keeper->sites.instructions.count - 1);
  resting.address = slot->address = find_address(keeper, &resting);
  if (!has_room(keeper, slot)) {
    mark_carriers(keeper, &applicant->uses, applicant->folding, true);
    bool fits = has_room(keeper, slot);
    mark_carriers(keeper, &applicant->uses, applicant->folding, false);
    if (!fits)
      return;
  }
  for (Lodging *lodging = first_lodging(keeper, &resting); lodging;
       lodging = next_lodging(keeper, &resting, lodging))
    PUSH(context, lodging->residents, resting);
  PUSH(context, first_lodging(keeper, &resting)->arrivals, resting);
  mark_carriers(keeper, &applicant->uses, applicant->folding, true);
  *slot->tensor = folded_tensor(applicant);
  fill_on_chip(context, &keeper->sites, slot->tensor, applicant->fills, keeper->is_removed);
  FOR_EACH (use, applicant->uses.uses)
    fold_pattern(context, use->pattern, applicant->folding);
  FOR_EACH (use, applicant->uses.uses)
    keeper->is_removed[use->site->stmt->id] |=
        bypass_transfer(context, keeper->function, &keeper->sites, use);
}

void keep_in_sbuf(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2 || is_kernel(function))
    return;
  Sites sites = index_sites(context, function);
  Invariants invariants = rename_invariants(context, function, &sites);
  Keeper keeper = {context,
                   function,
                   options->target,
                   invariants.count ? index_sites(context, function) : sites,
                   .is_removed = NEW_ARRAY(context, bool, function->stmt_count),
                   NEW(context, Slots)};
  keeper.lodgings = NEW_ARRAY(context, Lodging *, keeper.sites.instructions.count);
  keeper.is_bypassed = NEW_ARRAY(context, bool, function->tensors.count);
  find_lodgings(&keeper);
  VECTOR(Applicant) applicants = {0};
  FOR_EACH (tensor, function->tensors) {
    Applicant applicant;
    if (may_leave_hbm(&keeper, *tensor) && apply(&keeper, *tensor, &applicant))
      PUSH(context, applicants, applicant);
  }
  FOR_EACH (invariant, invariants) {
    Applicant applicant;
    if (!apply(&keeper, invariant->copy, &applicant) ||
        tensor_elements(invariant->copy) % applicant.folding.row)
      continue;
    invariant->folding = applicant.folding;
    applicant.merit *= invariant->readings;
    PUSH(context, applicants, applicant);
  }
  if (applicants.count)
    qsort(applicants.items, applicants.count, sizeof(Applicant), by_merit);
  FOR_EACH (applicant, applicants)
    try_to_keep(&keeper, applicant);
  remove_statements(&function->body, keeper.is_removed);
  settle_invariants(context, function, &keeper.sites, &invariants);
}
