#include "runtime/report/path.h"

#include <criterion/criterion.h>

typedef struct Totals {
  double reached_ns, ns[3][ACTIVITY_COUNT];
} Totals;

static void add_up(void *data, const BirStmt *stmt, Activity activity, double from_ns,
                   double to_ns) {
  Totals *totals = data;
  cr_assert(from_ns == totals->reached_ns && to_ns > from_ns);
  totals->reached_ns = to_ns;
  totals->ns[stmt->id][activity] += to_ns - from_ns;
}

// A load and a copy take turns, with a matmul beside them that nothing waits for. There are many
// more slices than the path keeps.
Test(path, follows_blockers_through_a_long_run) {
  enum { TRIPS = 50000 };
  const BirStmt load = {.id = 0, .instruction.isa = {OPCODE_DMA_COPY, ENGINE_DMA}};
  const BirStmt copy = {.id = 1, .instruction.isa = {OPCODE_TENSOR_COPY, ENGINE_VECTOR}};
  const BirStmt aside = {.id = 2, .instruction.isa = {OPCODE_MATMUL, ENGINE_TENSOR}};
  Context *context = context_create();
  Totals totals = {0};
  CriticalPath *path =
      path_create(context, &(BirModule){.cores = 1}, &(Target){0}, add_up, &totals);
  for (int64_t trip = 0; trip < TRIPS; trip++) {
    double at = 100.0 * (double)trip;
    int64_t first = 3 * trip;
    const SimSlice slices[] = {
        {&load, .start_ns = at + 10, at + 40, at + 40, first, first - 2, CAUSE_SEMAPHORE},
        {&copy, .start_ns = at + 45, at + 100, at + 100, first + 1, first, CAUSE_SEMAPHORE},
        {&aside, .start_ns = at + 45, at + 90, at + 90, first + 2, first, CAUSE_SEMAPHORE}};
    for (int i = 0; i < COUNT_OF(slices); i++)
      path_add(path, &slices[i]);
  }
  path_finish(path);
  cr_expect_eq(totals.reached_ns, 100.0 * TRIPS);
  cr_expect_eq(totals.ns[load.id][ACTIVITY_DMA_LATENCY], 10.0 * TRIPS);
  cr_expect_eq(totals.ns[load.id][ACTIVITY_TRANSFER], 30.0 * TRIPS);
  cr_expect_eq(totals.ns[copy.id][ACTIVITY_DMA_LATENCY], 5.0 * TRIPS);
  cr_expect_eq(totals.ns[copy.id][ACTIVITY_COMPUTE], 55.0 * TRIPS);
  context_destroy(context);
}
