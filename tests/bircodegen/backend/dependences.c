// Which instructions wait for which, and for no more than they must.
#include "kernel.h"

static Kernel *k;
static void create(void) { k = kernel_create(); }
static void destroy(void) { kernel_destroy(k); }
TestSuite(dependences, .init = create, .fini = destroy);

static int kind_of_edge(const Stmt *from, const Stmt *to) {
  int kind = -1;
  FOR_EACH (dependency, bir_of(k, to)->dependencies) {
    if (dependency->producer->location == from->location) {
      cr_assert_eq(kind, -1, "a pair of instructions has two edges");
      kind = (int)dependency->kind;
    }
  }
  return kind;
}

Test(dependences, the_four_kinds_of_edge_merge_to_the_strongest) {
  Tensor *a = tile(k, MEMORY_SBUF, 4, 4), *b = tile(k, MEMORY_SBUF, 4, 4);
  Tensor *unrelated = hbm(k, TENSOR_OUTPUT, 4, 4), *input = hbm(k, TENSOR_INPUT, 4, 4);
  Tensor *output = hbm(k, TENSOR_OUTPUT, 4, 4);
  Stmt *load = dma(k, whole(k, a), whole(k, input));
  Stmt *forth = negate(k, whole(k, b), whole(k, a));
  Stmt *back = subtract(k, ENGINE_VECTOR, whole(k, a), whole(k, b), whole(k, b));
  Stmt *overwrite = dma(k, whole(k, b), whole(k, input));
  Stmt *again = fill(k, whole(k, b), (Scalar){DTYPE_F32});
  Stmt *store = dma(k, whole(k, output), whole(k, b));
  Stmt *ordered = dma(k, whole(k, unrelated), whole(k, input));
  PUSH(k->context, k->function->orders, (TensorOrder){output, unrelated});
  check(k, 2);
  cr_assert_eq(kind_of_edge(load, forth), EDGE_FLOW);
  cr_assert_eq(kind_of_edge(back, overwrite), EDGE_ANTI);
  cr_assert_eq(kind_of_edge(overwrite, again), EDGE_OUTPUT);
  cr_assert_eq(kind_of_edge(store, ordered), EDGE_ORDERED);
  cr_assert_eq(kind_of_edge(forth, back), EDGE_FLOW, "it is also ANTI, on the other tile");
  cr_assert_geq(execution(k, ordered, 0).start_ns, execution(k, store, 0).done_ns);
}

Test(dependences, a_wait_that_another_implies_is_dropped) {
  Tensor *a = tile(k, MEMORY_SBUF, 4, 4), *b = tile(k, MEMORY_SBUF, 4, 4);
  Tensor *c = tile(k, MEMORY_SBUF, 4, 4);
  dma(k, whole(k, a), whole(k, hbm(k, TENSOR_INPUT, 4, 4)));
  negate(k, whole(k, b), whole(k, a));
  Stmt *both = subtract(k, ENGINE_VECTOR, whole(k, c), whole(k, a), whole(k, b));
  Stmt *again = subtract(k, ENGINE_VECTOR, whole(k, c), whole(k, c), whole(k, a));
  dma(k, whole(k, hbm(k, TENSOR_OUTPUT, 4, 4)), whole(k, c));
  check(k, 2);
  cr_assert_eq(bir_of(k, both)->waits.count, 1);
  cr_assert_eq(bir_of(k, again)->waits.count, 0);
}

// Copies a matrix through SBUF in tiles that are cut short at its right edge.
static Stmt *copy_in_tiles(const Tensor *to, const Tensor *from, Stmt **load) {
  enum { ROWS = 16, WIDTH = 64 };
  int64_t columns = to->shape.dims[1];
  begin(k, STMT_SCOPE);
  const AffineExpr *row = times(k, begin_loop(k, to->shape.dims[0] / ROWS), ROWS);
  const AffineExpr *column = begin_range(k, number(k, 0), number(k, columns), WIDTH);
  const AffineExpr *count =
      affine_min(k->context, number(k, WIDTH), affine_sub(k->context, number(k, columns), column));
  IsaOperand staged = part(k, tile(k, MEMORY_SBUF, ROWS, WIDTH), NULL, ROWS, NULL, count);
  *load = dma(k, staged, part(k, from, row, ROWS, column, count));
  Stmt *store = dma(k, part(k, to, row, ROWS, column, count), staged);
  end(k);
  end(k);
  end(k);
  return store;
}

Test(dependences, disjoint_ragged_stores_do_not_wait_for_each_other) {
  Stmt *load;
  Stmt *store =
      copy_in_tiles(hbm(k, TENSOR_OUTPUT, 512, 200), hbm(k, TENSOR_INPUT, 512, 200), &load);
  check(k, 2);
  cr_assert_eq(kind_of_edge(store, store), -1);
  cr_assert_eq(kind_of_edge(store, load), EDGE_ANTI);
}

Test(dependences, a_scope_starts_on_the_rows_that_the_previous_one_has_finished) {
  Tensor *between = hbm(k, TENSOR_INTERNAL, 128, 128);
  Stmt *load;
  Stmt *store = copy_in_tiles(between, hbm(k, TENSOR_INPUT, 128, 128), &load);
  copy_in_tiles(hbm(k, TENSOR_OUTPUT, 128, 128), between, &load);
  check(k, 1);
  cr_assert_lt(execution(k, load, 0).start_ns, execution(k, store, 15).start_ns);
}

Test(dependences, pieces_of_one_tile_are_independent) {
  Tensor *input = hbm(k, TENSOR_INPUT, 4, 64), *wide = tile(k, MEMORY_SBUF, 4, 64);
  const AffineExpr *column = times(k, begin_loop(k, 8), 8);
  IsaOperand piece = part(k, wide, NULL, 4, column, number(k, 8));
  Stmt *load = dma(k, piece, part(k, input, NULL, 4, column, number(k, 8)));
  negate(k, piece, piece);
  end(k);
  dma(k, whole(k, hbm(k, TENSOR_OUTPUT, 4, 64)), whole(k, wide));
  check(k, 2);
  cr_assert_eq(bir_of(k, load)->dependencies.count, 0);
}

Test(dependences, the_program_does_not_grow_with_its_trips) {
  int sizes[2];
  for (int i = 0; i < 2; i++) {
    int64_t size = 1024 << (4 * i);
    Stmt *load;
    destroy();
    create();
    copy_in_tiles(hbm(k, TENSOR_OUTPUT, size, size), hbm(k, TENSOR_INPUT, size, size), &load);
    cr_assert(try_compile(k, 2));
    sizes[i] = k->module->stmt_count;
  }
  cr_assert_eq(sizes[0], sizes[1]);
}
