// A change to the model is compiled and estimated. What only a new layout or algorithm would cure
// is bounded instead, by estimating the same program on a target without that cost.
#include "runtime/advice/advice.h"

#include "runtime/advice/changes.h"
#include "runtime/errors.h"
#include "runtime/report/units.h"
#include "support/cost.h"
#include "support/numeric.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_REMEDIES = 5, NARROW_BYTES = 256 };
static const double LEAST_TIME_GAIN = 0.03, LEAST_HBM_GAIN = 0.1;

typedef struct WhatIf {
  Program program; // the original, or without a module one to compile from its model
  Options options;
  const GraphEdit *edit;
  SimOptions sim;
  int given_inputs, input_pitch; // of a core, in `sim`
  double time_ns;
  int64_t hbm_peak_bytes;
} WhatIf;

// The inputs that a change has left as they were keep their values, which may decide a loop.
static const HostArray *adapt_inputs(Context *context, const WhatIf *trial,
                                     const BirModule *module) {
  int count = module->inputs.count;
  HostArray *inputs = NEW_ARRAY(context, HostArray, (size_t)module->cores * count);
  for (int i = 0; i < module->cores * count; i++) {
    int core = i / count, input = i % count;
    inputs[i] = bir_block_array(&module->allocations.items[module->inputs.items[input]], NULL);
    const HostArray *given =
        input < trial->given_inputs ? &trial->sim.inputs[core * trial->input_pitch + input] : NULL;
    if (given && array_same_type(given, &inputs[i]))
      inputs[i].data = given->data;
  }
  return inputs;
}

static void run_trial(Context *context, void *data) {
  WhatIf *trial = data;
  Program program = trial->program;
  SimOptions sim = trial->sim;
  if (!program.module) {
    program = compile_model(context, program.model, &trial->options, NULL, trial->edit);
    sim.inputs = sim.inputs ? adapt_inputs(context, trial, program.module) : NULL;
  }
  trial->time_ns = simulate_estimate(context, program.module, program.target, &sim).time_ns;
  trial->hbm_peak_bytes = hbm_use(context, &program).peak.bytes;
}

static void run_trial_apart(Context *context, void *trial) {
  context_destroy(run_in_new_context(context, run_trial, trial));
}

// A change that the compiler refuses is no remedy.
static bool succeeds(Context *context, void (*body)(Context *, void *), void *data) {
  if (context_protect(context, body, data))
    return true;
  if (!strcmp(context_error(context)->code, NCC_CANCELLED))
    fail_again(context);
  return false;
}

typedef struct Adviser {
  Context *context;
  const Report *report;
  WhatIf original;
  Remedies remedies;
} Adviser;

static void weigh(Adviser *self, WhatIf trial, Remedy remedy, double lost_work) {
  if (!succeeds(self->context, run_trial_apart, &trial))
    return;
  const WhatIf *original = &self->original;
  remedy.saved_ns = original->time_ns - trial.time_ns;
  remedy.saved_hbm_bytes = original->hbm_peak_bytes - trial.hbm_peak_bytes;
  double time_gain = remedy.saved_ns / original->time_ns;
  double hbm_gain = (double)remedy.saved_hbm_bytes / (double)original->hbm_peak_bytes;
  if (time_gain - lost_work >= LEAST_TIME_GAIN ||
      (hbm_gain - lost_work >= LEAST_HBM_GAIN && time_gain > -LEAST_TIME_GAIN))
    PUSH(self->context, self->remedies, remedy);
}

typedef struct Surveying {
  const WhatIf *trial;
  Changes changes;
  Context *context; // that holds them
  bool is_same_program;
} Surveying;

static void survey(Context *context, void *data) {
  Surveying *self = data;
  const Program *original = &self->trial->program;
  Program again = compile_model(context, original->model, &self->trial->options, NULL,
                                &(GraphEdit){suggest_changes, &self->changes});
  self->is_same_program = again.module->stmt_count == original->module->stmt_count &&
                          again.module->cores == original->module->cores &&
                          !strcmp(again.target->spec, original->target->spec);
}

static void survey_apart(Context *context, void *data) {
  ((Surveying *)data)->context = run_in_new_context(context, survey, data);
}

static void try_changes(Adviser *self) {
  Context *context = self->context;
  Surveying surveying = {&self->original};
  if (succeeds(context, survey_apart, &surveying))
    context_defer(context, context_release, surveying.context);
  if (!surveying.is_same_program) {
    warn(context, NULL, NCC_NO_FINDINGS,
         "findings that change the model need the options with which it was compiled");
    return;
  }
  FOR_EACH (change, surveying.changes) {
    WhatIf trial = self->original;
    trial.program.module = NULL;
    trial.edit = change->edit.apply ? &change->edit : NULL;
    if (change->option)
      options_set(context, &trial.options, change->option, change->value);
    weigh(self, trial, change->remedy, change->lost_work);
  }
}

// Bounds what a cost takes, by moving the constants that match a pattern to their cheap ends.
static void try_ideal_target(Adviser *self, Remedy remedy, const char *const *patterns) {
  WhatIf trial = self->original;
  Target *target = context_copy(self->context, trial.program.target, 1, sizeof *target);
  for (; *patterns; patterns++)
    for (const TargetField *field = TARGET_FIELDS; field->key; field++)
      if (field->kind == TARGET_REAL && !fnmatch(*patterns, field->key, 0))
        *(double *)((char *)target + field->offset) =
            strstr(field->key, "_per_ns") ? field->most : field->least;
  trial.program.target = target;
  remedy.is_bound = true;
  weigh(self, trial, remedy, 0);
}

static MemorySpace space_in_module(const void *module, const AccessPattern *access) {
  return ((const BirModule *)module)->allocations.items[access->tensor].space;
}

static void try_wide_transfers(Adviser *self) {
  const Program *program = self->report->program;
  const StatementCost *worst = NULL;
  int64_t most_runs = 0, run_bytes = 0;
  FOR_EACH (statement, self->report->profile.statements) {
    const IsaInstruction *isa = statement->stmt ? &statement->stmt->instruction.isa : NULL;
    if (!isa || !opcode_is_transfer(isa->opcode) || !statement->cost.hbm_bytes)
      continue;
    CostQuery query = {program->target, isa, NULL, space_in_module, program->module};
    IsaCost cost = isa_cost(&query);
    int64_t runs = cost.descriptors * statement->cost.instructions;
    int64_t moved = max64(cost.hbm_read_bytes, cost.hbm_write_bytes);
    if (runs > most_runs && moved < NARROW_BYTES * cost.descriptors) {
      worst = statement;
      most_runs = runs;
      run_bytes = moved / cost.descriptors;
    }
  }
  if (!worst)
    return;
  Context *context = self->context;
  const Location *at = worst->stmt->location;
  const char *advice = context_format(
      context,
      "%s moves its data in runs of %lld bytes, too short for the DMA engines. Store the tensor so "
      "that at least %d bytes are read or written in a row",
      op_title(context, at), (long long)run_bytes, 2 * NARROW_BYTES);
  try_ideal_target(self, (Remedy){"narrow_dma", advice, op_source(context, at)},
                   (const char *const[]){"dma_*descriptor_*", NULL});
}

static void try_free_collectives(Adviser *self) {
  const Profile *profile = &self->report->profile;
  double exposed_ns = profile->total.path_ns[ACTIVITY_COLLECTIVE];
  if (exposed_ns < LEAST_TIME_GAIN * self->original.time_ns)
    return;
  const OpCost *worst = profile->ops.items;
  FOR_EACH (op, profile->ops)
    if (op->cost.path_ns[ACTIVITY_COLLECTIVE] > worst->cost.path_ns[ACTIVITY_COLLECTIVE])
      worst = op;
  Context *context = self->context;
  const char *advice = context_format(
      context,
      "Nothing overlaps %s of collectives, such as %s. Give the cores independent work, as by "
      "splitting the batch in two, or exchange less or among fewer devices",
      time_text(context, exposed_ns), op_title(context, worst->location));
  try_ideal_target(self,
                   (Remedy){"exposed_collective", advice, op_source(context, worst->location)},
                   (const char *const[]){"collective_*", "*_round_ns", "*link_bytes_per_ns",
                                         "network_bytes_per_ns", NULL});
}

static int compare_remedies(const void *left, const void *right) {
  const Remedy *a = left, *b = right;
  return (a->saved_ns < b->saved_ns) - (a->saved_ns > b->saved_ns);
}

// The changes' texts last only as long as the survey.
static void advise(Context *context, void *data) {
  Adviser *self = data;
  ModelKind kind = self->report->program->model->kind;
  if (kind == MODEL_MLIR || kind == MODEL_PENGUIN)
    try_changes(self);
  try_wide_transfers(self);
  try_free_collectives(self);
  FOR_EACH (remedy, self->remedies) {
    remedy->advice = context_strdup(context, remedy->advice);
    remedy->source = remedy->source ? context_strdup(context, remedy->source) : NULL;
  }
}

Remedies find_remedies(Context *context, const Report *report, const Options *options,
                       const SimOptions *sim) {
  const BirModule *module = report->program->module;
  WhatIf original = {*report->program,
                     *options,
                     NULL,
                     *sim,
                     bir_given_inputs(module),
                     module->inputs.count,
                     report->sim.time_ns,
                     report->hbm.bytes};
  original.options.on_message = NULL;
  original.sim.compute_values = original.sim.check_hazards = false;
  original.sim.outputs = NULL;
  original.sim.hooks.on_slice = NULL;
  original.sim.hooks.on_print = NULL;
  // A run may have taken a rare path, which an estimate leaves out.
  if (sim->compute_values && !succeeds(context, run_trial_apart, &original))
    return (Remedies){0};
  Adviser self = {context, report, original};
  if (!context_protect(context, advise, &self))
    fail_again(context);
  if (self.remedies.count)
    qsort(self.remedies.items, self.remedies.count, sizeof(Remedy), compare_remedies);
  self.remedies.count = (int)min64(self.remedies.count, MOST_REMEDIES);
  return self.remedies;
}
