#include "runtime/files/file.h"

#include "runtime/errors.h"
#include "support/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COPY_BYTES = 1 << 16 };
// A device such as /dev/zero never ends.
static const size_t STREAM_LIMIT = (size_t)1 << 31;

static void close_stream(void *place) {
  FILE **stream = place;
  if (*stream)
    fclose(*stream);
  *stream = NULL;
}

static _Noreturn void fail_to_read(Context *context, const char *path) {
  fail(context, &(Location){path}, NCC_CANNOT_READ, "cannot read this file: %s", strerror(errno));
}

static Bytes read_stream(Context *context, const char *path, FILE *stream) {
  Text text = text_create(context);
  char block[COPY_BYTES];
  for (size_t length = 0; (length = fread(block, 1, sizeof block, stream));) {
    text_append(&text, block, length);
    if (text.length > STREAM_LIMIT)
      fail(context, &(Location){path}, NCC_CANNOT_READ,
           "a pipe or device may give at most 2 GiB; save it as a file");
  }
  return (Bytes){text.data, text.length};
}

static void unmap(void *resource) {
  const Bytes *bytes = resource;
  munmap((void *)bytes->data, bytes->length);
}

// A failure leaves the stream to the enclosing context_protect.
static Bytes load(Context *context, const char *path, bool may_map) {
  FILE **open = NEW(context, FILE *);
  context_defer(context, close_stream, open);
  FILE *stream = *open = fopen(path, "rbe");
  if (!stream)
    fail_to_read(context, path);
  struct stat status;
  Bytes *bytes = NEW(context, Bytes);
  if (fstat(fileno(stream), &status) || !S_ISREG(status.st_mode) || !status.st_size) {
    *bytes = read_stream(context, path, stream);
  } else if (may_map) {
    *bytes = (Bytes){mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fileno(stream), 0),
                     status.st_size};
    if (bytes->data == MAP_FAILED)
      fail_to_read(context, path);
    context_own(context, unmap, bytes);
  } else {
    char *copy = NEW_ARRAY(context, char, status.st_size + 1);
    *bytes = (Bytes){copy, fread(copy, 1, status.st_size, stream)};
  }
  if (ferror(stream))
    fail_to_read(context, path);
  close_stream(open);
  return *bytes;
}

Bytes file_read(Context *context, const char *path) { return load(context, path, false); }
Bytes file_map(Context *context, const char *path) { return load(context, path, true); }

const char *path_basename(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

const char *path_beside(Context *context, const char *path, const char *name) {
  return context_format(context, "%.*s%s", (int)(path_basename(path) - path), path, name);
}

bool path_has_suffix(const char *path, const char *suffix) {
  size_t length = strlen(path), wanted = strlen(suffix);
  return length >= wanted && !strcasecmp(path + length - wanted, suffix);
}

bool path_is_stdout(const char *path) {
  struct stat named, out;
  return !strcmp(path, "-") || (!stat(path, &named) && !fstat(STDOUT_FILENO, &out) &&
                                named.st_dev == out.st_dev && named.st_ino == out.st_ino);
}

void output_fail(Context *context, const OutputFile *file, const char *cause) {
  fail(context, &(Location){file->path}, NCC_CANNOT_WRITE, "cannot write this file: %s", cause);
}

static void discard(void *resource) {
  OutputFile *file = resource;
  close_stream(&file->stream);
  if (file->scratch)
    unlink(file->scratch);
}

// A link is followed, so that the file it points at is the one replaced.
static const char *find_destination(Context *context, const OutputFile *file) {
  struct stat status;
  char resolved[PATH_MAX];
  if (path_is_stdout(file->path))
    return NULL;
  if (stat(file->path, &status))
    return file->path;
  if (S_ISDIR(status.st_mode) || access(file->path, W_OK))
    output_fail(context, file, strerror(S_ISDIR(status.st_mode) ? EISDIR : errno));
  bool is_file = S_ISREG(status.st_mode) && realpath(file->path, resolved);
  return is_file ? context_strdup(context, resolved) : NULL;
}

static const char *name_scratch(Context *context, const OutputFile *file) {
  unsigned long long unique = 0;
  if (getentropy(&unique, sizeof unique))
    output_fail(context, file, strerror(errno));
  const char *name = context_format(context, ".tonga-%llx", unique);
  if (file->destination)
    return path_beside(context, file->destination, name);
  const char *folder = getenv("TMPDIR");
  return context_format(context, "%s/%s", folder && *folder ? folder : P_tmpdir, name);
}

// Returns false for what writing cannot replace, such as a pipe.
static bool identify(Context *context, FileClaim *claim) {
  struct stat status;
  if (stat(claim->path, &status)) {
    claim->new_name = path_basename(claim->path);
    if (claim->role || stat(path_beside(context, claim->path, "."), &status))
      return false;
  }
  claim->device = status.st_dev;
  claim->inode = status.st_ino;
  return claim->new_name ? strcmp(claim->path, "-") != 0 : S_ISREG(status.st_mode);
}

static bool is_same_file(const FileClaim *a, const FileClaim *b) {
  return a->device == b->device && a->inode == b->inode &&
         (!a->new_name || (b->new_name && !strcmp(a->new_name, b->new_name)));
}

void output_claim(OutputBatch *batch, const char *path, const char *role) {
  FileClaim claim = {path, role};
  if (!path || !identify(batch->context, &claim))
    return;
  FOR_EACH (other, batch->claims) {
    if (other->path == path)
      return;
    const FileClaim *written = role ? other : &claim, *lost = role ? &claim : other;
    if (written->role || !is_same_file(other, &claim) || (!lost->role && path_is_stdout(path)))
      continue;
    output_fail(batch->context, &(OutputFile){written->path},
                lost->role ? context_format(batch->context, "it is %s, %s; choose another name",
                                            lost->role, lost->path)
                           : "two outputs have this name");
  }
  PUSH(batch->context, batch->claims, claim);
}

OutputFile *output_open(OutputBatch *batch, const char *path) {
  if (!path)
    return NULL;
  Context *context = batch->context;
  output_claim(batch, path, NULL);
  OutputFile *file = NEW(context, OutputFile);
  PUSH(context, batch->files, file);
  context_defer(context, discard, file);
  file->path = path;
  file->destination = find_destination(context, file);
  const char *scratch = name_scratch(context, file);
  file->stream = fopen(scratch, "wbxe");
  if (!file->stream)
    output_fail(context, file, strerror(errno));
  file->scratch = scratch;
  struct stat replaced;
  if (!file->destination)
    fchmod(fileno(file->stream), S_IRUSR | S_IWUSR);
  else if (!stat(file->destination, &replaced))
    fchmod(fileno(file->stream), replaced.st_mode & ACCESSPERMS);
  return file;
}

void output_write(Context *context, OutputFile *file, const void *data, size_t length) {
  if (length && fwrite(data, 1, length, file->stream) != length)
    output_fail(context, file, strerror(errno));
}

void output_close(Context *context, OutputFile *file) {
  FILE *stream = file->stream;
  file->stream = NULL;
  if (stream && fclose(stream))
    output_fail(context, file, strerror(errno));
}

static void feed_stream(Context *context, OutputFile *file) {
  Bytes contents = file_map(context, file->scratch);
  file->stream =
      path_is_stdout(file->path) ? fdopen(dup(STDOUT_FILENO), "wb") : fopen(file->path, "wbe");
  if (!file->stream)
    output_fail(context, file, strerror(errno));
  output_write(context, file, contents.data, contents.length);
  output_close(context, file);
}

// Whatever can run out of room comes before the first rename.
void output_commit(OutputBatch *batch) {
  Context *context = batch->context;
  FOR_EACH (file, batch->files)
    output_close(context, *file);
  FOR_EACH (file, batch->files)
    if (!(*file)->destination)
      feed_stream(context, *file);
  FOR_EACH (item, batch->files) {
    OutputFile *file = *item;
    if (!file->destination)
      continue;
    if (rename(file->scratch, file->destination))
      output_fail(context, file, strerror(errno));
    file->scratch = NULL;
  }
}
