#include "isel/pipeline/forecast.h"

#include <math.h>

#include "isel/cost.h"
#include "support/numeric.h"

// The trips that are played, beyond those that fill the pipeline.
enum { STEADY_TRIPS = 4, MOST_TRIPS = LAST_STAGE + STEADY_TRIPS };

enum { MOST_BANKS = 16 };

// What runs in order: the engines, the loads, and the stores.
enum { LANE_STORES = ENGINE_COUNT, LANE_COUNT };
// What can be saturated: the engines, DMA as a whole, and the ports that engines share on v2.
enum { PORT_SBUF = ENGINE_COUNT, PORT_PSUM, RESOURCE_COUNT };

typedef struct TileState {
  const Site *loop; // where it rotates
  int buffers;
  double written[MOST_TRIPS], released[MOST_TRIPS]; // by trip
  unsigned banks;                                   // those of PSUM that it takes, if known
} TileState;

typedef struct Touch {
  TileState *tile;
  int tensor;
  bool is_write;
} Touch;

typedef struct TimedWork {
  InstructionCost cost;
  int lane;
  unsigned resources; // a bit for each
  int touch_count;
  Touch touches[ISA_MAX_INS + ISA_MAX_OUTS];
  // Over all its executions in the statement last played, from that statement's start.
  double first_start, last_end, busy_ns;
} TimedWork;

// The state of the engines and of PSUM, while a body is played.
typedef struct PlayState {
  double lanes[LANE_COUNT];
  double bank_released[MOST_BANKS];
  const TileState *bank_user[MOST_BANKS];
} PlayState;

// A statement's start within its parent.
typedef struct Starts {
  double first, last, stall;
} Starts;

struct Forecaster {
  const Function *function;
  const Sites *sites;
  const int *spares;
  TileState *tiles; // by Tensor.id
  TimedWork *work;  // by instruction position
  Starts *starts;   // by Stmt.id
};

// The statement directly in `site` that holds an instruction; NULL past its end.
static const Site *inner_at(const Forecaster *self, const Site *site, int position) {
  return position < site->end ? site_within(self->sites->instructions.items[position], site) : NULL;
}

static TimedWork describe(const Function *function, const IsaInstruction *isa, TileState *tiles,
                          const Target *target) {
  TimedWork work = {instruction_cost(function, isa, target), isa->engine, 1U << isa->engine};
  FOR_EACH_ACCESS (pattern, i, isa) {
    if (pattern_space(function, pattern) != MEMORY_HBM)
      work.touches[work.touch_count++] =
          (Touch){&tiles[pattern->tensor], pattern->tensor, i >= isa->in_count};
    else if (i >= isa->in_count && isa->engine == ENGINE_DMA)
      work.lane = LANE_STORES;
  }
  bool is_vector = isa->engine == ENGINE_VECTOR;
  if (!target->has_own_ports && (is_vector || isa->engine == ENGINE_GPSIMD))
    work.resources |= 1U << PORT_SBUF;
  if (!target->has_own_ports && (is_vector || isa->engine == ENGINE_SCALAR) && work.cost.uses_psum)
    work.resources |= 1U << PORT_PSUM;
  return work;
}

// Whether an instruction runs at one point of the loops around it, which `random` picks.
static bool runs_at_sample(const Site *site, const AffineValues *values, uint32_t *random) {
  const Site *parent = site->parent;
  if (!site->loop)
    return true;
  if (!runs_at_sample(parent, values, random))
    return false;
  if (parent->stmt->kind == STMT_BRANCH) {
    const AffinePredicate *predicate = &parent->stmt->branch.condition.predicate;
    int64_t value = affine_evaluate(predicate->expr, values);
    return (predicate->is_equality ? value == 0 : value >= 0) == (site->side == 0);
  }
  if (parent->stmt->kind != STMT_LOOP)
    return true;
  const AffineAxis *axis = parent->stmt->loop.axis;
  *random = *random * 1664525U + 1013904223U;
  int64_t value =
      affine_evaluate(axis->lb, values) + (*random >> 16) % parent->trips * axis->stride;
  ((int64_t *)values->axes)[axis->id] = value;
  return parent->is_dynamic || value < affine_evaluate(axis->ub, values);
}

// Guards and triangular loops are taken to thin an instruction's work evenly over all trips.
static double share_of_trips(const Site *site, const AffineValues *values) {
  enum { SAMPLES = 64 };
  const Site *inner = site;
  while (inner->loop && inner->parent->is_exact)
    inner = inner->parent;
  uint32_t random = 1;
  int runs = 0;
  for (int i = 0; inner->loop && i < SAMPLES; i++)
    runs += runs_at_sample(site, values, &random);
  return inner->loop ? (double)max64(1, runs) / SAMPLES : 1;
}

Forecaster *forecaster_create(Context *context, const Function *function, const Sites *sites,
                              const int *spares, const Twins *twins, const Target *target) {
  Forecaster *self = NEW(context, Forecaster);
  *self = (Forecaster){function,
                       sites,
                       spares,
                       NEW_ARRAY(context, TileState, function->tensors.count),
                       NEW_ARRAY(context, TimedWork, sites->instructions.count),
                       NEW_ARRAY(context, Starts, function->stmt_count)};
  TileState *tiles = self->tiles;
  for (int i = 0; i < function->tensors.count; i++)
    tiles[i].loop = sites->tensors[i].loop;
  AffineValues values = {NEW_ARRAY(context, int64_t, function->axis_count),
                         NEW_ARRAY(context, int64_t, REGISTER_COUNT)};
  FOR_EACH (site, sites->instructions) {
    if (!(*site)->loop)
      continue;
    TimedWork *work = &self->work[(*site)->first];
    const Site *original = original_of(twins, *site);
    *work = describe(function, &(*site)->stmt->instruction, tiles, target);
    if (original) {
      work->cost = self->work[original->first].cost;
      continue;
    }
    double share = share_of_trips(*site, &values);
    work->cost.busy_ns *= share;
    work->cost.delay_ns *= share;
  }
  return self;
}

static void reset_tiles(const Forecaster *self, const Site *site) {
  for (const TimedWork *work = self->work + site->first; work < self->work + site->end; work++) {
    for (const Touch *touch = work->touches; touch < work->touches + work->touch_count; touch++) {
      TileState *tile = touch->tile;
      for (int trip = 0; trip < MOST_TRIPS; trip++)
        tile->written[trip] = tile->released[trip] = -INFINITY;
      if (tile->loop != site || !touch->is_write)
        continue;
      int spare = self->spares[touch->tensor];
      tile->buffers =
          spare < 0 ? max64(1, self->function->tensors.items[touch->tensor]->placement.buffers)
                    : stages_spanned(&self->sites->tensors[touch->tensor]) + spare;
    }
  }
}

// How many trips of a loop pass before a tile's buffer is filled again. One that rotates in an
// inner loop holds up the outer one only if it has no second buffer.
static int trips_apart(const TileState *tile, const Site *loop) {
  if (tile->loop == loop)
    return tile->buffers;
  return tile->loop && tile->buffers == 1 && tile->loop->depth > loop->depth ? 1 : MOST_TRIPS;
}

// The earliest start of one trip of a statement in `parent`.
static double earliest_start(const Forecaster *self, const Site *site, const Site *parent, int trip,
                             const PlayState *machine) {
  double for_lanes = -INFINITY, for_data = -INFINITY, for_room = -INFINITY;
  for (const TimedWork *work = self->work + site->first; work < self->work + site->end; work++) {
    for_lanes = later(for_lanes, machine->lanes[work->lane] - work->first_start);
    for (const Touch *touch = work->touches; touch < work->touches + work->touch_count; touch++) {
      const TileState *tile = touch->tile;
      if (!touch->is_write)
        for_data = later(for_data, tile->written[trip] - work->first_start);
      else if (trip >= trips_apart(tile, parent))
        for_room =
            later(for_room, tile->released[trip - trips_apart(tile, parent)] - work->first_start);
      for (unsigned banks = touch->is_write ? tile->banks : 0; banks; banks &= banks - 1) {
        int bank = __builtin_ctz(banks);
        if (machine->bank_user[bank] && machine->bank_user[bank] != tile)
          for_room = later(for_room, machine->bank_released[bank] - work->first_start);
      }
    }
  }
  if (site->first < site->end && self->work[site->first].lane != LANE_STORES)
    self->starts[site->stmt->id].stall = for_data - for_lanes;
  return later(0, later(for_lanes, later(for_data, for_room)));
}

// Returns when the statement ends.
static double play_trip(Forecaster *self, const Site *site, const Site *parent, int trip,
                        PlayState *machine) {
  double start = earliest_start(self, site, parent, trip, machine), end = 0;
  Starts *starts = &self->starts[site->stmt->id];
  starts->first = trip ? starts->first : start;
  starts->last = start;
  for (const TimedWork *work = self->work + site->first; work < self->work + site->end; work++) {
    double own_end = start + work->last_end, done = own_end + work->cost.delay_ns;
    machine->lanes[work->lane] = later(machine->lanes[work->lane], own_end);
    end = later(end, own_end);
    for (const Touch *touch = work->touches; touch < work->touches + work->touch_count; touch++) {
      TileState *tile = touch->tile;
      if (touch->is_write)
        tile->written[trip] = later(tile->written[trip], done);
      tile->released[trip] = later(tile->released[trip], done);
      for (unsigned banks = tile->banks; banks; banks &= banks - 1) {
        int bank = __builtin_ctz(banks);
        machine->bank_released[bank] = later(machine->bank_released[bank], done);
        machine->bank_user[bank] = tile;
      }
    }
  }
  return end;
}

// The time per trip that the busiest engine or port needs.
static double busiest(const Forecaster *self, const Site *site) {
  double busy[RESOURCE_COUNT] = {0}, most = 0;
  for (const TimedWork *work = self->work + site->first; work < self->work + site->end; work++)
    for (unsigned bits = work->resources; bits; bits &= bits - 1)
      most = later(most, busy[__builtin_ctz(bits)] += work->busy_ns);
  return most;
}

// Returns the time per trip once the pipeline is full.
static double play_trips(Forecaster *self, const Site *site, int trips, int stages) {
  PlayState state = {0}, *machine = &state;
  double ends[MOST_TRIPS + LAST_STAGE] = {0};
  reset_tiles(self, site);
  for (int step = 0; step < trips + stages; step++) {
    for (const Site *inner = inner_at(self, site, site->first); inner;
         inner = inner_at(self, site, inner->end)) {
      int trip = step - (stages ? inner->stmt->stage : 0);
      if (trip >= 0 && trip < trips)
        ends[step] = later(ends[step], play_trip(self, inner, site, trip, machine));
    }
  }
  return trips > 2 ? (ends[trips - 1] - ends[trips - 3]) / 2 : 0;
}

static void play(Forecaster *self, const Site *site);

// The sides of a branch are played one after the other, each with its share of the trips.
static void play_body(Forecaster *self, const Site *site) {
  bool is_loop = site->stmt->kind == STMT_LOOP;
  int stages = is_loop ? last_stage(&site->stmt->loop) : 0;
  double trips = is_loop ? (double)min64(site->trips, 1 << 16) : 1;
  int played = (int)fmin(trips, stages + STEADY_TRIPS);
  for (const Site *inner = inner_at(self, site, site->first); inner;
       inner = inner_at(self, site, inner->end))
    play(self, inner);
  double period = play_trips(self, site, played, stages);
  double extra = trips > played ? (trips - played) * later(period, busiest(self, site)) : 0;
  for (const Site *inner = inner_at(self, site, site->first); inner;
       inner = inner_at(self, site, inner->end)) {
    const Starts *starts = &self->starts[inner->stmt->id];
    for (TimedWork *work = self->work + inner->first; work < self->work + inner->end; work++) {
      work->first_start += starts->first;
      work->last_end += starts->last + extra;
      work->busy_ns *= trips;
    }
  }
}

static void play(Forecaster *self, const Site *site) {
  if (site->stmt->kind == STMT_INSTRUCTION) {
    TimedWork *work = &self->work[site->first];
    work->first_start = 0;
    work->last_end = work->busy_ns = work->cost.busy_ns;
  } else {
    play_body(self, site);
  }
}

double forecast(Forecaster *self, const Site *loop) {
  double end = 0;
  play(self, loop);
  for (const TimedWork *work = self->work + loop->first; work < self->work + loop->end; work++)
    end = later(end, work->last_end);
  return later(1, end);
}

void forecast_banks(Forecaster *self, const Tensor *tile, int64_t first, int64_t count) {
  self->tiles[tile->id].banks = first + count <= MOST_BANKS ? ((1U << count) - 1) << first : 0;
}

double forecast_stall(const Forecaster *self, const Site *site) {
  return self->starts[site->stmt->id].stall;
}
