#include "frontend/import.h"

#include "frontend/errors.h"
#include "frontend/syntax/scanner.h"
#include "support/embedded.h"
#include "support/text.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern const EmbeddedFile frontend_scripts[]; // convert_model.py and partition.py

typedef struct Format {
  const char *key; // for the script
  const char *description;
} Format;

static const Format torch_xla_folder = {"folder", "a torch_xla folder"};
static const Format bytecode = {"bytecode", "MLIR bytecode"};
static const Format hlo_text = {"hlo-text", "HLO text"};
static const Format other_binary = {"binary", "a jax.export artifact or an HLO protobuf"};

static bool is_control_character(unsigned char c) {
  return c < ' ' && !(c && strchr("\t\n\f\r\x1B", c));
}

// NULL for what should be MLIR text.
static const Format *detect_format(TextSpan model) {
  enum { SAMPLE_BYTES = 4096 };
  if (!model.start)
    return &torch_xla_folder;
  if (span_starts_with(model, "ML\xEFR"))
    return &bytecode;
  for (size_t i = 0; i < model.length && i < SAMPLE_BYTES; i++)
    if (is_control_character(model.start[i]))
      return &other_binary;
  Scanner scanner = scan_within(&(Scanner){0}, model);
  scan_accept(&scanner, "\xEF\xBB\xBF");
  return scan_accept(&scanner, "HloModule") ? &hlo_text : NULL;
}

typedef struct Conversion {
  Location where;
  TextSpan model;
  const char *const *command; // a Python, and its arguments
  const char *task, *code;    // for messages: `task` may follow "could not"
  Text result;
} Conversion;

static void close_file(void *file) { (void)fclose(file); }

// The script's streams are files, so that neither side can block the other.
static FILE *stream_holding(Context *context, const Conversion *conversion, TextSpan content) {
  FILE *file = tmpfile();
  if (file)
    context_defer(context, close_file, file);
  if (!file || (content.length && fwrite(content.start, content.length, 1, file) != 1) ||
      fseek(file, 0, SEEK_SET) != 0)
    fail(context, &conversion->where, conversion->code, "cannot write a temporary file: %s",
         strerror(errno));
  return file;
}

static Text read_stream(Context *context, FILE *file) {
  Text text = text_create(context);
  char buffer[1 << 14];
  ssize_t count;
  while ((count = pread(fileno(file), buffer, sizeof buffer, (off_t)text.length)) > 0)
    text_append(&text, buffer, count);
  return text;
}

// Gives an errno value, or 0 and the wait status.
static int run_script(const Conversion *conversion, FILE *const *streams, int *status) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error)
    return error;
  for (int fd = STDIN_FILENO; !error && fd <= STDERR_FILENO; fd++)
    error = posix_spawn_file_actions_adddup2(&actions, fileno(streams[fd]), fd);
  pid_t child = 0;
  if (!error)
    error = posix_spawnp(&child, *conversion->command, &actions, NULL,
                         (char *const *)conversion->command, environ);
  posix_spawn_file_actions_destroy(&actions);
  while (!error && waitpid(child, status, 0) < 0)
    error = errno == EINTR ? 0 : errno;
  return error;
}

static const char *last_line(Text text) {
  while (text.length && text.data[text.length - 1] == '\n')
    text.data[--text.length] = '\0';
  const char *newline = strrchr(text.data, '\n');
  return newline ? newline + 1 : text.data;
}

static void convert(Context *context, void *data) {
  Conversion *conversion = data;
  FILE *streams[] = {stream_holding(context, conversion, conversion->model),
                     stream_holding(context, conversion, (TextSpan){0}),
                     stream_holding(context, conversion, (TextSpan){0})};
  int status = 0, error = run_script(conversion, streams, &status);
  if (error)
    fail(context, &conversion->where, conversion->code,
         "it needs jaxlib to %s, but %s cannot be run: %s; pass --jax-python with a Python in "
         "which you have run `pip install jax flatbuffers`",
         conversion->task, *conversion->command, strerror(error));
  if (status != 0) {
    const char *reason = last_line(read_stream(context, streams[STDERR_FILENO]));
    fail(context, &conversion->where, conversion->code, "%s could not %s: %.600s%s",
         *conversion->command, conversion->task, *reason ? reason : "it stopped",
         strstr(reason, "No module named")
             ? "; run `pip install --upgrade jax` there, or name another Python with --jax-python"
             : "");
  }
  conversion->result = read_stream(context, streams[STDOUT_FILENO]);
}

static ImportedModel converted(Context *context, Conversion conversion) {
  if (!context_protect(context, convert, &conversion))
    fail_again(context);
  return (ImportedModel){conversion.result.data, conversion.result.length};
}

ImportedModel frontend_import(Context *context, const char *path, const char *bytes, size_t length,
                              const char *python) {
  TextSpan model = {bytes, bytes ? length : 0};
  const Format *format = detect_format(model);
  if (!format)
    return (ImportedModel){bytes, length};
  path = path ? path : "<model>";
  const char *command[] = {
      python ? python : "python3", "-c", frontend_scripts[0].data, format->key, path, NULL};
  const char *task = context_format(context, "read this as %s", format->description);
  return converted(context, (Conversion){{path}, model, command, task, NCC_IMPORT_FAILED});
}

// -P keeps the working folder, which may hold anything beside the model, off the module path.
ImportedModel frontend_partition(Context *context, const char *path, const char *text,
                                 size_t length, int partitions, const char *python) {
  const char *command[] = {python ? python : "python3",
                           "-P",
                           "-c",
                           frontend_scripts[1].data,
                           context_format(context, "%d", partitions),
                           NULL};
  return converted(
      context,
      (Conversion){
          {path}, {text, length}, command, "partition this sharded model", NCC_NOT_PARTITIONED});
}

ImportedModel frontend_specialise(Context *context, const char *path, const char *text,
                                  size_t length, const char *shapes, const char *python) {
  const char *command[] = {
      python ? python : "python3", "-c", frontend_scripts[0].data, "specialise", shapes, NULL};
  return converted(
      context,
      (Conversion){
          {path}, {text, length}, command, "fix this model's symbolic sizes", NCC_DYNAMIC_SHAPE});
}
