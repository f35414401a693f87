// numpy's .npz format: a zip archive of .npy files.
#include "runtime/files/tensor_file.h"

#include <errno.h>
#include <string.h>
#include <zip.h>

enum { FIXED_TIME = 946728000 }; // keeps archives reproducible
enum { FREE_EXPANSION_BYTES = 1 << 30, MAX_EXPANSION_RATIO = 20 };

bool zip_detect(Bytes bytes) {
  return bytes.length > 2 && !memcmp(bytes.data, "PK", 2) && bytes.data[2] < ' ';
}

static void discard_archive(void *resource) {
  zip_t **archive = resource;
  if (*archive)
    zip_discard(*archive);
}

// A place for an archive that is discarded if an error leaves it open.
static zip_t **guard_archive(Context *context) {
  zip_t **archive = NEW(context, zip_t *);
  context_defer(context, discard_archive, archive);
  return archive;
}

static Bytes read_member(Context *context, zip_t *archive, const zip_stat_t *member,
                         const StoredArray *stored) {
  char *data = context_alloc(context, member->size + 1, 1);
  zip_file_t *file = zip_fopen_index(archive, member->index, 0);
  if (!file)
    fail_tensor_file(context, stored, "cannot be read: %s", zip_strerror(archive));
  zip_int64_t length = zip_fread(file, data, member->size);
  bool is_at_end = !zip_fread(file, data + member->size, 1); // where libzip checks the CRC
  if (zip_fclose(file) || !is_at_end || length != (zip_int64_t)member->size)
    fail_tensor_file(context, stored, "is damaged: its size or checksum is wrong");
  return (Bytes){data, member->size};
}

// Before anything is unpacked.
static void check_expansion(Context *context, zip_t *archive, const StoredArray *whole,
                            size_t file_bytes) {
  uint64_t room = FREE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * file_bytes;
  zip_stat_t member;
  for (zip_int64_t i = 0; !zip_stat_index(archive, i, 0, &member); i++) {
    if (member.size > room)
      fail_tensor_file(context, whole,
                       "unpacks to more than 1 GiB plus %d times its size; save it uncompressed, "
                       "with numpy.savez",
                       MAX_EXPANSION_RATIO);
    room -= member.size;
  }
}

void npz_parse(Context *context, const char *path, Bytes bytes, StoredArrays *arrays) {
  const StoredArray whole = {.path = path};
  zip_t **archive = guard_archive(context);
  zip_source_t *source = zip_source_buffer_create(bytes.data, bytes.length, 0, NULL);
  *archive = source ? zip_open_from_source(source, ZIP_RDONLY, NULL) : NULL;
  if (!*archive) {
    zip_source_free(source);
    fail_tensor_file(context, &whole, "is a damaged or cut-off zip archive");
  }
  check_expansion(context, *archive, &whole, bytes.length);
  for (zip_int64_t i = 0; i < zip_get_num_entries(*archive, 0); i++) {
    zip_stat_t member;
    if (zip_stat_index(*archive, i, 0, &member))
      fail_tensor_file(context, &whole, "has a damaged zip directory");
    if (!path_has_suffix(member.name, ".npy"))
      fail_tensor_file(context, &whole, "holds '%s', which is not an array; use numpy.savez",
                       member.name);
    StoredArray stored = whole;
    stored.array.name = context_strndup(context, member.name, strlen(member.name) - strlen(".npy"));
    npy_parse(context, read_member(context, *archive, &member, &stored), &stored);
    PUSH(context, *arrays, stored);
  }
}

static zip_int64_t serve_member(void *member, void *data, zip_uint64_t length,
                                zip_source_cmd_t command) {
  NpyStream *stream = member;
  zip_stat_t *status = data;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
  case ZIP_SOURCE_OPEN: stream->position = 0; return 0;
  case ZIP_SOURCE_READ: return (zip_int64_t)npy_stream_read(stream, data, length);
  case ZIP_SOURCE_STAT:
    *status = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = stream->size};
    return sizeof *status;
  default: return 0;
  }
}

static bool add_member(Context *context, zip_t *archive, const HostArray *array) {
  const char *name = context_format(context, "%s.npy", array->name);
  NpyStream *stream = NEW(context, NpyStream);
  *stream = npy_stream(context, array, true);
  zip_source_t *source = zip_source_function(archive, serve_member, stream);
  zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0)
    zip_source_free(source);
  return index >= 0 && !zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) &&
         !zip_file_set_mtime(archive, index, FIXED_TIME, 0);
}

// Left to itself, libzip writes a scratch file of its own, which a signal could leave behind.
typedef struct Sink {
  FILE *stream;
  int error;
} Sink;

static zip_int64_t serve_sink(void *state, void *data, zip_uint64_t length,
                              zip_source_cmd_t command) {
  Sink *sink = state;
  const zip_source_args_seek_t *seek = data;
  zip_int64_t result = 0;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_ERROR:
    return zip_error_to_data(&(zip_error_t){ZIP_ER_WRITE, sink->error}, data, length);
  case ZIP_SOURCE_WRITE:
    result = fwrite(data, 1, length, sink->stream) == length ? (zip_int64_t)length : -1;
    break;
  case ZIP_SOURCE_SEEK_WRITE: result = fseeko(sink->stream, seek->offset, seek->whence); break;
  case ZIP_SOURCE_TELL_WRITE: result = ftello(sink->stream); break;
  default: break;
  }
  if (result < 0)
    sink->error = errno;
  return result;
}

void npz_write(Context *context, OutputFile *file, const HostArray *arrays, int count) {
  static const char empty_archive[22] = "PK\5\6"; // which libzip declines to write
  if (!count) {
    output_write(context, file, empty_archive, sizeof empty_archive);
    return;
  }
  Sink *sink = context_copy(context, &(Sink){file->stream}, 1, sizeof(Sink));
  zip_t **archive = guard_archive(context);
  zip_source_t *source = zip_source_function_create(serve_sink, sink, NULL);
  *archive = source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, NULL) : NULL;
  if (!*archive) {
    zip_source_free(source);
    output_fail(context, file, "the archive cannot be created");
  }
  for (int i = 0; i < count; i++)
    if (!add_member(context, *archive, &arrays[i]))
      output_fail(context, file, zip_strerror(*archive));
  if (zip_close(*archive))
    output_fail(context, file, zip_strerror(*archive));
  *archive = NULL;
}
