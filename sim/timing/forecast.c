#include "sim/timing/forecast.h"

#include <ctype.h>

// From the source alone, so that targets, options and unrolling do not change it.
const char *decision_name(Context *context, const BirStmt *stmt) {
  const Location *where = stmt->location;
  if (!where || !where->op_name || !*where->op_name)
    return where && where->line ? context_format(context, "line%d", where->line)
                                : context_format(context, "I-%d", stmt->id);
  char *name = context_strdup(context, where->op_name);
  for (char *c = name; *c; c++)
    *c = isalnum((unsigned char)*c) || *c == '.' ? *c : '_';
  return name;
}

const char *decision_title(Context *context, const BirStmt *stmt) {
  const Location *where = stmt->location;
  const char *name = decision_name(context, stmt);
  if (where && where->source_file)
    return context_format(context, "%s (%s:%d)", name, where->source_file, where->source_line);
  return where && where->file && where->line
             ? context_format(context, "%s (%s:%d)", name, where->file, where->line)
             : name;
}
