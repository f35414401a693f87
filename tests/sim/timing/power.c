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
