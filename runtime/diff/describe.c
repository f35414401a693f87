// What a diff found, for people and for programs.
#include "runtime/binding.h"
#include "runtime/diff/diff.h"
#include "runtime/report/profile.h"

#include <string.h>

static const char *const KIND_NAMES[] = {
    [NON_FINITE_NAN] = "NaN", [NON_FINITE_INFINITY] = "infinity"};
static const char *const KIND_KEYS[] = {
    [NON_FINITE_NAN] = "first_nan", [NON_FINITE_INFINITY] = "first_infinity"};

// The target and level, and the other choices that are not the defaults.
static const char *configuration_text(Context *context, const Diff *diff, int side) {
  const Options *options = diff->options[side];
  if (!options)
    return diff->reference;
  Text text = text_create(context);
  text_printf(&text, "--target %s -O%d", diff->programs[side].target->name, options->level);
  for (const OptionInfo *option = OPTIONS; option->name; option++) {
    if (!option->name[1] || (option->kind != OPTION_CHOICE && option->kind != OPTION_FLAG))
      continue;
    const char *setting = options_setting(context, options, option->name);
    if (!strcmp(setting, options_setting(context, &DEFAULT_OPTIONS, option->name)))
      continue;
    const char *value = strchr(setting, '=');
    text_printf(&text, " --%.*s", (int)(value - setting), setting);
    if (option->kind == OPTION_CHOICE)
      text_printf(&text, " %s", value + 1);
  }
  if (options->keep_f32)
    text_printf(&text, " --keep-f32 %s", options->keep_f32);
  return text.data;
}

static const char *sighting_text(Context *context, Sighting at) {
  const char *title = op_title(context, at.probe->location);
  const char *source = op_source(context, at.probe->location);
  if (source)
    title = context_format(context, "%s at %s", title, source);
  if (at.probe->location && at.probe->location->module)
    title = context_format(context, "%s, in %s", title, at.probe->location->module);
  if (at.core)
    title = context_format(context, "%s, on core %d", title, at.core);
  return at.probe->is_in_loop
             ? context_format(context, "%s, on execution %lld", title, (long long)at.execution)
             : title;
}

static void print_sighting(Text *text, const Diff *diff, const char *heading, Sighting at) {
  text_printf(text, "\n%s: %s", heading, sighting_text(text->context, at));
  if (at.probe->location)
    print_source_line(text, at.probe->location, diff->model);
  text_puts(text, "\n");
}

static void print_difference(Text *text, const Diff *diff, const char *heading,
                             const Difference *difference) {
  print_sighting(text, diff, heading, difference->at);
  comparison_print(text, &difference->comparison);
}

static void print_parting(Text *text, const Diff *diff) {
  const Findings *found = &diff->findings;
  const Sighting *first = &found->first_difference.at, *parting = &found->parting.at;
  if (first->probe && (first->probe != parting->probe || first->execution != parting->execution))
    print_difference(text, diff, "First op to differ, within the tolerance",
                     &found->first_difference);
  if (parting->probe)
    print_difference(text, diff, "First op where they part", &found->parting);
  else
    text_printf(text, "\nWith probes, every op's result is %s in A and B.\n",
                first->probe ? "within the tolerance" : "the same");
  if (found->jump_count > 1)
    text_puts(text, "\nWhere the error jumps, as a share of the values:\n");
  for (int i = 0; i < found->jump_count && found->jump_count > 1; i++)
    text_printf(text, "  %9.2g  %s\n", found->jumps[i].comparison.max_deviation,
                sighting_text(text->context, found->jumps[i].at));
  if (found->fork.probe)
    print_sighting(text, diff, "Control flow differs, and comparing stops, after", found->fork);
}

static void print_non_finite(Text *text, const Diff *diff, NonFiniteKind kind) {
  Context *context = text->context;
  const HostArrays *inputs = &diff->programs[0].inputs;
  for (int i = 0; i < inputs->count; i++)
    if (diff->input_census[i].counts[kind])
      text_printf(
          text, "\n%s already holds %s, first at %s\n", array_label(context, inputs, "input", i),
          KIND_NAMES[kind],
          array_index_text(context, &inputs->items[i].shape, diff->input_census[i].firsts[kind]));
  for (int side = 0; side < diff->count; side++) {
    const Birth *birth = &diff->findings.births[side][kind];
    if (!birth->at.probe)
      continue;
    print_sighting(
        text, diff,
        context_format(context, "First op to produce %s in %c", KIND_NAMES[kind], 'A' + side),
        birth->at);
    text_printf(text, "result %s: %s in %lld of %lld elements, first at %s\n",
                array_type_text(context, &birth->type), KIND_NAMES[kind], (long long)birth->count,
                (long long)shape_elements(&birth->type.shape),
                array_index_text(context, &birth->type.shape, birth->first));
  }
}

static void print_findings(Text *text, const Diff *diff) {
  if (diff->count == 2)
    print_parting(text, diff);
  bool has_birth = false;
  for (NonFiniteKind kind = 0; kind < NON_FINITE_KINDS; kind++) {
    print_non_finite(text, diff, kind);
    has_birth |= diff->findings.births[0][kind].at.probe || diff->findings.births[1][kind].at.probe;
  }
  if (!has_birth)
    text_puts(text, "\nWith probes, no op produces a NaN or an infinity.\n");
  const bool *changed = diff->findings.changed_outputs;
  if (diff->is_bisected)
    text_puts(text, "\nProbing every op hid the difference, so it comes from how that op is fused "
                    "or rewritten together with those before it.\n");
  else if (changed[0] || changed[1])
    text_printf(text,
                "\nProbes keep ops apart, which changed bits of the outputs in %s. The outputs "
                "compared above are from runs without probes.\n",
                changed[0] && changed[1] ? "A and B"
                : changed[0]             ? "A"
                                         : "B");
}

const char *diff_text(Context *context, const Diff *diff) {
  Text text = text_create(context);
  for (int side = 0; side < diff->count; side++)
    text_printf(&text, "%c: %s\n", 'A' + side, configuration_text(context, diff, side));
  if (diff->count == 2)
    text_puts(&text, "\nB's outputs, with A's as the expected ones:\n");
  for (int i = 0; i < diff->programs[0].outputs.count && diff->count == 2; i++)
    comparison_print(&text, &diff->comparisons[i]);
  if (diff->probes.count)
    print_findings(&text, diff);
  else
    text_puts(&text, "\nThis model has no source ops to probe: it only moves data, or it is a "
                     "kernel or already compiled.\n");
  return printable(context, text.data);
}

// Returns NULL, having added null, if there was no sighting.
static json_t *add_sighting(Context *context, json_t *parent, const char *key, Sighting at) {
  if (!at.probe) {
    json_add(context, parent, key, json_null());
    return NULL;
  }
  const Location *location = at.probe->location;
  return json_add(context, parent, key,
                  json_pack("{s:o, s:o, s:o, s:i, s:I, s:i}", "op",
                            json_text(context, op_title(context, location)), "source",
                            json_text(context, op_source(context, location)), "module",
                            json_text(context, location ? location->module : NULL), "model_line",
                            location ? location->line : 0, "execution", (json_int_t)at.execution,
                            "core", at.core));
}

static void add_difference(Context *context, json_t *parent, const char *key,
                           const Difference *difference) {
  json_t *json = add_sighting(context, parent, key, difference->at);
  if (json)
    json_add(context, json, "error", comparison_json(context, &difference->comparison));
}

static void add_configuration(Context *context, json_t *list, const Diff *diff, int side) {
  json_t *json = json_add(context, list, NULL,
                          json_pack("{s:o, s:f, s:b}", "options",
                                    json_text(context, configuration_text(context, diff, side)),
                                    "time_ns", diff->time_ns[side], "probes_changed_outputs",
                                    diff->findings.changed_outputs[side]));
  for (NonFiniteKind kind = 0; kind < NON_FINITE_KINDS; kind++) {
    const Birth *birth = &diff->findings.births[side][kind];
    json_t *found = add_sighting(context, json, KIND_KEYS[kind], birth->at);
    if (!found)
      continue;
    json_add(context, found, "count", json_integer(birth->count));
    json_add(context, found, "first_index", json_integer(birth->first));
  }
}

json_t *diff_json(Context *context, const Diff *diff) {
  const Findings *found = &diff->findings;
  json_t *root =
      json_hold(context, json_pack("{s:b, s:i, s:b}", "outputs_part", diff->outputs_part, "probes",
                                   diff->probes.count, "bisected", diff->is_bisected));
  json_t *configurations = json_add(context, root, "configurations", json_array());
  for (int side = 0; side < diff->count; side++)
    add_configuration(context, configurations, diff, side);
  json_t *outputs = json_add(context, root, "outputs", json_array());
  for (int i = 0; i < diff->programs[0].outputs.count && diff->count == 2; i++)
    json_add(context, outputs, NULL, comparison_json(context, &diff->comparisons[i]));
  add_difference(context, root, "first_difference", &found->first_difference);
  add_difference(context, root, "parting", &found->parting);
  json_t *jumps = json_add(context, root, "jumps", json_array());
  for (int i = 0; i < found->jump_count; i++)
    add_difference(context, jumps, NULL, &found->jumps[i]);
  add_sighting(context, root, "control_flow_differs_after", found->fork);
  return root;
}
