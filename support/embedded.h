// A file that cmake/embed.cmake compiled into the library.
#pragma once

#include <stddef.h>

typedef struct EmbeddedFile {
  const char *path;
  const char *data; // followed by a NUL
  size_t size;
} EmbeddedFile;
