// Dependence analysis on addresses.
//
// For each access, and each stream, the search goes back through program order: the current trip of
// the innermost loop, its earlier trips, the current trip of the next loop out, and so on. It stops
// at an execution that certainly conflicts or is known to have finished, since that covers all
// earlier ones.
#include <string.h>

#include "bircodegen/sync/footprint.h"
#include "bircodegen/sync/sync.h"
#include "support/numeric.h"

enum {
  // After this many accesses a search takes the next as a conflict, which keeps long unrolled code
  // linear. An instruction that far back has long finished.
  SEARCH_WINDOW = 256,
  MOST_PARTIAL_WAITS = 4, // per search: waits for a trip other than a loop's last
  MOST_DISTANCE = 4,      // conflicts further back in a loop are taken to be this far
};

typedef struct Entry {
  Interval extent;
  int position;
  const Footprint *footprint;
} Entry;

// The reads or the writes of one stream in one memory, in program order.
typedef struct AccessLog {
  VECTOR(Entry) entries;
  int cursor; // where the last search for a position ended, since the next is seldom far away
} AccessLog;

typedef struct TensorAccess {
  Footprint *footprint;
  EdgeKind kind; // its dependence on an earlier write: FLOW, OUTPUT, or ORDERED for a TensorOrder
} TensorAccess;

typedef VECTOR(TensorAccess) TensorAccesses;

struct DependenceTable {
  const Function *function;
  const Sites *sites;
  const Target *target;
  const bool *may_change;    // by Tensor.id
  TensorAccesses *orderings; // the rest by instruction position
  TensorAccesses *accesses;
  Dependences *dependences;
  Clock *clocks;
};

// Of one segment.
typedef struct Analysis {
  DependenceTable table;
  Context *context, *scratch;
  DependencyEdges *edges;
  AccessLog histories[MEMORY_COUNT][STREAM_COUNT][2]; // reads, then writes
  int barrier;                                        // the position of the latest one
} Analysis;

static bool is_indirect(const IsaInstruction *isa, int operand) {
  return (isa->opcode == OPCODE_INDIRECT_LOAD && operand == 0) ||
         (isa->opcode == OPCODE_INDIRECT_SAVE && operand == isa->in_count) ||
         isa->opcode == OPCODE_CUSTOM_OP || isa->opcode == OPCODE_DEVICE_PRINT;
}

// All that an operand may touch, or NULL for its whole tensor.
static const AccessPattern *reach_of(Context *context, const IsaInstruction *isa, int operand,
                                     const AccessPattern *pattern) {
  if (!is_indirect(isa, operand))
    return pattern;
  if (isa->opcode != OPCODE_INDIRECT_SAVE || !isa->attributes.index_limit ||
      pattern->rank == ISA_MAX_DIMS)
    return NULL;
  AccessPattern *reach = context_copy(context, pattern, 1, sizeof *pattern);
  reach->dims[reach->rank++] = (PatternDim){isa->attributes.index_stride,
                                            affine_constant(context, isa->attributes.index_limit)};
  return reach;
}

// NULL if the access is always empty.
static Footprint *find_footprint(Context *context, const DependenceTable *table,
                                 const Footprint *frame, const Tensor *tensor,
                                 const AccessPattern *pattern) {
  Footprint *footprint = context_copy(context, frame, 1, sizeof *frame);
  return footprint_describe(context, footprint, tensor, pattern,
                            table->sites->tensors[tensor->id].loop, table->target)
             ? footprint
             : NULL;
}

static bool is_load_on_queue(const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  return isa->opcode == OPCODE_REGISTER_LOAD && isa->engine == ENGINE_DMA;
}

// Records the accesses of `isa` as those of the instruction at `site`.
static void record_accesses(Analysis *analysis, const Site *site, const IsaInstruction *isa) {
  Context *scratch = analysis->scratch;
  const DependenceTable *table = &analysis->table;
  Footprint frame = footprint_frame(scratch, site);
  int stream = is_load_on_queue(site) ? -1 : stream_of(site);
  FOR_EACH_ACCESS (pattern, i, isa) {
    const Tensor *tensor = table->function->tensors.items[pattern->tensor];
    Footprint *footprint =
        table->may_change[tensor->id]
            ? find_footprint(scratch, table, &frame, tensor, reach_of(scratch, isa, i, pattern))
            : NULL;
    if (!footprint)
      continue;
    bool is_write = i >= isa->in_count;
    PUSH(scratch, table->accesses[site->first],
         (TensorAccess){footprint, is_write ? EDGE_OUTPUT : EDGE_FLOW});
    if (stream >= 0)
      PUSH(scratch, analysis->histories[tensor->placement.space][stream][is_write].entries,
           (Entry){footprint->extent, site->first, footprint});
  }
}

// Inputs and constants conflict with nothing, unless they are written or donated.
static bool *find_changing_tensors(Context *context, const Function *function, const Sites *sites) {
  bool *may_change = NEW_ARRAY(context, bool, function->tensors.count);
  FOR_EACH (tensor, function->tensors)
    may_change[(*tensor)->id] =
        sites->tensors[(*tensor)->id].is_written || (*tensor)->kind == TENSOR_INTERNAL;
  FOR_EACH (alias, function->aliases)
    may_change[alias->input->id] = may_change[alias->output->id] = true;
  return may_change;
}

// Every instruction in a scope that writes `after` acts as if it read all of `before`.
static void record_order(Context *context, const DependenceTable *table, const TensorOrder *order) {
  int done = 0;
  if (!table->sites->tensors[order->before->id].is_written)
    return;
  FOR_EACH (use, table->sites->tensors[order->after->id].uses) {
    const Site *work = use->site;
    for (const Site *site = work->parent; site; site = site->parent)
      if (site->stmt->kind == STMT_SCOPE)
        work = site;
    for (int at = max64(done, work->first); use->is_write && at < work->end; done = ++at) {
      Footprint frame = footprint_frame(context, table->sites->instructions.items[at]);
      Footprint *footprint = find_footprint(context, table, &frame, order->before, NULL);
      if (footprint)
        PUSH(context, table->orderings[at], (TensorAccess){footprint, EDGE_ORDERED});
    }
  }
}

// One access's search through one history.
typedef struct ConflictSearch {
  Analysis *analysis;
  const Footprint *access;
  AccessLog *history;
  EdgeKind kind;
  bool overwrites; // only then do the other tensors that use its addresses matter
  int finished;    // nothing up to this position needs a wait
  int partial_waits;
} ConflictSearch;

// The number of entries before a position.
static int entries_before(AccessLog *history, int position) {
  const Entry *entries = history->entries.items;
  int count = history->entries.count, low = history->cursor, high = low;
  for (int step = 1; low > 0 && entries[low - 1].position >= position; step *= 2) {
    high = low - 1;
    low = (int)max64(0, low - step);
  }
  for (int step = 1; high < count && entries[high].position < position; step *= 2) {
    low = high + 1;
    high = (int)min64(count, high + step);
  }
  while (low < high) {
    int middle = (low + high) / 2;
    if (entries[middle].position < position)
      low = middle + 1;
    else
      high = middle;
  }
  return history->cursor = low;
}

static bool is_nearby(const ConflictSearch *search, const Entry *entry) {
  const Footprint *access = search->access;
  return entry->extent.low <= access->extent.high && access->extent.low <= entry->extent.high &&
         (search->overwrites || entry->footprint->tensor == access->tensor);
}

static bool rotate_together(const Footprint *a, const Footprint *b) {
  return a->tensor == b->tensor && a->rotation && b->rotation;
}

static void add_dependence(ConflictSearch *search, Dependence dependence) {
  Analysis *analysis = search->analysis;
  const Site *waiter = search->access->site;
  PUSH(analysis->scratch, analysis->table.dependences[waiter->first], dependence);
  PUSH(analysis->context, *analysis->edges,
       (DependencyEdge){dependence.producer->stmt, waiter->stmt, search->kind});
}

// Waits for no later trips of the producer's own loops than can matter. Returns the position before
// which the wait covers the whole stream.
static int depend_on(ConflictSearch *search, const Footprint *earlier, Relation relation,
                     Dependence dependence) {
  Context *context = search->analysis->context;
  int covered = earlier->site->end;
  bool may_be_partial = search->partial_waits < MOST_PARTIAL_WAITS;
  for (int depth = earlier->site->depth - 1; may_be_partial && depth >= dependence.shared;
       depth--) {
    PoolMark mark = context_mark(context);
    const AffineExpr *trip = last_meeting_trip(context, earlier, search->access, relation, depth);
    if (!trip) {
      context_rewind(context, mark);
      continue;
    }
    if (!dependence.trips)
      dependence.trips =
          NEW_ARRAY(search->analysis->scratch, const AffineExpr *, earlier->site->depth);
    dependence.trips[depth] = trip;
    covered = earlier->loops[depth]->first;
  }
  search->partial_waits += dependence.trips != NULL;
  add_dependence(search, dependence);
  return covered;
}

// Searches what precedes position `end` in the current trip of the `depth` outer loops.
static void search_this_trip(ConflictSearch *search, int depth, int first, int end) {
  const Footprint *access = search->access;
  int from = entries_before(search->history, end) - 1;
  for (int i = from; i >= 0; i--) {
    const Entry *entry = &search->history->entries.items[i];
    const Footprint *earlier = entry->footprint;
    if (entry->position < first || entry->position <= search->finished)
      return;
    if (from - i == SEARCH_WINDOW) {
      add_dependence(search, (Dependence){earlier->site, depth, depth});
      search->finished = entry->position;
    } else if (is_nearby(search, entry)) {
      Relation relation = {depth, .same_buffer = rotate_together(earlier, access)};
      if ((relation.same_buffer && earlier->shift != access->shift) ||
          !footprints_may_meet(earlier, access, relation))
        continue;
      int covered = depend_on(search, earlier, relation, (Dependence){earlier->site, depth, depth});
      search->finished = max64(search->finished, covered - 1);
    }
  }
}

// A later stage sits out its loop's first trips. Waiting for those would keep a load from starting
// until the stage's engine has reached the loop.
static int64_t idle_trips(const Footprint *footprint, int depth) {
  const Site *loop = footprint->loops[depth];
  const AffineAxis *axis = loop->stmt->loop.axis;
  bool is_plain = loop->is_exact && affine_is_number(axis->lb, 0) && axis->stride == 1;
  return is_plain ? min64(footprint->visited[depth].low, loop->trips) : 0;
}

// The latest earlier trip of the loop at depth `shared` - 1 on which two accesses may meet. The
// distance is 0 if there is none, or if the search of a deeper loop has covered it.
static Dependence carried_dependence(const Footprint *earlier, const Footprint *later, int shared,
                                     Relation *relation) {
  Dependence dependence = {earlier->site, 0, shared};
  *relation = (Relation){.same_buffer = rotate_together(earlier, later)};
  // Loops that do not move either access within its buffer count as one.
  int merged = min64(earlier->fixed_depth, later->fixed_depth);
  while (merged > shared && earlier->loops[merged - 1] != later->loops[merged - 1])
    merged--;
  if (relation->same_buffer)
    merged = later->rotation->depth + 1;
  if (shared == merged && footprints_may_meet(earlier, later, *relation)) {
    int buffers = relation->same_buffer ? later->tensor->placement.buffers : 1;
    dependence.distance = floor_mod(earlier->shift - later->shift - 1, buffers) + 1;
    dependence.idle = idle_trips(earlier, shared - 1);
  }
  if (shared <= merged || (relation->same_buffer && earlier->shift != later->shift))
    return dependence;
  dependence.same = relation->same = shared - 1;
  relation->distance = (Interval){1, later->loops[shared - 1]->trips - 1};
  if (!footprints_may_meet(earlier, later, *relation))
    return dependence;
  for (dependence.distance = 1; dependence.distance < MOST_DISTANCE; dependence.distance++) {
    Relation exactly = *relation;
    exactly.distance = (Interval){dependence.distance, dependence.distance};
    if (footprints_may_meet(earlier, later, exactly))
      break;
  }
  return dependence;
}

static void search_earlier_trips(ConflictSearch *search, const Site *loop) {
  int shared = loop->depth + 1, from = entries_before(search->history, loop->end) - 1;
  int64_t iterations = loop_iterations(loop);
  // The least distance waited for so far, through all the shared loops and in this one alone.
  int64_t through_all = iterations, in_this = INT64_MAX;
  int64_t waits_from = 0; // the iteration at which the first of those waits starts
  for (int i = from; i >= 0 && max64(through_all, waits_from) > 1; i--) {
    const Entry *entry = &search->history->entries.items[i];
    if (entry->position < loop->first)
      return;
    if (from - i == SEARCH_WINDOW) {
      add_dependence(search, (Dependence){entry->footprint->site, 0, shared, 1});
      return;
    }
    if (!is_nearby(search, entry))
      continue;
    Relation relation;
    Dependence found = carried_dependence(entry->footprint, search->access, shared, &relation);
    if (!found.distance || (found.distance >= through_all && first_wait(&found) >= waits_from) ||
        (found.same && found.distance >= in_this))
      continue;
    if (depend_on(search, entry->footprint, relation, found) <= entry->position)
      continue;
    *(found.same ? &in_this : &through_all) = found.distance;
    waits_from = found.same ? waits_from : first_wait(&found);
  }
}

// Most streams have done nothing since the last barrier, or since the tensor's first use.
static bool has_entries_in_reach(ConflictSearch *search) {
  const Site *outermost = search->access->site->depth ? search->access->loops[0] : NULL;
  int end = outermost ? outermost->end : search->access->site->first;
  int last = entries_before(search->history, end) - 1;
  return last >= 0 && search->history->entries.items[last].position >=
                          min64(search->finished + 1, outermost ? outermost->first : end);
}

static void search_history(ConflictSearch *search) {
  const Site *inner = search->access->site;
  if (!has_entries_in_reach(search))
    return;
  for (; inner->loop; inner = inner->loop) {
    search_this_trip(search, inner->depth, inner->loop->first, inner->first);
    if (search->finished >= inner->loop->first)
      return;
    if (search->kind != EDGE_ORDERED)
      search_earlier_trips(search, inner->loop);
  }
  search_this_trip(search, 0, 0, inner->first);
}

// The start of the outermost overlapped loop around a tensor's first use, or that use.
static int start_of_uses(const TensorUses *tensor) {
  const Site *site = tensor->uses.items[0].site;
  while (site->loop)
    site = site->loop;
  return site->first;
}

// Readers come first, since waiting for one implies most of what was written before.
static void analyse_access(Analysis *analysis, const TensorAccess *access, Clock clock) {
  const Footprint *footprint = access->footprint;
  const Site *site = footprint->site;
  const Dependences *found = &analysis->table.dependences[site->first];
  bool overwrites = access->kind == EDGE_OUTPUT;
  int floor = analysis->barrier, learnt = found->count;
  if (!overwrites)
    floor = max64(floor, start_of_uses(&analysis->table.sites->tensors[footprint->tensor->id]) - 1);
  for (int of_writes = !overwrites; of_writes < 2; of_writes++) {
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
      AccessLog *history =
          &analysis->histories[footprint->tensor->placement.space][stream][of_writes];
      // An engine orders its own instructions. A queue's transfers overlap.
      if (!history->entries.count || (stream == stream_of(site) && stream < FIRST_QUEUE_STREAM))
        continue;
      search_history(&(ConflictSearch){analysis, footprint, history,
                                       of_writes ? access->kind : EDGE_ANTI, overwrites,
                                       max64(clock.finished[stream], floor)});
      for (; learnt < found->count; learnt++)
        if (!found->items[learnt].distance)
          learn(&clock, &found->items[learnt], site, analysis->table.clocks);
    }
  }
}

// `latest` has, for each stream, the clock of its last instruction that is certain to have started.
static void analyse_instruction(Analysis *analysis, const Site *site, const Clock **latest) {
  int stream = stream_of(site);
  Clock *clock = &analysis->table.clocks[site->first];
  for (int other = 0; other < STREAM_COUNT; other++)
    clock->finished[other] = stream >= 0 && latest[stream] ? latest[stream]->finished[other] : -1;
  FOR_EACH (access, analysis->table.accesses[site->first])
    analyse_access(analysis, access, *clock);
  FOR_EACH (access, analysis->table.orderings[site->first])
    analyse_access(analysis, access, *clock);
  FOR_EACH (dependence, analysis->table.dependences[site->first]) {
    if (!dependence->distance)
      learn(clock, dependence, site, analysis->table.clocks);
  }
  if (stream >= 0)
    latest[stream] = clock;
  if (site->stmt->instruction.opcode == OPCODE_ALL_ENGINE_BARRIER)
    analysis->barrier = site->first;
}

static void analyse_block(Analysis *analysis, const Block *block, const Clock **latest) {
  FOR_EACH (stmt, *block) {
    const Site *site = site_of(analysis->table.sites, *stmt);
    if ((*stmt)->kind == STMT_INSTRUCTION)
      analyse_instruction(analysis, site, latest);
    for (int i = 0; stmt_block(*stmt, i); i++) {
      const Clock *within[STREAM_COUNT];
      memcpy(within, latest, sizeof within);
      bool always_runs = (*stmt)->kind == STMT_SCOPE || site->is_exact;
      analyse_block(analysis, stmt_block(*stmt, i), always_runs ? latest : within);
    }
  }
}

static bool is_indexed_instruction(const Sites *sites, const Stmt *stmt) {
  return stmt->kind == STMT_INSTRUCTION && site_of(sites, stmt)->stmt == stmt;
}

// Keeps the orderings that the graph came with. Edges of the other kinds are found again.
static void keep_ordered_edges(Context *context, Function *function, const DependenceTable *table) {
  int kept = 0;
  FOR_EACH (edge, function->dep_edges) {
    if (edge->kind != EDGE_ORDERED || !is_indexed_instruction(table->sites, edge->src) ||
        !is_indexed_instruction(table->sites, edge->dst))
      continue;
    const Site *producer = site_of(table->sites, edge->src);
    const Site *waiter = site_of(table->sites, edge->dst), *loop = waiter->loop;
    int between = producer->first;
    while (between < waiter->first && !table->sites->instructions.items[between]->has_barrier)
      between++;
    while (loop && !site_contains(loop, producer))
      loop = loop->loop;
    int depth = loop ? loop->depth + 1 : 0;
    if (producer->first < waiter->first && between == waiter->first && stream_of(producer) >= 0)
      PUSH(context, table->dependences[waiter->first], (Dependence){producer, depth, depth});
    function->dep_edges.items[kept++] = *edge;
  }
  function->dep_edges.count = kept;
}

DependenceTable *dependence_table_create(Context *context, Function *function, const Sites *sites,
                                         const Target *target) {
  int count = sites->instructions.count;
  DependenceTable *table = NEW(context, DependenceTable);
  *table = (DependenceTable){function,
                             sites,
                             target,
                             find_changing_tensors(context, function, sites),
                             NEW_ARRAY(context, TensorAccesses, count),
                             NEW_ARRAY(context, TensorAccesses, count),
                             NEW_ARRAY(context, Dependences, count),
                             NEW_ARRAY(context, Clock, count)};
  FOR_EACH (order, function->orders)
    record_order(context, table, order);
  keep_ordered_edges(context, function, table);
  return table;
}

const Dependences *find_dependences(Context *context, Context *scratch,
                                    const DependenceTable *table, const Segment *segment,
                                    DependencyEdges *edges) {
  Analysis analysis = {*table, context, scratch, edges, .barrier = segment->first - 1};
  const Site *const *sites = table->sites->instructions.items;
  for (int at = segment->first; at < segment->end; at++) {
    record_accesses(&analysis, sites[at], &sites[at]->stmt->instruction);
    // Only transfers signal on a queue, so each also stands for the register loads before it.
    for (int back = at - 1;
         !is_load_on_queue(sites[at]) && back >= 0 && is_load_on_queue(sites[back]); back--)
      record_accesses(&analysis, sites[at], &sites[back]->stmt->instruction);
  }
  analyse_block(&analysis, &segment->body, (const Clock *[STREAM_COUNT]){0});
  for (int at = segment->first; at < segment->end; at++)
    drop_implied(&table->dependences[at], sites[at], table->clocks);
  return table->dependences;
}
