// The tonga command.
#pragma once

#include "runtime/driver.h"
#include "runtime/report/compare.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2, EXIT_MISMATCH = 3 };

typedef struct CommandInfo CommandInfo;

typedef struct Invocation {
  const CommandInfo *command; // NULL if the arguments only asked for help or the version
  const char *model_path;
  Options options;
  Options *versus; // the second configuration of a diff, or NULL
  Strings inputs;
  int64_t seed; // negative unless given
  const char *output, *expect, *json;
  Tolerance tolerance;
  int stage;
  bool keeps_stdout; // for an output file, so that the summary goes to standard error
  Model model;
} Invocation;

struct CommandInfo {
  const char *name;
  int mask;                                                     // its bit in OptionInfo.commands
  int (*run)(OutputBatch *batch, const Invocation *invocation); // returns the exit status
  const char *usage, *help;
};

// Ends with a row that has no name.
extern const CommandInfo COMMANDS[];

void parse_arguments(Context *context, Invocation *invocation, int count, char **words);

// Hands the command line to Python, whose process this becomes.
_Noreturn void run_plan(Context *context, int count, char **words);

// Sets the callbacks that show progress and messages, and makes Ctrl-C end the process.
void terminal_attach(Invocation *invocation);
// From now on there may be scratch files, so Ctrl-C cancels through the progress callback.
void terminal_defer_interrupts(const OutputBatch *batch);
// Erases the progress line.
void terminal_clear(void);
// Stops deferring. If a signal was deferred, removes any scratch files and dies of it.
void terminal_resume_interrupt(void);

// The whole command line, which returns its exit status. The Python package's command calls it too.
TONGA_API int tonga_main(int count, char **words);
