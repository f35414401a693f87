// Throttling.
#include "tests/sim/timing/script.h"

enum { MATMULS = 100000 };

// The TFLOP/s of each core over a long run of bf16 matmuls of `depth` x 128 x 512.
static double sustained_rate(Script *s, int cores, int depth) {
  IsaOperand product = fresh(s, MEMORY_PSUM, DTYPE_F32, 128, 512);
  IsaOperand moving = fresh(s, MEMORY_SBUF, DTYPE_BF16, depth, 512);
  IsaOperand stationary = fresh(s, MEMORY_SBUF, DTYPE_BF16, depth, 128);
  s->module.cores = cores;
  begin_loop(s, affine_constant(s->context, MATMULS));
  s->options.hooks.on_slice = NULL;
  EMIT(s, MATMUL, TENSOR, product, moving, stationary);
  EXPECT_CODE(s, estimate, "ok");
  return 2.0 * depth * 128 * 512 * MATMULS / s->report.time_ns / 1e3;
}

// Measured in pantheongpu/pantheonneuron, docs/inf2_sustains_less_than_trn1.md.
Test(power, a_long_matmul_runs_at_the_measured_rates) {
  cr_expect_float_eq(sustained_rate(script("trn1"), 1, 128), 78.6, 1);
  cr_expect_float_eq(sustained_rate(script("inf2"), 1, 128), 56.85, 1);
}

Test(power, light_work_and_an_unthrottled_target_run_at_the_clock) {
  double peak = 2.0 * 128 * 128 * 512 / (512 + 14) * 2.8 / 1e3;
  cr_expect_float_eq(sustained_rate(script("inf2"), 1, 64), peak / 2, 0.1);
  Script *s = script("inf2");
  s->target.throttling = 0;
  double unthrottled = sustained_rate(s, 1, 128); // the macro evaluates its arguments twice
  cr_expect_float_eq(unthrottled, peak, 0.1);
}

Test(power, the_cores_of_a_chip_share_its_budget) {
  double peak = 2.0 * 128 * 128 * 2.4 / 1e3;
  cr_expect_gt(sustained_rate(script("trn2"), 2, 128), 0.95 * peak);
  double share = sustained_rate(script("trn2"), 8, 128) / peak;
  cr_expect(share > 0.63 && share < 0.79, "%g", share);
  cr_expect_float_eq(sustained_rate(script("trn2"), 16, 128) / peak, share, 1e-6);
}

static BirInstruction *matmul(Script *s, int64_t columns) {
  return EMIT(s, MATMUL, TENSOR, rows(s, 0, columns, 512), rows(s, 1, 128, 512),
              rows(s, 2, 128, columns));
}

static Script *script_with_tiles(const char *target) {
  Script *s = script(target);
  tile(s, MEMORY_PSUM, DTYPE_F32, 512);
  tile(s, MEMORY_SBUF, DTYPE_BF16, 512);
  tile(s, MEMORY_SBUF, DTYPE_BF16, 128);
  return s;
}

// How much later than at the clock two bursts of matmuls end, with a pause between them.
static double lost_to_warming(const char *target, double pause_ns) {
  enum { BURST = 100 };
  Script *s = script_with_tiles(target);
  s->target.semaphore_ns = pause_ns;
  for (int i = 0; i < 2 * BURST; i++) {
    BirInstruction *instruction = matmul(s, 128);
    if (i == BURST - 1)
      signals(s, instruction, 0);
    if (i == BURST)
      waits(s, instruction, 0, 1);
  }
  EXPECT_CODE(s, estimate, "ok");
  SimReport throttled = s->report;
  s->target.throttling = 0;
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(throttled.busy_ns[ENGINE_TENSOR], s->report.busy_ns[ENGINE_TENSOR]);
  return throttled.time_ns - s->report.time_ns;
}

// 6.8 us at half the rate lose 3.4 us, give or take the matmul in which they end.
Test(power, an_idle_tensor_engine_starts_at_half_its_rate) {
  double short_pause = lost_to_warming("trn2", 2000), long_pause = lost_to_warming("trn2", 6000);
  cr_expect_float_eq(short_pause, 3400, 220);
  cr_expect_float_eq(long_pause, 2 * 3400, 2 * 220);
  EXPECT_NEAR(lost_to_warming("trn1", 6000), 0);
}

Test(power, matmuls_on_parts_of_a_cold_array_still_overlap) {
  Script *s = script_with_tiles("trn2");
  for (int part = 0; part < 2; part++) {
    IsaInstruction *isa = &matmul(s, 64)->isa;
    isa->attributes.matmul.columns = (ArrayRange){64 * part, 64};
    isa->outs[0] = shifted(s, isa->outs[0], 64L * part, 0);
  }
  EXPECT_CODE(s, estimate, "ok");
  double load_cycles = 60 + 64;
  EXPECT_NEAR(s->report.time_ns, (2 * load_cycles + 2 * (512 + 14) + 384) / 2.4);
}
