#include "support/isa_table.h"
#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn1"); }
TestSuite(machine_routines, .init = start, .fini = rig_stop);

static HostArray routine(RoutineAttributes attributes, Operands ins, DType dtype, int count) {
  return save(emit(OPCODE_ROUTINE, ENGINE_GPSIMD, WITH(.routine = attributes), ins,
                   OF(sbuf(dtype, 1, count))));
}

Test(machine_routines, integers_match_xla_at_the_corners) {
  static const struct {
    Routine routine;
    DType dtype;
    int64_t a, b, result;
  } cases[] = {{ROUTINE_ADD, DTYPE_I8, 127, 1, -128},
               {ROUTINE_SUBTRACT, DTYPE_U16, 0, 1, 65535},
               {ROUTINE_MULTIPLY, DTYPE_I64, 3037000501, 3037000501, -9223372030635300615},
               {ROUTINE_DIVIDE, DTYPE_I32, -7, 2, -3},
               {ROUTINE_DIVIDE, DTYPE_I32, 7, 0, -1},
               {ROUTINE_DIVIDE, DTYPE_U8, 7, 0, 255},
               {ROUTINE_DIVIDE, DTYPE_I64, INT64_MIN, -1, INT64_MIN},
               {ROUTINE_DIVIDE, DTYPE_U64, -1, 2, INT64_MAX},
               {ROUTINE_REMAINDER, DTYPE_I16, -7, 2, -1},
               {ROUTINE_REMAINDER, DTYPE_I16, -7, 0, -7},
               {ROUTINE_REMAINDER, DTYPE_I32, INT32_MIN, -1, 0},
               {ROUTINE_MAX, DTYPE_U64, -1, 1, -1},
               {ROUTINE_MIN, DTYPE_I8, -1, 1, -1},
               {ROUTINE_EQUAL, DTYPE_I32, 16777217, 16777216, 0},
               {ROUTINE_GREATER, DTYPE_U32, UINT32_MAX, 0, 1},
               {ROUTINE_LESS_EQUAL, DTYPE_I64, -1, 0, 1},
               {ROUTINE_XOR, DTYPE_I64, -1, 5, -6},
               {ROUTINE_SHIFT_LEFT, DTYPE_I32, 1, 32, 0},
               {ROUTINE_SHIFT_LEFT, DTYPE_I8, 1, -1, 0},
               {ROUTINE_SHIFT_RIGHT_LOGICAL, DTYPE_I8, -1, 1, 127},
               {ROUTINE_SHIFT_RIGHT_ARITHMETIC, DTYPE_I16, -8, 99, -1},
               {ROUTINE_SHIFT_RIGHT_ARITHMETIC, DTYPE_U8, 128, 1, 192},
               {ROUTINE_POPCOUNT, DTYPE_I16, -1, 0, 16},
               {ROUTINE_COUNT_LEADING_ZEROS, DTYPE_I8, 0, 0, 8},
               {ROUTINE_COUNT_LEADING_ZEROS, DTYPE_U32, 1, 0, 31}};
  HostArray results[COUNT_OF(cases)];
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Routine name = cases[i].routine;
    Operands ins = OF(load_bits(cases[i].dtype, 1, 1, &cases[i].a));
    if (routine_info(name)->inputs == 2)
      ins.items[1] = integer(cases[i].dtype, cases[i].b);
    bool compares = name >= ROUTINE_EQUAL && name <= ROUTINE_LESS_EQUAL;
    results[i] = routine((RoutineAttributes){name}, ins, compares ? DTYPE_U8 : cases[i].dtype, 1);
  }
  rig_run();
  for (int i = 0; i < COUNT_OF(cases); i++)
    cr_expect_eq(scalar_to_int(element(results[i], 0)), cases[i].result, "case %d", i);
}

Test(machine_routines, convert_select_and_float_remainder) {
  IsaOperand x = ROW(DTYPE_F32, -2.5, 1e30, NAN);
  HostArray truncated = routine((RoutineAttributes){ROUTINE_CONVERT}, OF(x), DTYPE_I64, 3);
  HostArray chosen = routine(
      (RoutineAttributes){ROUTINE_SELECT},
      OF(ROW(DTYPE_U8, 1, 0), ROW(DTYPE_I64, -0x1p40, 2), integer(DTYPE_I64, -5)), DTYPE_I64, 2);
  HostArray rest = routine((RoutineAttributes){ROUTINE_REMAINDER}, OF(x, real(7)), DTYPE_F32, 3);
  rig_run();
  EXPECT(truncated, -2, 0x1p63, 0);
  EXPECT(chosen, -0x1p40, -5);
  EXPECT(rest, -2.5, fmodf(1e30F, 7), NAN);
}

Test(machine_routines, reduce_and_stable_argsort) {
  IsaOperand x = ROW(DTYPE_I32, 16777217, -3, 5, -3, 16777217, 0);
  HostArray sums = routine((RoutineAttributes){ROUTINE_REDUCE, ROUTINE_ADD, 1},
                           OF(VIEW(x, 0, 1, 1, 3, 2, 1, 3)), DTYPE_I32, 2);
  HostArray order = routine((RoutineAttributes){ROUTINE_ARGSORT}, OF(x), DTYPE_I32, 6);
  rig_run();
  EXPECT(sums, 16777219, 16777214);
  EXPECT(order, 1, 3, 5, 2, 0, 4);
}
