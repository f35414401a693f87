#include "runtime/model.h"

#include "penguin/python/python.h"

#include <string.h>

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static bool has_python_import(const char *text) {
  enum { LINES_SEARCHED = 200 };
  for (int line = 0; text && line < LINES_SEARCHED; line++) {
    if (starts_with(text, "import ") || starts_with(text, "from "))
      return true;
    text = strchr(text, '\n');
    text = text ? text + 1 : NULL;
  }
  return false;
}

// Python is a program, so a file whose name promises data is never taken for it.
static ModelKind detect_kind(const Model *model) {
  const char *first = model->text.data + strspn(model->text.data, " \t\r\n");
  if (*first == '{' && !starts_with(first, "{-#"))
    return MODEL_BIR;
  bool is_python = path_has_suffix(model->path, ".py") ||
                   (!strchr(path_basename(model->path), '.') && has_python_import(first));
  if (!is_python)
    return MODEL_MLIR;
  return python_is_nki(model->text.data, model->text.length) ? MODEL_NKI : MODEL_PENGUIN;
}

void model_load(Context *context, Model *model, const char *path, Bytes contents,
                const Options *options) {
  static const char byte_order_mark[] = "\xEF\xBB\xBF";
  (void)options;
  model->path = context_strdup(context, path);
  Bytes text = contents.data ? (Bytes){context_strndup(context, contents.data, contents.length),
                                       contents.length}
                             : file_read(context, model->path);
  size_t skipped = starts_with(text.data, byte_order_mark) ? strlen(byte_order_mark) : 0;
  model->text = (Bytes){text.data + skipped, text.length - skipped};
  model->kind = detect_kind(model);
}
