#include "tests/frontend/model.h"

#include <string.h>

typedef struct Attempt {
  const char *text;
  FrontendOptions options;
  PenguinSource source;
} Attempt;

static void print(Context *context, void *data) {
  Attempt *attempt = data;
  attempt->source = frontend_print(context, "model.mlir", attempt->text, strlen(attempt->text),
                                   &attempt->options);
}

Outcome try_model(const char *text, FrontendOptions options) {
  static Context *context; // each test has a process of its own
  context_destroy(context);
  context = context_create();
  Attempt attempt = {text, options};
  bool succeeded = context_protect(context, print, &attempt);
  return (Outcome){context, attempt.source, succeeded ? NULL : context_error(context)};
}

Outcome printed(const char *text) {
  Outcome outcome = try_model(text, (FrontendOptions){0});
  if (outcome.error)
    cr_assert_fail("%d:%d: %s\n%s", outcome.error->location.line, outcome.error->location.column,
                   outcome.error->message, text);
  return outcome;
}

void expect_in_order(const char *python, const char *const *pieces) {
  for (const char *at = python; at && *pieces; pieces++) {
    at = strstr(at, *pieces);
    cr_expect_not_null(at, "missing: %s\n%s", *pieces, python);
    at = at ? at + strlen(*pieces) : NULL;
  }
}

Diagnostic expect_refusal(const char *text, const char *code, const char *words) {
  const Diagnostic *error = try_model(text, (FrontendOptions){0}).error;
  if (!error) {
    cr_expect_fail("accepted:\n%.2000s", text);
    return (Diagnostic){0};
  }
  cr_expect(strcmp(error->code, code) == 0 && strstr(error->message, words) && error->location.line,
            "wanted %s %s\ngot %s %s\n%.2000s", code, words, error->code, error->message, text);
  return *error;
}

int count_of(const char *text, const char *piece) {
  int count = 0;
  for (; (text = strstr(text, piece)); text++)
    count++;
  return count;
}
