#include "runtime/report/page.h"

#include "support/embedded.h"
#include "support/isa_table.h"

#include <math.h>
#include <string.h>

enum { MOST_SPANS = 40000 };

extern const EmbeddedFile report_page[];

Page *page_create(Context *context, const BirModule *module, const char *window) {
  Page *page = NEW(context, Page);
  page->timeline = timeline_create(context, window, 1, MOST_SPANS);
  if (module)
    occupancy_start(&page->sbuf, context, module);
  return page;
}

void page_add(Page *page, const SimSlice *slice) {
  timeline_add(page->timeline, slice);
  occupancy_add(&page->sbuf, slice);
}

void page_append(Page *page, Page *run, double start_ns, double length_ns, int first_statement) {
  timeline_append(page->timeline, run->timeline, start_ns, first_statement);
  occupancy_finish(&run->sbuf);
  series_append(&page->sbuf.bytes, &run->sbuf.bytes, start_ns, length_ns);
  series_append(&page->hbm, &run->hbm, start_ns, length_ns);
  for (Activity activity = 0; activity < ACTIVITY_COUNT; activity++)
    series_append(&page->path[activity], &run->path[activity], start_ns, length_ns);
}

static json_t *rounded(double value) { return json_integer(llround(value)); }

// Each span is [start, length, busy, instructions, statement].
static json_t *timeline_json(Context *context, const Timeline *timeline, double end_ns) {
  json_t *json =
      json_hold(context, json_pack("{s:f, s:f, s:f}", "from", fmax(timeline->from_ns, 0), "to",
                                   fmin(timeline->to_ns, end_ns), "grain", timeline->grain_ns));
  json_t *tracks = json_add(context, json, "tracks", json_array());
  for (int i = 0; i < timeline->track_count; i++) {
    if (!timeline->tracks[i].count)
      continue;
    json_t *track =
        json_add(context, tracks, NULL, json_pack("{s:s}", "name", track_title(context, i)));
    json_t *spans = json_add(context, track, "spans", json_array());
    FOR_EACH (span, timeline->tracks[i])
      json_add(context, spans, NULL,
               json_pack("[o, o, o, I, i]", rounded(span->start_ns),
                         rounded(span->end_ns - span->start_ns), rounded(span->busy_ns),
                         (json_int_t)span->instructions, span->number));
  }
  return json_incref(json);
}

// The mean level in each bin, times `scale`.
static json_t *series_json(Context *context, Series *series, double end_ns, double scale) {
  double width = series_cover(series, end_ns);
  json_t *json = json_hold(context, json_pack("{s:f}", "step", width));
  json_t *levels = json_add(context, json, "levels", json_array());
  for (int bin = 0; bin * width < end_ns; bin++)
    json_add(context, levels, NULL,
             rounded(scale * series->sums[bin] / fmin(width, end_ns - bin * width)));
  return json_incref(json);
}

static void add_activities(Context *context, json_t *root, Page *page, double end_ns) {
  json_t *activities = json_add(context, root, "activities", json_array());
  for (Activity activity = 0; activity < ACTIVITY_COUNT; activity++) {
    const ActivityInfo *info = activity_info(activity);
    json_add(context, activities, NULL,
             json_pack("{s:s, s:s, s:o}", "key", info->key, "title", info->title, "permille",
                       series_json(context, &page->path[activity], end_ns, 1000)));
  }
}

// Each operand as "SBUF bfloat16[128,512]", with a ragged tile at its largest. Returns the
// elements of the largest operand.
static double print_operands(Text *text, const BirModule *module, const IsaInstruction *isa) {
  double most = 0;
  const char *separator = "";
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    const AccessPattern *access = isa_operand(isa, i);
    if (i == isa->in_count)
      separator = text->length ? " → " : "→ ";
    if (!access)
      continue;
    text_printf(text, "%s%s %s[", separator,
                enum_name(&MEMORY_TITLES, module->allocations.items[access->tensor].space),
                dtype_name(access->dtype));
    double elements = 1;
    for (int d = 0; d < access->rank; d++) {
      int64_t count = access->dims[d].count->range.high;
      text_printf(text, "%s%lld", d ? "," : "", (long long)count);
      elements *= (double)count;
    }
    text_puts(text, "]");
    separator = ", ";
    most = fmax(most, elements);
  }
  return most;
}

// Layers repeat, so the page lists each distinct text once.
static json_t *intern(Context *context, json_t *texts, const char *text) {
  json_t *index = json_object_get(texts, text);
  return index ? index
               : json_add(context, texts, text, json_integer((json_int_t)json_object_size(texts)));
}

// Each is [id, op, scope, opcode, engine, operands, executions, busy, HBM bytes, FLOPs, elements,
// time on the path by activity], the last without its trailing zeros.
static void add_statements(Context *context, json_t *root, const Profile *profile) {
  json_t *rows = json_add(context, root, "statements", json_array());
  json_t *texts = json_add(context, root, "texts", json_object());
  Text operands = text_create(context);
  json_t *firsts = json_add(context, root, "first_statements", json_array());
  const BirModule *module = NULL;
  for (int id = 0, first = 0; id < profile->statements.count; id++) {
    const StatementCost *statement = &profile->statements.items[id];
    if (statement->module != module)
      json_add(context, firsts, NULL, json_integer(first = id));
    module = statement->module;
    if (!statement->stmt)
      continue;
    const IsaInstruction *isa = &statement->stmt->instruction.isa;
    const Cost *cost = &statement->cost;
    Engine engine = isa->engine == ENGINE_ALL ? ENGINE_SYNC : isa->engine;
    operands.data[operands.length = 0] = '\0';
    double elements = print_operands(&operands, module, isa);
    bool is_elementwise = engine > ENGINE_TENSOR && engine < ENGINE_SYNC;
    json_t *row =
        json_add(context, rows, NULL,
                 json_pack("[i, i, i, O, O, O, I, o, I, I, o]", id, statement->op,
                           first + statement->stmt->scope,
                           intern(context, texts, enum_name(&OPCODE_NAMES, isa->opcode)),
                           intern(context, texts, enum_name(&ENGINE_TITLES, engine)),
                           intern(context, texts, operands.data), (json_int_t)cost->instructions,
                           rounded(cost->busy_ns[engine]), (json_int_t)cost->hbm_bytes,
                           (json_int_t)cost->flops,
                           rounded(is_elementwise ? elements * (double)cost->instructions : 0)));
    int count = ACTIVITY_COUNT;
    while (count && cost->path_ns[count - 1] <= 0)
      count--;
    for (int activity = 0; activity < count; activity++)
      json_add(context, row, NULL, rounded(cost->path_ns[activity]));
  }
}

// Of one core, a nanosecond.
static json_t *peaks_json(const Program *program) {
  const Target *target = program->target;
  return json_pack("{s:f, s:f, s:f}", "matmul", peak_flops(target), "elementwise",
                   PARTITIONS * (target->vector_ghz + target->scalar_ghz), "bytes",
                   peak_hbm_bytes(target, program->module->cores));
}

static json_t *page_json(Context *context, Page *page, const Report *report) {
  const Program *program = report->program;
  double end_ns = report->sim.time_ns;
  json_t *root = report_json(context, report);
  json_object_del(root, "host"); // so that the same run gives the same page
  json_add(context, root, "model", json_text(context, path_basename(program->model->path)));
  json_add(context, root, "verdict", json_text(context, report_verdict(context, report)));
  json_add(context, root, "launch_ns", json_real(report_launch_ns(report)));
  json_add(context, root, "sbuf_bytes",
           json_integer(program->target->sbuf_partition_bytes * PARTITIONS));
  json_add(context, root, "peaks", peaks_json(program));
  json_add(context, root, "timeline", timeline_json(context, page->timeline, end_ns));
  occupancy_finish(&page->sbuf);
  json_add(context, root, "sbuf_kib", series_json(context, &page->sbuf.bytes, end_ns, 1.0 / 1024));
  json_add(context, root, "hbm_in_use", series_json(context, &page->hbm, end_ns, 1));
  add_activities(context, root, page, end_ns);
  add_statements(context, root, &report->profile);
  return root;
}

// With no '<' in it, nothing that the model names can end the script element.
static void print_data(Text *out, const json_t *json) {
  Text text = text_create(out->context);
  json_print(&text, json, JSON_COMPACT | JSON_REAL_PRECISION(15));
  for (const char *at = text.data; *at;) {
    size_t length = strcspn(at, "<");
    text_append(out, at, length);
    at += length;
    if (*at) {
      text_puts(out, "\\u003c");
      at++;
    }
  }
}

static const char *embedded_text(const char *name) {
  const EmbeddedFile *file = report_page;
  while (strcmp(file->path, name) != 0)
    file++;
  return file->data;
}

// In the template, {{data}} stands for the figures and {{NAME}} for an embedded file.
void page_write(Context *context, OutputFile *file, Page *page, const Report *report) {
  Text html = text_create(context);
  const char *at = embedded_text("page.html");
  for (const char *mark; (mark = strstr(at, "{{"));) {
    text_append(&html, at, mark - at);
    const char *name = context_strndup(context, mark + 2, strcspn(mark + 2, "}"));
    if (!strcmp(name, "data"))
      print_data(&html, page_json(context, page, report));
    else
      text_puts(&html, embedded_text(name));
    at = mark + strlen(name) + strlen("{{}}");
  }
  text_puts(&html, at);
  output_write(context, file, html.data, html.length);
}
