#include <float.h>

#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn3"); }
TestSuite(machine_selection, .init = start, .fini = rig_stop);

Test(machine_selection, int32_fills_and_patterns_are_exact) {
  IsaOperand tile = sbuf(DTYPE_I32, 2, 4);
  HostArray filled = save(emit(OPCODE_MEMSET, ENGINE_VECTOR, PLAIN,
                               OF(integer(DTYPE_I32, 16777217)), OF(sbuf(DTYPE_I32, 1, 2))));
  emit(OPCODE_IOTA, ENGINE_GPSIMD,
       WITH(.index = {affine_constant(rig.context, 1 << 30), {100, -10, 1}}), OF({0}),
       OF(VIEW(tile, 0, 1, 2, 1, 2, 2, 2)));
  HostArray pattern = save(tile);
  rig_run();
  double base = 1 << 30;
  EXPECT(filled, 16777217, 16777217);
  EXPECT(pattern, base, base - 10, base + 1, base - 9, base + 100, base + 90, base + 101,
         base + 91);
}

Test(machine_selection, affine_select_masks_a_triangle) {
  enum { ROWS = 128, COUNT = 77 };
  double *x = random_values(DTYPE_BF16, ROWS * COUNT, 4);
  IsaOperand tile = load(DTYPE_BF16, ROWS, COUNT, x);
  HostArray masked =
      save(emit(OPCODE_AFFINE_SELECT, ENGINE_GPSIMD,
                WITH(.index = {affine_constant(rig.context, -3), {1, -1}, ALU_GREATER_EQUAL}),
                OF(tile, real(-INFINITY)), OF(tile)));
  rig_run();
  for (int i = 0; i < ROWS * COUNT; i++)
    x[i] = i / COUNT - i % COUNT >= 3 ? x[i] : -INFINITY;
  expect_values(masked, x, ROWS * COUNT);
}

Test(machine_selection, predicated_copies_keep_bits) {
  IsaOperand out = ROW(DTYPE_I32, 1, 2, 3), mask = ROW(DTYPE_U8, 7, 0, 1);
  HostArray taken = save(emit(OPCODE_COPY_PREDICATED, ENGINE_VECTOR, PLAIN,
                              OF(ROW(DTYPE_I32, -1, -2, 16777217), mask), OF(out)));
  HostArray reversed = save(emit(OPCODE_COPY_PREDICATED, ENGINE_VECTOR,
                                 WITH(.reverse_predicate = true), OF(real(9), mask), OF(out)));
  rig_run();
  EXPECT(taken, -1, 2, 16777217);
  EXPECT(reversed, -1, 9, 16777217);
}

Test(machine_selection, selects_reduce_by_maximum) {
  IsaOperand x = ROW(DTYPE_F32, 5, 1, 2, 9), out = sbuf(DTYPE_F32, 1, 4),
             most = sbuf(DTYPE_F32, 1, 1);
  HostArray chosen =
      save(emit(OPCODE_SELECT_REDUCE, ENGINE_VECTOR,
                WITH(.alu = {.reverse0 = true, .accumulator = ACCUMULATOR_ZERO_ACCUMULATE}),
                OF(x, ROW(DTYPE_U8, 0, 0, 1, 1), real(-7)), OF(out, most)));
  HostArray first = save(most);
  IsaAttributes range =
      WITH(.alu = {ALU_GREATER, ALU_LESS_EQUAL, .accumulator = ACCUMULATOR_ZERO_ACCUMULATE,
                   .range_start = affine_constant(rig.context, 10)});
  HostArray within =
      save(emit(OPCODE_RANGE_SELECT, ENGINE_VECTOR, range,
                OF(x, ROW(DTYPE_F32, 10), ROW(DTYPE_F32, 12), real(-FLT_MAX)), OF(out, most)));
  HostArray second = save(most);
  rig_run();
  EXPECT(chosen, 5, 1, -7, -7);
  EXPECT(first, 5);
  EXPECT(within, -FLT_MAX, 1, 2, -FLT_MAX);
  EXPECT(second, 2);
}

static double mean(HostArray array) {
  double sum = 0;
  for (int64_t i = 0; i < shape_elements(&array.shape); i++)
    sum += value_at(array, i);
  return sum / (double)shape_elements(&array.shape);
}

static HostArray draw_after_seed(int seed) {
  emit(OPCODE_RANDOM_SEED, ENGINE_VECTOR, PLAIN, OF(ROW(DTYPE_U32, seed)), OF({0}));
  return save(emit(OPCODE_RANDOM, ENGINE_VECTOR, PLAIN, OF({0}), OF(sbuf(DTYPE_U8, 128, 100))));
}

Test(machine_selection, random_numbers_follow_their_seed_and_distribution) {
  HostArray first = draw_after_seed(1), other = draw_after_seed(2), again = draw_after_seed(1);
  IsaOperand tile = sbuf(DTYPE_F32, 128, 100);
  HostArray uniform =
      save(emit(OPCODE_RANDOM, ENGINE_VECTOR, PLAIN, OF(real(2), real(6)), OF(tile)));
  emit(OPCODE_MEMSET, ENGINE_VECTOR, PLAIN, OF(real(1)), OF(tile));
  HostArray kept = save(emit(OPCODE_DROPOUT, ENGINE_VECTOR, PLAIN, OF(tile, real(0.25)), OF(tile)));
  rig_run();
  cr_expect_arr_eq(first.data, again.data, 12800);
  cr_expect_arr_neq(first.data, other.data, 12800);
  cr_expect_float_eq(mean(first), 127.5, 3);
  cr_expect_float_eq(mean(uniform), 4, 0.05);
  cr_expect_float_eq(mean(kept), 0.75, 0.02);
}
