// The options that the library and the command line share, and the tables that describe options.
#pragma once

#include "runtime/tonga.h"
#include "support/context.h"
#include "support/target.h"

#include <stdatomic.h>

typedef VECTOR(const char *) Strings;

// Each kind's comment gives the type of its field.
typedef enum OptionKind {
  OPTION_FLAG,     // bool; "no-" before its name reverses the value
  OPTION_INTEGER,  // int64_t, not negative
  OPTION_REAL,     // double, not negative
  OPTION_CHOICE,   // int: an index into the placeholder's words, which '|' separates
  OPTION_STRING,   // const char *
  OPTION_REPEATED, // Strings: one for each use
  OPTION_LIST      // Strings: on the command line, all the words up to the next option
} OptionKind;

// The commands that take an option.
enum {
  FOR_RUN = 1,
  FOR_ESTIMATE = 2,
  FOR_COMPILE = 4,
  FOR_DIFF = 8,
  FOR_VALUES = FOR_RUN | FOR_DIFF,
  FOR_TIMING = FOR_RUN | FOR_ESTIMATE,
  FOR_SIMULATING = FOR_VALUES | FOR_TIMING,
  FOR_ALL = FOR_SIMULATING | FOR_COMPILE
};

typedef struct OptionInfo {
  const char *name, *placeholder;
  OptionKind kind;
  size_t offset;
  int commands;
  const char *help;
} OptionInfo;

// A table ends with a row that has no name. NULL if there is no such option.
const OptionInfo *option_find(const OptionInfo *table, const char *name);
// Parses `value` into the option's field of `record`.
void option_store(Context *context, const OptionInfo *option, void *record, const char *value);

typedef struct Options {
  const char *target;
  int level, auto_cast, auto_cast_type, mx_scale;
  bool demote_f64, exact_transposes, promote_f32;
  const char *keep_f32, *weights, *jax_python;
  const char *kernel;
  Strings shapes, kernel_arguments;
  int64_t lnc, ranks;
  bool verify_each, time_passes;
  Strings dump_after;

  bool check_hazards, alike_cores;
  int unwritten;
  int64_t threads, trip_limit, instruction_limit;
  int64_t rounding_seed; // -1 to round to nearest
  Strings custom_ops, trips, infeed;
  const char *outfeed;
  const char *report, *trace, *trace_window;
  int64_t trace_limit;
  bool findings;
  const char *baseline;

  uint64_t given;                  // a bit for each row of OPTIONS that has been set
  const atomic_bool *is_cancelled; // may be NULL
  TongaProgressCallback *on_progress;
  TongaMessageCallback *on_message;
  TongaHostCallback *on_callback;
  void *progress_data, *message_data, *callback_data;
} Options;

extern const OptionInfo OPTIONS[];
extern const Options DEFAULT_OPTIONS;

void options_set(Context *context, Options *options, const char *name, const char *value);
bool options_has(Context *context, const Options *options, const char *name); // set by the user
// Sets an option unless the user has.
void options_suggest(Context *context, Options *options, const char *name, const char *value);
// A choice or a flag as it stands: "O=2", "demote-f64=true" or "no-demote-f64=true".
const char *options_setting(Context *context, const Options *options, const char *name);
// The physical cores of a device: as asked, or else as many as the target's can have.
int options_lnc(Context *context, const Options *options, const Target *target);

void send_message(const Options *options, const char *kind, const char *text);
// Fails if the call has been cancelled.
void send_progress(Context *context, const Options *options, const char *stage, double fraction);
