// What the parts of the rewrite share.
#pragma once

#include "frontend/pointer_map.h"
#include "frontend/syntax/generic.h"

typedef struct SyntaxRewriter {
  Context *context;
  Scanner in;
  GenericText out;
  int depth;
  PointerMap aliases;
} SyntaxRewriter;

// Copies the definition of a type, attribute or location.
void rewrite_alias(SyntaxRewriter *rewriter);

// One op's parts. Each is written when generic order allows; regions go straight to the output.
typedef struct OpDraft {
  SyntaxRewriter *rewriter;
  const char *start;
  TextSpan name;
  TextSpans operands;
  TextSpans attributes;                  // pieces of text, to be joined as they are
  TextSpans operand_types, result_types; // to be joined with commas
  TextSpans block_arguments;             // pieces of text for each region's entry block
  TextSpan applied_op;                   // the whole body of a compact reduce
  int regions;
} OpDraft;

// Appends source text, remembering where it came from, or text made up by the caller.
void generic_put(SyntaxRewriter *rewriter, TextSpan span);
void generic_put_list(SyntaxRewriter *rewriter, TextSpans spans);
// Reads a `{-# ... #-}` section, after all uses of its resources.
void generic_read_resources(SyntaxRewriter *rewriter, TextSpan section);

// The next `loc(...)`, or an empty span.
TextSpan rewrite_read_location(SyntaxRewriter *rewriter);
void draft_begin_region(OpDraft *draft);
void draft_read_region(OpDraft *draft);

// Reads an op by its format; see frontend/source_ops.def.
void draft_read_format(OpDraft *draft, const char *format);
