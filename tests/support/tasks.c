#include "support/tasks.h"

#include <criterion/criterion.h>

enum { TASKS = 500 };

typedef struct Outcomes {
  int runs[TASKS];
  int first_failure, threads;
} Outcomes;

static void count_or_fail(Context *scratch, void *data, int index) {
  Outcomes *outcomes = data;
  outcomes->runs[index]++;
  if (index >= outcomes->first_failure)
    fail(scratch, &(Location){.line = index}, NCC_INTERNAL, "task %d", index);
}

static void run_all(Context *context, void *data) {
  run_tasks(context, count_or_fail, data, TASKS, ((Outcomes *)data)->threads);
}

Test(tasks, each_runs_once_on_any_number_of_threads) {
  Context *context = context_create();
  for (int threads = 0; threads < 40; threads += 3) {
    Outcomes outcomes = {.first_failure = TASKS, threads};
    cr_assert(context_protect(context, run_all, &outcomes));
    for (int i = 0; i < TASKS; i++)
      cr_assert_eq(outcomes.runs[i], 1);
  }
  context_destroy(context);
}

Test(tasks, the_earliest_failure_is_the_one_reported) {
  Context *context = context_create();
  for (int threads = 1; threads < 8; threads++) {
    cr_assert_not(context_protect(context, run_all, &(Outcomes){.first_failure = 321, threads}));
    cr_assert_str_eq(context_error(context)->message, "task 321");
    cr_assert_eq(context_error(context)->location.line, 321);
  }
  context_destroy(context);
}
