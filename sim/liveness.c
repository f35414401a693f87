// A tile is live from its first use to its last. It is also live throughout a loop that holds only
// some of its uses, and throughout one that may carry its values from trip to trip.
#include "sim/liveness.h"

#include "support/isa_table.h"
#include "support/numeric.h"

// A loop or branch, or the whole program, with the positions of its first and last instructions.
typedef struct BirRegion {
  const BirStmt *stmt;
  const struct BirRegion *parent;
  int depth, first, last;
} BirRegion;

typedef struct TileLife {
  int first, last;
  const BirRegion *first_region, *last_region; // NULL if it is never used
  const BirRegion *carrier; // the outermost loop known to carry its values, or NULL
} TileLife;

typedef struct LifeWalk {
  Context *context;
  const BirModule *module;
  MemorySpace space;
  TileLife *lives; // by allocation
  int *positions;
  int position;
} LifeWalk;

static bool is_loop(const BirRegion *region) {
  return region->stmt && region->stmt->kind != BIR_BRANCH;
}

static void carry_through(TileLife *life, const BirRegion *loop) {
  if (!life->carrier || loop->depth < life->carrier->depth)
    life->carrier = loop;
}

// Trips that differ in which part of a tile they use, or in whether they write it, share its life.
static void carry_where_varying(TileLife *life, const BirRegion *region, const AffineExpr *expr) {
  for (; expr && !affine_is_constant(expr) && region->stmt; region = region->parent)
    if (is_loop(region) && (!life->carrier || region->depth < life->carrier->depth) &&
        (affine_uses_registers(expr) ||
         (region->stmt->kind == BIR_LOOP && affine_uses_axis(expr, region->stmt->loop.axis))))
      carry_through(life, region);
}

static void note_use(LifeWalk *walk, const BirRegion *region, const AccessPattern *access,
                     bool is_read) {
  TileLife *life = &walk->lives[access->tensor];
  if (!life->first_region) {
    *life = (TileLife){walk->position, .first_region = region};
    for (const BirRegion *outer = region; is_read && outer; outer = outer->parent)
      if (is_loop(outer))
        carry_through(life, outer);
  }
  life->last = walk->position;
  life->last_region = region;
  carry_where_varying(life, region, access->offset);
  carry_where_varying(life, region, access->partition);
}

static void walk_instruction(LifeWalk *walk, const BirRegion *region, const IsaInstruction *isa) {
  FOR_EACH_ACCESS (access, i, isa)
    if (walk->module->allocations.items[access->tensor].space == walk->space)
      note_use(walk, region, access, i < isa->in_count);
  walk->position++;
}

static void walk_block(LifeWalk *walk, const BirRegion *parent, const BirBlock *block) {
  FOR_EACH (item, *block) {
    const BirStmt *stmt = *item;
    if (stmt->kind == BIR_INSTRUCTION) {
      walk->positions[stmt->id] = walk->position;
      walk_instruction(walk, parent, &stmt->instruction.isa);
      continue;
    }
    BirRegion *region = NEW(walk->context, BirRegion);
    *region = (BirRegion){stmt, parent, parent->depth + 1, walk->position};
    for (int i = 0; bir_block(stmt, i); i++)
      walk_block(walk, region, bir_block(stmt, i));
    region->last = walk->position - 1;
  }
}

static void cover(TileLife *life, const BirRegion *region) {
  life->first = (int)min64(life->first, region->first);
  life->last = (int)max64(life->last, region->last);
}

// Climbs from the first and last uses to the region that holds both.
static void widen(TileLife *life) {
  const BirRegion *first = life->first_region, *last = life->last_region;
  while (first != last) {
    bool is_first = first->depth >= last->depth;
    const BirRegion **inner = is_first ? &first : &last;
    if (is_loop(*inner))
      cover(life, *inner);
    else if (is_first)
      carry_where_varying(life, first, first->stmt->branch.condition.expr);
    *inner = (*inner)->parent;
  }
  if (life->carrier)
    cover(life, life->carrier);
}

Lifetimes find_lifetimes(Context *context, const BirModule *module, MemorySpace space) {
  int count = module->allocations.count;
  LifeWalk walk = {context, module, space, NEW_ARRAY(context, TileLife, count),
                   NEW_ARRAY(context, int, module->stmt_count)};
  BirRegion program = {0};
  walk_block(&walk, &program, &module->body);
  Lifetimes found = {NEW_ARRAY(context, Lifetime, count), walk.positions, walk.position};
  for (int i = 0; i < count; i++) {
    TileLife *life = &walk.lives[i];
    if (!life->first_region)
      continue;
    widen(life);
    found.of_allocations[i] = (Lifetime){life->first, life->last + 1};
  }
  return found;
}

int64_t sbuf_peak_bytes(Context *context, const BirModule *module) {
  Lifetimes lifetimes = find_lifetimes(context, module, MEMORY_SBUF);
  int64_t *changes = NEW_ARRAY(context, int64_t, lifetimes.end + 1), end = 0;
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *tile = &module->allocations.items[i];
    Lifetime life = lifetimes.of_allocations[i];
    if (!life.end)
      continue;
    changes[life.first] += tile->bytes;
    changes[life.end] -= tile->bytes;
    end = max64(end, tile->address + tile->bytes);
  }
  int64_t live = 0, peak = 0;
  for (int position = 0; position < lifetimes.end; position++) {
    live += changes[position];
    peak = max64(peak, live);
  }
  return min64(peak, end) * PARTITIONS; // tiles that overlap hold no more than their addresses
}
