#include "runtime/diff/diff.h"

#include "runtime/diff/lockstep.h"
#include "runtime/errors.h"
#include "support/numeric.h"

enum { JUMP_FACTOR = 4 };

typedef struct Probing {
  int selection;
  Probes probes;
} Probing;

static void apply_probing(Context *context, Function *function, const CompileOptions *options,
                          void *data) {
  Probing *probing = data;
  probing->probes = add_probes(context, function, options, probing->selection);
}

static Program compile_side(Context *context, const Diff *diff, int side, Probing *probing) {
  return compile_model(context, diff->model, diff->options[side], diff->arguments,
                       &(GraphEdit){apply_probing, probing});
}

static bool same_types(const HostArrays *a, const HostArrays *b) {
  bool are_same = a->count == b->count;
  for (int i = 0; i < a->count && are_same; i++)
    are_same = array_same_type(&a->items[i], &b->items[i]);
  return are_same;
}

Diff *diff_create(Context *context, const Model *model, const Options *first, const Options *second,
                  const StoredArrays *arguments) {
  Diff *diff = NEW(context, Diff);
  *diff = (Diff){model, NULL, arguments, second ? 2 : 1, {first, second}};
  int devices[2] = {0};
  for (int side = 0; side < diff->count; side++) {
    Probing probing = {NO_PROBES};
    Program program = diff->programs[side] = compile_side(context, diff, side, &probing);
    diff->devices = devices[side] = program.module->cores / program.device_cores;
    for (int i = 0; i < probing.probes.count && i < diff->probes.count; i++)
      probing.probes.items[i].coarsest =
          coarser_float(probing.probes.items[i].coarsest, diff->probes.items[i].coarsest);
    diff->probes = probing.probes;
  }
  if (second && !(devices[0] == devices[1] &&
                  same_types(&diff->programs[0].inputs, &diff->programs[1].inputs) &&
                  same_types(&diff->programs[0].outputs, &diff->programs[1].outputs)))
    fail(context, NULL, NCC_USAGE,
         "the two configurations must have as many devices, and inputs and outputs of the same "
         "types and shapes");
  return diff;
}

// A run of both configurations with some of the probes.
typedef struct ProbedPair {
  const Diff *diff;
  int selection;
  Findings findings;
  // For each configuration, by core and probe.
  int64_t *executions[2];
  NonFinite *census[2];
  Sighting *latest; // by core
  int reached;      // the probes so far, whose coarsest type sets the tolerance
  Tolerance tolerance;
  bool has_forked;
} ProbedPair;

static bool inherits(const ProbedPair *trial, const NonFinite *census, const Probe *probe,
                     NonFiniteKind kind) {
  bool found = probe->is_relayed || (kind == NON_FINITE_INFINITY && probe->reads_written_infinity);
  FOR_EACH (operand, probe->operands)
    found |= census[*operand].counts[kind] > 0;
  FOR_EACH (input, probe->inputs)
    found |= trial->diff->input_census[*input].counts[kind] > 0;
  return found;
}

static Sighting watch(ProbedPair *trial, int side, Reading reading) {
  size_t first = (size_t)reading.core * trial->diff->probes.count;
  Sighting at = {&trial->diff->probes.items[reading.probe],
                 ++trial->executions[side][first + reading.probe], reading.core};
  NonFinite census = trial->census[side][first + reading.probe] = find_non_finite(reading.array);
  for (NonFiniteKind kind = 0; kind < NON_FINITE_KINDS; kind++) {
    Birth *birth = &trial->findings.births[side][kind];
    if (census.counts[kind] && !birth->at.probe &&
        !inherits(trial, trial->census[side] + first, at.probe, kind))
      *birth = (Birth){at,
                       {NULL, reading.array->dtype, reading.array->shape},
                       census.counts[kind],
                       census.firsts[kind]};
  }
  return at;
}

void note_difference(Findings *findings, Difference difference) {
  if (!findings->first_difference.at.probe)
    findings->first_difference = difference;
  if (!difference.comparison.failures)
    return;
  if (!findings->parting.at.probe)
    findings->parting = difference;
  int count = findings->jump_count;
  double before = count ? findings->jumps[count - 1].comparison.max_deviation : 0;
  if (count < MOST_JUMPS && difference.comparison.max_deviation > JUMP_FACTOR * before)
    findings->jumps[findings->jump_count++] = difference;
}

static Tolerance tolerance_through(const Diff *diff, Tolerance tolerance, int first, int end) {
  for (int i = first; i < end; i++)
    tolerance.narrowest = coarser_float(tolerance.narrowest, diff->probes.items[i].coarsest);
  return tolerance;
}

static void visit_readings(void *data, const Reading readings[2]) {
  ProbedPair *trial = data;
  Sighting at = {0};
  for (int side = 0; side < 2; side++)
    if (readings[side].array)
      at = watch(trial, side, readings[side]);
  if (trial->diff->count < 2 || trial->has_forked)
    return;
  if (!readings[0].array || !readings[1].array || readings[0].probe != readings[1].probe ||
      !array_same_shape(readings[0].array, readings[1].array)) {
    trial->has_forked = true;
    trial->findings.fork = trial->latest[at.core];
    return;
  }
  trial->latest[at.core] = at;
  trial->tolerance =
      tolerance_through(trial->diff, trial->tolerance, trial->reached, readings->probe + 1);
  trial->reached = (int)max64(trial->reached, readings->probe + 1);
  Comparison comparison =
      compare_arrays("result", readings[1].array, readings[0].array, trial->tolerance);
  if (comparison.worst >= 0)
    note_difference(&trial->findings, (Difference){at, comparison});
}

static void run_trial(Context *context, void *data) {
  ProbedPair *trial = data;
  const Diff *diff = trial->diff;
  Program programs[2];
  ProgramRun runs[2];
  for (int side = 0; side < diff->count; side++) {
    programs[side] = compile_side(context, diff, side, &(Probing){trial->selection});
    runs[side] = (ProgramRun){&programs[side], diff->options[side], diff->inputs,
                              arrays_allocate(context, &programs[side].outputs)};
    size_t count = (size_t)programs[side].module->cores * diff->probes.count;
    trial->executions[side] = NEW_ARRAY(context, int64_t, count);
    trial->census[side] = NEW_ARRAY(context, NonFinite, count);
  }
  trial->latest = NEW_ARRAY(context, Sighting, diff->devices);
  run_in_lockstep(context, runs, diff->count, visit_readings, trial);
  for (int side = 0; side < diff->count; side++)
    for (int i = 0; i < programs[side].outputs.count; i++)
      trial->findings.changed_outputs[side] |=
          compare_arrays("", &runs[side].outputs[i], &diff->outputs[side][i], (Tolerance){0})
              .worst >= 0;
}

// Each trial has a pool of its own, since a bisection compiles many times.
static Findings try_probes(Context *context, const Diff *diff, int selection) {
  ProbedPair trial = {diff, selection, .tolerance = diff->tolerance};
  context_destroy(run_in_new_context(context, run_trial, &trial));
  return trial.findings;
}

// Probing only the values that are alive at one point leaves the ops before it fused as they were.
// Looks for the earliest point at which those values have parted.
static void bisect(Context *context, Diff *diff) {
  for (int low = 0, high = diff->probes.count; low < high;) {
    int middle = low + (high - low) / 2;
    Findings findings = try_probes(context, diff, middle);
    if (!findings.parting.at.probe) {
      low = middle + 1;
      continue;
    }
    high = (int)(findings.parting.at.probe - diff->probes.items);
    diff->findings.parting = findings.parting;
    diff->is_bisected = true;
  }
}

static void ignore_print(void *data, int core, const char *prefix, const HostArray *arrays) {
  (void)data, (void)core, (void)prefix, (void)arrays;
}

void diff_run(Context *context, Diff *diff, const HostArray *inputs, Tolerance tolerance) {
  const Program *first = &diff->programs[0];
  diff->inputs = inputs;
  tolerance.narrowest = DTYPE_F32;
  diff->tolerance = tolerance;
  tolerance = tolerance_through(diff, tolerance, 0, diff->probes.count);
  diff->input_census = NEW_ARRAY(context, NonFinite, first->inputs.count);
  for (int i = 0; i < first->inputs.count; i++)
    diff->input_census[i] = find_non_finite(&inputs[i]);
  for (int side = 0; side < diff->count; side++) {
    diff->outputs[side] = arrays_allocate(context, &first->outputs);
    ProgramRun run = {&diff->programs[side], diff->options[side], inputs, diff->outputs[side],
                      .take_print = ignore_print};
    diff->time_ns[side] = run_on_host_arrays(context, run, NULL).sim.time_ns;
  }
  diff->comparisons = NEW_ARRAY(context, Comparison, first->outputs.count);
  for (int i = 0; i < first->outputs.count && diff->count == 2; i++) {
    diff->comparisons[i] = compare_arrays(context_format(context, "output%d", i),
                                          &diff->outputs[1][i], &diff->outputs[0][i], tolerance);
    diff->outputs_part |= diff->comparisons[i].failures > 0;
  }
  if (diff->probes.count)
    diff->findings = try_probes(context, diff, ALL_PROBES);
  if (diff->outputs_part && !diff->findings.parting.at.probe)
    bisect(context, diff);
}
