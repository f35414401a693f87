#include "sim/checker/shadow.h"

#include "support/numeric.h"

// A cell names the history of a block, or with IS_SPLIT, the cells of the block's bytes.
typedef uint32_t ShadowCell;
static const ShadowCell IS_SPLIT = 1U << 31;
enum { BLOCK_BYTES = 64, RECENT_SUCCESSORS = 4 };

typedef struct SharedHistory {
  History history;
  int64_t users;
  int64_t last_access; // the access that turned it into `successor`
  ShadowCell successor;
} SharedHistory;

typedef struct SplitBlock {
  ShadowCell bytes[BLOCK_BYTES];
} SplitBlock;

struct Shadow {
  Context *context;
  ShadowCell *blocks;
  VECTOR(SplitBlock *) splits;
  VECTOR(SharedHistory) histories;
  VECTOR(ShadowCell) free_splits, free_histories;
  int64_t access;
  HistoryEditor *edit;
  void *data;
  History draft;
  ShadowCell successors[RECENT_SUCCESSORS]; // the latest that this access made
  int64_t successor_count;
};

Shadow *shadow_create(Context *context, int64_t bytes) {
  Shadow *shadow = NEW(context, Shadow);
  shadow->context = context;
  shadow->blocks = NEW_ARRAY(context, ShadowCell, ceil_div(bytes, BLOCK_BYTES));
  PUSH(context, shadow->histories, (SharedHistory){.users = INT64_MAX / 2});
  return shadow;
}

void shadow_begin(Shadow *shadow, HistoryEditor *edit, void *data) {
  shadow->access++;
  shadow->successor_count = 0;
  shadow->edit = edit;
  shadow->data = data;
}

static void add_users(Shadow *shadow, ShadowCell cell, int64_t count) {
  shadow->histories.items[cell].users += count;
  if (shadow->histories.items[cell].users == 0)
    PUSH(shadow->context, shadow->free_histories, cell);
}

static bool same_history(const History *a, const History *b) {
  if (a->count != b->count)
    return false;
  for (int i = 0; i < a->count; i++) {
    const Record *x = &a->items[i], *y = &b->items[i];
    if (x->epoch != y->epoch || x->lane != y->lane || x->partitions != y->partitions ||
        x->allocation != y->allocation || x->is_write != y->is_write || x->is_twin != y->is_twin)
      return false;
  }
  return true;
}

// Histories that an access makes equal become one again, or memory would only ever fragment.
static ShadowCell share_draft(Shadow *shadow) {
  for (int i = 0; i < min64(shadow->successor_count, RECENT_SUCCESSORS); i++)
    if (same_history(&shadow->draft, &shadow->histories.items[shadow->successors[i]].history))
      return shadow->successors[i];
  if (shadow->free_histories.count == 0) {
    PUSH(shadow->context, shadow->free_histories, (ShadowCell)shadow->histories.count);
    PUSH(shadow->context, shadow->histories, (SharedHistory){0});
  }
  ShadowCell cell = shadow->free_histories.items[--shadow->free_histories.count];
  History spare = shadow->histories.items[cell].history;
  shadow->histories.items[cell] = (SharedHistory){shadow->draft, 0, shadow->access, cell};
  shadow->draft = spare;
  shadow->successors[shadow->successor_count++ % RECENT_SUCCESSORS] = cell;
  return cell;
}

static ShadowCell create_successor(Shadow *shadow, ShadowCell cell, int64_t address) {
  shadow->draft.count = 0;
  FOR_EACH (record, shadow->histories.items[cell].history)
    PUSH(shadow->context, shadow->draft, *record);
  shadow->edit(shadow->data, &shadow->draft, address);
  ShadowCell successor = share_draft(shadow);
  shadow->histories.items[cell].last_access = shadow->access;
  shadow->histories.items[cell].successor = successor;
  return successor;
}

// Applies the access to the leading cells that are equal, and returns how many those are.
static int64_t advance_cells(Shadow *shadow, ShadowCell *cells, int64_t count, int64_t address) {
  ShadowCell cell = cells[0];
  const SharedHistory *shared = &shadow->histories.items[cell];
  ShadowCell successor = shared->last_access == shadow->access
                             ? shared->successor
                             : create_successor(shadow, cell, address);
  int64_t run = 0;
  for (; run < count && cells[run] == cell; run++)
    cells[run] = successor;
  add_users(shadow, successor, run);
  add_users(shadow, cell, -run);
  return run;
}

static ShadowCell *split_block(Shadow *shadow, ShadowCell *block) {
  if (*block & IS_SPLIT)
    return shadow->splits.items[*block & ~IS_SPLIT]->bytes;
  if (shadow->free_splits.count == 0) {
    PUSH(shadow->context, shadow->free_splits, (ShadowCell)shadow->splits.count);
    PUSH(shadow->context, shadow->splits, NEW(shadow->context, SplitBlock));
  }
  ShadowCell split = shadow->free_splits.items[--shadow->free_splits.count];
  ShadowCell *bytes = shadow->splits.items[split]->bytes;
  for (int i = 0; i < BLOCK_BYTES; i++)
    bytes[i] = *block;
  add_users(shadow, *block, BLOCK_BYTES - 1);
  *block = split | IS_SPLIT;
  return bytes;
}

static void visit_within_block(Shadow *shadow, int64_t address, int64_t count) {
  ShadowCell *block = &shadow->blocks[address / BLOCK_BYTES], *bytes = split_block(shadow, block);
  for (int64_t done = 0; done < count;)
    done +=
        advance_cells(shadow, &bytes[address % BLOCK_BYTES + done], count - done, address + done);
  ShadowCell differences = 0;
  for (int i = 0; i < BLOCK_BYTES; i++)
    differences |= bytes[i] ^ bytes[0];
  if (differences)
    return;
  PUSH(shadow->context, shadow->free_splits, *block & ~IS_SPLIT);
  *block = bytes[0];
  add_users(shadow, *block, 1 - BLOCK_BYTES);
}

void shadow_visit(Shadow *shadow, int64_t address, int64_t bytes) {
  for (int64_t end = address + bytes; address < end;) {
    ShadowCell *block = &shadow->blocks[address / BLOCK_BYTES];
    int64_t count = min64(end - address, BLOCK_BYTES - address % BLOCK_BYTES);
    if (count < BLOCK_BYTES || *block & IS_SPLIT)
      visit_within_block(shadow, address, count);
    else
      count = BLOCK_BYTES * advance_cells(shadow, block, (end - address) / BLOCK_BYTES, address);
    address += count;
  }
}

const History *shadow_history(const Shadow *shadow, int64_t address) {
  ShadowCell cell = shadow->blocks[address / BLOCK_BYTES];
  if (cell & IS_SPLIT)
    cell = shadow->splits.items[cell & ~IS_SPLIT]->bytes[address % BLOCK_BYTES];
  return &shadow->histories.items[cell].history;
}
