#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn2"); }
TestSuite(machine_reductions, .init = start, .fini = rig_stop);

static float documented_sum(const double *values, int count) {
  float ways[32] = {0};
  for (int i = 0; i < count; i++)
    ways[count < 32 ? 0 : i % 32] += (float)values[i];
  for (int half = 16; half; half /= 2)
    for (int i = 0; i < half; i++)
      ways[i] += ways[i + half];
  return ways[0];
}

Test(machine_reductions, sums_keep_the_documented_order) {
  static const int lengths[] = {1, 7, 31, 32, 33, 100, 2049, 4200};
  enum { ROWS = 37, GROUPS = 2 };
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    int length = lengths[i];
    double *x = random_values(DTYPE_F32, ROWS * GROUPS * length, 6), expected[ROWS * GROUPS];
    IsaOperand tile = load(DTYPE_F32, ROWS, GROUPS * length, x);
    HostArray sums = save(emit(
        OPCODE_TENSOR_REDUCE, ENGINE_VECTOR, WITH(.reduce = {ALU_ADD, 1, true}),
        OF(VIEW(tile, 0, 1, ROWS, length, GROUPS, 1, length)), OF(sbuf(DTYPE_F32, ROWS, GROUPS))));
    rig_run();
    for (int group = 0; group < ROWS * GROUPS; group++)
      expected[group] = -documented_sum(x + group * length, length);
    expect_values(sums, expected, ROWS * GROUPS);
  }
}

Test(machine_reductions, many_short_groups_fold_from_left_to_right) {
  enum { ROWS = 37, WIDTH = 63, ACROSS = 21, DOWN = 3, GROUPS = DOWN * ACROSS, AREA = 9 * WIDTH };
  double *x = random_values(DTYPE_BF16, ROWS * AREA, 12), expected[ROWS * GROUPS];
  IsaOperand image = load(DTYPE_BF16, ROWS, AREA, x);
  // Overlapping windows, windows side by side, and groups whose elements are consecutive.
  static const int steps[][3] = {{2 * WIDTH, 2, WIDTH}, {3 * WIDTH, 3, WIDTH}, {9 * ACROSS, 9, 3}};
  for (int i = 0; i < COUNT_OF(steps); i++) {
    const int *step = steps[i];
    HostArray sums =
        save(emit(OPCODE_TENSOR_REDUCE, ENGINE_VECTOR, WITH(.reduce = {ALU_ADD, 2}),
                  OF(VIEW(image, 0, 1, ROWS, step[0], DOWN, step[1], ACROSS, step[2], 3, 1, 3)),
                  OF(sbuf(DTYPE_F32, ROWS, GROUPS))));
    rig_run();
    for (int at = 0; at < ROWS * GROUPS; at++) {
      double window[9];
      int corner = at / GROUPS * AREA + at / ACROSS % DOWN * step[0] + at % ACROSS * step[1];
      for (int j = 0; j < 9; j++)
        window[j] = x[corner + j / 3 * step[2] + j % 3];
      expected[at] = documented_sum(window, 9);
    }
    expect_values(sums, expected, ROWS * GROUPS);
  }
}

static HostArray reduce(AluOp op, DType dtype, IsaOperand row) {
  return save(emit(OPCODE_TENSOR_REDUCE, ENGINE_VECTOR, WITH(.reduce = {op, 1}), OF(row),
                   OF(sbuf(dtype, 1, 1))));
}

Test(machine_reductions, each_operator_has_its_identity) {
  IsaOperand pair = ROW(DTYPE_I32, -1, -3), many = VIEW(pair, 0, 1, 1, 0, 35);
  IsaOperand special = ROW(DTYPE_F32, -0.0, NAN);
  HostArray results[] = {reduce(ALU_MAX, DTYPE_F32, many),
                         reduce(ALU_MULTIPLY, DTYPE_F32, many),
                         reduce(ALU_SUBTRACT, DTYPE_F32, many),
                         reduce(ALU_LOGICAL_AND, DTYPE_F32, many),
                         reduce(ALU_LOGICAL_XOR, DTYPE_F32, many),
                         reduce(ALU_LOGICAL_OR, DTYPE_F32, VIEW(pair, 1, 1, 1, 1, 1)),
                         reduce(ALU_BITWISE_AND, DTYPE_I32, many),
                         reduce(ALU_BITWISE_XOR, DTYPE_I32, pair),
                         reduce(ALU_ADD, DTYPE_F32, VIEW(special, 0, 1, 1, 0, 40)),
                         reduce(ALU_MIN, DTYPE_F32, special)};
  double expected[] = {-1, -1, 33, 1, 1, 1, -1, 2, -0.0, NAN};
  rig_run();
  for (int i = 0; i < COUNT_OF(results); i++)
    expect_values(results[i], &expected[i], 1);
}

Test(machine_reductions, partitions_fold_in_order) {
  enum { ROWS = 100, COUNT = 2100 };
  double *x = random_values(DTYPE_F32, ROWS * COUNT, 6), *expected = zeros(COUNT);
  HostArray sums = save(emit(OPCODE_PARTITION_REDUCE, ENGINE_GPSIMD, WITH(.reduce = {ALU_ADD}),
                             OF(load(DTYPE_F32, ROWS, COUNT, x)), OF(sbuf(DTYPE_F32, 1, COUNT))));
  rig_run();
  for (int i = 0; i < ROWS * COUNT; i++)
    expected[i % COUNT] = (float)expected[i % COUNT] + (float)x[i];
  expect_values(sums, expected, COUNT);
}

Test(machine_reductions, scans_carry_their_state) {
  IsaOperand x = ROW(DTYPE_F32, 1, 2, 3), out = sbuf(DTYPE_F32, 1, 3);
  HostArray scan =
      save(emit(OPCODE_TENSOR_TENSOR_SCAN, ENGINE_VECTOR, WITH(.alu = {ALU_MULTIPLY, ALU_SUBTRACT}),
                OF(x, real(10), x), OF(out)));
  IsaAttributes sum =
      WITH(.alu = {ALU_MULTIPLY, ALU_ADD, .accumulator = ACCUMULATOR_ZERO_ACCUMULATE});
  HostArray first =
      save(emit(OPCODE_TENSOR_SCALAR_CUMULATIVE, ENGINE_VECTOR, sum, OF(x, real(2)), OF(out)));
  sum.alu.accumulator = ACCUMULATOR_ACCUMULATE;
  HostArray second =
      save(emit(OPCODE_TENSOR_SCALAR_CUMULATIVE, ENGINE_VECTOR, sum, OF(x, real(1)), OF(out)));
  HostArray loaded = save(emit(OPCODE_TENSOR_SCALAR_CUMULATIVE, ENGINE_VECTOR, sum,
                               OF(x, real(1), real(100)), OF(out)));
  rig_run();
  EXPECT(scan, 9, 16, 45);
  EXPECT(first, 2, 6, 12);
  EXPECT(second, 13, 15, 18);
  EXPECT(loaded, 101, 103, 106);
}

Test(machine_reductions, batch_norm_statistics) {
  IsaOperand stats = emit(OPCODE_BN_STATS, ENGINE_VECTOR, PLAIN,
                          OF(ROW(DTYPE_F32, 1, 10, 3, 16, 5)), OF(sbuf(DTYPE_F32, 1, 6)));
  HostArray halves = save(stats);
  HostArray whole =
      save(emit(OPCODE_BN_AGGREGATE, ENGINE_VECTOR, PLAIN, OF(stats), OF(sbuf(DTYPE_F32, 1, 2))));
  rig_run();
  EXPECT(halves, 3, 3, 8, 2, 13, 18);
  EXPECT(whole, 7, 29.2F);
}

Test(machine_reductions, top_eight_with_repeats) {
  IsaOperand x = ROW(DTYPE_F32, 3, 9, 1, 9, 7, 2, 8, 5, 4, 0), places = sbuf(DTYPE_U16, 1, 8);
  IsaOperand top = emit(OPCODE_MAX8, ENGINE_VECTOR, PLAIN, OF(x), OF(sbuf(DTYPE_F32, 1, 8)));
  HostArray values = save(top);
  HostArray found = save(emit(OPCODE_FIND_INDEX8, ENGINE_VECTOR, PLAIN, OF(x, top), OF(places)));
  HostArray rest =
      save(emit(OPCODE_MATCH_REPLACE8, ENGINE_VECTOR, PLAIN, OF(x, top, real(-1)), OF(x, places)));
  HostArray replaced = save(places);
  HostArray absent = save(emit(OPCODE_FIND_INDEX8, ENGINE_VECTOR, PLAIN, OF(x, top), OF(places)));
  rig_run();
  EXPECT(values, 9, 9, 8, 7, 5, 4, 3, 2);
  EXPECT(found, 1, 3, 6, 4, 7, 8, 0, 5);
  EXPECT(replaced, 3, 1, 6, 4, 7, 8, 0, 5);
  EXPECT(rest, -1, -1, 1, -1, -1, -1, -1, -1, -1, 0);
  cr_expect_eq(value_at(absent, 0), UINT16_MAX);
}

Test(machine_reductions, a_long_rows_maximum_keeps_nan_and_the_sign_of_zero) {
  enum { ROWS = 4, COUNT = 300 };
  double *x = zeros(ROWS * COUNT);
  for (int i = 0; i < ROWS * COUNT; i++)
    x[i] = i < 2 * COUNT ? -0.0 : -i;
  x[COUNT + 64] = 0;
  x[2 * COUNT + 70] = NAN;
  HostArray most = save(emit(OPCODE_TENSOR_REDUCE, ENGINE_VECTOR, WITH(.reduce = {ALU_MAX, 1}),
                             OF(load(DTYPE_F32, ROWS, COUNT, x)), OF(sbuf(DTYPE_F32, ROWS, 1))));
  rig_run();
  EXPECT(most, -0.0, 0, NAN, -3 * COUNT);
}

// Each row is reduced alone, so that no other row's values choose the way for it.
Test(machine_reductions, a_bfloat16_maximum_does_not_depend_on_its_neighbour) {
  enum { COUNT = 300 };
  static const struct {
    double rest, odd_one;
  } cases[] = {{1, 1.0078125}, {-1.0078125, -1}, {-3, 0x1p-130},
               {-3, -0.0},     {-0.0, 0},        {-INFINITY, -7},
               {5, INFINITY},  {INFINITY, NAN},  {-INFINITY, -INFINITY}};
  static const int places[] = {70, 71, COUNT - 1};
  HostArray results[COUNT_OF(cases)][COUNT_OF(places)];
  for (int i = 0; i < COUNT_OF(cases); i++)
    for (int j = 0; j < COUNT_OF(places); j++) {
      double *x = zeros(COUNT);
      for (int at = 0; at < COUNT; at++)
        x[at] = at == places[j] ? cases[i].odd_one : cases[i].rest;
      results[i][j] = reduce(ALU_MAX, DTYPE_F32, load(DTYPE_BF16, 1, COUNT, x));
    }
  rig_run();
  for (int i = 0; i < COUNT_OF(cases); i++)
    for (int j = 0; j < COUNT_OF(places); j++)
      expect_values(results[i][j], &cases[i].odd_one, 1);
}

// Enough work for threads, which then take a few rows at a time through many instructions.
Test(machine_reductions, long_rows_pass_through_a_chain_of_activations) {
  enum { ROWS = 100, COUNT = 4200, STEPS = 12 };
  double *x = random_values(DTYPE_BF16, ROWS * COUNT, 3),
         *scales = random_values(DTYPE_F32, ROWS, 1);
  x[70] = NAN;
  x[COUNT + 70] = INFINITY;
  IsaOperand tiles[] = {load(DTYPE_BF16, ROWS, COUNT, x), sbuf(DTYPE_F32, ROWS, COUNT)};
  IsaOperand scale = load(DTYPE_F32, ROWS, 1, scales), sum = sbuf(DTYPE_F32, ROWS, 1);
  for (int step = 0; step < STEPS; step++)
    emit(OPCODE_ACTIVATION, ENGINE_SCALAR,
         WITH(.activation = {step == 1 ? ACTIVATION_RELU : ACTIVATION_IDENTITY,
                             ACCUMULATOR_ZERO_ACCUMULATE}),
         OF(tiles[step % 2], scale, real(0.3)), OF(tiles[1 - step % 2], sum));
  HostArray values = save(tiles[0]), sums = save(sum);
  rig_run();
  double expected_sums[ROWS];
  for (int step = 0; step < STEPS; step++) {
    for (int i = 0; i < ROWS * COUNT; i++) {
      float value = (float)x[i] * (float)scales[i / COUNT] + 0.3F;
      x[i] = step == 1 && value < 0 ? 0 : value;
    }
    for (int row = 0; row < ROWS; row++)
      expected_sums[row] = documented_sum(x + row * COUNT, COUNT);
    for (int i = 0; i < ROWS * COUNT && step % 2; i++)
      x[i] = rounded(DTYPE_BF16, x[i]);
  }
  expect_values(values, x, ROWS * COUNT);
  expect_values(sums, expected_sums, ROWS);
}
