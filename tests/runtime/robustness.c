// Whatever goes wrong in the whole pipeline ends in a coded error.
#include "runtime/device/host.h"
#include "tests/runtime/model.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

typedef struct Attempt {
  const char *text;
  char *bir; // if not NULL, replaced by the model's BIR, which the caller frees
} Attempt;

static void compile_and_run(Context *context, void *data) {
  Attempt *attempt = data;
  Options options = DEFAULT_OPTIONS;
  options.check_hazards = true;
  options.threads = 1;
  Model *model = NEW(context, Model);
  model_load(context, model, "model", (Bytes){attempt->text, strlen(attempt->text)}, &options);
  Program program = compile_model(context, model, &options, NULL, NULL);
  ProgramRun run = {&program, &options, arrays_allocate(context, &program.inputs),
                    arrays_allocate(context, &program.outputs), &(OutputBatch){context}};
  Report report = run_on_host_arrays(context, run, NULL);
  report_json_text(context, report_json(context, &report));
  Text bir = text_create(context);
  bir_write_json(&bir, program.module);
  if (attempt->bir)
    attempt->bir = strdup(bir.data);
}

// Returns the error's code, or NULL.
static const char *try_model(Attempt *attempt, int64_t allocations) {
  Context *context = context_create();
  context_limit_allocations(context, allocations);
  const char *code =
      context_protect(context, compile_and_run, attempt) ? NULL : context_error(context)->code;
  context_destroy(context);
  return code;
}

static char *compile_to_bir(void) {
  Attempt attempt = {MODEL, ""};
  cr_assert_null(try_model(&attempt, INT64_MAX));
  return attempt.bir;
}

static void starve(const char *text) {
  int failures = 0;
  const char *code = NULL;
  for (int64_t limit = 0; (code = try_model(&(Attempt){text}, limit)); limit += 1 + limit / 40) {
    cr_assert_str_eq(code, NCC_OUT_OF_HOST_MEMORY, "%s after %lld", code, (long long)limit);
    failures++;
  }
  cr_expect_gt(failures, 50);
}

Test(robustness, any_allocation_may_fail_from_stablehlo) { starve(MODEL); }

Test(robustness, any_allocation_may_fail_from_bir) {
  char *bir = compile_to_bir();
  starve(bir);
  free(bir);
}

// Each number and string that is a value takes each of these in turn.
static const char *const DAMAGE[] = {"-1",   "0",     "257", "2147483648", "2305843009213693952",
                                     "null", "\"x\"", "[]",  "{}"};

Test(robustness, damaged_bir_is_refused_or_runs) {
  char *bir = compile_to_bir();
  int refused = 0, tried = 0;
  for (const char *at = bir + 1; *at; at++) {
    size_t length = *at == '"' ? strcspn(at + 1, "\"") + 2 : strspn(at, "-0123456789.");
    if (!length || !strchr(":[,", at[-1]) || at[length] == ':')
      continue;
    for (int i = 0; i < COUNT_OF(DAMAGE); i++, tried++) {
      char *damaged = NULL;
      cr_assert_gt(asprintf(&damaged, "%.*s%s%s", (int)(at - bir), bir, DAMAGE[i], at + length), 0);
      const char *code = try_model(&(Attempt){damaged}, INT64_MAX);
      cr_expect(!code || strcmp(code, NCC_INTERNAL) != 0, "%s at %.30s", DAMAGE[i], at);
      refused += code != NULL;
      free(damaged);
    }
    at += length - 1;
  }
  cr_expect_gt(2 * refused, tried);
  free(bir);
}
