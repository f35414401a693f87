#include "runtime/report/trace.h"

#include "runtime/errors.h"
#include "runtime/report/profile.h"
#include "support/isa_table.h"
#include "support/json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TRACKS_PER_CORE = ENGINE_COUNT + DMA_QUEUE_COUNT, NS_PER_US = 1000 };

struct Trace {
  Context *context;
  OutputFile *file;
  double from_ns, to_ns;
  const char **descriptions; // by statement: the JSON members that all its slices share
  bool *has_name;            // by core and track
  const char *separator;
};

// Returns where the number ends.
static const char *parse_bound(const char *text, double *ns) {
  char *end = NULL;
  double microseconds = strtod(text, &end);
  if (end != text)
    *ns = microseconds * NS_PER_US;
  return end;
}

static void parse_window(Trace *trace, const char *window) {
  const char *colon = parse_bound(window, &trace->from_ns);
  if (*colon != ':' || *parse_bound(colon + 1, &trace->to_ns) || !(trace->from_ns < trace->to_ns))
    fail(trace->context, NULL, NCC_USAGE,
         "--trace-window takes FROM:TO in microseconds, such as 100:250, not '%s'", window);
}

Trace *trace_begin(OutputBatch *batch, const char *path, const char *window,
                   const BirModule *module) {
  static const char head[] = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
  Context *context = batch->context;
  Trace *trace = NEW(context, Trace);
  int cores = module->cores > 1 ? module->cores : 1;
  *trace = (Trace){.context = context,
                   .to_ns = INFINITY,
                   .descriptions = NEW_ARRAY(context, const char *, module->stmt_count),
                   .has_name = NEW_ARRAY(context, bool, (size_t)cores *TRACKS_PER_CORE),
                   .separator = ""};
  if (window)
    parse_window(trace, window);
  trace->file = output_open(batch, path);
  output_write(context, trace->file, head, strlen(head));
  return trace;
}

static const char *describe(Context *context, const BirStmt *stmt) {
  const char *title = op_title(context, stmt->location);
  const char *opcode = enum_name(&OPCODE_NAMES, stmt->instruction.isa.opcode);
  json_t *members =
      json_pack("{s:o, s:s, s:{s:s, s:o, s:o}}", "name", json_text(context, title), "cat", opcode,
                "args", "opcode", opcode, "instruction", json_sprintf("I-%d", stmt->id), "source",
                json_text(context, op_source(context, stmt->location)));
  Text text = text_create(context);
  json_print(&text, json_hold(context, members), JSON_COMPACT | JSON_EMBED);
  text.data[text.length - 1] = ','; // each slice adds to the arguments
  return text.data;
}

static void name_track(Trace *trace, const SimSlice *slice, int track) {
  const char *title = slice->engine == ENGINE_DMA
                          ? context_format(trace->context, "DMA queue %d", slice->queue)
                          : enum_name(&ENGINE_TITLES, slice->engine);
  fprintf(
      trace->file->stream,
      "%s{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"Core %d\"}},\n"
      "{\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"%s\"}}",
      trace->separator, slice->core + 1, slice->core, slice->core + 1, track + 1, title);
  trace->separator = ",\n";
}

// Perfetto keeps whole nanoseconds, and drops a slice that rounding makes overlap another.
void trace_add(Trace *trace, const SimSlice *slice) {
  if (slice->end_ns < trace->from_ns || slice->start_ns > trace->to_ns)
    return;
  int track = slice->engine == ENGINE_DMA ? ENGINE_COUNT + slice->queue : (int)slice->engine;
  bool *has_name = &trace->has_name[slice->core * TRACKS_PER_CORE + track];
  if (!*has_name)
    name_track(trace, slice, track);
  *has_name = true;
  const char **description = &trace->descriptions[slice->stmt->id];
  if (!*description)
    *description = describe(trace->context, slice->stmt);
  long long start = llround(slice->start_ns), length = llround(slice->end_ns) - start;
  if (fprintf(trace->file->stream,
              ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld,%s"
              "\"lead_ns\":%lld,\"drain_ns\":%lld}}",
              slice->core + 1, track + 1, start / NS_PER_US, start % NS_PER_US, length / NS_PER_US,
              length % NS_PER_US, *description, llround(slice->start_ns - slice->issue_ns),
              llround(slice->done_ns - slice->end_ns)) < 0)
    output_fail(trace->context, trace->file, strerror(errno));
}

void trace_end(Trace *trace) {
  static const char tail[] = "\n]}\n";
  output_write(trace->context, trace->file, tail, strlen(tail));
}
