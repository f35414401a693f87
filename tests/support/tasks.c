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
  int threads = ((Outcomes *)data)->threads;
  run_tasks(context, threads ? task_team_create(context, threads) : NULL, count_or_fail, data,
            TASKS, threads);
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

typedef struct Rounds {
  TaskTeam *team;
  Outcomes outcomes;
  const char *texts[TASKS];
} Rounds;

static void run_round(Context *context, void *data) {
  Rounds *rounds = data;
  run_tasks(context, rounds->team, count_or_fail, &rounds->outcomes, TASKS, TASKS);
}

static void spell_index(Context *pool, void *data, int index) {
  ((Rounds *)data)->texts[index] = context_format(pool, "%d", index);
}

static void run_rounds(Context *context, void *data) {
  Rounds *rounds = data;
  rounds->team = task_team_create(context, 4);
  for (int round = 0; round < 20; round++) {
    rounds->outcomes = (Outcomes){.first_failure = round % 2 ? TASKS : round};
    cr_assert_eq(context_protect(context, run_round, rounds), round % 2);
    cr_assert_eq(rounds->outcomes.runs[TASKS - 1], round % 2);
  }
  run_lasting_tasks(context, rounds->team, spell_index, rounds, TASKS);
}

Test(tasks, a_team_works_on_after_a_failure_and_lasting_pools_outlive_it) {
  Context *context = context_create();
  Rounds rounds;
  cr_assert(context_protect(context, run_rounds, &rounds));
  for (int i = 0; i < TASKS; i++)
    cr_assert_str_eq(rounds.texts[i], context_format(context, "%d", i));
  context_destroy(context);
}

enum { OUTER_TASKS = 8 };

typedef struct Nesting {
  TaskTeam *team;
  Outcomes outcomes[OUTER_TASKS];
} Nesting;

static void give_more(Context *pool, void *data, int index) {
  Nesting *nesting = data;
  nesting->outcomes[index].first_failure = TASKS;
  run_tasks(pool, nesting->team, count_or_fail, &nesting->outcomes[index], TASKS, TASKS);
}

static void run_nested(Context *context, void *data) {
  Nesting *nesting = data;
  nesting->team = task_team_create(context, 4);
  run_tasks(context, nesting->team, give_more, nesting, OUTER_TASKS, OUTER_TASKS);
}

Test(tasks, a_task_may_give_its_own_team_more) {
  Context *context = context_create();
  Nesting nesting = {0};
  cr_assert(context_protect(context, run_nested, &nesting));
  for (int i = 0; i < OUTER_TASKS * TASKS; i++)
    cr_assert_eq(nesting.outcomes[i / TASKS].runs[i % TASKS], 1);
  context_destroy(context);
}
