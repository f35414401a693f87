#include "runtime/load_part.h"

#include "runtime/errors.h"
#include "support/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { TO_THE_END = -1 };

static const char DIVIDER[] = "\n# tonga call part:";

typedef struct InputRange {
  long first, end;
} InputRange;

typedef VECTOR(InputRange) InputRanges;

static long take_number(const char **at, long absent) {
  return isdigit((unsigned char)**at) ? strtol(*at, (char **)at, 10) : absent;
}

static InputRanges parse_ranges(Context *context, const char *text) {
  InputRanges ranges = {0};
  for (const char *at = text;; at++) {
    InputRange range = {take_number(&at, 0)};
    bool has_colon = *at == ':';
    at += has_colon;
    range.end = take_number(&at, TO_THE_END);
    if (!has_colon || (*at && *at != ',') || (range.end != TO_THE_END && range.end < range.first))
      fail(context, NULL, NCC_USAGE,
           "--weights takes FIRST:LAST, the inputs from FIRST up to but without LAST, not '%s'",
           text);
    PUSH(context, ranges, range);
    if (!*at)
      return ranges;
  }
}

void check_weight_ranges(Context *context, const char *ranges) { parse_ranges(context, ranges); }

void mark_weights(Context *context, Function *function, const char *ranges) {
  const Tensors *inputs = &function->inputs;
  FOR_EACH (input, *inputs)
    (*input)->is_parameter = false;
  InputRanges parsed = parse_ranges(context, ranges);
  FOR_EACH (range, parsed) {
    if (range->first > inputs->count || range->end > inputs->count)
      fail(context, NULL, NCC_USAGE, "--weights is %s, but the model has %d input%s", ranges,
           inputs->count, inputs->count == 1 ? "" : "s");
    for (long i = range->first; i < (range->end == TO_THE_END ? inputs->count : range->end); i++)
      inputs->items[i]->is_parameter = true;
  }
}

WrittenPython write_both_parts(Context *context, PythonWriter *write, const Function *function,
                               const char *stem) {
  WrittenPython call = write(context, function, stem);
  if (!function->load)
    return call;
  WrittenPython load = write(context, function->load, context_format(context, "%s.load", stem));
  Text text = text_create(context);
  text_append(&text, load.text, load.length);
  text_printf(&text, "%s what is above runs once, and gives this its last inputs\n", DIVIDER);
  text_append(&text, call.text, call.length);
  FOR_EACH (constant, load.constants)
    PUSH(context, call.constants, *constant);
  call.text = text.data;
  call.length = text.length;
  return call;
}

PythonScript take_load_script(Context *context, PythonScript *script) {
  PythonScript load = {script->path};
  const char *divider = strstr(script->text, DIVIDER);
  if (!divider)
    return load;
  load.length = divider - script->text;
  load.text = context_strndup(context, script->text, load.length);
  Text call = text_create(context);
  for (const char *at = script->text; at < divider; at++)
    text_puts(&call, *at == '\n' ? "\n" : "");
  text_append(&call, divider, script->length - load.length);
  script->text = call.data;
  script->length = call.length;
  return load;
}
