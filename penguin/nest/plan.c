// The search for a nest's schedule: a few likely starting points, then steepest descent.
#include "penguin/nest/plan.h"

#include <math.h>
#include <string.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/quadrants.h"
#include "penguin/nest/spread.h"
#include "penguin/nest/terms.h"
#include "support/interner.h"
#include "support/numeric.h"
#include "support/tasks.h"

enum {
  TILE_ELEMENTS = 4096, // in a partition, to start from
  MATMUL_COLUMNS = 512,
  MATMUL_FOLDS = 4,
  STREAMED_DEPTH = 1024, // of a contraction, per load
  LONG_ROW = 256,
  LONGEST_ROW = 2048,
  LONG_FORMULA = 32,
  MOST_SEEDS = 64,
  CLIMBED_SEEDS = 2,
  MOST_ROUNDS = 8,
  REHEARSED_TILES = 2,
  MOST_NEIGHBOURS = 8 * NEST_MAX_AXES + 32,
  PRICES_PER_THREAD = 2, // fewer take less time than waking one
};

// A nest that is this close to the latency of its own loads has nothing to gain.
static const double NEGLIGIBLE_NS = 4000, LEAST_GAIN = 0.995;
// The simulator is not asked about a schedule priced this many times the best.
static const double HOPELESS = 1.5, DOUBTFUL = 1.2;
// Only seeds within twice the best's price are climbed, and smaller tiles seldom mean less work.
static const double HOPELESS_SEED = 2;
// A rehearsal must be worth its time, which must not grow with the tensors.
static const double SHORTEST_REHEARSAL_NS = 2e4, LONGEST_REHEARSAL_NS = 3e6;
// It has all of SBUF, and the real nest has not, so of two that are as fast the smaller is better.
static const double CROWDING = 0.015;

typedef struct Candidate {
  Schedule schedule;
  double ns;
  double work_ns; // see NestPrice
} Candidate;

typedef struct CachedPlan {
  Candidate best, rehearsed, tuned, last_priced;
} CachedPlan;

struct PlanCache {
  Context *pool; // its own, so that its users may rewind theirs
  Interner keys;
  VECTOR(CachedPlan *) plans; // by key
};

typedef struct Search {
  Context *context;
  const CompileOptions *options;

  LoopNest nest;      // shares the nodes
  double price_limit; // if not zero, schedules priced within it are timed on the simulator
  double work_limit;  // past it, a seed that does not fit is given up
  AxisSet stored;
  int contractions;
  bool only_paces;
  double size_penalty;     // for each doubling of a tile
  VECTOR(Candidate) tried; // by descents, which often meet again
  VECTOR(double) timed;    // the prices of the schedules that the simulator has had
} Search;

// What one task does for each of some candidates.
typedef struct Trials {
  const Search *search;
  HostTask *task;
  Candidate *candidates;
  int count, most_threads;
} Trials;

PlanCache *plan_cache_create(Context *context) {
  return context_copy(context, &(PlanCache){context_scratch(context)}, 1, sizeof(PlanCache));
}

// Everything about a nest that its price depends on.
static Text describe(Context *context, const LoopNest *nest) {
  Text key = text_create(context);
  text_append(&key, (const char *)nest->extents, nest->axis_count * sizeof(int64_t));
  FOR_EACH (node, nest->nodes) {
    int64_t fields[] = {node->kind | node->dtype << 8 | node->op << 16 | node->arg_count << 24,
                        node->args[0] | (int64_t)node->args[1] << 16 |
                            (int64_t)node->args[2] << 32 | (int64_t)node->args[3] << 48,
                        node->along, node->kind == NODE_INDEX ? node->access->offset : 0,
                        node->kind == NODE_CONSTANT ? (int64_t)node->bits : 0};
    text_append(&key, (const char *)fields, sizeof fields);
    if (node_has_access(node))
      text_append(&key, (const char *)node->access->strides, nest->axis_count * sizeof(int64_t));
  }
  text_puts(&key, nest_copied_tensor(nest) ? "copy" : "");
  return key;
}

static CachedPlan *cached_plan(Context *context, PlanCache *cache, const LoopNest *nest) {
  PoolMark mark = context_mark(context);
  Text key = describe(context, nest);
  int number = intern(cache->pool, &cache->keys, key.data, key.length);
  context_rewind(context, mark);
  if (number == cache->plans.count)
    PUSH(cache->pool, cache->plans, NEW(cache->pool, CachedPlan));
  return cache->plans.items[number];
}

// Schedules of just the same price differ only in choices that change no instruction.
static bool is_new_price(const Search *search, double ns) {
  FOR_EACH (price, search->timed) {
    if (*price == ns)
      return false;
  }
  return true;
}

// A schedule that does not fit costs INFINITY, so an error here is a real one.
static void price_candidate(Context *scratch, void *data, int index) {
  const Trials *trials = data;
  const CompileOptions *options = trials->search->options;
  Candidate *candidate = &trials->candidates[index];
  LoopNest nest = trials->search->nest;
  nest.schedule = candidate->schedule;
  NestPrice price = options->price_nest(scratch, &nest, options);
  candidate->ns = price.ns;
  candidate->work_ns = price.work_ns;
}

// Replaces a finite price by the simulator's time.
static void time_candidate(Context *scratch, void *data, int index) {
  const Trials *trials = data;
  const Search *search = trials->search;
  Candidate *candidate = &trials->candidates[index];
  if (isinf(candidate->ns))
    return;
  LoopNest nest = search->nest;
  nest.schedule = candidate->schedule;
  CompileOptions usual_path = *search->options;
  usual_path.transposes = TRANSPOSES_UNWATCHED;
  usual_path.plans = plan_cache_create(scratch);
  candidate->ns = usual_path.simulate(scratch, nest_isolate(scratch, &nest), &usual_path);
  FOR_EACH_AXIS (axis, search->stored)
    candidate->ns *= pow(1 + search->size_penalty, log2((double)nest.schedule.tiles[axis]));
}

static void run_trials(Context *context, void *data) {
  Trials *trials = data;
  run_tasks(context, trials->search->options->team, trials->task, trials, trials->count,
            trials->most_threads);
}

// Each has a pool of its own, so that a search leaves nothing behind.
static void try_each(Trials trials) {
  Context *context = trials.search->context;
  if (context_protect(context, run_trials, &trials))
    return;
  const Diagnostic *error = context_error(context);
  fail(context, nest_store(&trials.search->nest)->location, error->code, "%s", error->message);
}

static void try_candidates(Search *search, Candidate *candidates, int count) {
  try_each((Trials){search, price_candidate, candidates, count, count / PRICES_PER_THREAD});
  if (!search->price_limit)
    return;
  int hopeful = 0;
  for (Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
    double price = candidate->ns;
    if (price > search->price_limit || !is_new_price(search, price))
      candidate->ns = INFINITY;
    hopeful += isfinite(candidate->ns);
    PUSH(search->context, search->timed, price);
  }
  try_each((Trials){search, time_candidate, candidates, count, hopeful});
}

static Candidate try_schedule(Search *search, const Schedule *schedule) {
  Candidate candidate = {*schedule};
  try_candidates(search, &candidate, 1);
  return candidate;
}

static int64_t rows_of(const Search *search, const Schedule *schedule) {
  return PARTITIONS / nest_volume(&search->nest, schedule->packed);
}

// Sets a tile to about `size`: whole folds where it has several, and pieces of even size.
static void set_tile(const Search *search, Schedule *schedule, int axis, int64_t size) {
  int64_t extent = search->nest.extents[axis];
  int64_t granule = axis == schedule->lead ? rows_of(search, schedule) : PARTITIONS;
  if (size < granule)
    granule = 1;
  size = round_up(ceil_div(extent, ceil_div(extent, max64(size, 1))), granule);
  schedule->tiles[axis] = has_axis(schedule->packed, axis) ? extent : min64(size, extent);
}

// Spends a budget of points on the axes, innermost first; returns what is left.
static int64_t fill_tiles(const Search *search, Schedule *schedule, AxisSet axes, int64_t budget) {
  for (; axes; axes &= ~axis_bit(last_axis(axes))) {
    set_tile(search, schedule, last_axis(axes), budget);
    budget = max64(1, budget / schedule->tiles[last_axis(axes)]);
  }
  return budget;
}

static void move_axis(const Search *search, Schedule *schedule, int axis, int to) {
  int from = 0;
  while (from < search->nest.axis_count - 1 && schedule->order[from] != axis)
    from++;
  for (int step = to > from ? 1 : -1; from != to; from += step)
    schedule->order[from] = schedule->order[from + step];
  schedule->order[to] = axis;
}

// The stored axes along which some contraction merely repeats.
static AxisSet batch_axes(const LoopNest *nest) {
  AxisSet axes = 0;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_CONTRACT)
      axes |= node->axes & nest_arg(nest, node, 0)->axes & nest_arg(nest, node, 1)->axes;
  }
  return axes;
}

// Whether a transfer of whole rows runs along the innermost of the axes across partitions.
// Beside a matmul, a norm or a softmax already sets the pace, and Vector has no time to spare.
static bool turns_transfers(const LoopNest *nest, int lead, AxisSet packed) {
  if (nest_count(nest, NODE_CONTRACT) && nest_count(nest, NODE_REDUCE))
    return false;
  int inner = packed ? last_axis(packed) : lead;
  FOR_EACH (node, nest->nodes) {
    if (inner >= 0 && (node->kind == NODE_LOAD || node->kind == NODE_STORE) &&
        node->access->strides[inner] == 1 &&
        nest_volume(nest, node->axes & ~packed & ~axis_bit(lead)) >= QUADRANT)
      return true;
  }
  return false;
}

static Schedule first_guess(const Search *search, int lead, AxisSet packed) {
  const LoopNest *nest = &search->nest;
  Schedule schedule = {
      .lead = lead, .packed = packed, .contraction_axes = 1, .psum_banks = MATMUL_FOLDS};
  schedule.transposes_by_dma =
      !search->options->target->has_fast_dma_transpose && turns_transfers(nest, lead, packed);
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    schedule.order[axis] = axis;
    schedule.tiles[axis] = nest->extents[axis];
  }
  AxisSet across = packed | axis_bit(lead);
  AxisSet rows = (nest_along(nest, NODE_REDUCE) | nest_along(nest, NODE_ARGSORT)) & ~across;
  AxisSet summed = nest_along(nest, NODE_CONTRACT) & ~rows & ~search->stored;
  int64_t budget = ceil_div(fill_tiles(search, &schedule, rows, 2 * TILE_ELEMENTS), 2);
  bool is_matmul = search->contractions && !rows;
  budget =
      fill_tiles(search, &schedule, search->stored & ~across & ~rows,
                 is_matmul || (rows & nest_along(nest, NODE_CONTRACT)) ? MATMUL_COLUMNS : budget);
  fill_tiles(search, &schedule, summed, 2 * STREAMED_DEPTH);
  if (search->contractions > 1 && rows) { // attention: a head at a time, and PSUM shared
    fill_tiles(search, &schedule,
               search->stored & ~across & ~rows & ~axis_bit(last_axis(search->stored)), 1);
    fill_tiles(search, &schedule, batch_axes(nest) & ~across, 1);
    schedule.psum_banks = MATMUL_FOLDS / 2;
  }
  if (lead >= 0)
    set_tile(search, &schedule, lead,
             rows_of(search, &schedule) * (is_matmul              ? MATMUL_FOLDS
                                           : search->contractions ? 1
                                                                  : budget));
  return schedule;
}

// The tile below which an axis starts to cost time: a row must then be computed twice, or
// instructions and transfers get short.
static int64_t useful_tile(const Search *search, const Schedule *schedule, int axis) {
  const LoopNest *nest = &search->nest;
  if (axis == schedule->lead)
    return rows_of(search, schedule);
  if (has_axis(nest_along(nest, NODE_REDUCE), axis))
    return axis == last_axis(nest_along(nest, NODE_REDUCE)) ? 2 * TILE_ELEMENTS : 1;
  return axis == last_axis(search->stored) || !has_axis(search->stored, axis) ? MATMUL_COLUMNS : 1;
}

// Halves the tile with most to spare until the schedule fits.
static Candidate make_fit(Search *search, Candidate candidate) {
  Schedule schedule = candidate.schedule;
  for (int attempt = 0; candidate.work_ns <= search->work_limit; attempt++) {
    int halved = -1;
    double most = 0;
    FOR_EACH_AXIS (axis, nest_axes(&search->nest) & ~schedule.packed) {
      double spare = (double)schedule.tiles[axis] / (double)useful_tile(search, &schedule, axis);
      if (spare > most &&
          schedule.tiles[axis] > (axis == schedule.lead ? rows_of(search, &schedule) : 1)) {
        most = spare;
        halved = axis;
      }
    }
    // A resident operand does not shrink with the tiles of the axes that it is summed over.
    if (isfinite(candidate.ns) || halved < 0 || (schedule.resident && attempt == 3))
      return candidate;
    int64_t before = schedule.tiles[halved];
    set_tile(search, &schedule, halved, before / 2);
    schedule.tiles[halved] = min64(schedule.tiles[halved], ceil_div(before, 2));
    schedule.psum_banks = (int)max64(1, schedule.psum_banks - attempt % 2);
    candidate = try_schedule(search, &schedule);
  }
  return candidate;
}

typedef struct Seeds {
  VECTOR(Candidate) all;
  Candidate best[CLIMBED_SEEDS];
} Seeds;

static void add_seed(Search *search, Seeds *seeds, const Schedule *schedule) {
  if (seeds->all.count < MOST_SEEDS)
    PUSH(search->context, seeds->all, (Candidate){*schedule});
}

static void fit_candidate(Context *scratch, void *data, int index) {
  const Trials *trials = data;
  Search own = *trials->search;
  own.context = scratch;
  trials->candidates[index] = make_fit(&own, trials->candidates[index]);
}

static void rank_seeds(Search *search, Seeds *seeds) {
  int count = seeds->all.count, misfits = 0;
  try_candidates(search, seeds->all.items, count);
  search->work_limit = INFINITY;
  FOR_EACH (seed, seeds->all)
    search->work_limit = fmin(search->work_limit, HOPELESS_SEED * seed->ns);
  FOR_EACH (seed, seeds->all)
    misfits += isinf(seed->ns) && seed->work_ns <= search->work_limit;
  try_each((Trials){search, fit_candidate, seeds->all.items, count, misfits / 2});
  FOR_EACH (seed, seeds->all) {
    Candidate candidate = *seed;
    for (int i = 0; i < CLIMBED_SEEDS; i++) {
      if (candidate.ns < seeds->best[i].ns) {
        Candidate displaced = seeds->best[i];
        seeds->best[i] = candidate;
        candidate = displaced;
      }
    }
  }
}

// Keeps the loads among one side's operands on the chip, and loops over their axes outermost.
static Schedule with_resident(const Search *search, Schedule schedule, bool is_across) {
  const LoopNest *nest = &search->nest;
  AxisSet across = axis_bit(schedule.lead), outer = 0;
  int ordinal = 0;
  FOR_EACH (node, nest->nodes) {
    for (int side = 0; node->kind == NODE_CONTRACT && side < 2; side++, ordinal++) {
      if (((nest_arg(nest, node, side)->axes & across) != 0) == is_across) {
        schedule.resident |= 1U << ordinal;
        outer |= nest_arg(nest, node, side)->axes;
      }
    }
  }
  FOR_EACH_AXIS (axis, search->stored & ~outer)
    move_axis(search, &schedule, axis, nest->axis_count - 1);
  return schedule;
}

// Sums over computed scores are swept (isel/select/sweep.h): a batch at a time, in blocks that many
// rows share.
static void add_sweep_seed(Search *search, Seeds *seeds, Schedule schedule) {
  enum { BLOCK = 4096, TRIPS = 32 };
  const LoopNest *nest = &search->nest;
  bool sums_rows = false;
  int axis = nest_scored_axis(nest, &sums_rows), lead = schedule.lead, place = 0;
  if (axis < 0 || has_axis(search->stored, axis))
    return;
  AxisSet batch = batch_axes(nest) & search->stored & ~schedule.packed & ~axis_bit(lead);
  FOR_EACH_AXIS (outer, batch)
    move_axis(search, &schedule, outer, place++);
  if (lead >= 0)
    set_tile(search, &schedule, lead,
             rows_of(search, &schedule) * (sums_rows ? TRIPS : MATMUL_FOLDS));
  int64_t folds = lead < 0 ? 1 : ceil_div(schedule.tiles[lead], rows_of(search, &schedule));
  fill_tiles(search, &schedule, batch, sums_rows ? TRIPS / folds : 1);
  FOR_EACH_AXIS (other, nest_along(nest, NODE_CONTRACT) & ~axis_bit(axis))
    schedule.tiles[other] = nest->extents[other];
  schedule.psum_banks = sums_rows ? MATMUL_FOLDS / 2 : MATMUL_FOLDS;
  set_tile(search, &schedule, axis, BLOCK);
  AxisSet down = nest_along(nest, NODE_CONTRACT) & search->stored;
  if (sums_rows && nest_count(nest, NODE_STORE) > 1 && (down & axis_bit(lead))) {
    // Sums down the columns need all the rows, and a PSUM bank each.
    set_tile(search, &schedule, lead, nest->extents[lead]);
    fill_tiles(search, &schedule, batch & ~down, 1);
    set_tile(search, &schedule, axis, MATMUL_COLUMNS);
  } else if (sums_rows && lead >= 0 && nest->extents[axis] > BLOCK) {
    add_seed(search, seeds, &schedule);
    set_tile(search, &schedule, lead, BLOCK / 2); // all that a window shows them may be one block
  }
  add_seed(search, seeds, &schedule);
}

// Whether no one contracted axis comes near filling the partitions, as in a network's first layer.
static bool sums_short_axes(const LoopNest *nest) {
  AxisSet summed = nest_along(nest, NODE_CONTRACT);
  FOR_EACH_AXIS (axis, summed) {
    if (nest->extents[axis] > PARTITIONS / 4)
      return false;
  }
  return summed & (summed - 1);
}

static void add_layout_seeds(Search *search, Seeds *seeds, int lead, AxisSet packed) {
  const LoopNest *nest = &search->nest;
  Schedule plain = first_guess(search, lead, packed);
  plain.contraction_axes = sums_short_axes(nest) ? 2 : 1;
  add_seed(search, seeds, &plain);
  if (search->contractions) {
    add_sweep_seed(search, seeds, plain);
    Schedule kept[] = {with_resident(search, plain, true), with_resident(search, plain, false)};
    add_seed(search, seeds, &kept[0]);
    add_seed(search, seeds, &kept[1]);
  } else if (nest_along(nest, NODE_REDUCE)) {
    AxisSet along = nest_along(nest, NODE_REDUCE);
    plain.fold_across_partitions = true;
    int64_t budget = fill_tiles(search, &plain, along & (along - 1), TILE_ELEMENTS);
    budget = fill_tiles(search, &plain, search->stored & ~along, budget);
    set_tile(search, &plain, first_axis(along), PARTITIONS * budget);
    add_seed(search, seeds, &plain);
  }
}

// A reduced axis across the partitions throughout, unless it is the one along which loads run.
static void add_reduced_lead_seeds(Search *search, Seeds *seeds) {
  const LoopNest *nest = &search->nest;
  int finest = nest_finest_axis(nest, nest_axes(nest));
  FOR_EACH_AXIS (lead, search->contractions ? 0 : nest_along(nest, NODE_REDUCE)) {
    if (lead == finest || nest->extents[lead] < PARTITIONS / 4)
      continue;
    Schedule schedule = first_guess(search, lead, 0);
    schedule.fold_across_partitions = true;
    AxisSet row = axis_bit(finest);
    FOR_EACH (node, nest->nodes)
      row |= has_axis(node->along, lead) ? node->along : 0;
    int64_t points = 1;
    FOR_EACH_AXIS (axis, row)
      points *= schedule.tiles[axis];
    fill_tiles(search, &schedule, search->stored & ~nest_along(nest, NODE_REDUCE) & ~row,
               max64(1, 2 * TILE_ELEMENTS * PARTITIONS / points));
    add_seed(search, seeds, &schedule);
  }
}

// Columns across the partitions, 32 in each quadrant, and all of their rows kept on the chip.
static void add_quadrant_seeds(Search *search, Seeds *seeds) {
  enum { BLOCKS_IN_A_RUN = 2 };
  const LoopNest *nest = &search->nest;
  AxisSet columns = axis_bit(nest_quadrant_axis(nest)), rows = nest_along(nest, NODE_REDUCE);
  AxisSet others = search->stored & ~rows & ~columns;
  FOR_EACH_AXIS (lead, columns ? search->stored & ~columns : 0) {
    if (has_axis(rows, lead) && nest->extents[lead] > PARTITIONS / QUADRANT)
      continue;
    Schedule schedule = first_guess(search, lead, columns);
    schedule.fold_across_partitions = has_axis(rows, lead);
    set_tile(search, &schedule, lead, rows_of(search, &schedule));
    int64_t left = fill_tiles(search, &schedule, others & ~axis_bit(lead), BLOCKS_IN_A_RUN);
    fill_tiles(search, &schedule, rows & ~axis_bit(lead), LONGEST_ROW * left);
    schedule.resident = 1;
    add_seed(search, seeds, &schedule);
  }
}

// Each stored axis across the partitions: alone, and with small ones packed beside it.
static Seeds find_seeds(Search *search) {
  const LoopNest *nest = &search->nest;
  Seeds seeds = {0};
  for (int i = 0; i < CLIMBED_SEEDS; i++)
    seeds.best[i] = (Candidate){nest->schedule, INFINITY};
  FOR_EACH_AXIS (lead, search->stored)
    add_layout_seeds(search, &seeds, lead, 0);
  if (nest_volume(nest, search->stored) <= LONG_ROW || __builtin_popcount(search->stored) < 2)
    add_layout_seeds(search, &seeds, -1, 0);
  else if (search->contractions > 1 && __builtin_popcount(search->stored & ~batch_axes(nest)) == 1)
    add_sweep_seed(search, &seeds, first_guess(search, -1, 0)); // one query for each head
  add_reduced_lead_seeds(search, &seeds);
  add_quadrant_seeds(search, &seeds);
  FOR_EACH_AXIS (lead, search->stored) {
    AxisSet packed = 0;
    FOR_EACH_AXIS (axis, search->stored & ~(axis_bit(lead + 1) - 1)) {
      if (nest->extents[lead] < PARTITIONS && __builtin_popcount(packed) < MAX_PARTITION_AXES - 1 &&
          nest_volume(nest, packed | axis_bit(axis)) <= PARTITIONS / 2)
        add_layout_seeds(search, &seeds, lead, packed |= axis_bit(axis));
    }
    // Where all work is in the partitions' own rows, even an outer axis may fill the idle ones.
    if (lead == 1 && nest->extents[lead] % PARTITIONS && nest->extents[0] <= PARTITIONS / 2 &&
        !search->contractions && nest_count(nest, NODE_REDUCE))
      add_layout_seeds(search, &seeds, lead, axis_bit(0));
  }
  rank_seeds(search, &seeds);
  return seeds;
}

typedef struct Neighbours {
  const Schedule *origin;
  int count;
  int first_switch; // the moves from here on change no tile, and are the same in every round
  Schedule items[MOST_NEIGHBOURS];
} Neighbours;

static Schedule *add_neighbour(Neighbours *neighbours) {
  neighbours->items[neighbours->count] = *neighbours->origin;
  return &neighbours->items[neighbours->count++];
}

static void add_tile_moves(const Search *search, Neighbours *all) {
  const Schedule *origin = all->origin;
  FOR_EACH_AXIS (axis, nest_axes(&search->nest) & ~origin->packed) {
    int64_t tile = origin->tiles[axis];
    set_tile(search, add_neighbour(all), axis, tile * 2);
    set_tile(search, add_neighbour(all), axis, tile / 2);
    if (tile * 2 < search->nest.extents[axis])
      set_tile(search, add_neighbour(all), axis, search->nest.extents[axis]);
    if (has_axis(search->stored, axis) && tile < search->nest.extents[axis]) {
      move_axis(search, add_neighbour(all), axis, 0);
      move_axis(search, add_neighbour(all), axis, search->nest.axis_count - 1);
    }
    // A longer tile of one axis, paid for with shorter pieces of the sum.
    AxisSet fixed = nest_fixed_axes(&search->nest); // of which only the outermost is tiled
    int summed = fixed ? first_axis(fixed)
                       : last_axis(nest_along(&search->nest, NODE_CONTRACT) & ~search->stored);
    if (summed >= 0 && has_axis(search->stored, axis) && tile < search->nest.extents[axis]) {
      Schedule *traded = add_neighbour(all);
      set_tile(search, traded, axis, tile * 2);
      set_tile(search, traded, summed, origin->tiles[summed] / 2);
    }
  }
}

// A sum too deep for either operand to stay on the chip moves least with the most results in PSUM.
// Two banks are left for transposes.
static void add_streaming_move(const Search *search, Neighbours *all) {
  enum { FOLDS = 3, BANKS_IN_A_ROW = 2, DEEP_SUM = 4 * STREAMED_DEPTH };
  AxisSet summed = nest_along(&search->nest, NODE_CONTRACT);
  int lead = all->origin->lead, columns = last_axis(search->stored & ~axis_bit(lead));
  if (search->contractions != 1 || lead < 0 || columns < 0 || (summed & search->stored) ||
      nest_fixed_axes(&search->nest) || nest_volume(&search->nest, summed) < DEEP_SUM)
    return;
  Schedule *schedule = add_neighbour(all);
  schedule->resident = 0;
  schedule->psum_banks = FOLDS * BANKS_IN_A_ROW;
  set_tile(search, schedule, lead, FOLDS * rows_of(search, schedule));
  set_tile(search, schedule, columns, BANKS_IN_A_ROW * MATMUL_COLUMNS);
  fill_tiles(search, schedule, summed, STREAMED_DEPTH / 2);
}

static bool may_have_bias(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_MAP && (node->op == SCALAR_ADD || node->op == SCALAR_SUBTRACT) &&
        (nest_arg(nest, node, 0)->kind == NODE_CONTRACT ||
         nest_arg(nest, node, 1)->kind == NODE_CONTRACT))
      return true;
  }
  return false;
}

// The few choices on which it depends whether a norm keeps pace with the matmul before it.
static void add_pacing_moves(const Search *search, Neighbours *all) {
  AxisSet rows = search->stored & ~nest_along(&search->nest, NODE_REDUCE) & ~all->origin->packed;
  FOR_EACH_AXIS (axis, rows) {
    set_tile(search, add_neighbour(all), axis, all->origin->tiles[axis] * 2);
    set_tile(search, add_neighbour(all), axis, all->origin->tiles[axis] / 2);
  }
  add_neighbour(all)->engines = ENGINES_BIAS_ON_TENSOR;
  add_neighbour(all)->resident ^= 1;
}

// Of any one contraction.
static int most_summed_axes(const LoopNest *nest) {
  int most = 0;
  FOR_EACH (node, nest->nodes)
    if (node->kind == NODE_CONTRACT)
      most = (int)max64(most, __builtin_popcount(node->along));
  return most;
}

static void find_neighbours(const Search *search, Neighbours *all) {
  const Schedule *origin = all->origin;
  all->count = 0;
  if (search->only_paces) {
    add_pacing_moves(search, all);
    all->first_switch = all->count;
    return;
  }
  add_tile_moves(search, all);
  add_streaming_move(search, all);
  all->first_switch = all->count;
  for (int bit = 0; bit < 2 * search->contractions; bit++)
    add_neighbour(all)->resident ^= 1U << bit;
  if (search->contractions) {
    add_neighbour(all)->psum_banks =
        origin->psum_banks < MATMUL_FOLDS ? MATMUL_FOLDS : 2 * MATMUL_FOLDS;
    add_neighbour(all)->psum_banks = (origin->psum_banks + 1) / 2;
  }
  for (int axes = 1; axes <= min64(MAX_PARTITION_AXES, most_summed_axes(&search->nest)); axes++)
    add_neighbour(all)->contraction_axes = axes;
  if (nest_count(&search->nest, NODE_REDUCE))
    add_neighbour(all)->fold_across_partitions ^= true;
  if (!search->contractions && nest_count(&search->nest, NODE_REDUCE))
    add_neighbour(all)->resident ^= 1;
  if (!search->contractions) {
    add_neighbour(all)->invariant_in_psum ^= true;
    add_neighbour(all)->chains_in_psum ^= true;
    Schedule *chained = add_neighbour(all); // chains pass more tiles between the engines
    chained->chains_in_psum = true;
    if (origin->lead >= 0)
      set_tile(search, chained, origin->lead, origin->tiles[origin->lead] / 2);
  }
  if (search->options->target->has_fast_dma_transpose ||
      turns_transfers(&search->nest, origin->lead, origin->packed))
    add_neighbour(all)->transposes_by_dma ^= true;
  for (int choice = ENGINES_BALANCED; choice <= ENGINES_PREFER_VECTOR; choice++)
    add_neighbour(all)->engines = choice;
  if (may_have_bias(&search->nest))
    add_neighbour(all)->engines = ENGINES_BIAS_ON_TENSOR;
}

static bool schedules_equal(const Schedule *a, const Schedule *b) {
  return a->lead == b->lead && a->packed == b->packed &&
         !memcmp(a->tiles, b->tiles, sizeof a->tiles) &&
         !memcmp(a->order, b->order, sizeof a->order) &&
         a->contraction_axes == b->contraction_axes && a->psum_banks == b->psum_banks &&
         a->resident == b->resident && a->engines == b->engines &&
         a->invariant_in_psum == b->invariant_in_psum && a->chains_in_psum == b->chains_in_psum &&
         a->transposes_by_dma == b->transposes_by_dma &&
         a->fold_across_partitions == b->fold_across_partitions;
}

// NULL if no descent has met it.
static const Candidate *find_tried(const Search *search, const Schedule *schedule) {
  FOR_EACH (known, search->tried) {
    if (schedules_equal(&known->schedule, schedule))
      return known;
  }
  return NULL;
}

// Tries the moves that are idle, or those that are not. A switch is idle if it last changed no
// price.
static Candidate best_neighbour(Search *search, const Neighbours *all, Candidate origin,
                                bool *is_idle, bool takes_idle) {
  int first = search->tried.count, count = 0, taken[MOST_NEIGHBOURS];
  for (int i = 0; i < all->count; i++) {
    const Schedule *schedule = &all->items[i];
    if (schedules_equal(schedule, all->origin) ||
        takes_idle != (i >= all->first_switch && is_idle[i - all->first_switch]))
      continue;
    taken[count++] = i;
    if (!find_tried(search, schedule))
      PUSH(search->context, search->tried, (Candidate){*schedule});
  }
  if (first < search->tried.count)
    try_candidates(search, search->tried.items + first, search->tried.count - first);
  Candidate best = origin;
  for (const int *i = taken; i < taken + count; i++) {
    const Candidate *candidate = find_tried(search, &all->items[*i]);
    if (*i >= all->first_switch)
      is_idle[*i - all->first_switch] = candidate->ns == origin.ns;
    best = candidate->ns < fmin(best.ns, origin.ns * LEAST_GAIN) ? *candidate : best;
  }
  return best;
}

static Candidate climb(Search *search, Candidate best, int rounds) {
  Neighbours neighbours;
  bool is_idle[MOST_NEIGHBOURS] = {0};
  for (int round = 0; round < rounds && isfinite(best.ns) && best.ns > NEGLIGIBLE_NS; round++) {
    Candidate origin = best;
    neighbours.origin = &origin.schedule;
    find_neighbours(search, &neighbours);
    best = best_neighbour(search, &neighbours, origin, is_idle, false);
    if (best.ns == origin.ns)
      best = best_neighbour(search, &neighbours, origin, is_idle, true);
    if (best.ns == origin.ns)
      break;
  }
  return best;
}

static Search begin_search(Context *context, const LoopNest *nest, const CompileOptions *options) {
  return (Search){context, options, *nest, .stored = nest_store(nest)->axes,
                  .contractions = nest_count(nest, NODE_CONTRACT)};
}

static Candidate search_schedules(Context *context, const LoopNest *nest,
                                  const CompileOptions *options) {
  Search search = begin_search(context, nest, options);
  Seeds seeds = find_seeds(&search);
  Candidate best = seeds.best[0];
  for (int i = 0; i < min64(options->level, CLIMBED_SEEDS); i++) {
    if (i && seeds.best[i].ns > 2 * seeds.best[0].ns)
      break;
    Candidate climbed = climb(&search, seeds.best[i], MOST_ROUNDS);
    best = climbed.ns < best.ns ? climbed : best;
  }
  return best;
}

// Whether a transfer runs along another axis for a block's length, and so may have this one across
// the partitions as it is.
static bool is_slow_for_some(const LoopNest *nest, int axis) {
  FOR_EACH (node, nest->nodes) {
    bool is_transfer = node->kind == NODE_LOAD || node->kind == NODE_STORE;
    FOR_EACH_AXIS (other, is_transfer && has_axis(node->axes, axis) ? node->axes : 0) {
      if (other != axis && node->access->strides[other] == 1 && nest->extents[other] >= QUADRANT)
        return true;
    }
  }
  return false;
}

// Whether an indirect transfer has an index for each point of the axis. It takes one for each
// partition, so shorter rows would only make more transfers.
static bool picks_points(const LoopNest *nest, int axis) {
  FOR_EACH (node, nest->nodes) {
    bool is_indexed =
        node->kind == NODE_LOAD ? node->arg_count : node->kind == NODE_STORE && node->arg_count > 1;
    if (is_indexed && has_axis(nest_arg(nest, node, node->arg_count - 1)->axes, axis))
      return nest->extents[axis] < PARTITIONS * LONG_ROW / 4;
  }
  return false;
}

int64_t nest_row_length(const LoopNest *nest, int *axis) {
  AxisSet reduced = nest_along(nest, NODE_REDUCE), axes = nest_store(nest)->axes | reduced;
  AxisSet ordered = nest_ordered_axes(nest) & axes;
  if (nest_count(nest, NODE_CONTRACT) || nest_count(nest, NODE_TOP) || nest_copied_tensor(nest) ||
      (ordered & axis_bit(last_axis(axes))))
    return 0;
  axes &= ~ordered; // which never lie across partitions, but lengthen each one's work
  int64_t shortest = ordered ? LONG_ROW / 8 : LONG_ROW / 4;
  int64_t inner = 1; // short axes that lie inside each point of the long one
  for (; axes && inner * nest->extents[last_axis(axes)] < LONG_ROW / 4;
       axes &= ~axis_bit(last_axis(axes)))
    inner *= nest->extents[last_axis(axes)];
  *axis = last_axis(axes);
  if (*axis < 0 || nest_volume(nest, axes & ~axis_bit(*axis)) > PARTITIONS / 4 ||
      nest->extents[*axis] < (has_axis(reduced, *axis) ? 16 : 2) * LONG_ROW)
    return 0;
  if (!reduced && !ordered && (is_slow_for_some(nest, *axis) || picks_points(nest, *axis)))
    return 0;
  int64_t extent = nest->extents[*axis];
  // A long formula has room for only short tiles, and its pipeline would drain after each row.
  int64_t longest = LONGEST_ROW / (nest->nodes.count > LONG_FORMULA ? 2 : 1);
  int64_t wanted =
      min64(longest / inner, max64(ceil_div(extent, PARTITIONS), ceil_div(shortest, inner)));
  for (int64_t length = wanted; length <= 2 * wanted; length++) {
    if (extent % length == 0)
      return length;
    if (extent % (wanted - (length - wanted) / 2) == 0)
      return wanted - (length - wanted) / 2;
  }
  return wanted;
}

static double plan_as_split(Context *context, LoopNest *nest, const CompileOptions *options) {
  CachedPlan *plan = cached_plan(context, options->plans, nest);
  if (!plan->best.ns) {
    PoolMark mark = context_mark(context);
    plan->best = search_schedules(context, nest, options);
    context_rewind(context, mark);
  }
  nest->schedule = plan->best.schedule;
  return plan->best.ns;
}

double nest_plan(Context *context, LoopNest *nest, const CompileOptions *options) {
  LoopNest *forms[] = {
      nest_spread_rows(context, nest),
      options->target->has_fast_dma_transpose ? NULL : nest_cut_for_quadrants(context, nest)};
  int axis = 0;
  int64_t length = nest_row_length(nest, &axis);
  if (length)
    nest_split_in_order(nest, axis, length);
  double ns = plan_as_split(context, nest, options);
  for (int i = 0; i < COUNT_OF(forms); i++) {
    double form_ns = forms[i] ? plan_as_split(context, forms[i], options) : INFINITY;
    if (forms[i] && form_ns < ns)
      *nest = *forms[i];
    ns = fmin(ns, form_ns);
  }
  return ns;
}

double nest_best_cost(Context *context, const LoopNest *nest, const CompileOptions *options) {
  PoolMark mark = context_mark(context);
  double ns = nest_plan(context, nest_clone(context, nest), options);
  context_rewind(context, mark);
  return ns;
}

double nest_price(Context *context, const LoopNest *nest, const CompileOptions *options) {
  Candidate *known = &cached_plan(context, options->plans, nest)->last_priced;
  if (!known->ns || !schedules_equal(&known->schedule, &nest->schedule)) {
    Search search = begin_search(context, nest, options);
    *known = try_schedule(&search, &nest->schedule);
  }
  return known->ns;
}

// Cuts the axes that merely repeat the work down to a few tiles each.
static void shorten(LoopNest *nest) {
  AxisSet repeating =
      nest_store(nest)->axes & ~nest->schedule.packed & ~nest_along(nest, NODE_REDUCE);
  FOR_EACH_AXIS (axis, repeating) {
    if (axis != nest->schedule.lead)
      nest->extents[axis] =
          min64(nest->extents[axis], REHEARSED_TILES * nest->schedule.tiles[axis]);
  }
}

bool nest_needs_rehearsal(const LoopNest *nest) {
  static const int64_t LEAST_PRODUCTS = INT64_C(1) << 30; // of a matmul with a norm after it
  int contractions = nest_count(nest, NODE_CONTRACT);
  // Its passes over the rows take turns, where a price has them overlap.
  if (nest->schedule.packed && nest->schedule.packed == axis_bit(nest_quadrant_axis(nest)))
    return nest->schedule.resident;
  return nest_count(nest, NODE_REDUCE) &&
         (contractions > 1 ||
          (contractions && nest_volume(nest, nest_axes(nest)) >= LEAST_PRODUCTS));
}

void nest_rehearse(Context *context, LoopNest *nest, const CompileOptions *options) {
  CachedPlan *plan = cached_plan(context, options->plans, nest);
  if (!plan->rehearsed.ns) {
    Search search = begin_search(context, nest, options);
    search.only_paces = search.contractions == 1;
    if (!search.only_paces) {
      search.size_penalty = search.contractions ? CROWDING : 0;
      shorten(&search.nest);
    }
    plan->rehearsed = try_schedule(&search, &nest->schedule);
    search.price_limit = DOUBTFUL * plan->rehearsed.ns;
    if (plan->rehearsed.ns > SHORTEST_REHEARSAL_NS && plan->rehearsed.ns < LONGEST_REHEARSAL_NS)
      plan->rehearsed = climb(&search, try_schedule(&search, &nest->schedule), 2);
  }
  nest->schedule = plan->rehearsed.schedule;
}

void nest_autotune(Context *context, LoopNest *nest, const CompileOptions *options) {
  CachedPlan *plan = cached_plan(context, options->plans, nest);
  if (!plan->tuned.ns) {
    Search search = begin_search(context, nest, options);
    search.price_limit = HOPELESS * plan->best.ns;
    plan->tuned = climb(&search, try_schedule(&search, &nest->schedule), MOST_ROUNDS / 2);
  }
  nest->schedule = plan->tuned.schedule;
}
