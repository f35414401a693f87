// Builds frontend/source_ops.def into the table behind frontend/source_ops.h.
#include "frontend/print/printers.h"

#include <string.h>

static const SourceOp source_ops[] = {
#define SOURCE_OP(...) {__VA_ARGS__},
#include "frontend/source_ops.def"
#undef SOURCE_OP
};

// The ops of these dialects share rows, which leave the dialect out.
static const char *const shared_dialects[] = {"stablehlo.", "chlo.", "mhlo.",
                                              "func.",      "util.", "builtin."};

const SourceOp *source_op_find(const char *name) {
  const char *key = name;
  for (int i = 0; i < COUNT_OF(shared_dialects); i++)
    if (span_starts_with(span_of(name), shared_dialects[i]))
      key = name + strlen(shared_dialects[i]);
  for (int i = 0; *key && i < COUNT_OF(source_ops); i++)
    if (*source_ops[i].name == *key && strcmp(source_ops[i].name, key) == 0)
      return &source_ops[i];
  return NULL;
}

bool source_op_keeps_blocks(const SourceOp *kind) {
  OpPrinter *print = kind->print;
  return print == print_return || print == print_call || print == print_forward ||
         print == print_barrier || print == print_get_tuple_element ||
         print == print_inline_region || print == print_manual_computation ||
         print == print_full_to_shard || print == print_nothing ||
         print == print_custom_call; // until its target is known
}

void source_op_refuse(Context *context, const Location *where, const char *name) {
  if (!strchr(name, '.'))
    fail(context, where, NCC_MLIR_SYNTAX, "expected an MLIR operation, but found '%.60s'", name);
  fail(context, where, NCC_UNSUPPORTED_SOURCE_OP,
       "%s is not an op that Tonga knows; export the model as StableHLO with static shapes", name);
}
