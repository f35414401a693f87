#include "runtime/device/gathering.h"

#include "runtime/device/store.h"
#include "runtime/report/baseline.h"
#include "runtime/report/trace.h"

#include <pthread.h>

struct TongaProfile {
  Context *context;
  atomic_int holders;
  bool skips_values;
  RunTally tally;
  TongaProfile *next_open;
};

// Over the list and every tally. Nothing that holds it calls back into the user's code.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TongaProfile *first_open;

static void run_locked(Context *context, void (*body)(Context *, void *), void *data) {
  pthread_mutex_lock(&lock);
  bool succeeded = context_protect(context, body, data);
  pthread_mutex_unlock(&lock);
  if (!succeeded)
    fail_again(context);
}

static void release_profile(void *held) {
  TongaProfile *profile = held;
  if (--profile->holders == 0)
    context_destroy(profile->context);
}

typedef struct ProfileCall {
  ApiCall call;
  TongaProfile *profile;
  TongaExecuteMode mode;
  const char *name;
  TongaReport **report;
} ProfileCall;

static void start(Context *context, void *data) {
  ProfileCall *self = data;
  TongaProfile *profile = NEW(context, TongaProfile);
  *profile = (TongaProfile){context, 1, self->mode == TONGA_TIME_ONLY,
                            tally_create(context, self->call.options)};
  self->profile = profile;
}

TongaError *tonga_profile_start(const TongaOptions *options, TongaExecuteMode mode,
                                TongaProfile **profile) {
  ProfileCall self = {.call.keeps_context = true, .mode = mode};
  TongaError *error = api_invoke(start, &self.call, options);
  *profile = self.profile;
  if (error)
    return error;
  pthread_mutex_lock(&lock);
  self.profile->next_open = first_open;
  first_open = self.profile;
  pthread_mutex_unlock(&lock);
  return NULL;
}

void tonga_profile_stop(TongaProfile *profile) {
  pthread_mutex_lock(&lock);
  TongaProfile **link = &first_open;
  while (*link && *link != profile)
    link = &(*link)->next_open;
  if (*link)
    *link = profile->next_open;
  pthread_mutex_unlock(&lock);
}

void tonga_profile_destroy(TongaProfile *profile) {
  if (!profile)
    return;
  tonga_profile_stop(profile);
  release_profile(profile);
}

bool tonga_profile_skips_values(void) {
  bool skips = false;
  pthread_mutex_lock(&lock);
  for (const TongaProfile *profile = first_open; profile; profile = profile->next_open)
    skips |= profile->skips_values;
  pthread_mutex_unlock(&lock);
  return skips;
}

static void write_report(Context *context, void *data) {
  const ProfileCall *self = data;
  const Options *options = self->call.options;
  const RunTally *tally = &self->profile->tally;
  Report report = tally_report(context, tally, self->name);
  report.baseline = baseline_read(context, self->name ? NULL : options->baseline);
  OutputBatch batch = {context};
  OutputFile *trace = output_open(&batch, self->name ? NULL : options->trace);
  OutputFile *page = output_open(&batch, self->name ? NULL : options->report);
  if (trace)
    trace_write(context, trace, tally->recording.trace, tally->statement_count);
  if (page)
    page_write(context, page, tally->recording.page, &report);
  api_close_batch(&batch, &report, self->report);
}

static void report_on(Context *context, void *data) { run_locked(context, write_report, data); }

TongaError *tonga_profile_report(TongaProfile *profile, const TongaOptions *options,
                                 const char *program, TongaReport **report) {
  static const Model nothing_to_quote = {0};
  ProfileCall self = {{.model = &nothing_to_quote}, profile, .name = program, report};
  if (report)
    *report = NULL;
  return api_invoke(report_on, &self.call, options);
}

typedef struct Admission {
  ProgramRun *run;
  Audience audience;
} Admission;

static void admit(Context *context, void *data) {
  Admission *self = data;
  for (TongaProfile *profile = first_open; profile; profile = profile->next_open) {
    PUSH(context, self->run->recordings,
         tally_recording(context, &profile->tally, self->run->program->module));
    PUSH(context, self->audience, profile);
    profile->holders++;
    context_own(context, release_profile, profile);
  }
}

Audience audience_gather(Context *context, ProgramRun *run) {
  Admission self = {run};
  run_locked(context, admit, &self);
  return self.audience;
}

typedef struct Telling {
  TongaProfile *profile;
  const TongaProgram *program;
  const Report *report;
  const Recording *recording;
} Telling;

static void release_program(void *program) { tonga_program_destroy(program); }

static void add_run(Context *context, void *data) {
  const Telling *self = data;
  RunTally *tally = &self->profile->tally;
  if (!tally_find(tally, &self->program->program))
    context_own(context, release_program, program_hold(self->program));
  tally_add(tally, self->report, self->recording);
}

static void tell(Context *context, void *data) {
  Context *own = ((const Telling *)data)->profile->context;
  if (!context_protect(own, add_run, data))
    fail_like(context, own);
}

void audience_tell(Context *context, const Audience *audience, const TongaProgram *program,
                   const ProgramRun *run, const Report *report) {
  for (int i = 0; i < audience->count; i++)
    run_locked(context, tell,
               &(Telling){audience->items[i], program, report, &run->recordings.items[i]});
}
