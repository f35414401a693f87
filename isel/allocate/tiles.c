// Addresses in SBUF and PSUM.
//
// Reusing an address orders its new writer after its old readers. So tiles share only when they
// must, and each group goes where the tiles that it fills first have been idle longest.
#include <inttypes.h>

#include "isel/allocate/allocate.h"
#include "isel/errors.h"
#include "support/numeric.h"

enum { PAGES = 256, LEAST_WORKING_PAGES = 16 };

typedef struct TileMemory {
  Context *context;
  const Sites *sites;
  int64_t capacity, page_bytes;
  bool keeps_prefetches_apart;
  int64_t next_bytes;   // of the group after this one
  int64_t base, cursor; // of the previous group, and its end
  int last_use[PAGES];  // one more than the position of the latest instruction to use each page
} TileMemory;

typedef enum Urgency { URGENCY_COMPUTED = 1, URGENCY_LOADED = 4, URGENCY_PREFETCHED = 16 } Urgency;

static Urgency urgency(const Sites *sites, const Slot *slot) {
  const TensorUses *uses = &sites->tensors[slot->tensor->id];
  if (is_prefetched(sites, uses))
    return URGENCY_PREFETCHED;
  return uses->uses.items[0].site->stmt->instruction.engine == ENGINE_DMA ? URGENCY_LOADED
                                                                          : URGENCY_COMPUTED;
}

static void lay_end_to_end(const Sites *sites, Slots *group) {
  static const Urgency order[] = {URGENCY_PREFETCHED, URGENCY_LOADED, URGENCY_COMPUTED};
  int64_t address = 0;
  for (int i = 0; i < COUNT_OF(order); i++) {
    FOR_EACH (slot, *group) {
      if (urgency(sites, slot) == order[i]) {
        slot->address = address;
        address += slot->bytes;
      }
    }
  }
}

// Where a packed group goes.
typedef struct Position {
  int64_t base;
  bool is_mirrored;
} Position;

static int64_t address_at(const Slot *slot, Position position, int64_t extent) {
  return position.base +
         (position.is_mirrored ? extent - slot->address - slot->bytes : slot->address);
}

static int64_t recency_cost(const TileMemory *memory, const Slots *group, Position position,
                            int64_t extent) {
  int64_t cost = 0;
  bool has_prefetched = false; // a queue is in order, so its first load holds up the rest
  FOR_EACH (slot, *group) {
    int64_t address = address_at(slot, position, extent), latest = 0;
    for (int64_t page = address / memory->page_bytes;
         page * memory->page_bytes < address + slot->bytes; page++)
      latest = max64(latest, memory->last_use[page]);
    Urgency own = urgency(memory->sites, slot);
    cost += latest * own * (own == URGENCY_PREFETCHED && !has_prefetched ? 2 : 1);
    has_prefetched |= own == URGENCY_PREFETCHED;
  }
  return cost;
}

static void note_uses(TileMemory *memory, const Slots *group) {
  FOR_EACH (slot, *group) {
    for (int64_t page = slot->address / memory->page_bytes;
         page * memory->page_bytes < slot->address + slot->bytes; page++)
      memory->last_use[page] = max64(memory->last_use[page], slot->last + 1);
  }
}

static void move_to_idle_addresses(TileMemory *memory, Slots *group, int64_t floor) {
  int64_t extent = end_address(group), page = memory->page_bytes;
  int64_t top = max64(floor, (memory->capacity - extent) / page * page);
  int64_t bottom = min64(round_up(floor, page), top);
  int64_t bases[] = {max64(bottom, min64(round_up(memory->cursor, page), top)), bottom, top};
  Position best = {0};
  int64_t least = INT64_MAX;
  for (int i = 0; i < 2 * COUNT_OF(bases); i++) {
    Position position = {bases[i / 2], i % 2};
    int64_t cost = recency_cost(memory, group, position, extent);
    if (cost < least) {
      least = cost;
      best = position;
    }
  }
  memory->base = best.base;
  memory->cursor = best.base + extent;
  FOR_EACH (slot, *group)
    slot->address = address_at(slot, best, extent);
}

typedef struct PageRun {
  int64_t address, bytes;
  int last_use;
} PageRun;

// The highest of the runs of pages in [low, high) whose latest use is the earliest; or `best`, if
// that has been idle as long.
static PageRun idlest_run(const TileMemory *memory, int64_t low, int64_t high, PageRun best) {
  int64_t page = memory->page_bytes, pages = ceil_div(best.bytes, page);
  for (int64_t first = high / page - pages; first * page >= low; first--) {
    int latest = 0;
    for (int64_t at = first; at < first + pages && latest < best.last_use; at++)
      latest = max64(latest, memory->last_use[at]);
    if (latest < best.last_use)
      best = (PageRun){first * page, best.bytes, latest};
  }
  return best;
}

// Working tiles alternate between two low places, or more if they are small. That leaves the rest
// to the prefetched ones, which go round it as in a ring, and so can be filled several scopes
// early.
static bool place_prefetches_apart(TileMemory *memory, Slots *group, int64_t floor) {
  PageRun fetched = {.last_use = INT32_MAX};
  FOR_EACH (slot, *group)
    fetched.bytes += urgency(memory->sites, slot) == URGENCY_PREFETCHED ? slot->bytes : 0;
  int64_t working = total_bytes(group) - fetched.bytes, bottom = round_up(floor, SBUF_ALIGNMENT);
  bool turns_back = bottom + working <= memory->base &&
                    memory->cursor + working > bottom + LEAST_WORKING_PAGES * memory->page_bytes;
  int64_t base = turns_back ? bottom : max64(bottom, memory->cursor);
  if (base + working > memory->capacity)
    return false;
  fetched = idlest_run(memory, base + working, memory->capacity, fetched);
  fetched = idlest_run(memory, bottom, base, fetched);
  if (fetched.last_use == INT32_MAX)
    return false;
  FOR_EACH (slot, *group)
    slot->address += slot->address < fetched.bytes ? fetched.address : base - fetched.bytes;
  memory->base = base;
  memory->cursor = base + working;
  return true;
}

static _Noreturn void refuse(const TileMemory *memory, const Slots *group, MemorySpace space,
                             int64_t room) {
  Context *context = memory->context;
  int position = 0;
  int64_t peak = peak_bytes(context, group, &position);
  // The line to blame first uses the tile that was the last to become live.
  const Site *culprit = memory->sites->instructions.items[0];
  FOR_EACH (slot, *group) {
    const Site *first = memory->sites->tensors[slot->tensor->id].uses.items[0].site;
    if (slot->first <= position && position <= slot->last && first->first > culprit->first)
      culprit = first;
  }
  fail(context, culprit->stmt->location,
       space == MEMORY_PSUM ? NCC_PSUM_OVERFLOW : NCC_SBUF_OVERFLOW,
       "the tiles that are live here need %" PRId64 " bytes of each %s partition%s, and it has "
       "%" PRId64 "%s. The largest are %s. Use smaller tiles, or keep fewer of them live at once",
       peak, enum_name(&MEMORY_TITLES, space), peak <= room ? " plus gaps" : "", room,
       space == MEMORY_PSUM ? " (a tile takes whole banks)" : "",
       describe_largest(context, group, position));
}

// Whether a small group should lie lowest, so that the large one after it can load meanwhile.
static bool makes_way(const TileMemory *memory, const Slots *group, int64_t room) {
  int64_t bytes = total_bytes(group), fetched = 0;
  FOR_EACH (slot, *group)
    fetched += urgency(memory->sites, slot) == URGENCY_PREFETCHED ? slot->bytes : 0;
  return memory->keeps_prefetches_apart && bytes <= room / 2 && fetched <= room / 16 &&
         memory->next_bytes > room / 3 * 2;
}

// Packs a group between `floor` and the end of the memory.
static bool place_group(TileMemory *memory, Slots *group, int64_t floor) {
  int64_t room = memory->capacity - floor;
  bool is_spacious = total_bytes(group) <= room;
  if (is_spacious)
    lay_end_to_end(memory->sites, group);
  else if (!pack_with_sharing(memory->context, memory->sites, group, room))
    return false;
  if (makes_way(memory, group, room)) {
    memory->base = round_up(floor, SBUF_ALIGNMENT);
    FOR_EACH (slot, *group)
      slot->address += memory->base;
    memory->cursor = end_address(group);
  } else if (!is_spacious || !memory->keeps_prefetches_apart ||
             !place_prefetches_apart(memory, group, floor)) {
    move_to_idle_addresses(memory, group, floor);
  }
  note_uses(memory, group);
  Slot below = range_of_nests(memory->sites, group);
  below.address = 0;
  below.bytes = floor;
  note_uses(memory, &(Slots){&below, 1});
  return true;
}

static void commit(const Slots *slots) {
  FOR_EACH (slot, *slots) {
    Placement *placement = &slot->tensor->placement;
    *placement = (Placement){placement->space, max64(1, placement->buffers), true, slot->address};
  }
}

static int64_t end_of_lasting(const Sites *sites, const Slots *nest, const Slots *lasting) {
  Slot range = range_of_nests(sites, nest);
  int64_t end = 0;
  FOR_EACH (slot, *lasting) {
    if (slot->first > range.last)
      break;
    if (slot->last >= range.first)
      end = max64(end, slot->address + slot->bytes);
  }
  return end;
}

// Where tiles outlast their nests, puts those at the bottom, and each nest's own above them.
static bool place_in_layers(TileMemory *memory, const Slots *group) {
  Context *context = memory->context;
  Slots lasting = {0}, local = {0};
  FOR_EACH (slot, *group) {
    Slots *layer = is_within_nest(memory->sites, slot) ? &local : &lasting;
    PUSH(context, *layer, *slot);
  }
  if (!lasting.count || !local.count)
    return false;
  SlotGroups nests = split_into_groups(context, memory->sites, &local);
  int64_t reserved = 0;
  FOR_EACH (nest, nests)
    reserved = max64(reserved, total_bytes(nest));
  if (!pack_in_order(context, &lasting, FIT_NEXT, memory->capacity - reserved) &&
      !pack_tightly(context, &lasting, memory->capacity))
    return false;
  FOR_EACH (nest, nests) {
    if (!place_group(memory, nest, end_of_lasting(memory->sites, nest, &lasting)))
      return false;
  }
  note_uses(memory, &lasting);
  commit(&lasting);
  commit(&local);
  return true;
}

static bool fit_group(TileMemory *memory, Slots *group, int64_t floor, int level) {
  if (level > 0 && !floor && total_bytes(group) > memory->capacity &&
      place_in_layers(memory, group))
    return true;
  bool fits = level > 0 || floor
                  ? place_group(memory, group, floor)
                  : pack_in_order(memory->context, group, FIT_STACK, memory->capacity) ||
                        pack_tightly(memory->context, group, memory->capacity);
  if (fits)
    commit(group);
  return fits;
}

// neuronx-cc would spill some tiles, so such a kernel does run on the chip.
static bool fit_in_reserve(TileMemory memory, Slots *group, int64_t floor,
                           const CompileOptions *options) {
  const Target *target = options->target;
  memory.capacity = target->sbuf_partition_bytes;
  if (!target->sbuf_reserved_bytes || !fit_group(&memory, group, floor, options->level))
    return false;
  warn(memory.context, NULL, NCC_SBUF_RESERVE,
       "the live tiles need some of the %" PRId64 " bytes that the runtime keeps in each SBUF "
       "partition. On the chip some would be spilled to HBM, which this time leaves out",
       target->sbuf_reserved_bytes);
  return true;
}

void allocate_tiles(Context *context, Function *function, const Sites *sites, MemorySpace space,
                    const CompileOptions *options) {
  const Target *target = options->target;
  bool is_sbuf = space == MEMORY_SBUF;
  TileMemory memory = {context, sites, target_capacity(target, space)};
  int64_t size = is_sbuf ? target->sbuf_partition_bytes : memory.capacity;
  // The last tile's padding is never written, so it may be the runtime's.
  memory.capacity = min64(round_up(memory.capacity, SBUF_ALIGNMENT), size);
  memory.page_bytes =
      round_up(ceil_div(size, PAGES), is_sbuf ? SBUF_ALIGNMENT : target->psum_bank_bytes);
  memory.keeps_prefetches_apart = is_sbuf && !is_kernel(function);
  SlotGroups groups = group_tiles(context, function, sites, space, target);
  const int64_t *floors = find_floors(context, function, sites, space, target);
  FOR_EACH (group, groups) {
    int64_t floor = floor_under(sites, floors, group);
    memory.next_bytes = group + 1 < groups.items + groups.count ? total_bytes(group + 1) : 0;
    if (!fit_group(&memory, group, floor, options->level) &&
        !(is_sbuf && fit_in_reserve(memory, group, floor, options)))
      refuse(&memory, group, space, target_capacity(target, space));
  }
}
