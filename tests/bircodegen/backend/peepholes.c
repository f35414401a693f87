// Rewrites of instructions. `check` holds their values to the program as written.
#include "kernel.h"

static Kernel *k;
static void create(void) {
  k = kernel_create();
  k->has_peepholes = true;
}
static void destroy(void) { kernel_destroy(k); }
TestSuite(peepholes, .init = create, .fini = destroy);

static IsaOperand square(void) { return whole(k, tile(k, MEMORY_SBUF, 4, 4)); }

static int executions(Opcode opcode) {
  int count = 0;
  FOR_EACH (slice, k->slices)
    count += slice->stmt->instruction.isa.opcode == opcode;
  return count;
}

Test(peepholes, two_tensor_scalars_become_one) {
  IsaOperand a = square(), b = square(), c = square();
  dma(k, a, whole(k, hbm(k, TENSOR_INPUT, 4, 4)));
  subtract_from(k, b, 0.1, a);
  subtract_from(k, c, 7, b);
  dma(k, whole(k, hbm(k, TENSOR_OUTPUT, 4, 4)), c);
  check(k, 2);
  cr_assert_eq(executions(OPCODE_TENSOR_SCALAR), 1);
}

Test(peepholes, an_invariant_load_and_its_user_leave_both_loops) {
  IsaOperand loaded = square(), negated = square();
  Tensor *output = hbm(k, TENSOR_OUTPUT, 12, 8);
  const AffineExpr *row = times(k, begin_loop(k, 3), 4), *column = times(k, begin_loop(k, 2), 4);
  dma(k, loaded, whole(k, hbm(k, TENSOR_INPUT, 4, 4)));
  negate(k, negated, loaded);
  dma(k, part(k, output, row, 4, column, number(k, 4)), negated);
  end(k);
  end(k);
  check(k, 2);
  cr_assert_eq(executions(OPCODE_ACTIVATION), 1);
  cr_assert_eq(executions(OPCODE_DMA_COPY), 1 + 6);
}
