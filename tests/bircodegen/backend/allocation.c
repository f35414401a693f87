// Addresses, in-place updates and refusals.
#include <string.h>

#include "isel/errors.h"
#include "kernel.h"
#include "penguin/errors.h"

static Kernel *k;
static void create(void) { k = kernel_create(); }
static void destroy(void) { kernel_destroy(k); }
TestSuite(allocation, .init = create, .fini = destroy);

// Returns the load.
static Stmt *negate_scope(IsaOperand to, IsaOperand from) {
  const PatternDim *dims = from.access.dims;
  IsaOperand x = whole(k, tile(k, MEMORY_SBUF, dims[0].count->constant, dims[1].count->constant));
  begin(k, STMT_SCOPE);
  Stmt *load = dma(k, x, from);
  negate(k, x, x);
  dma(k, to, x);
  end(k);
  return load;
}

static void copy_scope(const Tensor *to, const Tensor *from) {
  begin(k, STMT_SCOPE);
  dma(k, whole(k, to), whole(k, from));
  end(k);
}

static int64_t hbm_bytes_written(void) {
  int64_t bytes = 0;
  FOR_EACH (slice, k->slices)
    bytes += slice->hbm_write_bytes;
  return bytes;
}

Test(allocation, the_next_scope_loads_without_waiting_for_this_one) {
  Stmt *loads[3];
  for (int i = 0; i < COUNT_OF(loads); i++)
    loads[i] =
        negate_scope(whole(k, hbm(k, TENSOR_OUTPUT, 8, 64)), whole(k, hbm(k, TENSOR_INPUT, 8, 64)));
  check(k, 2);
  for (int i = 0; i < COUNT_OF(loads); i++)
    cr_assert_eq(bir_of(k, loads[i])->waits.count, 0);
}

static void negate_repeatedly(int count) {
  Tensor *previous = hbm(k, TENSOR_INPUT, 8, 64);
  for (int i = 1; i <= count; i++) {
    Tensor *next = hbm(k, i < count ? TENSOR_INTERNAL : TENSOR_OUTPUT, 8, 64);
    IsaOperand x = whole(k, tile(k, MEMORY_SBUF, 8, 64)), y = whole(k, tile(k, MEMORY_SBUF, 8, 64));
    begin(k, STMT_SCOPE);
    dma(k, x, whole(k, previous));
    negate(k, y, x);
    dma(k, whole(k, next), y);
    end(k);
    previous = next;
  }
}

Test(allocation, a_chain_of_results_reuses_hbm) {
  k->target.hbm_bytes = 4 * 8 * 64 * 4;
  negate_repeatedly(11);
  check(k, 1);
  cr_assert_eq(hbm_bytes_written(), 11 * 8 * 64 * 4);
}

Test(allocation, results_stay_in_sbuf_and_need_no_transfers) {
  negate_repeatedly(11);
  check(k, 2);
  cr_assert_eq(k->slices.count, 11 + 2);
}

Test(allocation, results_spill_when_the_tiles_need_the_room) {
  k->target.sbuf_partition_bytes = 2 * 64 * 4;
  negate_repeatedly(3);
  check(k, 2);
  cr_assert_eq(hbm_bytes_written(), 3 * 8 * 64 * 4);
}

static void update_one_row(bool is_donated) {
  Tensor *cache = hbm(k, TENSOR_INPUT, 64, 16), *updated = hbm(k, TENSOR_INTERNAL, 64, 16);
  Tensor *output = hbm(k, TENSOR_OUTPUT, 64, 16);
  copy_scope(updated, cache);
  negate_scope(part(k, updated, number(k, 5), 1, NULL, number(k, 16)),
               whole(k, hbm(k, TENSOR_INPUT, 1, 16)));
  copy_scope(output, updated);
  if (is_donated)
    PUSH(k->context, k->function->aliases, (TensorAlias){output, cache});
  check(k, 2);
}

Test(allocation, a_donated_input_is_updated_in_place) {
  update_one_row(true);
  cr_assert_eq(hbm_bytes_written(), 16 * 4);
}

Test(allocation, any_other_input_is_copied_once) {
  update_one_row(false);
  cr_assert_eq(hbm_bytes_written(), 65 * 16 * 4);
}

static const Diagnostic *refusal(const char *code) {
  cr_assert_not(try_compile(k, 2));
  cr_assert_str_eq(context_error(k->context)->code, code);
  return context_error(k->context);
}

static const Stmt *keep_tiles_live(MemorySpace space, int count, int64_t columns) {
  IsaOperand tiles[16];
  const Stmt *last = NULL;
  for (int i = 0; i < count; i++)
    last = fill(k, tiles[i] = whole(k, tile(k, space, 4, columns)), (Scalar){DTYPE_F32});
  for (int i = 0; i < count; i++)
    negate(k, tiles[i], tiles[i]);
  return last;
}

Test(allocation, too_much_sbuf_is_refused_at_its_line) {
  const Stmt *culprit = keep_tiles_live(MEMORY_SBUF, 3, 20000);
  const Diagnostic *error = refusal(NCC_SBUF_OVERFLOW);
  cr_assert_eq(error->location.line, culprit->location->line);
  cr_assert(strstr(error->message, "240000 bytes") && strstr(error->message, "212728"));
}

Test(allocation, nine_psum_tiles_are_refused) {
  const Stmt *culprit = keep_tiles_live(MEMORY_PSUM, 9, 16);
  cr_assert_eq(refusal(NCC_PSUM_OVERFLOW)->location.line, culprit->location->line);
}

Test(allocation, a_model_past_hbm_is_refused_with_its_largest_tensors) {
  k->target.hbm_bytes = 5000;
  hbm(k, TENSOR_INPUT, 16, 64)->name = "weights";
  negate_scope(whole(k, hbm(k, TENSOR_OUTPUT, 4, 64)), whole(k, hbm(k, TENSOR_INPUT, 4, 64)));
  const char *message = refusal(NCC_HBM_OVERFLOW)->message;
  cr_assert(strstr(message, "needs 6144 bytes") && strstr(message, "has 5000"), "%s", message);
  cr_assert(strstr(message, "are weights (4096 bytes)"), "%s", message);
}

Test(allocation, more_iterations_than_a_semaphore_counts_are_refused) {
  begin_loop(k, 1 << 20);
  begin_loop(k, 1 << 20);
  keep_tiles_live(MEMORY_SBUF, 1, 16);
  end(k);
  end(k);
  cr_assert_eq(refusal(NCC_TOO_MANY_ITERATIONS)->location.line, 2);
}
