// A model as the user gave it, and diagnostics that quote it.
#pragma once

#include "runtime/files/tensor_file.h"
#include "runtime/options.h"
#include "support/text.h"

typedef enum ModelKind { MODEL_MLIR, MODEL_PENGUIN, MODEL_NKI, MODEL_BIR } ModelKind;

typedef struct Model {
  const char *path;
  Bytes text; // with a NUL after it and no byte-order mark; a binary model, converted
  ModelKind kind;
} Model;

// Reads the file at `path` if `contents` has no data. Fills `model` as it goes, so that a failure
// can quote it.
void model_load(Context *context, Model *model, const char *path, Bytes contents,
                const Options *options);

// A batch that spares the model and the files that the options name, and has claimed their outputs.
OutputBatch *model_output_batch(Context *context, const char *path, const Options *options);

// "file:line:col: error NCC_XXXX000: ...", the line with a caret, and the user's own line.
const char *diagnostic_text(Context *context, const Diagnostic *diagnostic, const char *severity,
                            const Model *model);
// Quotes, after a newline, the user's own line if its file is at hand, and otherwise the model's.
void print_source_line(Text *out, const Location *at, const Model *model);
// Passes the context's warnings to the message callback.
void send_warnings(Context *context, const Options *options, const Model *model);
// Without the enclosing composites.
Diagnostic diagnostic_copy(Context *context, const Diagnostic *diagnostic);
// Fails with the error of another context.
_Noreturn void fail_like(Context *context, const Context *failed);
// Runs `body` in a context of its own, and passes on its error. The caller destroys the context.
Context *run_in_new_context(Context *context, void (*body)(Context *, void *), void *data);
// Replaces control characters, which a terminal might obey, and bytes that are not UTF-8.
const char *printable(Context *context, const char *text);
