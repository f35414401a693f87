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
  int pieces = count_executions(k, loop.first) / TRIPS; // into which one trip's step is cut
  cr_assert_gt(execution(k, loop.first, pieces).start_ns, execution(k, loop.last, 0).start_ns);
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

// Sends a tile through PSUM and back, and returns the one in PSUM.
static Tensor *through_psum(IsaOperand square) {
  Tensor *transposed = tile(k, MEMORY_PSUM, ROWS, ROWS);
  transpose(k, whole(k, transposed), square);
  negate(k, whole(k, tile(k, MEMORY_SBUF, ROWS, ROWS)), whole(k, transposed));
  return transposed;
}

static IsaOperand loaded_square(void) {
  IsaOperand square = whole(k, tile(k, MEMORY_SBUF, ROWS, ROWS));
  dma(k, square, whole(k, hbm(k, TENSOR_INPUT, ROWS, ROWS)));
  return square;
}

Test(pipelining, an_inner_loop_rotates_in_psum_beside_many_unrolled_tiles) {
  IsaOperand square = loaded_square();
  begin_loop(k, 2);
  for (int i = 0; i < 40; i++)
    through_psum(square);
  begin_loop(k, 8);
  const Tensor *inner = through_psum(square);
  end(k);
  end(k);
  check(k, 2);
  cr_assert_geq(inner->placement.buffers, 2);
}

Test(pipelining, stages_carry_on_across_the_trips_of_an_outer_loop) {
  IsaOperand square = loaded_square(), a = whole(k, tile(k, MEMORY_SBUF, ROWS, ROWS));
  begin_loop(k, 8);
  begin_loop(k, 2);
  Stmt *first = subtract(k, ENGINE_VECTOR, a, square, square);
  negate(k, a, a);
  Stmt *last = subtract(k, ENGINE_VECTOR, a, a, square);
  end(k);
  end(k);
  check(k, 2);
  cr_assert_lt(execution(k, first, 2).start_ns, execution(k, last, 1).start_ns);
}

Test(pipelining, work_starts_on_the_first_piece_of_a_large_load) {
  Tensor *panel = tile(k, MEMORY_SBUF, ROWS, 4 * WIDTH);
  Stmt *load = dma(k, whole(k, panel), whole(k, hbm(k, TENSOR_INPUT, ROWS, 4 * WIDTH)));
  IsaOperand piece =
      part(k, panel, NULL, ROWS, times(k, begin_loop(k, 4), WIDTH), number(k, WIDTH));
  Stmt *work = negate(k, piece, piece);
  end(k);
  dma(k, whole(k, hbm(k, TENSOR_OUTPUT, ROWS, 4 * WIDTH)), whole(k, panel));
  check(k, 2);
  cr_assert_lt(execution(k, work, 0).start_ns, execution(k, load, 3).start_ns);
}

Test(pipelining, a_load_at_a_register_offset_overlaps_the_previous_trip) {
  Tensor *index = tile(k, MEMORY_SBUF, 1, 1), *input = hbm(k, TENSOR_INPUT, ROWS, 2 * WIDTH);
  IsaOperand x = whole(k, tile(k, MEMORY_SBUF, ROWS, WIDTH));
  index->dtype = DTYPE_I32;
  fill(k, whole(k, index), scalar_from_int(DTYPE_I32, 5));
  begin_loop(k, TRIPS);
  load_register(k, 0, whole(k, index));
  Stmt *load =
      dma(k, x, part(k, input, NULL, ROWS, affine_register(k->context, 0), number(k, WIDTH)));
  Stmt *work = negate(k, x, x);
  end(k);
  check(k, 2);
  cr_assert_lt(execution(k, load, 1).start_ns, execution(k, work, 0).end_ns);
}
