// Whole files in, and files out that appear complete or not at all.
#pragma once

#include "support/context.h"

#include <stdio.h>

typedef struct Bytes {
  const char *data;
  size_t length;
} Bytes;

// A copy in the pool, with a NUL after it. Pipes work too.
Bytes file_read(Context *context, const char *path);
// Like file_read, but without the NUL, and mapped if the file is a regular one.
Bytes file_map(Context *context, const char *path);

// The file `name` in the folder that holds `path`.
const char *path_beside(Context *context, const char *path, const char *name);
const char *path_basename(const char *path);
bool path_has_suffix(const char *path, const char *suffix);
// Whether the path is "-" or another name for where standard output goes.
bool path_is_stdout(const char *path);

typedef struct OutputFile {
  const char *path;        // as the user gave it
  const char *scratch;     // where it is written first; NULL once it is in place
  const char *destination; // what scratch is renamed to; NULL for a pipe or device, which is fed
  FILE *stream;
} OutputFile;

// A file that exists, or a name in a folder that does.
typedef struct FileClaim {
  const char *path;
  const char *role; // such as "the model"; NULL for an output
  uint64_t device, inode;
  const char *new_name;
} FileClaim;

// Files that are put in place together. Without a commit, they are removed when the enclosing
// context_protect ends.
typedef struct OutputBatch {
  Context *context;
  VECTOR(FileClaim) claims;
  VECTOR(OutputFile *) files;
} OutputBatch;

// Names a file that is read, as `role`, or that will be written, if that is NULL. Fails if that
// would overwrite one named before, whatever links lead to them. The path may be NULL.
void output_claim(OutputBatch *batch, const char *path, const char *role);
// Claims the path, unless that very string has been. NULL gives NULL. Files are opened before a
// simulation, so that a bad path does not waste a long one.
OutputFile *output_open(OutputBatch *batch, const char *path);
void output_write(Context *context, OutputFile *file, const void *data, size_t length);
// Frees the stream early. The file still waits for the commit.
void output_close(Context *context, OutputFile *file);
void output_commit(OutputBatch *batch);
_Noreturn void output_fail(Context *context, const OutputFile *file, const char *cause);
