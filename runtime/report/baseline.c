#include "runtime/report/baseline.h"

#include "runtime/errors.h"
#include "runtime/files/file.h"
#include "runtime/report/units.h"

#include <math.h>
#include <string.h>

enum { PARTS_SHOWN = 5, LABEL_COLUMNS = 40 };

static const struct {
  const char *label, *unit, *path[3];
} FIGURES[] = {
    {"Simulated time", "ns", {"time_ns"}},
    {"Load time", "ns", {"load_time_ns"}},
    {"HBM read", "bytes", {"hbm_read_bytes"}},
    {"HBM written", "bytes", {"hbm_write_bytes"}},
    {"HBM peak", "bytes", {"hbm_peak_bytes"}},
    {"Tensor busy", "ns", {"engines", "tensor", "busy_ns"}},
    {"Vector busy", "ns", {"engines", "vector", "busy_ns"}},
    {"Scalar busy", "ns", {"engines", "scalar", "busy_ns"}},
    {"GpSimd busy", "ns", {"engines", "gpsimd", "busy_ns"}},
    {"DMA busy", "ns", {"engines", "dma", "busy_ns"}},
    {"Waiting for collectives", "ns", {"critical_path_ns", "collective"}},
};

static const char *figures_in(Context *context, const char *source) {
  static const char PAGE_DATA[] = "<script id=\"data\" type=\"application/json\">";
  const char *text = *source == '{' ? source : file_read(context, source).data;
  const char *data = *text == '<' ? strstr(text, PAGE_DATA) : NULL;
  return data ? data + strlen(PAGE_DATA) : text;
}

const json_t *baseline_read(Context *context, const char *source) {
  if (!source)
    return NULL;
  json_t *json = json_loads(figures_in(context, source), JSON_DISABLE_EOF_CHECK, NULL);
  if (json)
    json_hold(context, json);
  if (!json_is_number(json_object_get(json, "time_ns")) || !json_object_get(json, "engines"))
    fail(context, NULL, NCC_USAGE,
         "--baseline takes a file that --json or --report wrote, which '%.200s' is not", source);
  return json;
}

static const json_t *follow(const json_t *json, const char *const path[3]) {
  for (int i = 0; i < 3 && path[i]; i++)
    json = json_object_get(json, path[i]);
  return json;
}

// A figure from a file may be anything.
static double amount(const json_t *json) { return fmin(fmax(json_number_value(json), 0), 0x1p62); }

static void add_row(Context *context, json_t *rows, const char *label, const char *unit,
                    double before, double after) {
  if (before > 0 || after > 0)
    json_add(context, rows, NULL,
             json_pack("{s:o, s:s, s:f, s:f}", "label", json_text(context, label), "unit", unit,
                       "before", before, "after", after));
}

typedef struct PartChange {
  const char *label;
  double ns[2];
} PartChange;

typedef VECTOR(PartChange) PartChanges;

// `places` gives the index of each label's change.
static void gather_parts(Context *context, PartChanges *changes, json_t *places,
                         const json_t *groups, const char *key, int side) {
  size_t index = 0;
  json_t *group = NULL;
  json_array_foreach(groups, index, group) {
    const char *name = json_string_value(json_object_get(group, key));
    bool is_backward = json_is_true(json_object_get(group, "backward"));
    const char *label = context_format(context, "%s%s", name ? name : "(no source line)",
                                       is_backward ? ", backward" : "");
    const json_t *known = json_object_get(places, label);
    int place = known ? (int)json_integer_value(known) : changes->count;
    if (place >= changes->count) {
      json_add(context, places, label, json_integer(place));
      PUSH(context, *changes, (PartChange){label});
    }
    changes->items[place].ns[side] += amount(json_object_get(group, "time_ns"));
  }
}

static double size_of(const PartChange *change) { return fabs(change->ns[1] - change->ns[0]); }

// An edit moves source lines, so modules are the better match where both reports have some.
static void add_parts(Context *context, json_t *rows, const json_t *const reports[2]) {
  bool has_modules = json_array_size(json_object_get(reports[0], "modules")) > 1 &&
                     json_array_size(json_object_get(reports[1], "modules")) > 1;
  if (!json_object_get(reports[0], "lines"))
    return;
  PartChanges changes = {NEW(context, PartChange), .capacity = 1};
  json_t *places = json_hold(context, json_object());
  for (int side = 0; side < 2; side++)
    gather_parts(context, &changes, places,
                 json_object_get(reports[side], has_modules ? "modules" : "lines"),
                 has_modules ? "name" : "source", side);
  for (int shown = 0; shown < PARTS_SHOWN && changes.count; shown++) {
    PartChange *largest = changes.items;
    FOR_EACH (change, changes)
      largest = size_of(change) > size_of(largest) ? change : largest;
    if (size_of(largest) >= 1)
      add_row(context, rows, context_format(context, "In %s", largest->label), "ns", largest->ns[0],
              largest->ns[1]);
    *largest = changes.items[--changes.count];
  }
}

json_t *baseline_rows(Context *context, const json_t *before, const json_t *after) {
  json_t *rows = json_hold(context, json_array());
  for (int i = 0; i < COUNT_OF(FIGURES); i++)
    if (follow(before, FIGURES[i].path)) // an earlier release may not have written it
      add_row(context, rows, FIGURES[i].label, FIGURES[i].unit,
              amount(follow(before, FIGURES[i].path)), amount(follow(after, FIGURES[i].path)));
  add_parts(context, rows, (const json_t *const[]){before, after});
  return rows;
}

static const char *value_text(Context *context, const json_t *row, double value) {
  bool is_time = !strcmp(json_string_value(json_object_get(row, "unit")), "ns");
  return is_time ? time_text(context, value) : bytes_text(context, (int64_t)value);
}

void baseline_print(Text *text, const json_t *rows) {
  Context *context = text->context;
  text_printf(text, "\n%-*s  %10s  %10s\n", LABEL_COLUMNS + 2, "Beside the baseline", "before",
              "now");
  size_t index = 0;
  json_t *row = NULL;
  json_array_foreach(rows, index, row) {
    double before = json_number_value(json_object_get(row, "before"));
    double after = json_number_value(json_object_get(row, "after"));
    const char *label = json_string_value(json_object_get(row, "label"));
    text_printf(
        text, "  %-*s  %10s  %10s  %7s\n", LABEL_COLUMNS, clipped(context, label, LABEL_COLUMNS),
        value_text(context, row, before), value_text(context, row, after),
        before > 0 ? context_format(context, "%+.1f%%", 100 * (after / before - 1)) : "new");
  }
}
