// Rewrites custom op syntax into MLIR's generic form, which parses without the dialects.
//
// Hex data stays in the source: the C API cannot tell a resource's length, and MLIR reads only one
// of the two packings of i1. In its place stands `#tonga.blob<N>`, an index into `blobs`.
#pragma once

#include "frontend/syntax/scanner.h"
#include "support/text.h"

// The attribute that holds each op's byte offset in the source.
#define SOURCE_OFFSET_ATTRIBUTE "tonga.offset"

typedef struct Blob {
  TextSpan resource; // its name, if it is a dense_resource
  TextSpan hex;      // digits only; start is NULL if the data was elided
} Blob;

// `length` bytes of the generic text were copied from the source.
typedef struct Anchor {
  size_t generic, source, length;
} Anchor;

typedef struct GenericText {
  Text text;
  VECTOR(Anchor) anchors;
  VECTOR(Blob) blobs;
} GenericText;

GenericText rewrite_to_generic(Context *context, const SourceFile *file);
// The offset in the source of a 1-based position in the generic text.
size_t generic_source_offset(const GenericText *generic, int line, int column);
