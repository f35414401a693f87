// Rotating buffers and stages.
#include "kernel.h"

static Kernel *k;
static void create(void) { k = kernel_create(); }
static void destroy(void) { kernel_destroy(k); }
TestSuite(pipelining, .init = create, .fini = destroy);

enum { ROWS = 128, WIDTH = 2048, TRIPS = 6 };

// Each trip goes from the Vector engine to the Scalar engine and back.
typedef struct RoundTrip {
  Tensor *loaded;
  Stmt *load, *first, *last;
} RoundTrip;

static RoundTrip round_trip(void) {
  Tensor *input = hbm(k, TENSOR_INPUT, TRIPS * ROWS, WIDTH);
  Tensor *output = hbm(k, TENSOR_OUTPUT, TRIPS * ROWS, WIDTH);
  RoundTrip loop = {tile(k, MEMORY_SBUF, ROWS, WIDTH)};
  IsaOperand x = whole(k, loop.loaded), a = whole(k, tile(k, MEMORY_SBUF, ROWS, WIDTH));
  const AffineExpr *row = times(k, begin_loop(k, TRIPS), ROWS);
  loop.load = dma(k, x, part(k, input, row, ROWS, NULL, number(k, WIDTH)));
  loop.first = subtract(k, ENGINE_VECTOR, a, x, x);
  negate(k, a, a);
  loop.last = subtract(k, ENGINE_VECTOR, a, a, x);
  dma(k, part(k, output, row, ROWS, NULL, number(k, WIDTH)), a);
  end(k);
  return loop;
}

Test(pipelining, loads_run_ahead_and_an_engine_starts_the_next_trip_while_it_waits) {
  RoundTrip loop = round_trip();
  check(k, 2);
  cr_assert_geq(loop.loaded->placement.buffers, 3);
  cr_assert_lt(execution(k, loop.load, 1).start_ns, execution(k, loop.first, 0).end_ns);
  cr_assert_lt(execution(k, loop.first, 1).start_ns, execution(k, loop.last, 0).start_ns);
}

Test(pipelining, a_full_sbuf_leaves_single_buffers_and_no_stages) {
  k->target.sbuf_partition_bytes = 2 * WIDTH * 4;
  RoundTrip loop = round_trip();
  check(k, 2);
  cr_assert_eq(loop.loaded->placement.buffers, 1);
  cr_assert_gt(execution(k, loop.first, 1).start_ns, execution(k, loop.last, 0).start_ns);
}

Test(pipelining, nothing_rotates_at_level_zero) {
  RoundTrip loop = round_trip();
  check(k, 0);
  cr_assert_eq(loop.loaded->placement.buffers, 1);
}

Test(pipelining, a_given_number_of_buffers_is_kept) {
  RoundTrip loop = round_trip();
  loop.loaded->placement.buffers = 2;
  check(k, 2);
  cr_assert_eq(loop.loaded->placement.buffers, 2);
  cr_assert_gt(execution(k, loop.load, 2).start_ns, execution(k, loop.last, 0).end_ns);
  cr_assert_lt(execution(k, loop.load, 1).start_ns, execution(k, loop.last, 0).end_ns);
}
