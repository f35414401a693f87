// Progress, messages and signals. These belong to the process, so their state is global.
#include "runtime/cli/cli.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static const double QUIET_SECONDS = 2, REFRESH_SECONDS = 0.1;
static const char ERASE_LINE[] = "\r\x1B[K";

static volatile sig_atomic_t pending_signal, shows_progress;
static const OutputBatch *_Atomic open_batch; // while there is one, interrupts are deferred
static double started, next_refresh;
static bool is_terminal;

void terminal_clear(void) {
  if (shows_progress && write(STDERR_FILENO, ERASE_LINE, sizeof ERASE_LINE - 1) > 0)
    shows_progress = false;
}

void terminal_resume_interrupt(void) {
  const OutputBatch *batch = atomic_exchange(&open_batch, NULL);
  if (!pending_signal)
    return;
  for (int i = 0; batch && i < batch->files.count; i++)
    if (batch->files.items[i]->scratch)
      unlink(batch->files.items[i]->scratch);
  terminal_clear();
  signal(pending_signal, SIG_DFL);
  raise(pending_signal);
}

// A second Ctrl-C does not wait, in case a custom operator never returns.
static void on_signal(int number) {
  bool is_urgent = !open_batch || (pending_signal == SIGINT && number == SIGINT);
  pending_signal = number;
  if (is_urgent)
    terminal_resume_interrupt();
}

void terminal_defer_interrupts(const OutputBatch *batch) { open_batch = batch; }

static bool on_progress(void *data, const char *stage, double fraction) {
  (void)data;
  double now = is_terminal ? seconds_now() : 0;
  if (is_terminal && now >= next_refresh) {
    next_refresh = now + REFRESH_SECONDS;
    shows_progress = true;
    fprintf(stderr, "%s%s %3.0f%%  %.0f s", ERASE_LINE, stage, 100 * fraction, now - started);
  }
  return !pending_signal;
}

static void on_message(void *data, const char *kind, const char *text) {
  const bool *keeps_stdout = data;
  terminal_clear();
  FILE *stream = !strcmp(kind, "print") && !*keeps_stdout ? stdout : stderr;
  fprintf(stream, "%s\n", text);
  fflush(stream);
}

void terminal_attach(Invocation *invocation) {
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
  for (int i = 0; i < COUNT_OF(signals); i++) {
    struct sigaction previous;
    if (!sigaction(signals[i], NULL, &previous) && previous.sa_handler != SIG_IGN)
      sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
  }
  signal(SIGXFSZ, SIG_IGN); // a file size limit then fails the write, as a full disk does
  is_terminal = isatty(STDERR_FILENO);
  started = seconds_now();
  next_refresh = started + QUIET_SECONDS;
  Options *configurations[] = {&invocation->options, invocation->versus};
  for (int i = 0; i < COUNT_OF(configurations) && configurations[i]; i++) {
    configurations[i]->on_progress = on_progress;
    configurations[i]->on_message = on_message;
    configurations[i]->message_data = &invocation->keeps_stdout;
  }
}
