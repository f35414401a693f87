#include "runtime/options.h"

#include "runtime/errors.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AT(field) offsetof(Options, field)
#define NEGATION "no-"

const OptionInfo OPTIONS[] = {
    {"target", "NAME", OPTION_STRING, AT(target), FOR_ALL,
     "trn1 (the default), inf2, trn2, trn3, an instance or JSON"},
    {"O", "0|1|2|3", OPTION_CHOICE, AT(level), FOR_ALL, "optimisation level; 2 by default"},
    {"auto-cast", "none|matmult|all", OPTION_CHOICE, AT(auto_cast), FOR_ALL,
     "which float32 ops run in a narrower type; none by default"},
    {"auto-cast-type", "bf16|fp16|tf32|fp8_e4m3", OPTION_CHOICE, AT(auto_cast_type), FOR_ALL,
     "that type; bf16 by default"},
    {"keep-f32", "NAME,...", OPTION_STRING, AT(keep_f32), FOR_ALL,
     "the ops, modules or FILE:LINEs that --auto-cast leaves alone"},
    {"promote-f32", NULL, OPTION_FLAG, AT(promote_f32), FOR_ALL,
     "compute bfloat16 and float16 in float32"},
    {"demote-f64", NULL, OPTION_FLAG, AT(demote_f64), FOR_ALL, "compute float64 in float32"},
    {"exact-transposes", NULL, OPTION_FLAG, AT(exact_transposes), FOR_ALL,
     "never let a transpose spread NaN or infinity; on by default"},
    {"mx-scale", "doubled|ocp", OPTION_CHOICE, AT(mx_scale), FOR_ALL,
     "the scale that MX quantization picks; by default twice OCP's"},
    {"weights", "FIRST:LAST", OPTION_STRING, AT(weights), FOR_ALL,
     "the inputs, without LAST, that stay the same between calls"},
    {"jax-python", "PATH", OPTION_STRING, AT(jax_python), FOR_ALL,
     "a Python with jaxlib, for binary, sharded and symbolic models"},
    {"kernel", "NAME", OPTION_STRING, AT(kernel), FOR_ALL, "the NKI kernel, if there are several"},
    {"shapes", "TYPE...", OPTION_LIST, AT(shapes), FOR_ALL,
     "a kernel's or symbolic model's inputs, such as 'bf16[128,512]'"},
    {"arg", "NAME=VALUE", OPTION_REPEATED, AT(kernel_arguments), FOR_ALL,
     "another parameter of an NKI kernel, as a Python literal"},
    {"lnc", "N", OPTION_INTEGER, AT(lnc), FOR_ALL,
     "a device's physical cores: 1, or 2 (for a model on trn2 or trn3, the default)"},
    {"ranks", "N", OPTION_INTEGER, AT(ranks), FOR_ALL,
     "copies of an NKI kernel, one for each index of its tensors' first axis"},
    {"verify-each", NULL, OPTION_FLAG, AT(verify_each), FOR_ALL,
     "verify the graph after each pass"},
    {"dump-after", "PASS", OPTION_REPEATED, AT(dump_after), FOR_ALL,
     "print the graph after a pass, or after 'all'"},
    {"time-passes", NULL, OPTION_FLAG, AT(time_passes), FOR_ALL, "print the time of each pass"},
    {"report", "FILE.html", OPTION_STRING, AT(report), FOR_TIMING,
     "write a page of charts on where the time goes"},
    {"findings", NULL, OPTION_FLAG, AT(findings), FOR_TIMING,
     "simulate changes that may help, and list those that do; on with --report"},
    {"baseline", "FILE", OPTION_STRING, AT(baseline), FOR_TIMING,
     "an earlier --json or --report file, to show beside this run"},
    {"trace", "FILE", OPTION_STRING, AT(trace), FOR_TIMING, "write a timeline for Perfetto"},
    {"trace-window", "FROM:TO", OPTION_STRING, AT(trace_window), FOR_TIMING,
     "keep only these simulated microseconds in a timeline"},
    {"trace-limit", "N", OPTION_INTEGER, AT(trace_limit), FOR_TIMING,
     "sum instructions to keep a trace to N slices; 250000 by default"},
    {"threads", "N", OPTION_INTEGER, AT(threads), FOR_SIMULATING,
     "host threads; one per processor by default"},
    {"trips", "NAME=N", OPTION_REPEATED, AT(trips), FOR_ESTIMATE,
     "the trips of a loop that depends on data"},
    {"alike-cores", NULL, OPTION_FLAG, AT(alike_cores), FOR_ESTIMATE,
     "all devices do the same work, so simulate only the first HBM stack's"},
    {"trip-limit", "N", OPTION_INTEGER, AT(trip_limit), FOR_SIMULATING,
     "stop a while loop after this many trips"},
    {"instruction-limit", "N", OPTION_INTEGER, AT(instruction_limit), FOR_SIMULATING,
     "refuse a program that runs more instructions on a core"},
    {"check-hazards", NULL, OPTION_FLAG, AT(check_hazards), FOR_SIMULATING,
     "prove that semaphores order all conflicting accesses"},
    {"unwritten", "nan|zero", OPTION_CHOICE, AT(unwritten), FOR_SIMULATING,
     "what memory reads as before it is written; nan by default"},
    {"stochastic-rounding", "SEED", OPTION_INTEGER, AT(rounding_seed), FOR_SIMULATING,
     "round to narrow floats at random, not to nearest"},
    {"infeed", "FILE...", OPTION_LIST, AT(infeed), FOR_VALUES,
     "the arrays that infeed takes, in order"},
    {"outfeed", "FILE", OPTION_STRING, AT(outfeed), FOR_RUN,
     "save what outfeed gives, and do not print it"},
    {"custom-op", "LIB.so", OPTION_REPEATED, AT(custom_ops), FOR_ALL,
     "a library that defines custom calls"},
    {0},
};

_Static_assert(COUNT_OF(OPTIONS) <= 64, "Options.given has a bit for each row");

const Options DEFAULT_OPTIONS = {.target = "trn1",
                                 .level = 2,
                                 .exact_transposes = true,
                                 .rounding_seed = -1,
                                 .trace_limit = 250000};

static bool negates(const char *name, const OptionInfo *option) {
  return option->kind == OPTION_FLAG && !strncmp(name, NEGATION, strlen(NEGATION)) &&
         !strcmp(name + strlen(NEGATION), option->name);
}

const OptionInfo *option_find(const OptionInfo *table, const char *name) {
  for (; table->name; table++)
    if (!strcmp(table->name, name) || negates(name, table))
      return table;
  return NULL;
}

// NULL past the last word.
static const char *nth_word(Context *context, const char *words, int index) {
  for (; words && index > 0; index--) {
    words = strchr(words, '|');
    words = words ? words + 1 : NULL;
  }
  return words ? context_strndup(context, words, strcspn(words, "|")) : NULL;
}

static _Noreturn void fail_value(Context *context, const OptionInfo *option, const char *wanted,
                                 const char *value) {
  fail(context, NULL, NCC_USAGE, "-%s%s takes %s, not '%s'", option->name[1] ? "-" : "",
       option->name, wanted, value);
}

static int parse_choice(Context *context, const OptionInfo *option, const char *words,
                        const char *value) {
  const char *word = NULL;
  for (int i = 0; (word = nth_word(context, words, i)); i++)
    if (!strcmp(word, value))
      return i;
  fail_value(context, option, words, value);
}

static int64_t parse_integer(Context *context, const OptionInfo *option, const char *value) {
  char *end = NULL;
  errno = 0;
  long long number = strtoll(value, &end, 10);
  if (!isdigit((unsigned char)*value) || *end || errno)
    fail_value(context, option, "a whole number from 0", value);
  return number;
}

static double parse_real(Context *context, const OptionInfo *option, const char *value) {
  char *end = NULL;
  double number = strtod(value, &end);
  if (end == value || *end || !isfinite(number) || number < 0)
    fail_value(context, option, "a number from 0", value);
  return number;
}

void option_store(Context *context, const OptionInfo *option, void *record, const char *value) {
  void *field = (char *)record + option->offset;
  switch (option->kind) {
  case OPTION_FLAG: *(bool *)field = parse_choice(context, option, "false|true", value); break;
  case OPTION_INTEGER: *(int64_t *)field = parse_integer(context, option, value); break;
  case OPTION_REAL: *(double *)field = parse_real(context, option, value); break;
  case OPTION_CHOICE:
    *(int *)field = parse_choice(context, option, option->placeholder, value);
    break;
  case OPTION_STRING: *(const char **)field = context_strdup(context, value); break;
  case OPTION_REPEATED:
  case OPTION_LIST: PUSH(context, *(Strings *)field, context_strdup(context, value)); break;
  }
}

static const OptionInfo *require_option(Context *context, const char *name) {
  const OptionInfo *option = option_find(OPTIONS, name);
  if (!option)
    fail(context, NULL, NCC_USAGE, "there is no option '%s'", name);
  return option;
}

static uint64_t option_bit(const OptionInfo *option) { return (uint64_t)1 << (option - OPTIONS); }

void options_set(Context *context, Options *options, const char *name, const char *value) {
  const OptionInfo *option = require_option(context, name);
  if (negates(name, option))
    value = parse_choice(context, option, "false|true", value) ? "false" : "true";
  option_store(context, option, options, value);
  options->given |= option_bit(option);
}

bool options_has(Context *context, const Options *options, const char *name) {
  return options->given & option_bit(require_option(context, name));
}

void options_suggest(Context *context, Options *options, const char *name, const char *value) {
  if (!options_has(context, options, name))
    options_set(context, options, name, value);
}

const char *options_setting(Context *context, const Options *options, const char *name) {
  const OptionInfo *option = require_option(context, name);
  const void *field = (const char *)options + option->offset;
  if (option->kind == OPTION_FLAG)
    return context_format(context, "%s%s=true", *(const bool *)field ? "" : NEGATION, name);
  return context_format(context, "%s=%s", name,
                        nth_word(context, option->placeholder, *(const int *)field));
}

int options_lnc(Context *context, const Options *options, const Target *target) {
  bool has_pairs = target->has_core_pairs && target->hbm_stack_cores % LOGICAL_CORE_SIZE == 0;
  int most = has_pairs ? LOGICAL_CORE_SIZE : 1;
  if (options->lnc > most)
    fail(context, NULL, NCC_USAGE, "a device of %s cannot have %" PRId64 " cores; lower lnc",
         target->name, options->lnc);
  return options->lnc ? (int)options->lnc : most;
}

void send_message(const Options *options, const char *kind, const char *text) {
  if (options->on_message)
    options->on_message(options->message_data, kind, text);
}

void send_progress(Context *context, const Options *options, const char *stage, double fraction) {
  if ((options->is_cancelled && *options->is_cancelled) ||
      (options->on_progress && !options->on_progress(options->progress_data, stage, fraction)))
    fail(context, NULL, NCC_CANCELLED, "cancelled");
}
