// Which files go to the user's Python, and what is said when it cannot help.
#include "frontend/import.h"

#include "tests/frontend/model.h"

#include <string.h>

typedef struct Import {
  const char *bytes, *python;
  ImportedModel model;
} Import;

static void import(Context *context, void *data) {
  Import *job = data;
  job->model = frontend_import(context, "model", job->bytes, job->bytes ? strlen(job->bytes) : 0,
                               job->python);
}

static void expect_failure(const char *bytes, const char *python, const char *words) {
  Context *context = context_create();
  cr_assert_not(context_protect(context, import, &(Import){bytes, python}));
  cr_expect_str_eq(context_error(context)->code, NCC_IMPORT_FAILED);
  cr_expect(strstr(context_error(context)->message, words), "%s", context_error(context)->message);
  context_destroy(context);
}

Test(import, text_needs_no_python) {
  Context *context = context_create();
  Import job = {"// HloModule\r\n\tmodule {}", "/nonexistent/python"};
  cr_assert(context_protect(context, import, &job));
  cr_expect_eq(job.model.text, job.bytes);
  context_destroy(context);
}

Test(import, formats_are_told_apart) {
  expect_failure("ML\xEFR\x01", "false", "MLIR bytecode");
  expect_failure("\xEF\xBB\xBF\nHloModule m", "false", "HLO text");
  expect_failure("\n\x05jit_f\x12", "false", "HLO protobuf");
  expect_failure(NULL, "false", "torch_xla folder");
}

Test(import, a_missing_python_says_what_to_install) {
  expect_failure("HloModule m", "/nonexistent/python", "pip install jax");
}
