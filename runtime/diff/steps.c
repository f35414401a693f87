// A diff of values that the caller has gathered, from Tonga and from a reference.
#include "runtime/diff/diff.h"
#include "runtime/errors.h"
#include "runtime/handles.h"

typedef struct StepsCall {
  ApiCall call;
  const char *reference;
  const TongaStep *steps;
  int count;
  Tolerance tolerance;
  TongaReport **report;
} StepsCall;

// Operands are not known here, so an infinity counts only if the other side has fewer: a mask's do
// not.
static void note_births(Findings *findings, Sighting at, const HostArray arrays[2]) {
  NonFinite census[] = {find_non_finite(&arrays[0]), find_non_finite(&arrays[1])};
  for (int side = 0; side < 2; side++) {
    for (NonFiniteKind kind = 0; kind < NON_FINITE_KINDS; kind++) {
      Birth *birth = &findings->births[side][kind];
      int64_t usual = kind == NON_FINITE_NAN ? 0 : census[!side].counts[kind];
      if (!birth->at.probe && census[side].counts[kind] > usual)
        *birth = (Birth){at,
                         {NULL, arrays[side].dtype, arrays[side].shape},
                         census[side].counts[kind],
                         census[side].firsts[kind]};
    }
  }
}

static void take_step(Context *context, Diff *diff, const TongaStep *step) {
  if (!step->op)
    fail(context, NULL, NCC_USAGE, "every step needs the name of its op");
  HostArray arrays[] = {import_array(context, &step->expected, step->op, true),
                        import_array(context, &step->got, step->op, true)};
  require_comparable(context, step->op, &arrays[1], &arrays[0]);
  for (int side = 0; side < 2; side++)
    diff->tolerance.narrowest = coarser_float(diff->tolerance.narrowest, arrays[side].dtype);
  Comparison comparison = compare_arrays(step->is_output ? step->op : "result", &arrays[1],
                                         &arrays[0], diff->tolerance);
  if (step->is_output) {
    diff->comparisons[diff->programs[0].outputs.count++] = comparison;
    diff->outputs_part |= comparison.failures > 0;
    return;
  }
  Location *location = NEW(context, Location);
  *location = (Location){.op_name = step->op, step->file, step->line, .module = step->module};
  Probe *probe = &diff->probes.items[diff->probes.count++];
  probe->location = location;
  note_births(&diff->findings, (Sighting){probe, 1}, arrays);
  if (comparison.worst >= 0)
    note_difference(&diff->findings, (Difference){{probe, 1}, comparison});
}

static void diff_steps(Context *context, void *data) {
  static const Model nothing_to_quote = {0};
  const StepsCall *self = data;
  const Options *options = self->call.options;
  if (self->count < 0 || !self->reference)
    fail(context, NULL, NCC_USAGE, "a diff needs its reference's name, and a count from 0");
  Diff diff = {&nothing_to_quote,
               self->reference,
               .count = 2,
               {NULL, options},
               .programs[1].target = target_load(context, options->target),
               .probes.items = NEW_ARRAY(context, Probe, self->count),
               .tolerance = self->tolerance,
               .comparisons = NEW_ARRAY(context, Comparison, self->count)};
  diff.tolerance.narrowest = coarser_float(DTYPE_F32, auto_cast_type(options));
  for (int i = 0; i < self->count; i++)
    take_step(context, &diff, &self->steps[i]);
  *self->report = export_report(context, 0, diff_json(context, &diff), diff_text(context, &diff));
}

TongaError *tonga_diff_steps(const TongaOptions *options, const char *reference,
                             const TongaStep *steps, int count, double rtol, double atol,
                             TongaReport **report) {
  StepsCall self = {.reference = reference, steps, count, {rtol, atol}, report};
  *report = NULL;
  return api_invoke(diff_steps, &self.call, options);
}
