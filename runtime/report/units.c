#include "runtime/report/units.h"

#include <string.h>

static const char *scaled(Context *context, double value, double base, const char *const units[4]) {
  int unit = 0;
  for (; value >= base && unit < 3; unit++)
    value /= base;
  return context_format(context, "%.*f %s", !unit ? 0 : value < 100 ? 2 : 1, value, units[unit]);
}

const char *time_text(Context *context, double ns) {
  return scaled(context, ns, 1000, (const char *const[]){"ns", "us", "ms", "s"});
}

const char *bytes_text(Context *context, int64_t bytes) {
  return scaled(context, (double)bytes, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB"});
}

const char *clipped(Context *context, const char *text, int columns) {
  size_t length = strlen(text);
  return length > (size_t)columns
             ? context_format(context, "...%s", text + length - columns + strlen("..."))
             : text;
}
