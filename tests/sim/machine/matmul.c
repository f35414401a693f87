#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn3"); }
TestSuite(machine_matmul, .init = start, .fini = rig_stop);

static IsaAttributes adding(bool accumulate) {
  return WITH(.matmul = {affine_constant(rig.context, accumulate)});
}

static IsaOperand psum(DType dtype, int rows, int count) {
  rig.used[MEMORY_PSUM] = 0;
  return rig_tile(MEMORY_PSUM, dtype, rows, count);
}

static float pairwise(const float *chains, int count, int width) {
  if (width == 1)
    return chains[0];
  float left = pairwise(chains, count, width / 2);
  return count > width / 2 ? left + pairwise(chains + width / 2, count - width / 2, width / 2)
                           : left;
}

// Terms are exact products, or sums that a mode has already rounded.
static float chained(const double *a, const double *b, int count, int chain) {
  float chains[8] = {0};
  for (int k = 0; k < count; k++)
    chains[k / chain] = fmaf((float)a[k], b ? (float)b[k] : 1, chains[k / chain]);
  return pairwise(chains, (count + chain - 1) / chain, 8);
}

static float dot(const double *a, int a_pitch, const double *b, int b_pitch, int depth) {
  double left[PARTITIONS], right[PARTITIONS];
  for (int k = 0; k < depth; k++) {
    left[k] = a[k * a_pitch];
    right[k] = b[k * b_pitch];
  }
  return chained(left, right, depth, 32);
}

Test(machine_matmul, sums_in_chains_of_32_at_any_size) {
  static const struct {
    DType dtype, sum;
    int k, m, n;
  } cases[] = {{DTYPE_BF16, DTYPE_F32, 128, 128, 96}, {DTYPE_F32, DTYPE_F32, 97, 37, 75},
               {DTYPE_F16, DTYPE_F32, 65, 67, 33},    {DTYPE_TF32, DTYPE_F32, 33, 1, 1},
               {DTYPE_F8E5M2, DTYPE_F32, 1, 8, 48},   {DTYPE_BF16, DTYPE_BF16, 64, 35, 40},
               {DTYPE_BF16, DTYPE_F32, 128, 128, 15}, {DTYPE_BF16, DTYPE_F32, 21, 111, 157},
               {DTYPE_BF16, DTYPE_F32, 70, 7, 196}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    int k = cases[i].k, m = cases[i].m, n = cases[i].n;
    DType dtype = cases[i].dtype, sum = cases[i].sum;
    double *a = random_values(dtype, k * m, 5), *b = random_values(dtype, k * n, 5),
           *expected = zeros(m * n);
    IsaOperand stationary = load(dtype, k, m, a), moving = load(dtype, k, n, b),
               out = psum(sum, m, n);
    emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false), OF(moving, stationary), OF(out));
    emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(true),
         OF(VIEW(moving, n - 1, 1, k, -1, n), stationary), OF(out));
    HostArray result = save(out);
    rig_run();
    for (int at = 0; at < m * n; at++) {
      float first = (float)rounded(sum, dot(a + at / n, m, b + at % n, n, k));
      expected[at] = rounded(sum, first + dot(a + at / n, m, b + n - 1 - at % n, n, k));
    }
    expect_values(result, expected, m * n);
  }
}

Test(machine_matmul, operands_may_be_windows_of_an_image) {
  enum { DEPTH = 40, WIDTH = 30, PIXELS = 10 * WIDTH, RUN = 14, RUNS = 7, COUNT = RUNS * RUN };
  static const DType dtypes[] = {DTYPE_BF16, DTYPE_F8E4M3, DTYPE_F32};
  for (int i = 0; i < 3 * COUNT_OF(dtypes); i++) {
    int step = 1 + i % 3;
    double *x = random_values(dtypes[i / 3], DEPTH * PIXELS, 3), expected[COUNT * COUNT];
    IsaOperand image = load(dtypes[i / 3], DEPTH, PIXELS, x);
    IsaOperand window = VIEW(image, 1, 1, DEPTH, WIDTH, RUNS, step, RUN);
    HostArray result = save(emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false), OF(window, window),
                                 OF(psum(DTYPE_F32, COUNT, COUNT))));
    rig_run();
    const double *pixels[COUNT];
    for (int at = 0; at < COUNT; at++)
      pixels[at] = x + 1 + at / RUN * WIDTH + at % RUN * step;
    for (int at = 0; at < COUNT * COUNT; at++)
      expected[at] = dot(pixels[at / COUNT], PIXELS, pixels[at % COUNT], PIXELS, DEPTH);
    expect_values(result, expected, COUNT * COUNT);
  }
}

// All the rows are one lane's, so that the other threads have nothing to do but assist it.
Test(machine_matmul, threads_that_share_a_lane_add_each_product_once) {
  enum { DEPTH = 128, ROWS = 16, COLUMNS = 500, TIMES = 100 };
  double *a = random_values(DTYPE_BF16, DEPTH * ROWS, 5), *expected = zeros(ROWS * COLUMNS);
  double *b = random_values(DTYPE_BF16, DEPTH * COLUMNS, 5);
  Operands ins = OF(load(DTYPE_BF16, DEPTH, COLUMNS, b), load(DTYPE_BF16, DEPTH, ROWS, a));
  IsaOperand out = psum(DTYPE_F32, ROWS, COLUMNS);
  for (int i = 0; i < TIMES; i++)
    emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(i > 0), ins, OF(out));
  HostArray result = save(out);
  rig_run();
  for (int at = 0; at < ROWS * COLUMNS; at++) {
    float product = dot(a + at / COLUMNS, ROWS, b + at % COLUMNS, COLUMNS, DEPTH);
    for (int i = 0; i < TIMES; i++)
      expected[at] = (float)expected[at] + product;
  }
  expect_values(result, expected, ROWS * COLUMNS);
}

// The threads take several of them at once, unless their results overlap.
Test(machine_matmul, matmuls_that_share_their_moving_operand_keep_their_own_rows) {
  enum { DEPTH = 70, ROWS = 108, COLUMNS = 100, MATMULS = 9, ROUNDS = 20, LAST_OFFSET = 750 };
  enum { WIDTH = LAST_OFFSET + COLUMNS };
  static const int offsets[MATMULS] = {0, 100, 200, 300, 400, 512, 612, 712, LAST_OFFSET};
  double *b = random_values(DTYPE_BF16, DEPTH * COLUMNS, 5), *a[MATMULS];
  IsaOperand moving = load(DTYPE_BF16, DEPTH, COLUMNS, b), stationary[MATMULS];
  for (int i = 0; i < MATMULS; i++) {
    a[i] = random_values(DTYPE_BF16, DEPTH * ROWS, 5);
    a[i][40] = i == 3 ? 0x1p-100 : 1; // which is not fit for pairs
    stationary[i] = load(DTYPE_BF16, DEPTH, ROWS, a[i]);
  }
  IsaOperand out = psum(DTYPE_F32, ROWS, WIDTH);
  emit(OPCODE_MEMSET, ENGINE_VECTOR, PLAIN, OF(real(0)), OF(out));
  for (int i = 0; i < ROUNDS * MATMULS; i++)
    emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(i % MATMULS != 1),
         OF(moving, stationary[i % MATMULS]),
         OF(VIEW(out, offsets[i % MATMULS], 1, ROWS, 1, COLUMNS)));
  HostArray result = save(out);
  rig_run();
  double *expected = zeros(ROWS * WIDTH);
  for (int i = 0; i < ROUNDS * MATMULS; i++)
    for (int at = 0, which = i % MATMULS; at < ROWS * COLUMNS; at++) {
      double *sum = &expected[at / COLUMNS * WIDTH + offsets[which] + at % COLUMNS];
      float product = dot(a[which] + at / COLUMNS, ROWS, b + at % COLUMNS, COLUMNS, DEPTH);
      *sum = which == 1 ? product : (float)*sum + product;
    }
  expect_values(result, expected, ROWS * WIDTH);
}

Test(machine_matmul, columns_that_share_an_address_add_in_order) {
  enum { COLUMNS = 200 };
  double *x = random_values(DTYPE_BF16, COLUMNS, 12);
  IsaOperand one = ROW(DTYPE_BF16, 1), out = psum(DTYPE_F32, 1, 1);
  emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false), OF(one, one), OF(out));
  emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(true), OF(load(DTYPE_BF16, 1, COLUMNS, x), one),
       OF(VIEW(out, 0, 1, 1, 0, COLUMNS)));
  HostArray result = save(out);
  rig_run();
  float sum = 1;
  for (int i = 0; i < COLUMNS; i++)
    sum += (float)x[i];
  EXPECT(result, sum);
}

Test(machine_matmul, only_a_result_overflows_and_subnormals_stay) {
  // Columns: a sum that cancels, one that overflows, a subnormal, and an infinite operand.
  double a[] = {0x1p127, 0x1p127, 0x1p-133, INFINITY, -0x1p127, 0x1p127, 0, 1, 1, 0, 0, 1};
  IsaOperand column = load(DTYPE_BF16, 3, 1, (double[]){2, 2, 1});
  HostArray results[2];
  for (int i = 0, n = 32; i < 2; i++, n = 7) { // a whole strip, and a narrow one
    IsaOperand out =
        emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false),
             OF(VIEW(column, 0, 1, 3, 0, n), load(DTYPE_BF16, 3, 4, a)), OF(psum(DTYPE_F32, 4, n)));
    results[i] = save(VIEW(out, n - 1, 1, 4, 1, 1));
  }
  rig_run();
  for (int i = 0; i < 2; i++)
    EXPECT(results[i], 1, INFINITY, 0x1p-132, INFINITY);
}

// A processor's own products of pairs would flush or overflow in each case but the first.
Test(machine_matmul, one_extreme_pair_among_ordinary_values_is_exact) {
  enum { DEPTH = 34, ROWS = 40, COLUMNS = 150, ROW = 33, COLUMN = 101, AT = 32 };
  static const struct {
    double stationary[2], moving[2], sum;
  } cases[] = {{{0x1.02p-56, -0x1.04p-56}, {0x1.02p-56, 0x1p-56}, 0x1p-126},
               {{0x1.02p-57, -0x1.04p-57}, {0x1.02p-56, 0x1p-56}, 0x1p-127},
               {{0x1.02p-56, -0x1.04p-56}, {0x1.02p-57, 0x1p-57}, 0x1p-127},
               {{0, 0x1p-130}, {1, 0x1p20}, 0x1p-110},
               {{1, 0x1p20}, {0, 0x1p-130}, 0x1p-110},
               {{0x1p50, 0x1p50}, {0x1p100, -0x1p100}, 0},
               {{0x1p100, -0x1p100}, {0x1p50, 0x1p50}, 0}};
  for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
    int depth = DEPTH + i % 2; // an odd one is unpacked another way
    double *a = random_values(DTYPE_BF16, depth * ROWS, 3);
    double *b = random_values(DTYPE_BF16, depth * COLUMNS, 3);
    for (int k = 0; k < depth; k++)
      a[k * ROWS + ROW] = b[k * COLUMNS + COLUMN] = 0;
    for (int k = 0; k < 2; k++) {
      a[(AT + k) * ROWS + ROW] = cases[i / 2].stationary[k];
      b[(AT + k) * COLUMNS + COLUMN] = cases[i / 2].moving[k];
    }
    Operands ins = OF(load(DTYPE_BF16, depth, COLUMNS, b), load(DTYPE_BF16, depth, ROWS, a));
    IsaOperand out = psum(DTYPE_F32, ROWS, COLUMNS);
    emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false), ins, OF(out));
    HostArray result = save(emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(true), ins, OF(out)));
    rig_run();
    cr_assert_eq(value_at(result, ROW * COLUMNS + COLUMN), 2 * cases[i / 2].sum, "case %d", i);
  }
}

static double to_11_bits(double value) {
  int exponent;
  double fraction = frexp(value, &exponent);
  return ldexp(rint(ldexp(fraction, 11)), exponent - 11);
}

enum { K = 128, M = 38, N = 35 };

// The kernel takes several tiles of rows at a call, and must stop at the one that overflows.
Test(machine_matmul, an_overflow_among_many_rows_is_repaired) {
  enum { ROWS = 128, COLUMNS = 48, ODD_ROW = 45 };
  double *a = zeros(3 * ROWS), *expected = zeros(ROWS * COLUMNS);
  for (int row = 0; row < ROWS; row++)
    a[2 * ROWS + row] = row;
  a[ODD_ROW] = 0x1p127;
  a[ROWS + ODD_ROW] = -0x1p127;
  IsaOperand twos = load(DTYPE_BF16, 3, 1, (double[]){2, 2, 2}),
             out = psum(DTYPE_F32, ROWS, COLUMNS);
  Operands ins = OF(VIEW(twos, 0, 1, 3, 0, COLUMNS), load(DTYPE_BF16, 3, ROWS, a));
  emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(false), ins, OF(out));
  HostArray result = save(emit(OPCODE_MATMUL, ENGINE_TENSOR, adding(true), ins, OF(out)));
  rig_run();
  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < COLUMNS; column++)
      expected[row * COLUMNS + column] = 4 * row;
  expect_values(result, expected, ROWS * COLUMNS);
}

Test(machine_matmul, double_row_rounds_each_pair) {
  double *a = random_values(DTYPE_F8E5M2, K * 2 * M, 10),
         *b = random_values(DTYPE_F8E4M3, K * 2 * N, 5);
  HostArray result = save(emit(OPCODE_MATMUL, ENGINE_TENSOR, WITH(.matmul.double_row = true),
                               OF(load(DTYPE_F8E4M3, K, 2 * N, b), load(DTYPE_F8E5M2, K, 2 * M, a)),
                               OF(psum(DTYPE_F32, M, N))));
  rig_run();
  double expected[M * N], pairs[K];
  for (int at = 0; at < M * N; at++) {
    for (int k = 0; k < K; k++) {
      const double *left = a + 2 * k * M + at / N, *right = b + 2 * k * N + at % N;
      pairs[k] = to_11_bits(left[0] * right[0] + left[M] * right[N]);
    }
    expected[at] = chained(pairs, NULL, K, 32);
  }
  expect_values(result, expected, M * N);
}

Test(machine_matmul, sparse_weights_pick_their_rows) {
  double *a = random_values(DTYPE_BF16, K * 2 * M, 4), *b = random_values(DTYPE_BF16, K * 4 * N, 4);
  double *places = zeros(K * 2 * M), expected[M * N], products[2 * K];
  for (int i = 0; i < K * 2 * M; i++)
    places[i] = random_word() % 4;
  Operands ins = OF(load(DTYPE_BF16, K, 4 * N, b), load(DTYPE_BF16, K, 2 * M, a),
                    load(DTYPE_U8, K, 2 * M, places));
  HostArray result =
      save(emit(OPCODE_MATMUL_SPARSE, ENGINE_TENSOR, PLAIN, ins, OF(psum(DTYPE_F32, M, N))));
  rig_run();
  for (int at = 0; at < M * N; at++) {
    for (int term = 0, weight = at / N; term < 2 * K; term++, weight += M)
      products[term] = a[weight] * b[(term / 2 * 4 + (int)places[weight]) * N + at % N];
    expected[at] = chained(products, NULL, 2 * K, 32);
  }
  expect_values(result, expected, M * N);
}

// What [K, 4 * count] values are worth once quantised, by the published rule.
static double *dequantised(const double *x, int count, DType element, int largest_exponent) {
  double *result = zeros(K * 4 * count);
  for (int at = 0; at < K * 4 * count; at++) {
    const double *block = x + at / (32 * count) * 32 * count + at % (4 * count) / 4 * 4;
    double largest = 0;
    for (int i = 0; i < 32; i++)
      largest = fmax(largest, fabs(block[i / 4 * 4 * count + i % 4]));
    double scale = exp2(floor(log2(largest)) - (largest_exponent - 1));
    result[at] = largest == 0 ? 0 : rounded(element, x[at] / scale) * scale;
  }
  return result;
}

static Operands quantise(const double *x, int count, DType packed) {
  Operands outs = OF(sbuf(packed, K, count), sbuf(DTYPE_U8, K, count));
  emit(OPCODE_QUANTIZE_MX, ENGINE_VECTOR, PLAIN, OF(load(DTYPE_BF16, K, 4 * count, x)), outs);
  return outs;
}

Test(machine_matmul, mx_quantises_then_rounds_pairs_and_fours) {
  double *a = random_values(DTYPE_BF16, K * 4 * M, 9), *b = random_values(DTYPE_BF16, K * 4 * N, 9);
  for (int i = 0; i < 8 * 4 * N; i++)
    b[i] = 0;
  Operands left = quantise(a, M, DTYPE_F8E4M3FN_X4), right = quantise(b, N, DTYPE_F8E5M2_X4);
  HostArray zero_scale = save(VIEW(right.items[1], 0, 1, 1, 1, 1));
  HostArray result = save(emit(OPCODE_MATMUL_MX, ENGINE_TENSOR, PLAIN,
                               OF(right.items[0], left.items[0], right.items[1], left.items[1]),
                               OF(psum(DTYPE_F32, M, N))));
  rig_run();
  a = dequantised(a, M, DTYPE_F8E4M3FN, 8);
  b = dequantised(b, N, DTYPE_F8E5M2, 15);
  double expected[M * N], fours[K];
  for (int at = 0; at < M * N; at++) {
    for (int k = 0; k < K; k++) {
      const double *x = a + 4 * (k * M + at / N), *y = b + 4 * (k * N + at % N);
      int block = k / 8 % 4, place = block == 1 ? k + 8 : block == 2 ? k - 8 : k;
      fours[place] =
          to_11_bits(to_11_bits(x[0] * y[0] + x[1] * y[1]) + to_11_bits(x[2] * y[2] + x[3] * y[3]));
    }
    expected[at] = chained(fours, NULL, K, 16);
  }
  expect_values(result, expected, M * N);
  EXPECT(zero_scale, 0);
}

Test(machine_matmul, mx_takes_fp4) {
  uint16_t weights[32], ones[32];
  for (int k = 0; k < 32; k++) {
    weights[k] = 0x7A31; // 0.5, 1.5, -1 and 6
    ones[k] = 0x2222;
  }
  IsaOperand scales = load(DTYPE_U8, 4, 1, (double[]){127, 128, 127, 126});
  Operands ins = OF(load_bits(DTYPE_F4E2M1FN_X4, 32, 1, ones),
                    load_bits(DTYPE_F4E2M1FN_X4, 32, 1, weights), scales, scales);
  HostArray result =
      save(emit(OPCODE_MATMUL_MX, ENGINE_TENSOR, PLAIN, ins, OF(psum(DTYPE_F32, 1, 1))));
  rig_run();
  EXPECT(result, 7 * 8 * (1 + 4 + 1 + 0.25));
}
