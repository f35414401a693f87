// Writes Penguin Python: names, imports, tensors, statements and the file around them.
#pragma once

#include "frontend/types.h"
#include "frontend/value.h"
#include "support/literals.h"
#include "support/text.h"

typedef enum PythonModule {
  MODULE_SUPPORT,
  MODULE_XLA_FRONTEND,
  MODULE_SCIPY_SPECIAL,
  MODULE_DEPENDENCY,
  MODULE_INTRINSICS,
  MODULE_COUNT
} PythonModule;

// A tensor is declared only when the file is finished, since later ops may rename or mark it.
typedef struct Declaration {
  size_t offset; // in the body
  HloValue *value;
} Declaration;

typedef struct NameCounter {
  const char *base;
  int used;
} NameCounter;

typedef struct ScriptWriter {
  Context *context;
  const char *constant_prefix;
  Text body;
  VECTOR(Declaration) declarations;
  VECTOR(NameCounter) name_counters;
  int imports[MODULE_COUNT], import_count; // each module's number, or 0
  int variable_count, id_count;
  int scope; // the variable of the function or region being written
  int cores;
  double mac_count;
} ScriptWriter;

enum { FUNCTION_VARIABLE = 0 };

ScriptWriter writer_create(Context *context, const char *constant_prefix);
PenguinSource writer_finish(ScriptWriter *writer);

// The module's alias, importing it if this is its first use.
int writer_import(ScriptWriter *writer, PythonModule module);
int writer_new_variable(ScriptWriter *writer);
// `<base>.<k>`
const char *writer_new_name(ScriptWriter *writer, const char *base);
// Gives the value its variable and id in the current scope, unless it has them.
void writer_declare(ScriptWriter *writer, HloValue *value);
// `[v1, v2]`, declaring the values first.
const char *writer_values(ScriptWriter *writer, HloValues values);
const char *writer_dtype(ScriptWriter *writer, DType dtype);
// The spelling of a callable of support/scalar_ops.def.
const char *writer_callable(ScriptWriter *writer, const char *callable);
// `after` starts once `before` is written.
void writer_order(ScriptWriter *writer, const HloValue *before, const HloValue *after);
