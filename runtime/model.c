#include "runtime/model.h"

#include "frontend/import.h"
#include "runtime/errors.h"
#include "runtime/kernel.h"
#include "support/saved_text.h"

#include <string.h>
#include <sys/stat.h>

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
  if (path_has_suffix(model->path, ".json") || (*first == '{' && !starts_with(first, "{-#")))
    return MODEL_BIR;
  bool is_python = path_has_suffix(model->path, ".py") ||
                   (!strchr(path_basename(model->path), '.') && has_python_import(first));
  if (!is_python)
    return MODEL_MLIR;
  return kernel_detect(model->text.data, model->text.length) ? MODEL_NKI : MODEL_PENGUIN;
}

// Has no data for a folder.
static Bytes read_model(Context *context, const char *path, Bytes contents) {
  struct stat status;
  if (contents.data)
    return (Bytes){context_strndup(context, contents.data, contents.length), contents.length};
  return !stat(path, &status) && S_ISDIR(status.st_mode) ? (Bytes){0} : file_read(context, path);
}

static bool is_surely_text(const char *path, Bytes saved) {
  return path_has_suffix(path, ".py") || path_has_suffix(path, ".json") ||
         text_is_wide(saved.data, saved.length);
}

void model_load(Context *context, Model *model, const char *path, Bytes contents,
                const Options *options) {
  model->path = context_strdup(context, path);
  Bytes saved = read_model(context, model->path, contents);
  if (npy_detect(saved) || zip_detect(saved) || safetensors_detect(saved))
    fail(context, NULL, NCC_NOT_A_MODEL,
         "this file holds tensors or a checkpoint, not a program; export the model as StableHLO, "
         "and give tensors with --inputs");
  ImportedModel imported = {saved.data, saved.length};
  if (!saved.data || !is_surely_text(model->path, saved))
    imported = frontend_import(context, model->path, saved.data, saved.length, options->jax_python);
  Text text = text_from_saved(context, model->path, imported.text, imported.length);
  model->text = (Bytes){text.data, text.length};
  if (strspn(text.data, " \t\r\n") == text.length)
    fail(context, NULL, NCC_NOT_A_MODEL, "this file is empty; export the model again");
  model->kind = detect_kind(model);
}

OutputBatch *model_output_batch(Context *context, const char *path, const Options *options) {
  OutputBatch *batch = NEW(context, OutputBatch);
  batch->context = context;
  output_claim(batch, path, "the model");
  if (strpbrk(options->target, "./")) // rather than a chip's name
    output_claim(batch, options->target, "the target");
  FOR_EACH (library, options->custom_ops)
    output_claim(batch, *library, "a custom operator library");
  FOR_EACH (file, options->infeed)
    output_claim(batch, *file, "the infeed");
  output_claim(batch, options->outfeed, NULL);
  output_claim(batch, options->trace, NULL);
  output_claim(batch, options->report, NULL);
  return batch;
}
