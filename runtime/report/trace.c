#include "runtime/report/trace.h"

#include "runtime/errors.h"
#include "runtime/report/profile.h"
#include "support/isa_table.h"
#include "support/json.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { NS_PER_US = 1000 };

// The JSON members that all of a statement's slices share.
static const char *describe(Context *context, const BirStmt *stmt) {
  const char *title = op_title(context, stmt->location);
  const char *opcode = isa_title(&stmt->instruction.isa);
  json_t *members =
      json_pack("{s:o, s:s, s:{s:s, s:o, s:o}}", "name", json_text(context, title), "cat", opcode,
                "args", "opcode", opcode, "instruction", json_sprintf("I-%d", stmt->id), "source",
                json_text(context, op_source(context, stmt->location)));
  Text text = text_create(context);
  json_print(&text, json_hold(context, members), JSON_COMPACT | JSON_EMBED);
  text.data[text.length - 1] = ','; // each slice adds to the arguments
  return text.data;
}

// Perfetto keeps whole nanoseconds, and drops a slice that rounding makes overlap another.
static void write_span(FILE *stream, const char *place, const TrackSpan *span,
                       const char *description) {
  long long start = llround(span->start_ns), length = llround(span->end_ns) - start;
  fprintf(stream, ",\n{\"ph\":\"X\",%s,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld,%s", place,
          start / NS_PER_US, start % NS_PER_US, length / NS_PER_US, length % NS_PER_US,
          description);
  if (span->instructions > 1)
    fprintf(stream, "\"instructions\":%lld,\"busy_ns\":%lld}}", (long long)span->instructions,
            llround(span->busy_ns));
  else
    fprintf(stream, "\"lead_ns\":%lld,\"drain_ns\":%lld}}", llroundf(span->lead_ns),
            llroundf(span->drain_ns));
}

void trace_write(Context *context, OutputFile *file, const Timeline *timeline,
                 int statement_count) {
  const char **descriptions = NEW_ARRAY(context, const char *, statement_count);
  const char *separator = "";
  fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", file->stream);
  for (int track = 0; track < timeline->track_count; track++) {
    if (!timeline->tracks[track].count)
      continue;
    int core = track / TRACKS_PER_CORE;
    const char *place =
        context_format(context, "\"pid\":%d,\"tid\":%d", core + 1, track % TRACKS_PER_CORE + 1);
    fprintf(file->stream,
            "%s{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"Core %d\"}},"
            "\n{\"ph\":\"M\",%s,\"name\":\"thread_name\",\"args\":{\"name\":\"%s\"}}",
            separator, core + 1, core, place, track_title(context, track));
    separator = ",\n";
    FOR_EACH (span, timeline->tracks[track]) {
      const char **description = &descriptions[span->number];
      if (!*description)
        *description = describe(context, span->stmt);
      write_span(file->stream, place, span, *description);
      if (ferror(file->stream))
        output_fail(context, file, strerror(errno));
    }
  }
  static const char tail[] = "\n]}\n";
  output_write(context, file, tail, strlen(tail));
  if (timeline->grain_ns > 0)
    warn(context, NULL, NCC_TRACE_SUMMED,
         "the trace sums the instructions within each %g us, to stay within %lld slices; to see "
         "each one, narrow it with --trace-window FROM:TO or raise --trace-limit",
         timeline->grain_ns / NS_PER_US, (long long)timeline->limit);
}
