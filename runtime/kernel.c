#include "runtime/kernel.h"

#include "support/literals.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

extern const EmbeddedFile NKI_MODULES[];

static bool has_word(const char *line, const char *end, const char *word) {
  size_t length = strlen(word);
  for (const char *at = line; (at = memmem(at, end - at, word, length)); at += length) {
    bool starts = at == line || !(isalnum((unsigned char)at[-1]) || at[-1] == '_');
    const char *after = at + length;
    if (starts && (after == end || !(isalnum((unsigned char)*after) || *after == '_')))
      return true;
  }
  return false;
}

bool kernel_detect(const char *text, size_t length) {
  const char *end = text + length;
  for (const char *line = text, *next = NULL; line < end; line = next) {
    next = memchr(line, '\n', end - line);
    next = next ? next + 1 : end;
    const char *comment = memchr(line, '#', next - line), *last = comment ? comment : next;
    if (!has_word(line, last, "import"))
      continue;
    if (has_word(line, last, "penguin"))
      return false;
    if (has_word(line, last, "nki"))
      return true;
  }
  return false;
}

static void print_item(Text *text, const char *before, const char *string) {
  text_puts(text, before);
  text_printf(text, "%s, ", string ? python_string(text->context, string, '"') : "None");
}

static void print_target(Text *text, const Target *target) {
  Text sources = text_create(text->context);
  text_printf(text, "target=dict(generation=%d, ", target->generation);
  for (const TargetField *field = TARGET_FIELDS; field->key; field++) {
    if (field->kind == TARGET_INTEGER)
      text_printf(text, "%s=%" PRId64 ", ", field->key,
                  *(const int64_t *)((const char *)target + field->offset));
    if (field->kind != TARGET_CAPABILITY)
      continue;
    text_printf(text, "%s=%d, ", field->key, target_has(target, field->offset));
    text_puts(&sources, field->key);
    print_item(&sources, "=", capability_sources(text->context, field->offset));
  }
  text_printf(text, "), capability_sources=dict(%s), ", sources.data);
}

// The argument is the fields of the Request in nki/_trace.py.
Function *kernel_trace(Context *context, const PythonScript *script, const Options *options,
                       const Target *target, HostArrays tensors) {
  Text text = text_create(context);
  text_printf(&text, "dict(lnc=%" PRId64 ", ranks=%" PRId64 ", ", options->lnc, options->ranks);
  print_target(&text, target);
  print_item(&text, "kernel_name=", options->kernel);
  text_puts(&text, "options=[");
  FOR_EACH (option, options->kernel_arguments)
    print_item(&text, "", *option);
  text_puts(&text, "], tensors=[");
  FOR_EACH (tensor, tensors) {
    print_item(&text, "(", tensor->name);
    text_puts(&text, "[");
    for (int d = 0; d < tensor->shape.rank; d++)
      text_printf(&text, "%" PRId64 ", ", tensor->shape.dims[d]);
    text_printf(&text, "], '%s'), ", dtype_name(tensor->dtype));
  }
  text_puts(&text, "])");
  return python_load(context, script, &(PythonLanguage){NKI_MODULES, "nki._script", text.data});
}
