// Skipping trips and stretches. The reference is the same program with every instruction simulated.
#include "bircodegen/bir/errors.h"
#include "sim/errors.h"
#include "tests/sim/timing/script.h"

enum { TRIPS = 100000 };

static int64_t simulated, represented;

static void count_slice(void *data, const SimSlice *slice) {
  (void)data;
  simulated++;
  represented += 1 + slice->repeats;
}

static void allow_skip(void *data, double from_ns, double period_ns, int64_t periods) {
  (void)data, (void)from_ns, (void)period_ns, (void)periods;
}

static int repeated_stretches;

static void count_repeat(void *data, const BirBlock *skipped, const BirBlock *earlier, double ns) {
  (void)data, (void)earlier, (void)ns;
  repeated_stretches++;
  represented += 1 + skipped->items[0]->loop.axis->ub->constant;
}

// Returns the share of the instructions that it simulated.
static double expect_same_with_skips(Script *s) {
  s->options.hooks = (SimHooks){.on_slice = count_slice};
  EXPECT_CODE(s, estimate, "ok");
  SimReport whole = s->report;
  s->options.hooks.on_skip = allow_skip;
  s->options.hooks.on_repeat = count_repeat;
  simulated = represented = 0;
  EXPECT_CODE(s, estimate, "ok");
  cr_expect_eq(s->report.time_ns, whole.time_ns);
  for (int core = 0; core < s->module.cores; core++)
    cr_expect_eq(s->report.cores[core].time_ns, whole.cores[core].time_ns);
  cr_expect_eq(s->report.instructions, whole.instructions);
  cr_expect_eq(represented, whole.instructions);
  cr_expect_eq(s->report.flops, whole.flops);
  cr_expect_eq(s->report.hbm_read_bytes, whole.hbm_read_bytes);
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    cr_expect_float_eq(s->report.busy_ns[engine], whole.busy_ns[engine], 1e-9 * whole.time_ns);
  return (double)simulated / (double)whole.instructions;
}

static void long_matmuls(Script *s, int cores, int64_t trips) {
  s->module.cores = cores;
  begin_loop(s, number(s, trips));
  EMIT(s, MATMUL, TENSOR, fresh(s, MEMORY_PSUM, DTYPE_F32, 128, 512),
       fresh(s, MEMORY_SBUF, DTYPE_BF16, 128, 512), fresh(s, MEMORY_SBUF, DTYPE_BF16, 128, 128));
}

Test(repeat, throttled_cores_and_chips_keep_their_times) {
  Script *s = script("inf2");
  long_matmuls(s, 1, 4L * TRIPS);
  cr_expect_lt(expect_same_with_skips(s), 0.5);
  s = script("trn2");
  long_matmuls(s, 8, TRIPS);
  cr_expect_lt(expect_same_with_skips(s), 0.5);
}

Test(repeat, a_tensor_engine_that_cools_on_each_trip_keeps_its_time) {
  for (int64_t elements = 2048; elements <= 8192; elements *= 2) {
    Script *s = script("trn2");
    const AffineExpr *trip = begin_loop(s, number(s, TRIPS));
    IsaOperand pause = fresh(s, MEMORY_SBUF, DTYPE_F32, 128, elements);
    signals(s, fill(s, ENGINE_VECTOR, pause, 1), 0);
    BirInstruction *product = EMIT(s, MATMUL, TENSOR, fresh(s, MEMORY_PSUM, DTYPE_F32, 128, 512),
                                   fresh(s, MEMORY_SBUF, DTYPE_BF16, 128, 512),
                                   fresh(s, MEMORY_SBUF, DTYPE_BF16, 128, 128));
    waits(s, product, 0, 0)->waits.items->value = affine_offset(s->context, trip, 1);
    cr_expect_lt(expect_same_with_skips(s), 0.5, "%d elements", (int)elements);
  }
}

typedef struct Pipeline {
  const AffineExpr *trip;
  IsaInstruction *load;
} Pipeline;

// Loads a row for each trip into one of three buffers, which Vector then uses.
static Pipeline pipeline(Script *s, int64_t trips, int64_t hbm_rows) {
  enum { BUFFERS = 3, USED = BUFFERS, LENGTH = 256 };
  Context *context = s->context;
  IsaOperand from = rows(s, tile(s, MEMORY_HBM, DTYPE_F32, hbm_rows * LENGTH), 1, LENGTH);
  IsaOperand buffer =
      rows(s, tile(s, MEMORY_SBUF, DTYPE_F32, (int64_t)BUFFERS * LENGTH), 1, LENGTH);
  const AffineExpr *i = begin_loop(s, number(s, trips)), *turn = affine_modulo(context, i, BUFFERS);
  from.access.offset = affine_scale(context, i, LENGTH);
  buffer.access.offset = affine_scale(context, turn, LENGTH);
  BirInstruction *load = waits(s, signals(s, dma(s, 0, buffer, from), 0), USED, 0);
  load->waits.items->value =
      affine_max(context, number(s, 0), affine_offset(context, i, 1 - BUFFERS));
  load->update.semaphore = turn;
  BirInstruction *use = waits(s, signals(s, fill(s, ENGINE_VECTOR, buffer, 1), USED), 0, 0);
  const AffineExpr *round = affine_offset(context, affine_floor_div(context, i, BUFFERS), 1);
  use->waits.items[0] = (BirWait){turn, affine_scale(context, round, 16)};
  return (Pipeline){i, &load->isa};
}

Test(repeat, rotating_buffers_keep_their_times) {
  Script *s = script("trn1");
  pipeline(s, TRIPS, TRIPS);
  cr_expect_lt(expect_same_with_skips(s), 0.5);
}

Test(repeat, a_change_in_the_middle_of_a_loop_is_not_skipped) {
  for (int change = 0; change < 3; change++) {
    Script *s = script("trn1");
    Context *context = s->context;
    Pipeline loop = pipeline(s, TRIPS, TRIPS);
    const AffineExpr *shorter[] = {
        affine_max(context, affine_offset(context, loop.trip, -TRIPS / 2), number(s, 0)),
        affine_floor_div(context, loop.trip, TRIPS / 3),
        affine_floor_div(context, affine_modulo(context, loop.trip, 30011), 30010)};
    const AffineExpr *count =
        affine_sub(context, number(s, 256), affine_min(context, shorter[change], number(s, 200)));
    loop.load->ins[0].access.dims[1].count = loop.load->outs[0].access.dims[1].count = count;
    cr_expect_lt(expect_same_with_skips(s), 0.9, "change %d", change);
  }
}

Test(repeat, a_late_fault_is_still_found) {
  Script *s = script("trn1");
  s->options.hooks.on_slice = NULL;
  pipeline(s, 100L * TRIPS, 60L * TRIPS);
  EXPECT_CODE(s, estimate, NCC_BIR_OUT_OF_RANGE);
}

Test(repeat, only_what_is_simulated_counts_against_the_default_limit) {
  Script *s = script("trn1");
  s->options.hooks.on_slice = NULL;
  long_matmuls(s, 1, 10000000000);
  EXPECT_CODE(s, estimate, "ok");
  cr_expect_eq(s->report.instructions, 10000000000);
  s->options.instruction_limit = 1000000000;
  EXPECT_CODE(s, estimate, NCC_TOO_MANY_INSTRUCTIONS);
}

// A loop of matmuls, and a barrier.
static void stretch(Script *s, int64_t trips, int64_t columns, const int operands[3]) {
  begin_loop(s, number(s, trips));
  EMIT(s, MATMUL, TENSOR, rows(s, operands[0], 128, columns), rows(s, operands[1], 128, columns),
       rows(s, operands[2], 128, 128));
  s->block = &s->module.body;
  bare(s, OPCODE_ALL_ENGINE_BARRIER, ENGINE_ALL);
}

// Returns how many of 200 stretches it skipped. Every seventh has the odd trips and columns.
static int expect_same_stretches(const char *target, int64_t odd_trips, int64_t odd_columns) {
  Script *s = script(target);
  int operands[] = {tile(s, MEMORY_PSUM, DTYPE_F32, 512), tile(s, MEMORY_SBUF, DTYPE_BF16, 512),
                    tile(s, MEMORY_SBUF, DTYPE_BF16, 128)};
  for (int i = 1; i <= 200; i++)
    stretch(s, i % 7 ? 1500 : odd_trips, i % 7 ? 512 : odd_columns, operands);
  repeated_stretches = 0;
  expect_same_with_skips(s);
  return repeated_stretches;
}

// Power is limited only once the credit is spent, so the first stretches are unlike the rest.
Test(repeat, stretches_between_barriers_keep_their_times) {
  cr_expect_gt(expect_same_stretches("inf2", 1500, 512), 150);
  cr_expect_gt(expect_same_stretches("trn1", 1500, 512), 150);
}

Test(repeat, a_stretch_that_is_nearly_the_same_takes_its_own_time) {
  cr_expect_gt(expect_same_stretches("trn1", 1501, 512), 100);
  cr_expect_gt(expect_same_stretches("trn1", 1500, 511), 100);
}
