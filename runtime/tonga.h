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
typedef struct TongaInstance TongaInstance;
typedef struct TongaBuffer TongaBuffer;
typedef struct TongaExecutable TongaExecutable;
typedef struct TongaProfile TongaProfile;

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
// `kind` is "warning", "note", "print" (from the device) or "debug". Ignore any other.
typedef void TongaMessageCallback(void *data, const char *kind, const char *text);
// Serves the model's Python callback of that number, and fills the outputs. With `has_token` it is
// an ordered one. Returns NULL, or a message that ends the run and lasts until then.
typedef const char *TongaHostCallback(void *data, int64_t index, bool has_token,
                                      const TongaArray *inputs, int input_count,
                                      const TongaArray *outputs, int output_count);

TONGA_API TongaError *tonga_options_create(TongaOptions **options);
// Names and values are the command line's, without dashes: ("target", "trn2"), ("O", "3"),
// ("check-hazards", "true"). Setting a list, such as "custom-op", adds to it.
TONGA_API TongaError *tonga_options_set(TongaOptions *options, const char *name, const char *value);
TONGA_API void tonga_options_on_progress(TongaOptions *options, TongaProgressCallback *callback,
                                         void *data);
TONGA_API void tonga_options_on_message(TongaOptions *options, TongaMessageCallback *callback,
                                        void *data);
TONGA_API void tonga_options_on_callback(TongaOptions *options, TongaHostCallback *callback,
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
TONGA_API int tonga_program_device_count(const TongaProgram *program);
// These two give the program's BIR without compiling again. tonga_compile reads it back as a model.
// The callback is called once, and its bytes last until it returns.
typedef void TongaBytesCallback(void *data, const void *bytes, size_t length);
TONGA_API TongaError *tonga_program_save(const TongaProgram *program, const char *path);
TONGA_API TongaError *tonga_program_serialize(const TongaProgram *program,
                                              TongaBytesCallback *receive, void *data);
TONGA_API void tonga_program_destroy(TongaProgram *program);

// Simulating, on whole arrays of the host and with the chip to itself

// Reads the inputs and fills the outputs where they lie. The two must not overlap. An input that
// the program updates is overwritten at the end. `report` may be NULL, which is quicker.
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
// One value of a model, as Tonga and as a reference such as a framework computed it.
typedef struct TongaStep {
  const char *op, *module, *file; // the last two may be NULL
  int line;
  bool is_output;
  TongaArray got, expected;
} TongaStep;
// Finds the same in values that the caller has gathered, in the order in which they were computed.
// `options` are Tonga's, and `reference` names the other side.
TONGA_API TongaError *tonga_diff_steps(const TongaOptions *options, const char *reference,
                                       const TongaStep *steps, int count, double rtol, double atol,
                                       TongaReport **report);
TONGA_API double tonga_report_time_ns(const TongaReport *report);
// Every figure, as --json writes them.
TONGA_API const char *tonga_report_json(const TongaReport *report);
// The summary that the command line prints.
TONGA_API const char *tonga_report_text(const TongaReport *report);
TONGA_API void tonga_report_destroy(TongaReport *report);

// Devices. A device is a logical core, and they are numbered from 0. Buffers and executables keep
// alive what they need, so handles may be destroyed in any order.

// Of the options' "target", with "lnc" cores in each device.
enum {
  TONGA_ALL_DEVICES = 0
}; // as a count: those of the instance, or of one chip if it names a chip
TONGA_API TongaError *tonga_instance_create(const TongaOptions *options, int device_count,
                                            TongaInstance **instance);
TONGA_API int tonga_instance_device_count(const TongaInstance *instance);
TONGA_API const char *tonga_instance_target(const TongaInstance *instance);
TONGA_API void tonga_instance_destroy(TongaInstance *instance);

typedef enum TongaDeviceStat {
  TONGA_BYTES_IN_USE, // by its buffers, its programs' constants and a running program's scratch
  TONGA_PEAK_BYTES_IN_USE,
  TONGA_BYTES_FREE,  // in its HBM stack, which another device may share
  TONGA_BYTES_LIMIT, // that stack's size
  TONGA_BUFFERS,
  TONGA_RUNS,
  TONGA_TIME_NS // the simulated time of all those runs
} TongaDeviceStat;
// NaN if there is no such device or figure.
TONGA_API double tonga_device_stat(TongaInstance *instance, int device, TongaDeviceStat stat);

// Copies an array to a device, or fails with NCC_EOOM002. If its data is NULL, the buffer has no
// values: it takes room on the device but none on the host, and serves for TONGA_TIME_ONLY.
TONGA_API TongaError *tonga_buffer_create(TongaInstance *instance, int device,
                                          const TongaArray *array, TongaBuffer **buffer);
// Its type, shape and values, which are not to be changed. The data is NULL if it has none.
TONGA_API const TongaArray *tonga_buffer_array(const TongaBuffer *buffer);
TONGA_API int tonga_buffer_device(const TongaBuffer *buffer);
// Copies the values out, or says why there are none.
TONGA_API TongaError *tonga_buffer_read(const TongaBuffer *buffer, void *destination);
// Frees the memory, but not the handle.
TONGA_API void tonga_buffer_delete(TongaBuffer *buffer);
TONGA_API bool tonga_buffer_is_deleted(const TongaBuffer *buffer);
TONGA_API void tonga_buffer_destroy(TongaBuffer *buffer);

// Puts a program's constants on tonga_program_device_count devices, which are the first ones if
// `devices` is NULL, and loads the libraries of the option "custom-op".
TONGA_API TongaError *tonga_load(const TongaProgram *program, const TongaOptions *options,
                                 TongaInstance *instance, const int *devices,
                                 TongaExecutable **executable);
// As the program's, but each is the block that one device holds.
TONGA_API const TongaArray *tonga_executable_inputs(const TongaExecutable *executable, int *count);
TONGA_API const TongaArray *tonga_executable_outputs(const TongaExecutable *executable, int *count);
// The input whose place in HBM that output takes when it is donated, or -1.
TONGA_API int tonga_executable_donor(const TongaExecutable *executable, int output);
TONGA_API void tonga_executable_destroy(TongaExecutable *executable);

typedef enum TongaExecuteMode {
  TONGA_VALUES,
  TONGA_TIME_ONLY // an estimate, which follows the inputs that have values; the outputs have none
} TongaExecuteMode;
// `inputs`, `donated` and `outputs` list the first device's, then the second's, and so on. The
// outputs are new buffers. Donated inputs are deleted, even if the simulation fails, and outputs
// take their places where the program allows. An input that the program updates changes in place.
// `donated` may be NULL, and so may `report`, which is quicker.
TONGA_API TongaError *tonga_execute(const TongaExecutable *executable, const TongaOptions *options,
                                    TongaExecuteMode mode, TongaBuffer *const *inputs,
                                    const bool *donated, TongaBuffer **outputs,
                                    TongaReport **report);

// Profiles. From its start to its stop, one gathers every run and estimate in the process, and lays
// them end to end.

// Takes the options "trace-window" and "trace-limit". With TONGA_TIME_ONLY, every tonga_execute in
// it has that mode, and tonga_run fails.
TONGA_API TongaError *tonga_profile_start(const TongaOptions *options, TongaExecuteMode mode,
                                          TongaProfile **profile);
TONGA_API void tonga_profile_stop(TongaProfile *profile);
// Whether a profile with TONGA_TIME_ONLY is open.
TONGA_API bool tonga_profile_skips_values(void);
// The sum of the runs so far, and the files that the options "trace" and "report" name. If
// `program` is one of the names under "programs" in the JSON, only its runs, and no files.
TONGA_API TongaError *tonga_profile_report(TongaProfile *profile, const TongaOptions *options,
                                           const char *program, TongaReport **report);
TONGA_API void tonga_profile_destroy(TongaProfile *profile);

// Checks an array as --expect does. If it differs, the error has the code NCC_EDRV004 and describes
// it by the name of `got`. A negative tolerance means the default for the type of `got`.
TONGA_API TongaError *tonga_compare(const TongaArray *got, const TongaArray *expected, double rtol,
                                    double atol);

#ifdef __cplusplus
}
#endif

#endif
