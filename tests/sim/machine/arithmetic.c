#include <fenv.h>
#include <float.h>

#include "support/isa_table.h"
#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn3"); }
TestSuite(machine_arithmetic, .init = start, .fini = rig_stop);

static IsaOperand convert(IsaOperand tile, DType dtype, int rows, int count) {
  return emit(OPCODE_TENSOR_COPY, ENGINE_VECTOR, PLAIN, OF(tile), OF(sbuf(dtype, rows, count)));
}

Test(machine_arithmetic, conversions_agree_with_the_scalar_ones) {
  static const DType types[] = {
      DTYPE_F16, DTYPE_BF16, DTYPE_TF32, DTYPE_F8E3M4, DTYPE_F8E4M3, DTYPE_F8E5M2, DTYPE_F8E4M3FN,
      DTYPE_I8,  DTYPE_U8,   DTYPE_I16,  DTYPE_U16,    DTYPE_I32,    DTYPE_U32};
  enum { ROWS = 128, COUNT = 1031, TOTAL = ROWS * COUNT };
  // Every bfloat16, then ties and near ties of the wider types.
  uint32_t *words = NEW_ARRAY(rig.context, uint32_t, TOTAL);
  for (uint32_t i = 0; i < TOTAL; i++)
    words[i] = i << 16 | (i >> 16 ? random_word() & 0xF001 : 0);
  IsaOperand source = load_bits(DTYPE_F32, ROWS, COUNT, words), back = sbuf(DTYPE_F32, ROWS, COUNT);
  HostArray narrow[COUNT_OF(types)], wide[COUNT_OF(types)];
  for (int t = 0; t < COUNT_OF(types); t++) {
    IsaOperand converted = convert(source, types[t], ROWS, COUNT);
    narrow[t] = save(converted);
    wide[t] = save(emit(OPCODE_TENSOR_COPY, ENGINE_VECTOR, PLAIN, OF(converted), OF(back)));
  }
  rig_run();
  double *expected = zeros(TOTAL);
  for (int t = 0; t < COUNT_OF(types); t++) {
    for (int i = 0; i < TOTAL; i++) {
      double value = scalar_to_double((Scalar){DTYPE_F32, words[i]});
      expected[i] = rounded(types[t], dtype_is_integer(types[t]) ? rint(value) : value);
    }
    expect_values(narrow[t], expected, TOTAL);
    for (int i = 0; i < TOTAL; i++)
      expected[i] = (float)expected[i];
    expect_values(wide[t], expected, TOTAL);
  }
}

Test(machine_arithmetic, operators_follow_ieee_754) {
  static const struct {
    AluOp op;
    double results[6];
  } cases[] = {{ALU_ADD, {5, 0, NAN, NAN, INFINITY, -1}},
               {ALU_SUBTRACT, {-1, -0.0, NAN, NAN, NAN, 1}},
               {ALU_MULTIPLY, {6, -0.0, NAN, NAN, INFINITY, -0.0}},
               {ALU_MAX, {3, 0, NAN, NAN, INFINITY, 0}},
               {ALU_MIN, {2, -0.0, NAN, NAN, INFINITY, -1}},
               {ALU_POWER, {8, 1, NAN, 1, INFINITY, INFINITY}},
               {ALU_EQUAL, {0, 1, 0, 0, 1, 0}},
               {ALU_NOT_EQUAL, {1, 0, 1, 1, 0, 1}},
               {ALU_GREATER, {0, 0, 0, 0, 0, 1}},
               {ALU_GREATER_EQUAL, {0, 1, 0, 0, 1, 1}},
               {ALU_LESS, {1, 0, 0, 0, 0, 0}},
               {ALU_LESS_EQUAL, {1, 1, 0, 0, 1, 0}},
               {ALU_LOGICAL_AND, {1, 0, 1, 1, 1, 0}},
               {ALU_LOGICAL_OR, {1, 0, 1, 1, 1, 1}},
               {ALU_LOGICAL_XOR, {0, 0, 0, 0, 0, 1}},
               {ALU_ABS, {2, 0, NAN, 1, INFINITY, 0}}};
  IsaOperand a = ROW(DTYPE_F32, 2, -0.0, NAN, 1, INFINITY, 0);
  IsaOperand b = ROW(DTYPE_BF16, 3, 0, 1, -NAN, INFINITY, -1);
  HostArray results[COUNT_OF(cases)];
  for (int i = 0; i < COUNT_OF(cases); i++)
    results[i] = save(emit(OPCODE_TENSOR_TENSOR, ENGINE_GPSIMD, WITH(.alu = {cases[i].op}),
                           OF(a, b), OF(sbuf(DTYPE_F32, 1, 6))));
  rig_run();
  for (int i = 0; i < COUNT_OF(cases); i++)
    expect_values(results[i], cases[i].results, 6);
}

Test(machine_arithmetic, only_bit_operators_and_gpsimd_keep_large_integers) {
  IsaOperand x = ROW(DTYPE_I32, 16777217, -1);
  IsaAttributes add = WITH(.alu = {ALU_ADD});
  HostArray vector =
      save(emit(OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, add, OF(x, x), OF(sbuf(DTYPE_I32, 1, 2))));
  HostArray gpsimd =
      save(emit(OPCODE_TENSOR_TENSOR, ENGINE_GPSIMD, add, OF(x, x), OF(sbuf(DTYPE_I32, 1, 2))));
  HostArray bits = save(emit(
      OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, WITH(.alu = {ALU_BITWISE_XOR, ALU_SHIFT_RIGHT_LOGICAL}),
      OF(x, integer(DTYPE_I32, 0x40000002), integer(DTYPE_I32, 1)), OF(sbuf(DTYPE_I32, 1, 2))));
  HostArray shifted = save(
      emit(OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, WITH(.alu = {ALU_SHIFT_LEFT, .reverse0 = true}),
           OF(ROW(DTYPE_U8, 1, 7, 8, 32), integer(DTYPE_U8, 3)), OF(sbuf(DTYPE_U8, 1, 4))));
  HostArray masked = save(emit(OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, WITH(.alu = {ALU_BITWISE_AND}),
                               OF(x, integer(DTYPE_I8, -2)), OF(x)));
  rig_run();
  EXPECT(masked, 16777216, -2);
  EXPECT(vector, 33554432, -2);
  EXPECT(gpsimd, 33554434, -2);
  EXPECT(bits, 0x20800001, 0x5FFFFFFE);
  EXPECT(shifted, 6, 128, 0, 0);
}

Test(machine_arithmetic, two_stages_take_columns_and_swap_operands) {
  IsaOperand x = load(DTYPE_F16, 2, 2, (double[]){1, 2, 3, 4});
  IsaOperand column = load(DTYPE_F32, 2, 1, (double[]){10, 20});
  IsaAttributes stages = WITH(.alu = {ALU_SUBTRACT, ALU_SUBTRACT, .reverse0 = true});
  HostArray scalars = save(emit(OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, stages,
                                OF(x, column, real(0.5)), OF(sbuf(DTYPE_F32, 2, 2))));
  stages.alu.reverse1 = true;
  HostArray mixed =
      save(emit(OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, stages, OF(x, column, x), OF(x)));
  rig_run();
  EXPECT(scalars, 8.5, 7.5, 16.5, 15.5);
  EXPECT(mixed, -8, -6, -14, -12);
}

Test(machine_arithmetic, long_rows_round_each_sum_and_product) {
  enum { ROWS = 5, HALF = 165, COUNT = 2 * HALF, TOTAL = ROWS * COUNT };
  double *a = random_values(DTYPE_F32, TOTAL, 3), *b = random_values(DTYPE_BF16, TOTAL, 3),
         *scalars = random_values(DTYPE_F32, ROWS, 1), *expected = zeros(TOTAL);
  a[7] = INFINITY;
  b[HALF + 7] = -INFINITY;
  IsaOperand x = load(DTYPE_F32, ROWS, COUNT, a), column = load(DTYPE_F32, ROWS, 1, scalars);
  IsaOperand swapped = VIEW(load(DTYPE_BF16, ROWS, COUNT, b), HALF, 1, ROWS, -HALF, 2, 1, HALF);
  HostArray results[] = {
      save(emit(OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, WITH(.alu = {ALU_ADD}), OF(x, swapped),
                OF(sbuf(DTYPE_BF16, ROWS, COUNT)))),
      save(emit(OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, WITH(.alu = {ALU_MULTIPLY}), OF(swapped, x),
                OF(sbuf(DTYPE_F32, ROWS, COUNT)))),
      save(emit(OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, WITH(.alu = {ALU_ADD, ALU_MULTIPLY}),
                OF(swapped, column, x), OF(sbuf(DTYPE_F32, ROWS, COUNT)))),
      save(emit(OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, WITH(.alu = {ALU_MULTIPLY, ALU_ADD}),
                OF(x, column, swapped), OF(x)))};
  rig_run();
  for (int result = 0; result < COUNT_OF(results); result++) {
    for (int i = 0; i < TOTAL; i++) {
      float p = (float)a[i], q = (float)b[i % COUNT < HALF ? i + HALF : i - HALF];
      float s = (float)scalars[i / COUNT];
      expected[i] = (double[]){rounded(DTYPE_BF16, p + q), q * p, (q + s) * p, p * s + q}[result];
    }
    expect_values(results[result], expected, TOTAL);
  }
}

Test(machine_arithmetic, the_hosts_rounding_mode_is_set_aside) {
  HostArray third = save(emit(OPCODE_RECIPROCAL, ENGINE_VECTOR, PLAIN,
                              OF(ROW(DTYPE_F32, 3, -0.0, 0x1p127)), OF(sbuf(DTYPE_F32, 1, 3))));
  fesetround(FE_TOWARDZERO);
  rig_run();
  cr_expect_eq(fegetround(), FE_TOWARDZERO);
  EXPECT(third, 0x1.555556p-2, -INFINITY, 0x1p-127);
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double normal_cdf(double x) { return erfc(-x / sqrt(2)) / 2; }

static double reference(ActivationFunction function, double x) {
  double values[ACTIVATION_COUNT] = {x,
                                     x * x,
                                     fabs(x),
                                     x == 0 ? x : copysign(1, x),
                                     fmax(x, 0),
                                     exp(x),
                                     log(x),
                                     sqrt(x),
                                     1 / sqrt(x),
                                     1 / x,
                                     sin(x),
                                     atan(x),
                                     tanh(x),
                                     logistic(x),
                                     erf(x),
                                     softplus(x),
                                     x * tanh(softplus(x)),
                                     x * logistic(x),
                                     x * normal_cdf(x),
                                     x * logistic(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)),
                                     x * logistic(1.702 * x),
                                     2 / sqrt(M_PI) * exp(-x * x),
                                     logistic(x) * (1 + x * logistic(-x)),
                                     normal_cdf(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI),
                                     logistic(1.702 * x) * (1 + 1.702 * x * logistic(-1.702 * x)),
                                     fmax(x, 0)};
  const ActivationInfo *info = activation_info(function);
  double size = info->by_magnitude ? fabs(x) : x;
  return size >= info->low && size <= info->high ? values[function] : NAN;
}

static HostArray activate(ActivationFunction function, IsaOperand x, IsaOperand out) {
  return save(
      emit(OPCODE_ACTIVATION, ENGINE_SCALAR, WITH(.activation = {function}), OF(x), OF(out)));
}

Test(machine_arithmetic, activations_are_within_an_ulp_or_nan) {
  enum { ROWS = 40, COUNT = 101, TOTAL = ROWS * COUNT };
  double *x = random_values(DTYPE_F32, TOTAL, 8), *extreme = random_values(DTYPE_F32, 400, 127);
  for (int i = 0; i < 400; i++)
    x[i] = extreme[i];
  IsaOperand tile = load(DTYPE_F32, ROWS, COUNT, x), out = sbuf(DTYPE_F32, ROWS, COUNT);
  HostArray results[ACTIVATION_COUNT];
  for (int f = 0; f < ACTIVATION_COUNT; f++)
    results[f] = activate(f, tile, out);
  rig_run();
  for (int f = 0; f < ACTIVATION_COUNT; f++)
    for (int i = 0; i < TOTAL; i++) {
      double exact = reference(f, x[i]), got = value_at(results[f], i);
      double ulp = ldexp(1, ilogb(fmax(fabs(exact), FLT_MIN)) - 23);
      // The slopes cross zero, where only an absolute error can be asked.
      double allowed =
          ulp + (f >= ACTIVATION_SILU_DX && f <= ACTIVATION_GELU_SIGMOID_DX ? 1e-10 : 0);
      if (isnan(exact) ? !isnan(got) : got != (float)exact && !(fabs(got - exact) <= allowed))
        cr_assert_fail("%s(%a) is %a, not %a", activation_info(f)->name, x[i], got, exact);
    }
}

Test(machine_arithmetic, activations_reach_their_limits) {
  static const struct {
    ActivationFunction function;
    double results[4];
  } cases[] = {{ACTIVATION_EXP, {0, 1, INFINITY, NAN}},
               {ACTIVATION_RELU, {0, 0, INFINITY, NAN}},
               {ACTIVATION_SIGN, {-1, -0.0, 1, NAN}},
               {ACTIVATION_TANH, {-1, -0.0, 1, NAN}},
               {ACTIVATION_ERF, {-1, -0.0, 1, NAN}},
               {ACTIVATION_SIGMOID, {0, 0.5, 1, NAN}},
               {ACTIVATION_SOFTPLUS, {0, (float)M_LN2, INFINITY, NAN}},
               {ACTIVATION_MISH, {-0.0, -0.0, INFINITY, NAN}},
               {ACTIVATION_SILU, {-0.0, -0.0, INFINITY, NAN}},
               {ACTIVATION_GELU, {-0.0, -0.0, INFINITY, NAN}},
               {ACTIVATION_GELU_TANH, {-0.0, -0.0, INFINITY, NAN}},
               {ACTIVATION_GELU_SIGMOID, {-0.0, -0.0, INFINITY, NAN}},
               {ACTIVATION_ERF_DX, {0, (float)M_2_SQRTPI, 0, NAN}},
               {ACTIVATION_SILU_DX, {-0.0, 0.5, 1, NAN}},
               {ACTIVATION_GELU_DX, {-0.0, 0.5, 1, NAN}},
               {ACTIVATION_LOG, {NAN, NAN, NAN, NAN}}};
  IsaOperand x = ROW(DTYPE_F32, -INFINITY, -0.0, INFINITY, NAN), out = sbuf(DTYPE_F32, 1, 4);
  HostArray results[COUNT_OF(cases)];
  for (int i = 0; i < COUNT_OF(cases); i++)
    results[i] = activate(cases[i].function, x, out);
  rig_run();
  for (int i = 0; i < COUNT_OF(cases); i++)
    expect_values(results[i], cases[i].results, 4);
}

Test(machine_arithmetic, the_accumulator_carries_sums_between_instructions) {
  IsaOperand x = ROW(DTYPE_F32, 1, 2, 3), out = sbuf(DTYPE_BF16, 1, 3), sum = sbuf(DTYPE_F32, 1, 1);
  emit(OPCODE_ACTIVATION, ENGINE_SCALAR,
       WITH(.activation = {ACTIVATION_SQUARE, ACCUMULATOR_ZERO_ACCUMULATE}),
       OF(x, real(2), real(1)), OF(out));
  emit(OPCODE_EXPONENTIAL, ENGINE_VECTOR, WITH(.alu.accumulator = ACCUMULATOR_ZERO_ACCUMULATE),
       OF(ROW(DTYPE_F32, 5, -INFINITY, 5), real(5)), OF(out, sum));
  HostArray powers = save(out), vector = save(sum);
  emit(OPCODE_ACTIVATION, ENGINE_SCALAR,
       WITH(.activation = {ACTIVATION_IDENTITY, ACCUMULATOR_ACCUMULATE}), OF(x), OF(out, sum));
  HostArray scalar = save(sum);
  rig_run();
  EXPECT(powers, 1, 0, 1);
  EXPECT(vector, 2);
  EXPECT(scalar, 9 + 25 + 49 + 6);
}
