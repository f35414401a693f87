#include "frontend/source_ops.h"

#include "frontend/errors.h"
#include "frontend/print/printers.h"
#include "frontend/syntax/scanner.h"

#include <string.h>

static const SourceOp source_ops[] = {
#define SOURCE_OP(...) {__VA_ARGS__},
#include "frontend/source_ops.def"
#undef SOURCE_OP
};

// The ops of these dialects share rows, which leave the dialect out.
static const char *const shared_dialects[] = {"stablehlo.", "chlo.", "mhlo.",
                                              "func.",      "util.", "builtin."};

const SourceOp *source_op_find(const char *name, size_t length) {
  Span key = {name, length};
  for (int i = 0; i < COUNT_OF(shared_dialects) && key.start == name; i++)
    if (span_starts_with(key, shared_dialects[i]))
      key = span_between(name + strlen(shared_dialects[i]), name + length);
  for (int i = 0; key.length && i < COUNT_OF(source_ops); i++)
    if (source_ops[i].name[0] == key.start[0] && span_equals(key, source_ops[i].name))
      return &source_ops[i];
  return NULL;
}

void source_op_refuse(Context *context, const Location *where, const char *name) {
  if (!strchr(name, '.'))
    fail(context, where, NCC_MLIR_SYNTAX, "expected an MLIR operation, but found '%.60s'", name);
  fail(context, where, NCC_UNSUPPORTED_SOURCE_OP,
       "%s is not an op that Tonga knows; export the model as StableHLO with static shapes", name);
}
