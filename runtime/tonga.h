// Tonga: a compiler and simulator for the AWS NeuronCore.
//
// A function that can fail returns NULL, or an error that the caller destroys. The library never
// exits or prints. Any function may run on several threads at once, with the same program and
// options, as long as none changes or destroys a handle that another is using. The destroy
// functions accept NULL, and strings last as long as the handle that they came from.
#ifndef TONGA_H
#define TONGA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TONGA_API __attribute__((visibility("default")))

typedef struct TongaError TongaError;
typedef struct TongaOptions TongaOptions;
typedef struct TongaProgram TongaProgram;
typedef struct TongaReport TongaReport;

// A dense, row-major array in the caller's memory, aligned for its elements.
typedef struct TongaArray {
  const char *name;  // may be NULL when passed in
  const char *dtype; // numpy's or ml_dtypes' name: "float32", "bfloat16", "bool"
  int rank;
  const int64_t *shape;
  void *data;
} TongaArray;

TONGA_API const char *tonga_version(void);

// Errors

TONGA_API const char *tonga_error_code(const TongaError *error); // such as "NCC_EINP002"
TONGA_API const char *tonga_error_message(const TongaError *error);
// The whole diagnostic as the command line prints it, with the source line.
TONGA_API const char *tonga_error_text(const TongaError *error);
// The file, or NULL. The line and column, each of which may be NULL, are 0 if unknown.
TONGA_API const char *tonga_error_location(const TongaError *error, int *line, int *column);
TONGA_API void tonga_error_destroy(TongaError *error);

// Options. Wherever they are taken, NULL means the defaults.

// Callbacks run on the thread that made the call. A progress callback returns false to cancel.
typedef bool TongaProgressCallback(void *data, const char *stage, double fraction);
// `kind` is "warning", "print" (from the device) or "debug". Ignore kinds that you do not know.
typedef void TongaMessageCallback(void *data, const char *kind, const char *text);

TONGA_API TongaError *tonga_options_create(TongaOptions **options);
// Names and values are the command line's, without dashes: ("target", "trn2"), ("O", "3"),
// ("check-hazards", "true"). Setting a list, such as "custom-op", adds to it.
TONGA_API TongaError *tonga_options_set(TongaOptions *options, const char *name, const char *value);
TONGA_API void tonga_options_on_progress(TongaOptions *options, TongaProgressCallback *callback,
                                         void *data);
TONGA_API void tonga_options_on_message(TongaOptions *options, TongaMessageCallback *callback,
                                        void *data);
// Makes every call that has these options, now or later, fail at its next step. Unlike other
// changes, this one may come from any thread or a signal handler while they are in use.
TONGA_API void tonga_options_cancel(TongaOptions *options);
TONGA_API void tonga_options_destroy(TongaOptions *options);

// Compiling. The model is the `length` bytes at `contents`, which `path` only names, or the file at
// `path` if `contents` is NULL.

TONGA_API TongaError *tonga_compile(const char *path, const void *contents, size_t length,
                                    const TongaOptions *options, TongaProgram **program);
// Compiles as far as `stage`, one of "penguin", "graph", "isa", "bir" and "nki", and saves it.
TONGA_API TongaError *tonga_emit(const char *path, const void *contents, size_t length,
                                 const TongaOptions *options, const char *stage,
                                 const char *output_path);
// What the program takes and gives. The arrays have no data. `count` may be NULL.
TONGA_API const TongaArray *tonga_program_inputs(const TongaProgram *program, int *count);
TONGA_API const TongaArray *tonga_program_outputs(const TongaProgram *program, int *count);
// Whether the program is a kernel that stores into that input.
TONGA_API bool tonga_program_updates_input(const TongaProgram *program, int input);
TONGA_API void tonga_program_destroy(TongaProgram *program);

// Simulating

// Reads the inputs and fills the outputs where they lie. The two must not overlap. An input that
// the program updates is overwritten when the run has succeeded.
TONGA_API TongaError *tonga_run(const TongaProgram *program, const TongaOptions *options,
                                const TongaArray *inputs, int input_count,
                                const TongaArray *outputs, int output_count, TongaReport **report);
// Timing alone, which needs no tensor data. A loop that depends on data and has no bound needs the
// option ("trips", "NAME=N"), or the error NCC_ESIM004 gives its name and the cost of a trip.
TONGA_API TongaError *tonga_estimate(const TongaProgram *program, const TongaOptions *options,
                                     TongaReport **report);
// The same, with loops and branches following the inputs. One whose data is NULL stays unknown.
TONGA_API TongaError *tonga_estimate_with_inputs(const TongaProgram *program,
                                                 const TongaOptions *options,
                                                 const TongaArray *inputs, int input_count,
                                                 TongaReport **report);
// Runs a model, given as for tonga_compile, under two sets of options, and finds the first source
// op where they part and the first to produce a NaN or an infinity. Here a NULL `second` means that
// there is only the first. A negative tolerance means the default. The report has the text and JSON
// of `tonga diff`, and the time under `first`.
TONGA_API TongaError *tonga_diff(const char *path, const void *contents, size_t length,
                                 const TongaOptions *first, const TongaOptions *second,
                                 const TongaArray *inputs, int input_count, double rtol,
                                 double atol, TongaReport **report);
TONGA_API double tonga_report_time_ns(const TongaReport *report);
// Every figure, as --json writes them.
TONGA_API const char *tonga_report_json(const TongaReport *report);
// The summary that the command line prints.
TONGA_API const char *tonga_report_text(const TongaReport *report);
TONGA_API void tonga_report_destroy(TongaReport *report);

// Checks an array as --expect does. If it differs, the error has the code NCC_EDRV004 and describes
// it by the name of `got`. A negative tolerance means the default for the type of `got`.
TONGA_API TongaError *tonga_compare(const TongaArray *got, const TongaArray *expected, double rtol,
                                    double atol);

#ifdef __cplusplus
}
#endif

#endif
