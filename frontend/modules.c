#include "frontend/modules.h"

#include "support/text.h"

#include <fnmatch.h>
#include <string.h>

// What JAX itself puts on the stack. An einsum's is its formula.
static const char *const NOT_MODULES[] = {"",         "while",      "body",        "body_pred",
                                          "cond",     "branch_*",   "closed_call", "core_call",
                                          "custom_*", "checkpoint", "rematted_*",  "shard_map",
                                          "*->*",     "*jit(*",     "*jit"};

static bool names_module(const char *name) {
  for (int i = 0; i < COUNT_OF(NOT_MODULES); i++)
    if (!fnmatch(NOT_MODULES[i], name, 0))
      return false;
  return true;
}

// A transform wraps the name that follows it, as in "vmap(jvp(Block_0))".
static const char *without_transforms(Context *context, const char *entry) {
  const char *start = strrchr(entry, '(');
  start = start ? start + 1 : entry;
  return context_strndup(context, start, strcspn(start, ")"));
}

const char *module_in_stack(Context *context, const char *stack) {
  Text path = text_create(context);
  for (const char *end; (end = strchr(stack, '/')); stack = end + 1) {
    const char *entry = context_strndup(context, stack, end - stack);
    const char *name = without_transforms(context, entry);
    if (names_module(entry) && names_module(name))
      text_printf(&path, "%s%s", path.length ? "." : "", name);
  }
  return path.length ? path.data : NULL;
}

bool stack_is_backward(const char *stack) { return strstr(stack, "transpose("); }

const char *module_of_function(Context *context, const char *name) {
  const char *module = NULL;
  char *rest = NULL;
  for (char *part = strtok_r(context_strdup(context, name), ".", &rest); part;
       part = strtok_r(NULL, ".", &rest))
    if (*part != '<' && strncmp(part, "__", 2) != 0)
      module = part;
  return module;
}
